"""`infer`: a model over stored tensors."""

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._infer.feeds import Feeds
from fastbin._infer.report import RunReport
from fastbin._infer.runners import open_runner
from fastbin._infer.storing import run_model
from fastbin._options.infer import InferOptions, Model
from fastbin._options.record import KeywordsOf
from fastbin._options.values import items
from fastbin._store.foreign import ForeignFolder, header_of
from fastbin._store.recorded import open_tensors
from fastbin._store.result_record import TensorSpec
from fastbin._store.tensors import TensorFolder


@KeywordsOf(InferOptions)
def infer(model: Model, tensors: PathLike | Sequence[PathLike], results: PathLike, options: InferOptions) -> RunReport:
    """Run a model over a tensor folder, or over one for each of its inputs, and store the results.

    The keywords are the flags of `fastbin infer`. `progress` is called with the files done and the files to do.
    """
    paths = [Path(checks.path("tensors", each)) for each in items(tensors)]
    folder = result_folder(results)
    if os.path.realpath(folder) in map(os.path.realpath, paths):
        raise RefusedError(
            f"{folder} holds input tensors, and results there would be mistaken for inputs", "give another folder"
        )

    def opened(path: Path, spec: TensorSpec | None) -> tuple[TensorFolder, list[str]]:
        stored: TensorFolder
        if spec:
            stored = open_tensors(
                path, spec.dtype, [size if isinstance(size, int) else None for size in spec.shape[1:]]
            )
        else:
            stored = _for_a_function(path)
        return stored, stored.checked_names(options.limit, options.partial)

    with contextlib.closing(open_runner(model, options)) as runner:
        openers = [functools.partial(opened, path) for path in paths]
        feeds = Feeds(runner, openers, options, options.batch_size)
        return run_model(runner, feeds, folder, options, options.progress)


def _for_a_function(path: Path) -> TensorFolder:
    """Nothing states a shape, so a `.npy` file without a record is a batch as it is, and a raw one is refused."""
    stored = open_tensors(path, "float32", None)
    if stored.manifest or not stored.names:
        return stored
    shape = header_of(path / stored.names[0]).shape
    return ForeignFolder(path, "float32", [None] * (len(shape or (0, 0)) - 1))


def result_folder(results: PathLike) -> Path:
    if not checks.path("results", results):
        raise RefusedError("the result folder's name is empty", "give one")
    return Path(results)
