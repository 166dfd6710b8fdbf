"""`fastbin run`."""

import argparse
import os

from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.infer import conclude
from fastbin._cli.jobs import add_source, job_recipe
from fastbin._cli.messages import ProgressBar
from fastbin._cli.recipe_flags import add_adjusting_flags, add_recipe_flags, adjusted, chosen_recipe, names_a_recipe
from fastbin._cli.signals import hangup_as_sigterm
from fastbin._options.infer import COMMAND_EXAMPLE, RunOptions
from fastbin._system.process import tuned_process


def define_run(parser: Parser) -> None:
    summary = "run a model on images, and keep only its results. A command gets the tensors a chunk at a time"
    example = f"val2017 results --preset retinamask {COMMAND_EXAMPLE}"
    parser.introduce("", summary, example)
    parser.usage = "%(prog)s SRC RESULTS [--preset NAME] [flags] (--onnx MODEL.onnx | --om MODEL.om | -- COMMAND ...)"
    parser.set_defaults(run=_run)
    add_source(parser)
    parser.add_argument("output", metavar="RESULTS", help="the folder for the results")
    add_recipe_flags(parser, required=False, functions=True)
    add_adjusting_flags(parser)
    parser.add_options(RunOptions)
    # With nargs="*", argparse would match it, empty, before the first flag.
    command = parser.add_argument("command", nargs="+", metavar="COMMAND", help="{inputs} and {outputs} become folders")
    command.required = False
    parser.add_report_flags()


def _run(args: argparse.Namespace) -> int:
    environment = dict(os.environ)  # The command is not to inherit the settings that suit a conversion.
    with tuned_process(), hangup_as_sigterm(), ProgressBar("files", args.quiet) as progress:
        from fastbin._infer.run import recipe_of, run_in

        options = RunOptions(progress=progress, **keywords_from(args, RunOptions))
        recipe = None
        if names_a_recipe(args):
            recipe = job_recipe(args)
        elif args.onnx:
            chosen_recipe(args)  # Refuses the flags that go with a named recipe.
            recipe = adjusted(recipe_of(args.onnx), args)
        report = run_in(environment, args.source, args.output, recipe, options)
    return conclude(report, args)
