"""Keeps what the loop gives in a result folder, for `infer` and `run`."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from time import perf_counter

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_bytes, show_shape
from fastbin._infer.feeds import Feeds
from fastbin._infer.given import inputs_given, record_of
from fastbin._infer.loop import BatchOutputs, Waiting, outputs_of, prepare
from fastbin._infer.report import RunReport
from fastbin._infer.runners import Runner
from fastbin._options.infer import RunnerOptions
from fastbin._options.values import Progress
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store.result_names import refuse_colliding, result_name
from fastbin._store.result_record import finished_inputs, read_result_record
from fastbin._store.result_writer import ResultWriter
from fastbin._store.second_inputs import write_second_inputs
from fastbin._store.tensors import TensorFolder
from fastbin._system.disks import free_bytes
from fastbin._system.threads import OptionalPool

# A group of results is stored once it is this large or this old.
_GROUP_BYTES = 8 << 20
_GROUP_SECONDS = 0.1
_GROUPS_WAITING = 2
_IDLE = 0.25  # A model that waits for this share of the time is not what limits the run.


def run_model(
    runner: Runner, feeds: Feeds, folder: Path, options: RunnerOptions, progress: Progress | None
) -> RunReport:
    """Runs the files that have no current results in the folder, and stores theirs."""
    inputs = feeds.first.folder
    refuse_colliding(inputs.path, feeds.names)
    prepare(runner, feeds)
    record = record_of(runner, feeds)
    reads = [] if callable(runner.model) else [runner.model]
    fingerprints = feeds.fingerprints()
    overwrite = options.overwrite
    writer = ResultWriter(folder, record, inputs, fingerprints, overwrite, reads)
    if not overwrite and _cannot_be_kept(runner, feeds, folder):
        overwrite = True
        writer = ResultWriter(folder, record, inputs, fingerprints, overwrite, reads)
    pending = [place for place, name in enumerate(feeds.names) if name not in writer.kept]
    _refuse_too_large(runner, feeds, pending, folder, overwrite)
    given = inputs_given(feeds, pending, None if overwrite else folder)
    waiting = Waiting()
    began = perf_counter()
    done = 0
    busy = 0.0
    with contextlib.closing(outputs_of(runner, feeds, pending, waiting)) as results:
        # A model that cannot run at all must not cost the earlier results.
        first = list(itertools.islice(results, 1))
        record.outputs = runner.outputs
        first_results = _described(runner, first[0]) if first else ()
        with writer.open(), contextlib.closing(_Storer(writer, inputs)) as storer:
            write_second_inputs(folder, given)
            for result in _emptying(first, results):
                storer.put(result)
                busy += result.seconds
                done += len(result.batch.files)
                if progress:
                    progress(done, len(pending))
            seconds = perf_counter() - began
    busy /= runner.concurrency
    making = inputs.slowest_stage if isinstance(inputs, OnDemandFolder) else "reading"
    longest, stage = max((waiting.seconds, making), (storer.waited, "writing"))
    return RunReport(
        output=str(folder),
        files=len(feeds.names),
        kept=len(writer.kept),
        run=done,
        first_results=first_results,
        strangers=writer.strangers(),
        limited_by=("model" if longest < min(busy, _IDLE * seconds) else stage) if done else None,
        model_share=busy / seconds if done else None,
    )


def _cannot_be_kept(runner: Runner, feeds: Feeds, folder: Path) -> bool:
    """Whether the folder has results of this very job that may be wrong all the same."""
    if not runner.identified:  # Nothing shows that a function has not changed.
        return any(finished_inputs(folder))
    axes = [spec.batch_axis or 0 for spec in runner.outputs]
    splits = feeds.must_split(range(len(feeds.names)))
    if not splits and (feeds.batch_size or not any(axes)):
        return False
    earlier = read_result_record(folder)
    if not earlier or not earlier.finished:
        return False
    if not earlier.outputs:  # The releases that recorded none split every output along axis 0.
        return any(axes)
    return splits and axes != [spec.batch_axis or 0 for spec in earlier.outputs]


def _emptying(first: list[BatchOutputs], rest: Iterator[BatchOutputs]) -> Iterator[BatchOutputs]:
    """As `chain`, which however would keep the first batch in memory."""
    while first:
        yield first.pop()
    yield from rest


def _described(runner: Runner, result: BatchOutputs) -> tuple[str, ...]:
    name = result.batch.files[0].name
    return tuple(
        f"{result_name(name, number)}: {spec.name}, {array.dtype} {show_shape(array.shape)}"
        for number, (spec, array) in enumerate(zip(runner.outputs, result.shares[0], strict=True))
    )


def _refuse_too_large(runner: Runner, feeds: Feeds, pending: Sequence[int], folder: Path, overwrite: bool) -> None:
    if not runner.sample_bytes:
        return
    needed = runner.sample_bytes * sum(feeds.first.slots[place] for place in pending)
    room = free_bytes(folder) + sum(path.stat().st_size for path in (folder.glob("*.bin") if overwrite else ()))
    if needed > room:
        # `run` counts images, and `infer` files.
        each = runner.sample_bytes * (1 if isinstance(feeds.first.folder, OnDemandFolder) else max(feeds.first.slots))
        most = int(0.9 * room // each)
        raise RefusedError(
            f"these outputs need {show_bytes(runner.sample_bytes)} per sample and {show_bytes(needed)} in all, "
            f"but {folder} has room for {show_bytes(int(room))}",
            f"add --limit {most} or less, or name fewer --outputs"
            if most
            else "name fewer --outputs, or free some space",
        )


class _Storer:
    """Writes and records results in groups, on a thread of its own. Closing it stores all that it was given."""

    def __init__(self, writer: ResultWriter, inputs: TensorFolder) -> None:
        self.waited = 0.0
        self._writer = writer
        self._inputs = inputs
        self._pool = OptionalPool(1)
        self._tasks = collections.deque[Future[None]]()
        self._group: dict[str, list[np.ndarray]] = {}
        self._bytes = 0
        self._due = 0.0

    def put(self, result: BatchOutputs) -> None:
        for file, share in zip(result.batch.files, result.shares, strict=True):
            self._group[file.name] = share
            self._bytes += sum(array.nbytes for array in share)
        if self._bytes >= _GROUP_BYTES or perf_counter() >= self._due:
            self._flush(_GROUPS_WAITING)

    def close(self) -> None:
        try:
            self._flush(0)
        finally:
            self._pool.shutdown(cancel_futures=True)

    def _flush(self, may_wait: int) -> None:
        began = perf_counter()
        if self._group:
            self._tasks.append(self._pool.submit(self._store, self._group))
        self._group = {}
        self._bytes = 0
        while self._tasks and (len(self._tasks) > may_wait or self._tasks[0].done()):
            self._tasks.popleft().result()
        self.waited += perf_counter() - began
        self._due = perf_counter() + _GROUP_SECONDS

    def _store(self, group: dict[str, list[np.ndarray]]) -> None:
        entries = []
        try:
            for name, share in group.items():
                entries.append(self._writer.write(name, share))
        finally:
            if entries:
                self._writer.add(entries, self._inputs.journal_lines([entry.name for entry in entries]))
