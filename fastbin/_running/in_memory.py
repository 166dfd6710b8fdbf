"""`run --onnx`: tensors go from the workers into onnxruntime, with no files."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fastbin._engine.supply import Supply
from fastbin._errors import FastbinError, ImageError
from fastbin._running.model import Model
from fastbin._running.summary import Summary
from fastbin._running.task import Task
from fastbin._running.tensor_files import ModelInput, TensorFile, as_model_input
from fastbin._store.naming import header_bytes


def run_model(task: Task, model_path: Path, constants: Mapping[str, str]) -> Summary:
    job, catalog, dtype = task.job, task.catalog, np.dtype(task.job.recipe.dtype)
    shapes = {file: catalog.shape(file) for file in task.files}
    files = [file for file in task.files if not catalog.is_bad(file)]
    if not files:
        raise FastbinError("no image can be converted; mend those named above")
    made: dict[int, np.ndarray] = {}

    def take(file: int) -> np.ndarray:
        return made.pop(file)[header_bytes(job.packing.format) :].view(dtype).reshape(shapes[file])

    def listed(model_input: ModelInput) -> list[TensorFile]:
        marks, names = task.fingerprints(), job.files
        stored = (
            TensorFile(Path(names[f]), dtype, shapes[f], functools.partial(take, f), marks[names[f]]) for f in files
        )
        return [as_model_input(each, job.recipe, model_input) for each in stored]

    model = Model(model_path, [listed], constants, task.model_batch)
    results = task.results(model.runner, dict.fromkeys(job.files[: len(task.files)], "bad") | model.fingerprints)
    pending = [place for place, file in enumerate(files) if job.files[file] not in results.kept]
    summary = Summary(str(task.folder), len(task.files), len(results.kept))

    def good_places(supply: Supply) -> Iterator[int]:
        for turn, place in enumerate(pending, 1):
            try:
                made[files[place]] = supply.open(files[place], [files[p] for p in pending[turn : turn + supply.ahead]])
            except ImageError:  # The catalog has named the image.
                continue
            supply.release(files[place])
            yield place

    def advance(count: int) -> None:
        summary.run += count
        task.progress(summary.run, len(pending))

    catalog.warn()
    with results.open(set(job.files)), contextlib.closing(Supply(catalog, task.workers)) as supply:
        summary.first_results = model.run(
            good_places(supply), results, lambda places: [catalog.table([files[place] for place in places])], advance
        )
    summary.clipped_share = supply.clipped_share()
    return task.conclude(summary, results)
