"""`fastbin score`: from a model's result files to its accuracy."""

import argparse
import contextlib

import fastbin
from fastbin._base.text import printable
from fastbin._cli.arguments import Parser, keywords_from, options_from
from fastbin._cli.messages import ProgressBar, say
from fastbin._cli.metric_flags import add_expectations, add_metrics, as_json, expectations, misses, part_lines
from fastbin._options.score import ScoreOptions
from fastbin._score.metrics import metric_named
from fastbin._system.process import tuned_process


def define_score(parser: Parser) -> None:
    parser.introduce("METRIC RESULTS", "turn a model's result files into its accuracy", "top-k results --inputs bins")
    parser.set_defaults(run=_score)
    add_metrics(parser, _define_metric)


def _define_metric(name: str, parser: Parser) -> None:
    kind = metric_named(name)
    folders = kind.folders if kind.folders > 1 else None
    example = f"{'query gallery' if folders else 'results'} {kind.example}"
    parser.introduce(" ".join(["RESULTS"] * kind.folders), kind.__doc__ or name, example)
    what = "the query's result folder, then the gallery's" if folders else "the folder of result files"
    parser.add_argument("results", nargs=folders, metavar="RESULTS", help=what)
    parser.add_options(kind)
    parser.add_options(ScoreOptions, inputs={"nargs": folders}, labels={"nargs": folders})
    add_expectations(parser, kind)
    parser.add_report_flags()


def _score(args: argparse.Namespace) -> int:
    metric = options_from(args, metric_named(args.metric))
    expected = expectations(args, metric)
    keywords = keywords_from(args, ScoreOptions) | keywords_from(args, type(metric))
    tuning = tuned_process() if metric.handles_images else contextlib.nullcontext()
    with tuning, ProgressBar("images", args.quiet) as progress:
        report = fastbin.score(args.metric, args.results, progress=progress, **keywords)
    missed = list(misses(report, expected, args.within))
    if args.json:
        print(as_json({"ok": not missed, **report}))
    elif not args.quiet:
        print(printable("\n".join([*metric.lines(report), *part_lines(report)])))
    for miss in missed:
        say(miss)
    return 1 if missed else 0
