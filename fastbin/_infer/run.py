"""`run`: a model or a command over tensors that are made as they are needed."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._convert.job import job_of
from fastbin._infer.chunks import inputs_folder, run_chunks
from fastbin._infer.command import Command
from fastbin._infer.feeds import Feeds
from fastbin._infer.infer import result_folder
from fastbin._infer.loop import run_model
from fastbin._infer.report import RunReport
from fastbin._infer.runners import open_runner
from fastbin._options.infer import COMMAND_EXAMPLE, RunOptions
from fastbin._options.record import KeywordsOf
from fastbin._recipe.recipe import Recipe
from fastbin._serving.on_demand import OnDemandFolder


@KeywordsOf(RunOptions)
def run(
    source: PathLike | Iterable[PathLike], results: PathLike, recipe: Recipe | str, options: RunOptions
) -> RunReport:
    """Run a `model` or a `command` on a source's tensors, and store only the results.

    The keywords are the flags of `fastbin run`, with `model` for `--onnx`. A bad image does not raise: it is logged
    and listed in the report. `progress` is called with the files done and the files to do.
    """
    return run_in(os.environ, source, results, recipe, options)


def run_in(
    environment: Mapping[str, str],
    source: PathLike | Iterable[PathLike],
    results: PathLike,
    recipe: Recipe | str,
    options: RunOptions,
) -> RunReport:
    """`environment` is the command's."""
    if (options.model is None) == (not options.command):
        raise RefusedError(f"give either --onnx MODEL.onnx or, after all flags, a command such as: {COMMAND_EXAMPLE}")
    if options.constant and options.command:
        raise RefusedError("--constant goes with --onnx", "a command fills its model's inputs itself")
    folder = result_folder(results)
    tensors = OnDemandFolder(job_of(source, inputs_folder(folder), recipe, options), options)
    if options.command:
        report = run_chunks(tensors, Command(options.command, environment), folder, options)
    else:
        with contextlib.closing(open_runner(options.model, options)) as runner:
            names = tensors.checked_names(None, False)
            feeds = Feeds(runner, [lambda _: (tensors, names)], options.constant or {}, options.model_batch)
            tensors.catalog.warn()
            report = run_model(runner, feeds, folder, options, options.progress)
        report = replace(report, clipped_share=tensors.clipped_share)
    tensors.write_side_files(tensors.names)
    return replace(report, files=len(tensors.names), failures=tensors.catalog.failures())
