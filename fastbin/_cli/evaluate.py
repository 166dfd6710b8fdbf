"""`fastbin evaluate`: from images and a model to its accuracy, in one pass."""

import argparse
from collections.abc import Iterator

from fastbin._base.text import printable
from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.jobs import SOURCE_HELP, job_recipe, recipe_files
from fastbin._cli.messages import ProgressBar, say
from fastbin._cli.metric_flags import add_expectations, add_metrics, as_json, expectations, misses, part_lines
from fastbin._cli.recipe_flags import add_adjusting_flags, add_recipe_flags, adjusted, chosen_recipe, names_a_recipe
from fastbin._cli.signals import hangup_as_sigterm
from fastbin._options.evaluate import METRIC_KEYWORDS, EvaluateOptions
from fastbin._score.metrics import Metric, MetricTable, metric_named
from fastbin._system.process import tuned_process

_IMAGES_SHOWN = 5


def define_evaluate(parser: Parser) -> None:
    summary = "run a model on images and score it in one pass, with no files in between"
    example = "top-k imagenet/val resnet.om --baseline resnet.onnx --max-drop 0.005"
    parser.introduce("METRIC SOURCE MODEL", summary, example)
    parser.set_defaults(run=_evaluate)
    add_metrics(parser, _define_metric)


def _define_metric(name: str, parser: Parser) -> None:
    kind = metric_named(name)
    two = kind.folders > 1
    own_flags = " ".join(kind.example.split()[1 + kind.folders :])  # After --inputs and its folders.
    example = f"{'query gallery' if two else 'images'} model.om --baseline model.onnx {own_flags}"
    parser.introduce("SOURCE " * kind.folders + "MODEL", kind.__doc__ or name, example)
    what = "the query's images, then the gallery's" if two else SOURCE_HELP
    parser.add_argument("source", nargs=kind.folders if two else None, metavar="SOURCE", help=what)
    parser.add_argument("model_file", metavar="MODEL", help="an .onnx file, or an .om file for an Ascend device")
    parser.add_options(kind, METRIC_KEYWORDS)
    parser.add_options(EvaluateOptions)
    add_recipe_flags(parser, required=False, functions=True)
    add_adjusting_flags(parser)
    add_expectations(parser, kind)
    parser.add_report_flags()


def _evaluate(args: argparse.Namespace) -> int:
    unit = "images" if args.results is None else "files"
    with tuned_process(), hangup_as_sigterm(), ProgressBar(unit, args.quiet) as progress:
        from fastbin._evaluate.api import evaluate_reading, exported_recipe, metric_and_options
        from fastbin._evaluate.summary import problem_lines

        keywords = keywords_from(args, metric_named(args.metric), METRIC_KEYWORDS) | keywords_from(
            args, EvaluateOptions
        )
        metric, _ = metric_and_options(args.metric, keywords)
        expected = expectations(args, metric)
        if names_a_recipe(args):
            recipe = job_recipe(args)
        else:
            chosen_recipe(args)  # Refuses the flags that go with a named recipe.
            recipe = adjusted(exported_recipe(args.model_file, args.baseline), args)
        keywords |= {"progress": progress, "so_far": progress.show_value}
        table = evaluate_reading(recipe_files(args), args.metric, args.source, args.model_file, recipe, keywords)
    problems = [*problem_lines(metric, table), *misses(table, expected, args.within)]
    if args.json:
        print(as_json(table | {"ok": not problems}))
    elif not args.quiet:
        written = [f"The report is in {args.report}"] if args.report else []
        print(printable("\n".join([*_lines(metric, table), *part_lines(table), *written])))
    for problem in problems:
        say(problem)
    return 1 if problems else 0


def _lines(metric: Metric, table: MetricTable) -> Iterator[str]:
    from fastbin._evaluate.summary import drop_lines, output_lines

    if "baseline" not in table:
        yield from metric.lines(table)
        return
    for title, side in (("Model", table), ("Baseline", table["baseline"])):
        runtime = side["model"]["runtime"]
        place = f" on {runtime['provider']}" if "provider" in runtime else ""
        yield f"{title} {runtime['name']}{place}{' (emulated)' * bool(runtime.get('emulated'))}:"
        yield from (f"  {line}" for line in metric.lines(side))
    yield from drop_lines(metric, table)
    yield from output_lines(table)
    if table["differing"]:
        yield f"The two disagree on {table['differing']:,} image(s), such as:"
    for one in table["differing_images"][:_IMAGES_SHOWN]:
        yield "  {image}: model: {model}. Baseline: {baseline}.".format(**one)
