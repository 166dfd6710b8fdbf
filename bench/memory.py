"""Keeps a virtual machine's memory as quick to use as a real one's.

A guest hands memory that lies free for some seconds back to its host, and the next touch of it is slow.
That would weigh on a program the more, the longer it runs.
"""

import contextlib
import mmap
import threading

import psutil

_PIECE, _LEAD = 64 << 20, 256 << 20
_LOOK_SECONDS = 0.01


def _free():
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemFree"))


def _release(memory, ended):
    """Gives up as much as others take, a little ahead of them."""
    wanted, released = _free() + _LEAD, 0
    while released < len(memory):
        if _free() < wanted:
            memory.madvise(mmap.MADV_DONTNEED, released, _PIECE)
            released += _PIECE
        elif ended.wait(_LOOK_SECONDS):
            return


@contextlib.contextmanager
def kept_warm(size):
    size = min(size, psutil.virtual_memory().free * 3 // 4) // _PIECE * _PIECE
    if not size:
        yield
        return
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
        ended = threading.Event()
        releasing = threading.Thread(target=_release, args=(memory, ended))
        releasing.start()
        try:
            yield
        finally:
            ended.set()
            releasing.join()
