"""What `score` and `evaluate` share: a subcommand for each metric, and the values that it is expected to have."""

import argparse
import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from fastbin._base.errors import RefusedError
from fastbin._cli.arguments import Parser
from fastbin._options.values import fraction, number
from fastbin._score.metrics import METRICS, Metric, MetricTable, metric_named


def add_metrics(parser: Parser, define: Callable[[str, Parser], None]) -> None:
    parser.list_more = _list_metrics
    metrics = parser.add_subparsers(
        required=True, prog=parser.prog, metavar="METRIC", dest="metric", help=argparse.SUPPRESS
    )
    for name in METRICS:
        metrics.add_parser(name).define = functools.partial(define, name)


def _list_metrics() -> str:
    return "\n".join(["Metrics:", *(f"  {name:<11}{metric_named(name).__doc__}" for name in METRICS)])


def add_expectations(parser: Parser, kind: type[Metric]) -> None:
    add = parser.group("Set the exit code").add_argument
    expect = f"exit with 1 unless the metric is X; NAME is one of {', '.join(kind.keys)} (default: the first)"
    read = fraction if kind.fractions else number
    add("--expect", type=functools.partial(_expectation, read), action="append", metavar="[NAME=]X", help=expect)
    add("--within", type=read, metavar="X", help="the tolerance for --expect (default: 0.001)")


def _expectation(read: Callable[[str], float], text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    return name, read(value)


def expectations(args: argparse.Namespace, metric: Metric) -> list[tuple[str, float]]:
    known = metric.expectable()
    expected = [(name or known[0], value) for name, value in args.expect or ()]
    for name, _ in expected:
        if name not in known:
            raise RefusedError(f"{args.metric} has no metric {name!r}", f"expect one of {', '.join(known)}")
    if args.within is not None and not expected:
        raise RefusedError("--within needs an expected value", "give --expect too")
    return expected


def part_lines(table: MetricTable) -> list[str]:
    return [f"This is a subset of the dataset: {table['part']}"] if table["part"] else []


def as_json(table: dict[str, Any]) -> str:
    """JSON has no word for a perfect image's PSNR, but readers take 1e999 for infinity."""
    text = json.dumps(table, default=str)
    return (
        re.sub(r'("(?:[^"\\]|\\.)*")|Infinity', lambda found: found[1] or "1e999", text) if "Infinity" in text else text
    )


def misses(report: dict[str, Any], expected: list[tuple[str, float]], within: float | None) -> Iterator[str]:
    within = 0.001 if within is None else within
    for name, wanted in expected:
        if name not in report:
            yield f"{name} was expected to be {wanted:g}, and these results give no such metric"
            continue
        found = report[name][0] if isinstance(report[name], list) else report[name]
        if round(abs(found - wanted), 12) > within:
            yield f"{name} is {found:.6f}, not within {within:g} of the expected {wanted:g}"
