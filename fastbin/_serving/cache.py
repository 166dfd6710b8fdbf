"""A job's files in memory: made when they are asked for or expected, and kept as far as a budget goes."""

import collections
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.text import show_bytes
from fastbin._loading.stream import Recycler
from fastbin._serving.catalog import Catalog
from fastbin._serving.rendering import Renderer
from fastbin._store.naming import header_bytes, npy_header
from fastbin._system.memory import memory_budget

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
        self._catalog = catalog
        self._renderer = renderer = Renderer(catalog, workers)
        per_file = job.packing.per_file
        #: So many files under way keep all workers busy.
        self.ahead = max(2 * renderer.workers * min(renderer.per_task, per_file) // per_file, 2)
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
        return self._renderer.clipped_share()

    def close(self) -> None:
        self._renderer.close()

    def _finished(self, file: int, entry: _Entry) -> np.ndarray:
        if not entry.whole:
            try:
                for task in entry.tasks:
                    task.result()
                if self._catalog.is_bad(file) or self._renderer.stopped.is_set():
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
        entry.tasks = self._renderer.start(members, slots)
        self._entries[file] = entry
        self._bytes += len(entry.content)
        return entry
