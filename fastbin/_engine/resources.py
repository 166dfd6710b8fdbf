"""How many CPUs and how much memory this process may use."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from fastbin._errors import RefusedError


def _cgroup(*names: str) -> list[int]:
    """The numbers in a container's limit files; none if there is no limit."""
    try:
        numbers = [int(word) for name in names for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if numbers and min(numbers) > 0 else []


def usable_cpus() -> int:
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    cpus = len(os.sched_getaffinity(0))
    return min(cpus, math.ceil(quota[0] / quota[1])) if quota else cpus


class MemoryBudget:
    """Lets workers hold large images only as far as they fit. One that exceeds it all goes alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()
        self._turn = threading.Lock()  # So that small claims cannot starve a large one.

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        size = min(size, self._total)
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


@functools.cache
def memory_budget() -> MemoryBudget:
    if setting := os.environ.get("FASTBIN_MEMORY_MB"):
        if not setting.isdecimal() or not int(setting):
            raise RefusedError(f"FASTBIN_MEMORY_MB is {setting!r}; set it to a number of megabytes, such as 2000")
        return MemoryBudget(int(setting) * 10**6)
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return MemoryBudget(min([installed, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")]) // 4)
