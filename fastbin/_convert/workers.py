"""Makes a plan's files on this machine's threads."""

import collections
import contextlib
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter, thread_time

from fastbin import _sinks
from fastbin._convert.commit import Committer, Folders, Written
from fastbin._convert.job import Job
from fastbin._convert.plan import Plan
from fastbin._convert.timings import Bottleneck, Clipping, StageTimings
from fastbin._kernels.prepared import PreparedImages
from fastbin._kernels.writing import Targets
from fastbin._loading.loader import Load, Loader
from fastbin._loading.loaders import loader_of
from fastbin._recipe.recipe import spec_of, tensor_bytes
from fastbin._sinks.sink import Destination, Sink
from fastbin._steps.spec import Size
from fastbin._store.journal import Journal
from fastbin._store.naming import npy_header
from fastbin._system.files import make_folder, opened
from fastbin._system.machine import affordable_threads
from fastbin._system.threads import run_threads

# Partial files are spread over subfolders: creating one locks its folder, and ext4 searches a folder entry by entry.
_FILES_PER_SUBFOLDER = 16
_SUBFOLDERS = [f"{number:02x}/" for number in range(256)]


def make_files(
    plan: Plan,
    workspace: Path,
    journal: Journal,
    writer: str,
    workers: int,
    errors: dict[int, str],
    tick: Callable[[int], None],
    clipping: Clipping | None = None,
) -> tuple[str, Bottleneck]:
    """Notes bad images in `errors`, and calls `tick` on this thread with the count of images done.

    Returns the writer that it used, and what limited it.
    """
    job = plan.job
    workers = affordable_threads(min(workers, len(plan.indices)))
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        labels = stack.enter_context(opened(job.label_folder)) if job.label_folder else None
        folders = Folders(stack.enter_context(opened(workspace)), stack.enter_context(opened(job.folder)), labels)
        partial_names = _spread(plan, workspace, workers)
        targets = Targets(folders.workspace, partial_names, plan.files, plan.slot, plan.slots)
        writer = _sinks.choose(writer, job.folder, tensor_bytes(job.recipe), plan.samples, probe=workspace)
        sink = _sinks.WRITERS[writer](
            Destination(job.folder, targets, _headers(job), tensor_bytes(job.recipe), workers, stop.is_set)
        )
        stack.callback(sink.close)
        loader = loader_of(job.reader, job.recipe, stop.is_set)
        committer = Committer(plan, partial_names, folders, journal, errors)
        shared = _Workers(
            plan, plan.tasks(workers), loader, sink, committer, errors, StageTimings(workers), clipping, stop
        )
        try:
            run_threads(shared.work, workers, stop.set, lambda: tick(shared.timings.images + len(errors)))
        except KeyboardInterrupt:
            stack.pop_all()  # A straggler may still use these descriptors; they must not be reused.
            sink.close(wait=False)
            raise
    bottleneck = shared.timings.bottleneck()
    tick(len(plan.indices))
    return writer, bottleneck


def _spread(plan: Plan, workspace: Path, workers: int) -> list[str]:
    """Makes the subfolders, and gives each file its partial name."""
    under_way = min(2 * workers * plan.task_images, len(plan.indices)) // plan.job.packing.per_file
    subfolders = _SUBFOLDERS[: under_way // _FILES_PER_SUBFOLDER + 1]
    for subfolder in subfolders:
        make_folder(workspace / subfolder)
    in_turn = itertools.cycle([subfolder for subfolder in subfolders for _ in range(_FILES_PER_SUBFOLDER)])
    return list(map(operator.add, in_turn, plan.names))


def _headers(job: Job) -> Callable[[int, Size], bytes] | None:
    def header(slots: int, size: Size) -> bytes:
        return npy_header(job.packing.file_shape(slots, spec_of(job.recipe).shape(size)), job.recipe.dtype)

    return header if job.packing.format == "npy" else None


@dataclass
class _Workers:
    """What all workers share."""

    plan: Plan
    tasks: Iterator[range]
    loader: Loader
    sink: Sink
    committer: Committer
    errors: dict[int, str]
    timings: StageTimings
    clipping: Clipping | None
    stop: threading.Event
    taking: threading.Lock = field(default_factory=threading.Lock)

    def work(self) -> None:
        """A task is entered once the disk has taken it. Until then, the worker goes on with the next ones."""
        waiting: collections.deque[tuple[Load, Written]] = collections.deque()
        while task := self._next_task():
            waiting.append(self._write(task))
            while waiting and all(write.done() for write in waiting[0][1].receipt.writes):
                self.committer.enter(*waiting.popleft())
        began = perf_counter()
        while waiting:
            self.committer.enter(*waiting.popleft())
        self.timings.add(writing=perf_counter() - began)

    def _next_task(self) -> range | None:
        with self.taking:
            return None if self.stop.is_set() else next(self.tasks, None)

    def _write(self, task: range) -> tuple[Load, Written]:
        def consume(samples: PreparedImages) -> None:
            began = perf_counter()
            busy = thread_time()
            written.add(samples, self.sink.put(samples))
            if self.clipping is not None and self.plan.job.recipe.scale is not None:
                self.clipping.append(samples.clipping())
            worked = thread_time() - busy
            stored = sum(each.stored_bytes for each in samples.placements)
            self.timings.add(len(samples), stored, decoding=-worked, writing=perf_counter() - began - worked)

        written = Written()
        busy_before = thread_time()
        load = Load(self.plan.indices[task.start : task.stop].tolist(), task.start, consume, self.errors)
        self.loader.load(load)
        read_bytes = sum(int(each[:, 0].sum()) for each in load.stamps)
        self.timings.add(read_bytes=read_bytes, reading=load.reading_seconds, decoding=thread_time() - busy_before)
        return load, written
