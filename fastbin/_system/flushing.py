"""Makes what was written durable, without waiting for other programs' data."""

import contextlib
import ctypes
import os
import platform
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastbin._system.disks import file_system
from fastbin._system.files import sync_path
from fastbin._system.threads import OptionalPool, in_order

_CLOCK_SLACK_NS = 10 * 10**9  # A file system's times may be coarse, or another machine's.
_BYTES_PER_FSYNC = 50_000  # What a disk writes in about the time that one more file's fsync takes.
_THREADS = 32  # Their requests share the file system's commits and the disk's cache flushes.
_FILES_PER_TASK = 16


class Flush:
    """Flushes `trees` with their visible subfolders, and then the files directly in `folders`, on another thread.

    Files from before `since`, an earlier flush's `began`, are durable already.
    """

    def __init__(self, trees: Sequence[Path], folders: Sequence[Path] = (), since: int = 0) -> None:
        self.began = time.time_ns() - _CLOCK_SLACK_NS
        self._since = since
        pool = OptionalPool(1)
        self._future = pool.submit(self._flush, trees, folders)
        pool.shutdown(wait=False)

    def done(self) -> bool:
        return self._future.done()

    def wait(self) -> None:
        self._future.result()

    def _flush(self, trees: Sequence[Path], folders: Sequence[Path]) -> None:
        places = [
            *(each for tree in trees for each in _walk(tree, True)),
            *(e for f in folders for e in _walk(f, False)),
        ]
        files = [os.path.join(place, name) for place, names in places for name in names]
        tops = {os.stat(tree).st_dev: tree for tree in trees if tree.is_dir()}.values()
        # One call is quicker than many, but it writes all that any program has left in the file system's cache.
        if _unwritten_bytes() < len(files) * _BYTES_PER_FSYNC and all(map(_syncfs_is_enough, tops)):
            for top in tops:
                _syncfs(top)
            return
        step = min(len(files) // _THREADS + 1, _FILES_PER_TASK)
        tasks = (files[start : start + step] for start in range(0, len(files), step))
        for _ in in_order(self._fsync, tasks, _THREADS):
            pass
        # A new folder's own name is an entry of its parent.
        for place in dict.fromkeys([*(place for place, _ in places), *(str(top.parent) for top in (*trees, *folders))]):
            with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
                sync_path(place)

    def _fsync(self, paths: list[str]) -> None:
        for path in paths:
            try:
                if not self._since or os.stat(path).st_ctime_ns >= self._since:
                    sync_path(path)
            except (FileNotFoundError, PermissionError):
                continue
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None


def _walk(top: Path, deep: bool) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its regular files."""
    try:
        with os.scandir(top) as found:
            entries = list(found)
    except (FileNotFoundError, PermissionError):
        return
    yield str(top), [each.name for each in entries if each.is_file(follow_symlinks=False)]
    for each in entries if deep else ():
        if each.is_dir(follow_symlinks=False) and not each.name.startswith("."):
            yield from _walk(Path(each.path), True)


def _unwritten_bytes() -> float:
    try:
        counts = re.findall(r"(?m)^(?:Dirty|Writeback): +([0-9]+) kB", Path("/proc/meminfo").read_text())
    except OSError:
        counts = []
    return 1024 * sum(map(int, counts)) if counts else float("inf")


def _syncfs_is_enough(folder: Path) -> bool:
    """It does not reach a FUSE daemon, and before Linux 5.8 it reports no failed write-back."""
    version = tuple(map(int, re.findall("[0-9]+", platform.release())[:2]))
    return version >= (5, 8) and not file_system(folder).startswith(("fuse", "virtiofs"))


def _syncfs(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)
