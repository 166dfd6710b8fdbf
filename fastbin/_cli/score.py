"""`fastbin score`: from a model's result files to its accuracy."""

import argparse
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import fastbin
from fastbin._base.errors import RefusedError
from fastbin._base.text import printable
from fastbin._cli.arguments import Parser, keywords_from, options_from
from fastbin._cli.messages import ProgressBar, say
from fastbin._options.score import ScoreOptions
from fastbin._options.values import fraction, number
from fastbin._score.metrics import METRICS, metric_named
from fastbin._system.process import tuned_process


def _expectation(read: Callable[[str], float], text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    return name, read(value)


def define_score(parser: Parser) -> None:
    parser.introduce("METRIC RESULTS", "turn a model's result files into its accuracy", "top-k results --inputs bins")
    parser.set_defaults(run=_score)
    parser.list_more = _list_metrics
    metrics = parser.add_subparsers(
        required=True, prog=parser.prog, metavar="METRIC", dest="metric", help=argparse.SUPPRESS
    )
    for name in METRICS:
        metrics.add_parser(name).define = functools.partial(_define_metric, name)


def _list_metrics() -> str:
    return "\n".join(["Metrics:", *(f"  {name:<11}{metric_named(name).__doc__}" for name in METRICS)])


def _define_metric(name: str, parser: Parser) -> None:
    kind = metric_named(name)
    folders = kind.folders if kind.folders > 1 else None
    example = f"{'query gallery' if folders else 'results'} {kind.example}"
    parser.introduce(" ".join(["RESULTS"] * kind.folders), kind.__doc__ or name, example)
    what = "the query's result folder, then the gallery's" if folders else "the folder of result files"
    parser.add_argument("results", nargs=folders, metavar="RESULTS", help=what)
    parser.add_options(kind)
    parser.add_options(ScoreOptions, inputs={"nargs": folders}, labels={"nargs": folders})
    add = parser.group("Set the exit code").add_argument
    expect = f"exit with 1 unless the metric is X; NAME is one of {', '.join(kind.keys)} (default: the first)"
    read = fraction if kind.fractions else number
    add("--expect", type=functools.partial(_expectation, read), action="append", metavar="[NAME=]X", help=expect)
    add("--within", type=read, metavar="X", help="the tolerance for --expect (default: 0.001)")
    parser.add_report_flags()


def _score(args: argparse.Namespace) -> int:
    metric = options_from(args, metric_named(args.metric))
    known = metric.expectable()
    expected = [(name or known[0], value) for name, value in args.expect or ()]
    for name, _ in expected:
        if name not in known:
            raise RefusedError(f"{args.metric} has no metric {name!r}", f"expect one of {', '.join(known)}")
    if args.within is not None and not expected:
        raise RefusedError("--within needs an expected value", "give --expect too")
    keywords = keywords_from(args, ScoreOptions) | keywords_from(args, type(metric))
    tuning = tuned_process() if metric.handles_images else contextlib.nullcontext()
    with tuning, ProgressBar("images", args.quiet) as progress:
        report = fastbin.score(args.metric, args.results, progress=progress, **keywords)
    misses = list(_misses(report, expected, 0.001 if args.within is None else args.within))
    if args.json:
        print(_as_json({"ok": not misses, **report}))
    elif not args.quiet:
        part = [f"This is a subset of the dataset: {report['part']}"] if report["part"] else []
        print(printable("\n".join([*metric.lines(report), *part])))
    for miss in misses:
        say(miss)
    return 1 if misses else 0


def _as_json(table: dict[str, Any]) -> str:
    """JSON has no word for a perfect image's PSNR, but readers take 1e999 for infinity."""
    text = json.dumps(table, default=str)
    return (
        re.sub(r'("(?:[^"\\]|\\.)*")|Infinity', lambda found: found[1] or "1e999", text) if "Infinity" in text else text
    )


def _misses(report: dict[str, Any], expected: list[tuple[str, float]], within: float) -> Iterator[str]:
    for name, wanted in expected:
        if name not in report:
            yield f"{name} was expected to be {wanted:g}, and these results give no such metric"
            continue
        found = report[name][0] if isinstance(report[name], list) else report[name]
        if round(abs(found - wanted), 12) > within:
            yield f"{name} is {found:.6f}, not within {within:g} of the expected {wanted:g}"
