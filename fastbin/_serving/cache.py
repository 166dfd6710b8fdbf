"""A job's files in memory: made when they are asked for or expected, and kept as far as a budget goes."""

import collections
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.text import show_bytes
from fastbin._convert.timings import clipped_share
from fastbin._kernels.prepared import PreparedImages
from fastbin._loading.loader import Load
from fastbin._loading.loaders import loader_of
from fastbin._loading.stream import Recycler, images_per_task
from fastbin._recipe.recipe import spec_of
from fastbin._serving.catalog import CHANGED, Catalog
from fastbin._sinks.memory import MemorySink
from fastbin._steps.spec import Size
from fastbin._store.naming import header_bytes, npy_header
from fastbin._system.machine import affordable_threads
from fastbin._system.memory import memory_budget
from fastbin._system.threads import Pool

_LEAST_BUDGET = 128 * 10**6
_MOST_FILES = 4096
_FORGOTTEN_AFTER = 256  # An expected file gives up its room once so many others have been opened.


@dataclass
class _Entry:
    content: np.ndarray
    tasks: list[Future[None]] = field(default_factory=list)
    expected_at: int | None = None  # Until it is asked for.
    whole: bool = False


class TensorCache:
    """Used from many threads. A file that had to leave is made again, so any number may be open."""

    def __init__(self, catalog: Catalog, workers: int, budget: int | None = None) -> None:
        job = catalog.job
        workers = affordable_threads(workers)
        self._catalog = catalog
        self._stop = threading.Event()
        self._pool = Pool(workers)
        self._loader = loader_of(job.reader, job.recipe, self._stop.is_set)
        self._per_task = images_per_task(job.recipe)
        #: So many files under way keep all workers busy.
        self.ahead = max(2 * workers * min(self._per_task, job.packing.per_file) // job.packing.per_file, 2)
        size = catalog.file_bytes(0)
        if budget and budget < size:
            raise RefusedError(f"one file alone takes {show_bytes(size)}", f"use --memory {-(-size // 10**6)}M or more")
        wanted = max((self.ahead + 2) * size, _LEAST_BUDGET)
        self.budget = budget or max(min(wanted, memory_budget().total), size)
        self._recycler = Recycler("uint8", 1)
        self._lock = threading.Lock()
        self._entries: collections.OrderedDict[int, _Entry] = collections.OrderedDict()  # The last used comes last.
        self._readers: collections.Counter[int] = collections.Counter()
        self._bytes = self._openings = 0
        self._clipping: dict[int, tuple[int, int]] = {}  # By a group's first image, so that none counts twice.

    def open(self, file: int, expected: Iterable[int] = ()) -> np.ndarray:
        """As `content`, but keeps the file before others until `release`, and starts on those `expected` next."""
        with self._lock:
            self._readers[file] += 1
            self._openings += 1
        try:
            entry = self._entry(file)
            for each in expected:
                self._expect(each)
            return self._finished(file, entry)
        except BaseException:
            self.release(file)
            raise

    def release(self, file: int) -> None:
        with self._lock:
            self._readers[file] -= 1
            if not self._readers[file]:
                del self._readers[file]

    def content(self, file: int) -> np.ndarray:
        """The file's bytes, which stay as they are while the array lives. Raises ImageError if it has none."""
        return self._finished(file, self._entry(file))

    def clipped_share(self) -> float | None:
        """Of the quantised values that have been made."""
        return clipped_share(self._clipping.copy().values())

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _finished(self, file: int, entry: _Entry) -> np.ndarray:
        if not entry.whole:
            try:
                for task in entry.tasks:
                    task.result()
                if self._catalog.is_bad(file) or self._stop.is_set():
                    raise ImageError(f"{self._catalog.job.files[file]} cannot be made")
            except Exception:
                with self._lock:
                    if self._entries.get(file) is entry:
                        self._drop(file)
                raise
            entry.whole = True
        return entry.content

    def _entry(self, file: int) -> _Entry:
        size = 0 if file in self._entries else self._catalog.file_bytes(file)  # It may read a header.
        with self._lock:
            if file not in self._entries:
                self._make_room(size or self._catalog.file_bytes(file), urgent=True)
                self._start(file)
            self._entries.move_to_end(file)
            self._entries[file].expected_at = None
            return self._entries[file]

    def _expect(self, file: int) -> None:
        if file not in self._entries:
            size = self._catalog.file_bytes(file)
            with self._lock:
                if file not in self._entries and self._make_room(size, urgent=False):
                    self._start(file).expected_at = self._openings

    def _worth(self, file: int) -> int:
        """2 for an open file, 1 for one that is expected, and 0 for one that has served."""
        since = self._entries[file].expected_at
        return 2 if file in self._readers else since is not None and self._openings - since < _FORGOTTEN_AFTER

    def _make_room(self, size: int, urgent: bool) -> bool:
        for worth in range(3 if urgent else 1):
            while not self._fits(size):
                victim = next((file for file in self._entries if self._worth(file) <= worth), None)
                if victim is None:
                    break
                self._drop(victim)
        return self._fits(size)

    def _fits(self, size: int) -> bool:
        return self._bytes + size <= self.budget and len(self._entries) < _MOST_FILES

    def _drop(self, file: int) -> None:
        entry = self._entries.pop(file)
        self._bytes -= len(entry.content)
        for task in entry.tasks if entry.expected_at is not None else ():
            task.cancel()

    def _start(self, file: int) -> _Entry:
        catalog = self._catalog
        job = self._catalog.job
        if catalog.is_bad(file):
            entry = self._entries[file] = _Entry(np.empty(0, np.uint8))
            return entry
        members = catalog.members(file)
        shape = catalog.shape(file)
        start = header_bytes(job.packing.format)
        entry = _Entry(self._recycler.array((catalog.file_bytes(file),)))
        if start:
            header = npy_header(job.packing.file_shape(len(members), shape[1:]), job.recipe.dtype)
            entry.content[:start] = np.frombuffer(header, np.uint8)
        slots = entry.content[start:].reshape(shape[0], -1)
        slots[len(members) :] = 0
        for first in range(0, len(members), self._per_task):
            part = slice(first, min(first + self._per_task, len(members)))
            entry.tasks.append(self._pool.submit(self._make, members[part], slots[part]))
        self._entries[file] = entry
        self._bytes += len(entry.content)
        return entry

    def _make(self, indices: range, slots: np.ndarray) -> None:
        def checked(size: Size) -> np.ndarray:
            # The kernel would write past the end if the image had grown since its header was read.
            if spec_of(self._catalog.job.recipe).nbytes(size) != slots.shape[1]:
                raise ImageError(CHANGED)
            return slots

        def consume(samples: PreparedImages) -> None:
            sink.put(samples)
            if self._catalog.job.recipe.scale is not None:
                self._clipping[samples.positions()[0]] = samples.clipping()

        sink = MemorySink(checked, indices[0])
        load = Load(indices, indices[0], consume, {})
        try:
            self._loader.load(load)
        except ImageError as error:
            load.errors[indices[0]] = str(error)
        for index, reason in load.errors.items():
            self._catalog.fail(index, reason)
        if not load.errors and not self._stop.is_set():
            self._catalog.note(list(indices), np.concatenate(load.stamps), np.array(load.sizes).reshape(-1, 2))
            self._catalog.digests[indices.start : indices.stop] = np.concatenate(load.digests)
