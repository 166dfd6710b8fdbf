"""The one loop that feeds a runner. It batches files and splits results as ais_bench does, and stores nothing."""

import collections
import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, error_text
from fastbin._base.text import show_shape
from fastbin._infer.feeds import Feeds, ModelBatch
from fastbin._infer.runners import InputTensors, Runner
from fastbin._infer.runners.batch_axes import refuse_unsplittable
from fastbin._system.threads import OptionalPool


class BatchOutputs(NamedTuple):
    batch: ModelBatch
    shares: list[list[np.ndarray]]  # For each of its files, that file's part of each output.
    seconds: float  # That the model took.


@dataclass
class Waiting:
    """The seconds in which the loop had no tensors."""

    seconds: float = 0.0


def prepare(runner: Runner, feeds: Feeds) -> None:
    """Call it once, before `outputs_of`."""

    def example() -> InputTensors | None:
        with contextlib.closing(feeds.batches(range(len(feeds.names)))) as batches:
            return next((batch.tensors for batch in batches), None)

    with _naming_failure(runner, feeds, feeds.names[0]):
        runner.prepare(feeds.shapes, functools.cache(example))


def outputs_of(
    runner: Runner, feeds: Feeds, places: Sequence[int], waiting: Waiting | None = None
) -> Generator[BatchOutputs, None, None]:
    """The batches of these files, in order. Every batch that has finished comes before an error does."""
    waiting = waiting or Waiting()
    splits = feeds.must_split(places)

    def run(batch: ModelBatch) -> BatchOutputs:
        began = perf_counter()
        with _naming_failure(runner, feeds, batch.files[0].name):
            outputs = runner.run(batch.tensors)
        seconds = perf_counter() - began
        if splits and callable(runner.model):  # Only now does a function have outputs.
            refuse_unsplittable(runner)
        return BatchOutputs(batch, _shares(runner, batch, outputs), seconds)

    def timed() -> Iterator[ModelBatch]:
        began = perf_counter()
        for batch in batches:
            waiting.seconds += perf_counter() - began
            yield batch
            began = perf_counter()

    if splits:
        refuse_unsplittable(runner)
    with contextlib.closing(feeds.batches(places)) as batches:
        # A user's function stays on the caller's thread, to which a device's context may be bound.
        yield from map(run, timed()) if runner.concurrency == 1 else _side_by_side(run, timed(), runner.concurrency)


def _side_by_side(
    run: Callable[[ModelBatch], BatchOutputs], batches: Iterator[ModelBatch], devices: int
) -> Iterator[BatchOutputs]:
    pool = OptionalPool(devices)
    pending = collections.deque[Future[BatchOutputs]]()
    try:
        for batch in batches:
            pending.append(pool.submit(run, batch))
            while pending and (len(pending) > 2 * devices or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except (Exception, KeyboardInterrupt) as error:
        for future in pending:
            future.cancel()
        waits = isinstance(error, Exception)
        for future in pending:
            if not future.cancelled() and (waits or future.done()) and not future.exception():
                yield future.result()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Closing the runner ends the calls that are under way.


@contextlib.contextmanager
def _naming_failure(runner: Runner, feeds: Feeds, name: str) -> Iterator[None]:
    try:
        yield
    except FastbinError:
        raise
    except Exception as error:  # Runtimes have errors of their own.
        raise FastbinError(
            f"{runner} failed on the batch from {feeds.first.folder.path / name} ({error_text(error)})",
            "Earlier results are kept. Check that the model takes this shape and batch size",
        ) from error


def _shares(runner: Runner, batch: ModelBatch, outputs: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Each output is split evenly along its batch axis. The padding's share is dropped."""
    if batch.files[0].slots == batch.slots:
        return [outputs]
    shares: list[list[np.ndarray]] = [[] for _ in batch.files]
    for spec, tensor in zip(runner.outputs, outputs, strict=True):
        axis = spec.batch_axis
        if axis is None or axis >= tensor.ndim or tensor.shape[axis] % batch.slots:
            raise FastbinError(
                f"output {spec.name!r} of {runner} is {show_shape(tensor.shape)}, which cannot be split among "
                f"{batch.slots} samples along axis {axis}",
                "Give files that each hold a whole batch",
            )
        each = tensor.shape[axis] // batch.slots
        before = (slice(None),) * axis
        for share, file, start in zip(shares, batch.files, batch.starts, strict=True):
            share.append(tensor[(*before, slice(start * each, (start + file.slots) * each))])
    return shares
