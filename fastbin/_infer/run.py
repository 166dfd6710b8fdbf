"""`run`: a model or a command over tensors that are made as they are needed."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._convert.job import as_recipe, job_of
from fastbin._infer.chunks import inputs_folder, run_chunks
from fastbin._infer.command import Command
from fastbin._infer.feeds import Feeds, input_roles
from fastbin._infer.infer import result_folder
from fastbin._infer.report import RunReport
from fastbin._infer.runners import Runner, open_runner
from fastbin._infer.storing import run_model
from fastbin._options.infer import COMMAND_EXAMPLE, Model, OnDemandOptions, RunOptions
from fastbin._options.record import KeywordsOf
from fastbin._recipe.devices import padded
from fastbin._recipe.onnx_files import fixed_sides, onnx_recipe
from fastbin._recipe.recipe import Recipe, function_of, spec_of
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store.second_inputs import MASKS

_NO_OPTIONS = RunOptions()


@KeywordsOf(RunOptions)
def run(
    source: PathLike | Iterable[PathLike],
    results: PathLike,
    recipe: Recipe | str | None = None,
    options: RunOptions = _NO_OPTIONS,
) -> RunReport:
    """Run a `model` or a `command` on a source's tensors, and store only the results.

    The keywords are the flags of `fastbin run`. `model` is an `.onnx` or `.om` file, or a function from a batch to its
    outputs. A file that `export` wrote needs no recipe. A bad image does not raise: it is logged and listed in the
    report. `progress` is called with the files done and the files to do.
    """
    return run_in(os.environ, source, results, recipe, options)


def run_in(
    environment: Mapping[str, str],
    source: PathLike | Iterable[PathLike],
    results: PathLike,
    recipe: Recipe | str | None,
    options: RunOptions,
) -> RunReport:
    """`environment` is the command's."""
    _check_choices(options)
    folder = result_folder(results)
    recipe = recipe_of(options.model) if recipe is None else recipe
    if options.command:
        tensors = OnDemandFolder(job_of(source, inputs_folder(folder), recipe, options), options)
        report = run_chunks(tensors, Command(options.command, environment), folder, options)
    else:
        with contextlib.closing(open_runner(options.model, options)) as runner:
            tensors, feeds = feeds_on_demand(runner, source, inputs_folder(folder), recipe, options)
            report = run_model(runner, feeds, folder, options, options.progress)
        report = replace(report, clipped_share=tensors.clipped_share)
    tensors.write_side_files(tensors.names)
    return replace(report, files=len(tensors.names), failures=tensors.catalog.failures())


def _check_choices(options: RunOptions) -> None:
    if (options.model is None) == (not options.command):
        raise RefusedError(
            f"give either --onnx MODEL.onnx, --om MODEL.om or, after all flags, a command such as: {COMMAND_EXAMPLE}"
        )
    if not options.command:
        if options.same_model or options.chunks_on_disk:
            raise RefusedError("--same-model and --chunks-on-disk work only with a command", "leave them out")
        return
    options.refuse_unused("a command")
    if options.constant:
        raise RefusedError("--constant works only with --onnx or --om", "a command fills its model's inputs itself")
    if options.geometry_input:
        raise RefusedError(
            "--geometry-input works only with --onnx or --om",
            "for another tool, write the input with convert --geometry-out",
        )
    if options.pad_to_model:
        raise RefusedError(
            "--pad-to-model works only with --onnx or --om", "for a command, give the size as --pad-to WxH"
        )


def recipe_of(model: Model | None) -> Recipe:
    if model is None or callable(model):
        raise RefusedError("no recipe is given", "name one with --preset, --recipe, --model, --transform or --function")
    return onnx_recipe(os.fspath(model))


def feeds_on_demand(
    runner: Runner,
    source: PathLike | Iterable[PathLike],
    place: PathLike,
    recipe: Recipe | str,
    options: OnDemandOptions,
) -> tuple[OnDemandFolder, Feeds]:
    """A source as a runner's input. `place` is where side files say that the tensors are; nothing is written there."""
    tensors = OnDemandFolder(job_of(source, place, _fitted_to(runner, as_recipe(recipe), options), options), options)
    feeds = feeds_from(runner, tensors, options)
    tensors.catalog.warn()
    return tensors, feeds


def feeds_from(runner: Runner, tensors: OnDemandFolder, options: OnDemandOptions) -> Feeds:
    return Feeds(runner, [lambda _: (tensors, tensors.checked_names(None, False))], options, options.model_batch)


def _fitted_to(runner: Runner, recipe: Recipe, options: OnDemandOptions) -> Recipe:
    """Padding changes a model's answer, so it is added unasked only for a model that is told where the padding is."""
    fed, kinds = input_roles(runner, 1, options)
    if not options.pad_to_model and (recipe.shape or function_of(recipe) or not MASKS.intersection(kinds.values())):
        return recipe
    layout = recipe.layout if not fed or fed[0].dtype == "float32" else spec_of(recipe).layout
    size = fixed_sides(layout, fed[0].shape) if fed else None
    if not size and options.pad_to_model:
        raise RefusedError(f"{runner} has no fixed height and width to pad to", "give the size as --pad-to WxH")
    return padded(recipe, size) if size else recipe
