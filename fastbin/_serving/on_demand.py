"""A job as a tensor folder that is never stored."""

import collections
import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._convert.job import Job
from fastbin._loading.stream import Recycler
from fastbin._options.convert import WorkOptions
from fastbin._recipe.recipe import tensor_bytes
from fastbin._serving.catalog import Catalog
from fastbin._serving.rendering import Renderer
from fastbin._store.changes import Evidence, changed
from fastbin._store.history import History
from fastbin._store.tensors import JobFolder, TensorFile, fingerprint
from fastbin._system.machine import usable_cpus
from fastbin._system.memory import memory_budget


class _StartedBatches(NamedTuple):
    """Batches that share an array, each with its files' numbers."""

    batches: list[tuple[np.ndarray, list[int]]]
    tasks: list[Future[None]]


class OnDemandFolder(JobFolder):
    """`names` are in the order in which the source is read."""

    def __init__(self, job: Job, options: WorkOptions) -> None:
        self.job = job
        self.catalog = Catalog(job, options.limit)
        self.workers = options.workers or usable_cpus()
        super().__init__(Path(), self.catalog.manifest())
        files = job.reader.in_reading_order(list(self.catalog.selection.files), job.packing.per_file)
        #: Each file's number in the job.
        self.numbers = {job.files[file]: file for file in files}
        self.names = list(self.numbers)
        #: Of the values that `read` has quantised.
        self.clipped_share: float | None = None
        #: Whether reading or decoding took more of that time.
        self.slowest_stage = "decoding"

    def file(self, name: str) -> TensorFile:
        number = self.numbers[name]
        shape = self.catalog.shape(number)
        return TensorFile(name, self.catalog.samples(number), shape, self.job.recipe.dtype)

    def checked_names(self, limit: int | None, partial: bool) -> list[str]:
        """Without the files whose shape a bad image leaves open."""
        for number in () if self.job.recipe.shape else self.numbers.values():
            self.catalog.shape(number)
        names = [name for name, number in self.numbers.items() if not self.catalog.is_bad(number)]
        if not names:
            raise FastbinError("no image can be converted", "fix those named above")
        return names[:limit]

    def read(self, names: Sequence[str]) -> Iterator[np.ndarray | None]:
        return (tensor if good else None for tensor, good in self.batches([[name] for name in names]))

    def batches(
        self, groups: Sequence[Sequence[str]], slots: int | None = None
    ) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Each group of files as one tensor that was made in place, and the places in it of those with no bad image.

        With `slots`, a tensor has so many, and a file begins where a full one would. Without, a group is one file.
        The slots that no good file covers hold anything.
        """
        if not groups:
            return
        with contextlib.closing(Renderer(self.catalog, self.workers)) as renderer:
            per_batch = slots or self.job.packing.per_file
            # Small batches share an array, so that one task can make several.
            per_block = max(renderer.per_task // per_batch, 1) if self.job.recipe.shape else 1
            ahead = max(math.ceil(2 * renderer.workers * renderer.per_task / (per_block * per_batch)), 2)
            block_bytes = per_block * per_batch * (tensor_bytes(self.job.recipe) or 1)
            ahead = max(min(ahead, memory_budget().total // block_bytes), 1)
            recycler = Recycler(self.job.recipe.dtype, ahead)
            waiting = collections.deque[_StartedBatches]()
            for first in range(0, len(groups), per_block):
                waiting.append(self._start(renderer, recycler, groups[first : first + per_block], slots))
                if len(waiting) > ahead:
                    yield from self._finish(waiting.popleft())
            while waiting:
                yield from self._finish(waiting.popleft())
            self.clipped_share = renderer.clipped_share()
            self.slowest_stage = renderer.slowest_stage()

    def _start(
        self, renderer: Renderer, recycler: Recycler, groups: Sequence[Sequence[str]], slots: int | None
    ) -> _StartedBatches:
        catalog = self.catalog
        per_file = self.job.packing.per_file
        files = [[self.numbers[name] for name in group] for group in groups]
        step = slots or per_file
        tensors = recycler.array((len(files) * step, *catalog.shape(files[0][0])[1:]))
        runs: list[tuple[int, list[int]]] = []  # Images that lie in a row, after the first one's slot.
        block = _StartedBatches([], [])
        for number, group in enumerate(files):
            for place, file in enumerate(group):
                start = number * step + place * per_file
                members = catalog.members(file)
                if len(members) < per_file:
                    tensors[start + len(members) : start + per_file] = 0
                if not runs or runs[-1][0] + len(runs[-1][1]) != start:
                    runs.append((start, []))
                if not catalog.is_bad(file):
                    runs[-1][1].extend(members)
            size = slots or self.job.packing.slots(len(members))
            block.batches.append((tensors[number * step : number * step + size], group))
        block.tasks.extend(task for start, images in runs for task in renderer.start(images, tensors[start:]))
        return block

    def _finish(self, block: _StartedBatches) -> Iterator[tuple[np.ndarray, list[int]]]:
        for task in block.tasks:
            task.result()
        for tensor, files in block.batches:
            yield tensor, [place for place, file in enumerate(files) if not self.catalog.is_bad(file)]

    def fingerprint(self, name: str) -> str:
        reader = self.job.reader
        members = self.catalog.members(self.numbers[name])
        samples = slice(members.start, members.stop)
        return fingerprint(reader.names[samples], reader.labels and reader.labels[samples])

    def changed_since(self, history: History) -> set[str]:
        counts = history.files["counts"]
        known = {
            self.numbers[name]: record
            for name, record in history.latest().items()
            if name in self.numbers and counts[record] == len(self.catalog.members(self.numbers[name]))
        }
        if not known:
            return set(self.names)
        files = np.array(list(known))
        records = np.array(list(known.values()))
        then = Evidence.recorded(history, history.images_of(records))
        now = Evidence.present(self.job.reader, self.job.packing.images(files, counts[records]))
        same = known.keys() - files.repeat(counts[records])[changed(then, now)].tolist()
        return {name for name, number in self.numbers.items() if number not in same}

    def shortfall(self) -> str | None:
        bad = len(self.catalog.errors)
        return f"has {bad:,} bad image(s), whose files are left out" if bad else None

    def whole_job(self) -> Collection[str]:
        return {name for number, name in enumerate(self.job.files) if not self.catalog.is_bad(number)}

    def journal_lines(self, names: Sequence[str]) -> Iterable[dict[str, Any]]:
        return [self.catalog.table([self.numbers[name] for name in names])]

    def write_side_files(self, names: Sequence[str]) -> None:
        if self.job.sidecars:
            contents = self.catalog.contents([self.numbers[name] for name in names], self.job.output)
            for sidecar in self.job.sidecars:
                sidecar.write(contents)
