"""The floor: decode each image and write as many bytes as its tensor stores, with no arithmetic at all.

The bytes come from one buffer, and go past the page cache into reserved blocks. No NumPy is imported here.
"""

import mmap
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")
THREADS_PER_WORKER = 4  # A direct write blocks its thread, so more are under way than there are cores.
_PAGE = 4096
_HUGE_PAGE = 2 << 20
_BUFFER_BYTES = 8 << 20


class FileExtents(NamedTuple):
    """A file, and the start and length of each part of it that is no hole."""

    path: str
    extents: Sequence[tuple[int, int]]
    size: int


def aligned(size: int) -> memoryview:
    memory = mmap.mmap(-1, size + -size % _HUGE_PAGE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def write_extents(file: FileExtents, memory: memoryview, direct: bool = True) -> None:
    """Writes the beginning of `memory` to each extent, in whole pages."""
    descriptor = os.open(file.path, os.O_WRONLY | os.O_CREAT | (os.O_DIRECT if direct else 0), 0o644)
    try:
        end = 0
        for start, length in file.extents:
            end = start + length + -length % _PAGE
            if direct and end > start:
                os.posix_fallocate(descriptor, start, end - start)
            for at in range(start, end, len(memory)):
                os.pwrite(descriptor, memory[: end - at], at)
        if end != file.size:
            os.ftruncate(descriptor, file.size)
    finally:
        os.close(descriptor)


def run_floor(
    items: Iterable[_T], decode: Callable[[_T], Iterable[FileExtents]], workers: int, direct: bool = True
) -> None:
    """`decode` decodes an item's image, and gives the files that stand for its tensors."""
    waiting = iter(list(items))
    decoding = threading.Semaphore(workers)  # The further threads only wait for the disk.
    memory = aligned(_BUFFER_BYTES)
    memory[:] = os.urandom(_PAGE) * (_BUFFER_BYTES // _PAGE)

    def work(_: int) -> None:
        for item in waiting:
            with decoding:
                files = list(decode(item))
            for file in files:
                write_extents(file, memory, direct)

    with ThreadPoolExecutor(workers * THREADS_PER_WORKER) as pool:
        try:
            list(pool.map(work, range(workers * THREADS_PER_WORKER)))
        finally:
            list(waiting)  # After an interrupt, the threads find nothing more to do.
