"""Gets memory, and shares it out among threads."""

import contextlib
import functools
import mmap
import os
import threading
from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._system.machine import usable_memory

_HUGE_PAGE = 2 << 20
_KEPT_BLOCK = 8 << 20


class MemoryBudget:
    """Lets threads hold memory only as far as it fits. A claim that exceeds it all goes alone."""

    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._changed = threading.Condition()
        self._turn = threading.Lock()  # So that small claims cannot starve a large one.

    def take(self, size: int) -> None:
        size = min(size, self.total)
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size

    def give_back(self, size: int) -> None:
        with self._changed:
            self._free += min(size, self.total)
            self._changed.notify_all()

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.take(size)
        try:
            yield
        finally:
            self.give_back(size)


@functools.cache
def memory_budget() -> MemoryBudget:
    if setting := os.environ.get("FASTBIN_MEMORY_MB"):
        if not setting.isdecimal() or not int(setting):
            raise RefusedError(f"FASTBIN_MEMORY_MB is {setting!r}", "set it to a number of megabytes, such as 2000")
        return MemoryBudget(int(setting) * 10**6)
    return MemoryBudget(usable_memory() // 4)


if hasattr(os, "register_at_fork"):  # The threads that hold parts of it do not come along.
    os.register_at_fork(after_in_child=memory_budget.cache_clear)


def raise_trim_threshold() -> None:
    """Else glibc returns each group of decoded images to the system, and does so while Python holds the GIL.

    After a large block is freed, it keeps twice that much. Unlike `mallopt`, this overrides no setting of the caller.
    """
    np.empty(_KEPT_BLOCK, np.uint8)


def page_aligned(size: int) -> np.ndarray:
    """On huge pages where the system gives them, so that a direct write has few pages to pin."""
    try:
        memory = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    skip = -whole.ctypes.data % _HUGE_PAGE
    return whole[skip : skip + size]
