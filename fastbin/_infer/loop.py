"""The one loop that feeds a runner, for `infer` and `run`. It batches files and splits results as ais_bench does."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, error_text
from fastbin._base.text import show_shape
from fastbin._infer.feeds import Feeds, ModelBatch
from fastbin._infer.report import RunReport
from fastbin._infer.runners import Runner
from fastbin._options.infer import RunnerOptions
from fastbin._options.values import Progress
from fastbin._store.result_names import refuse_colliding
from fastbin._store.result_record import ResultRecord
from fastbin._store.result_writer import ResultWriter


def run_model(
    runner: Runner, feeds: Feeds, folder: Path, options: RunnerOptions, progress: Progress | None
) -> RunReport:
    """Runs the files that have no current results in the folder, and stores theirs."""
    inputs = feeds.folders[0].folder
    refuse_colliding(inputs.path, [file.name for file in feeds.files])
    record = ResultRecord(runner.identity | {"list of constants": dict(options.constant or {})}, runner.outputs)
    writer = ResultWriter(folder, record, inputs, feeds.fingerprints(), options.overwrite)
    pending = [place for place, file in enumerate(feeds.files) if file.name not in writer.kept]
    done = 0
    first_results: tuple[str, ...] = ()
    with writer.open():
        for batch, shares in outputs_of(runner, feeds, pending):
            entries = [writer.write(file.name, share) for file, share in zip(batch.files, shares, strict=True)]
            writer.add(entries, inputs.journal_lines([file.name for file in batch.files]))
            first_results = first_results or tuple(
                f"{name}: {output.name}, {dtype} {show_shape(shape)}"
                for output, (name, (dtype, shape)) in zip(runner.outputs, entries[0].arrays.items(), strict=True)
            )
            done += len(entries)
            if progress:
                progress(done, len(pending))
    return RunReport(
        output=str(folder),
        files=len(feeds.files),
        kept=len(writer.kept),
        run=done,
        first_results=first_results,
        strangers=writer.strangers(),
    )


def outputs_of(
    runner: Runner, feeds: Feeds, places: Sequence[int]
) -> Iterator[tuple[ModelBatch, list[list[np.ndarray]]]]:
    """Each batch of these files, with each file's share of each output."""
    for batch in feeds.batches(places):
        try:
            outputs = runner.run(batch.tensors)
        except FastbinError:
            raise
        except Exception as error:  # Runtimes have errors of their own.
            first = feeds.folders[0].folder.path / batch.files[0].name
            raise FastbinError(
                f"{runner} failed on the batch from {first} ({error_text(error)})",
                "Earlier results are kept. Check that the model takes this shape and batch size",
            ) from error
        yield batch, _shares(runner, batch, outputs, batch.slots // feeds.files_per_batch)


def _shares(runner: Runner, batch: ModelBatch, outputs: list[np.ndarray], step: int) -> list[list[np.ndarray]]:
    """A file begins every `step` slots. The padding's share is dropped."""
    if batch.files[0].slots == batch.slots:
        return [outputs]
    for spec, tensor in zip(runner.outputs, outputs, strict=True):
        if not tensor.ndim or len(tensor) % batch.slots:
            raise FastbinError(
                f"output {spec.name!r} of {runner} is {show_shape(tensor.shape)}, which cannot be split among "
                f"{batch.slots} samples",
                "Give files that each hold a whole batch",
            )
    spans = [(index * step, index * step + file.slots) for index, file in enumerate(batch.files)]
    return [
        [tensor[start * len(tensor) // batch.slots : stop * len(tensor) // batch.slots] for tensor in outputs]
        for start, stop in spans
    ]
