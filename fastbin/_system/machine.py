"""Which machine this is, and what of it this process may use."""

import functools
import math
import os
import platform
import sys
import time
import zlib
from pathlib import Path

from fastbin._base.errors import RefusedError

_THREAD_ADDRESS_BYTES = 256 << 20
_MOST_THREADS = 4096


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise RefusedError("converting needs Linux on x86-64 or aarch64", "on Windows, use WSL")


@functools.cache
def this_boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()[:13]
    except OSError:
        return os.urandom(6).hex()  # Then only flushed records outlive the process.


def this_host() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def nanoseconds_since_boot() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _cgroup(*names: str) -> list[int]:
    """The numbers in a container's limit files; none if there is no limit."""
    try:
        numbers = [int(word) for name in names for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if numbers and min(numbers) > 0 else []


def usable_cpus() -> int:
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cpus, math.ceil(quota[0] / quota[1])) if quota else cpus


def usable_memory() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])


def bytes_read_from_disk() -> int:
    """By this thread, so far. What came from the page cache does not count."""
    import resource

    return 512 * resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


def _process_namespace() -> str:
    try:
        return str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return "unknown"


def this_process() -> str:
    return f"{_process_namespace()}-{os.getpid()}"


def has_ended(process: str) -> bool:
    """For what `this_process` gave in this boot. One in another container cannot be seen, and may be alive."""
    namespace, _, number = process.partition("-")
    return namespace == _process_namespace() and number.isdecimal() and not os.path.exists(f"/proc/{number}")


def affordable_threads(wanted: int) -> int:
    """Under `ulimit -v`, no more than leave room for their work: each reserves address space for its stack and heap."""
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    wanted = min(wanted, _MOST_THREADS)
    if limit == resource.RLIM_INFINITY:
        return wanted
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return max(min(wanted, (limit - used) // _THREAD_ADDRESS_BYTES), 1)
