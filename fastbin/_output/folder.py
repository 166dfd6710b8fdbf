"""Shares a tensor folder between runs: a lock for changes to its state, and a place for partial files."""

import contextlib
import fcntl
import os
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fastbin._output.journal import this_boot
from fastbin._output.manifest import HIDDEN

_IDLE_SECONDS = 600
_REMOVERS = 64


def make_folder(path: Path) -> None:
    """Not group-writable, whatever the umask: ais_bench refuses that."""
    path.mkdir(mode=0o755, parents=True, exist_ok=True)


@contextlib.contextmanager
def opened(folder: str | Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock file. On a file system without locks, runs stay safe but tidy up later."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def exclusive(folder: Path) -> contextlib.AbstractContextManager[None]:
    for path in (folder, folder / HIDDEN, folder / HIDDEN / "journal"):
        make_folder(path)
    return locked(folder / HIDDEN / "lock")


def _this_host() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


@contextlib.contextmanager
def workspace(folder: Path, cut: int) -> Iterator[Path]:
    """A run's folder for partial files. Enter it while `exclusive` is held.

    `cut` is the limit at which the run cuts a batch short, or 0. Other runs read it from the name.
    """
    path = folder / HIDDEN / f"run_{this_boot()}_{_this_host()}_{os.urandom(4).hex()}_{cut}"
    make_folder(path)
    try:
        with locked(path / "lock"):
            yield path
    finally:
        _remove_empty_subfolders(path)
        for _ in range(5):  # A worker that was slow to stop may add a file.
            shutil.rmtree(path, ignore_errors=True)
            if not path.exists():
                break


def _remove_empty_subfolders(run: Path) -> None:
    """Side by side, because freeing a folder's block can wait for a disk that is busy with the tensors."""

    def remove(subfolder: str) -> None:
        # Held open, it is freed on closing and not under its parent's lock.
        with contextlib.suppress(OSError), opened(subfolder):
            os.rmdir(subfolder)

    with contextlib.suppress(RuntimeError), ThreadPoolExecutor(_REMOVERS) as pool:  # If no thread can be had.
        pool.map(remove, [folder for folder, inner, files in os.walk(run) if not inner and not files])


def sweep(folder: Path) -> list[int]:
    """Removes what killed runs left, and gives each live run's `cut`. Call it while `exclusive` is held."""
    alive = []
    for path in (folder / HIDDEN).glob("run_*_*[0-9]"):
        if _has_ended(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            alive.append(int(path.name.rpartition("_")[2]))
    return alive


def _has_ended(run: Path) -> bool:
    try:
        with open(run / "lock", "r+b") as lock:
            idle = time.time() - os.fstat(lock.fileno()).st_mtime > _IDLE_SECONDS
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:
                return idle
    except OSError:
        return True
    # Some shared file systems keep locks to one machine, so another's run must also have gone quiet.
    return idle or this_boot() in run.name or _this_host() in run.name


def show_life(run: Path) -> None:
    os.utime(run / "lock")
