"""Writes a command's chunks into files that are used again and again: fresh pages cost more than a tensor does."""

import collections
import contextlib
import errno
import fcntl
import itertools
import mmap
import os
import resource
import shutil
import signal
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fastbin._loading.stream import Recycler
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._serving.rendering import Renderer
from fastbin._store.journal import Journal
from fastbin._store.manifest import HIDDEN, write_manifest
from fastbin._store.naming import header_bytes, npy_header
from fastbin._store.recorded import listing_notes
from fastbin._system.files import FILE_MODE, make_folder
from fastbin._system.memory import memory_budget
from fastbin._system.threads import in_order

_MAPPED_BYTES = 4 << 20  # A smaller tensor is copied into its file straight from the CPU's cache.


@dataclass
class _ChunkFile:
    path: str
    size: int
    state: tuple[int, ...] = ()  # As it was handed to the command.
    descriptor: int | None = None  # Only a mapped file stays open, as long as its content lives.
    content: np.ndarray | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        if self.descriptor is not None:
            yield self.descriptor
            return
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, FILE_MODE)
        try:
            yield descriptor
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        finally:
            os.close(descriptor)

    def present_state(self) -> tuple[int, ...]:
        found = os.lstat(self.path)
        return found.st_ino, found.st_nlink, found.st_mode, found.st_size, found.st_blocks

    def is_free(self) -> bool:
        """False if the command has moved, linked, cut or replaced it, or has left it open in some process."""
        try:
            if self.present_state() != self.state:
                return False
            with self.opened() as descriptor:
                # Linux leases only a file that nobody else has open. A lease's usual signal would end this process.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:
            return False
        return True

    def mapped(self, stay_open: bool) -> np.ndarray:
        if self.content is not None:
            return self.content
        with self.opened() as descriptor:
            os.posix_fallocate(descriptor, 0, self.size)  # On a full tmpfs, a write to the mapping would be SIGBUS.
            mapping = mmap.mmap(descriptor, self.size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
            content = np.frombuffer(mapping, np.uint8)
            if stay_open:
                self.descriptor = os.dup(descriptor)
                weakref.finalize(mapping, os.close, self.descriptor)
                self.content = content
        return content

    def write(self, header: bytes, body: np.ndarray) -> None:
        with self.opened() as descriptor:
            for part in (memoryview(header), body.data):
                while part:
                    part = part[os.write(descriptor, part) :]


@dataclass
class Chunk:
    folder: Path
    names: list[str]  # Of the files that had no bad image.
    files: list[_ChunkFile]


class ChunkMaker:
    """Each chunk gets a folder of its own in `memory`, or in `disk` if that is None or fills up."""

    def __init__(self, tensors: OnDemandFolder, renderer: Renderer, memory: Path | None, disk: Path) -> None:
        self._tensors = tensors
        self._catalog = tensors.catalog
        self._renderer = renderer
        self._disk = disk
        self._place = memory or disk
        self._numbers = itertools.count()
        self._spent: list[Chunk] = []
        self._recycler = Recycler("uint8", renderer.workers)
        self._header_bytes = header_bytes(tensors.job.packing.format)
        self._most_open = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 10  # In each of two chunks, and twice.

    @property
    def in_memory(self) -> bool:
        return self._place != self._disk

    def give_back(self, chunk: Chunk) -> None:
        self._spent.append(chunk)

    def remove_spent(self) -> None:
        while self._spent:
            chunk = self._spent.pop()
            chunk.files.clear()  # A mapping would keep its memory.
            shutil.rmtree(chunk.folder, ignore_errors=True)

    def make(self, numbers: Sequence[int], tick: Callable[[], None]) -> Chunk:
        """A tensor folder like any other. Calls `tick` now and then."""
        folder = self._place / f"inputs{next(self._numbers)}"
        try:
            return self._make(folder, numbers, tick)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.ENOMEM, errno.EDQUOT) and str(folder) in str(error.filename)
            if not (full and self.in_memory):
                raise
        shutil.rmtree(folder, ignore_errors=True)
        self._place = self._disk
        return self.make(numbers, tick)

    def _make(self, folder: Path, numbers: Sequence[int], tick: Callable[[], None]) -> Chunk:
        catalog = self._catalog
        job = catalog.job
        for each in (folder, folder / HIDDEN, folder / HIDDEN / "journal"):
            make_folder(each)
        files = self._files(folder, [number for number in numbers if not catalog.is_bad(number)])
        largest = max((file.size for file in files.values()), default=1)
        threads = max(min(self._renderer.workers + 1, memory_budget().total // 4 // largest), 1)
        for _ in in_order(self._fill, self._groups(files), threads):
            tick()
        for number in list(filter(catalog.is_bad, files)):
            Path(files.pop(number).path).unlink(missing_ok=True)
        if files:
            with contextlib.closing(Journal(folder)) as journal:
                journal.add(catalog.table(list(files)))
            images = [job.reader.names[index] for number in sorted(files) for index in catalog.members(number)]
            manifest = replace(self._tensors.manifest, notes=listing_notes(images, job.packing))
            write_manifest(folder, manifest, sync=False)
        return Chunk(folder, [job.files[number] for number in sorted(files)], list(files.values()))

    def _files(self, folder: Path, numbers: list[int]) -> dict[int, _ChunkFile]:
        """Takes what fits from the spent chunks, and removes the rest before anything new is written."""
        spare = collections.defaultdict(list)
        for chunk in self._spent:
            for file in chunk.files if chunk.folder.parent == folder.parent else ():
                if file.is_free():
                    spare[file.size].append(file)
        files = {}
        for number in numbers:
            path = f"{folder}/{self._catalog.job.files[number]}"
            size = self._catalog.file_bytes(number)
            files[number] = _ChunkFile(path, size)
            with contextlib.suppress(IndexError, OSError):
                file = spare[size].pop()
                os.rename(file.path, path)
                files[number] = replace(file, path=path)
        self.remove_spent()
        return files

    def _is_mapped(self, file: _ChunkFile) -> bool:
        return self.in_memory and file.size >= _MAPPED_BYTES

    def _groups(self, files: dict[int, _ChunkFile]) -> Iterator[tuple[dict[int, _ChunkFile], bool]]:
        """Files of one size that are made together, and whether they may stay open."""
        most = max(self._renderer.per_task // self._catalog.job.packing.per_file, 1)
        room = self._most_open - sum(file.descriptor is not None for file in files.values())
        for _, alike in itertools.groupby(files.items(), lambda item: item[1].size):
            rest = list(alike)
            step = 1 if self._is_mapped(rest[0][1]) else most
            for start in range(0, len(rest), step):
                room -= rest[start][1].descriptor is None
                yield dict(rest[start : start + step]), room >= 0

    def _fill(self, task: tuple[dict[int, _ChunkFile], bool]) -> None:
        group, stay_open = task
        number, first = next(iter(group.items()))
        header = self._header(number)
        slots = self._catalog.shape(number)[0]
        content = first.mapped(stay_open) if self._is_mapped(first) else None
        if content is None:
            tensors = self._recycler.array((len(group) * (first.size - len(header)),))
        else:
            content[: len(header)] = np.frombuffer(header, np.uint8)
            tensors = content[len(header) :]
        self._render(list(group), tensors.reshape(len(group), slots, -1))
        for (number, file), body in zip(group.items(), tensors.reshape(len(group), -1), strict=True):
            if content is None:
                file.write(self._header(number), body)
            file.state = file.present_state()

    def _render(self, numbers: list[int], tensors: np.ndarray) -> None:
        members = [self._catalog.members(number) for number in numbers]
        if all(len(each) == tensors.shape[1] for each in members):
            tasks = self._renderer.start(list(itertools.chain(*members)), tensors.reshape(-1, tensors.shape[2]))
        else:
            tasks = []
            for each, slots in zip(members, tensors, strict=True):
                slots[len(each) :] = 0
                tasks += self._renderer.start(each, slots)
        for task in tasks:
            task.result()

    def _header(self, number: int) -> bytes:
        job = self._catalog.job
        if not self._header_bytes:
            return b""
        shape = job.packing.file_shape(len(self._catalog.members(number)), self._catalog.shape(number)[1:])
        return npy_header(shape, job.recipe.dtype)
