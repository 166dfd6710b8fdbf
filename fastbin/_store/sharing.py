"""Shares a tensor folder between runs: a lock for changes to its state, and a place for partial files."""

import contextlib
import itertools
import logging
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from fastbin._store.manifest import HIDDEN
from fastbin._system import machine
from fastbin._system.disks import may_lock_locally
from fastbin._system.files import make_folder, opened
from fastbin._system.locks import is_locked, locked
from fastbin._system.threads import OptionalPool

_log = logging.getLogger("fastbin")
_IDLE_SECONDS = 600
_PAUSE_SECONDS = 0.02
_QUIET_ATTEMPTS = 30
_REMOVERS = 64
SHARED_MEMORY = Path("/dev/shm")
_IN_MEMORY = "fastbin-chunks"


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    for path in (folder, folder / HIDDEN, folder / HIDDEN / "journal"):
        make_folder(path)
    with contextlib.ExitStack() as stack:
        if not stack.enter_context(locked(folder / HIDDEN / "lock")) or may_lock_locally(folder):
            stack.enter_context(_turn(folder / HIDDEN))
        yield


@contextlib.contextmanager
def _turn(hidden: Path) -> Iterator[None]:
    """A lock made of names alone: a run puts up its own, and goes ahead if it then sees no other."""
    own = hidden / f"turn_{_owner()}"
    try:
        for attempt in itertools.count():
            make_folder(own)
            if _living(hidden, "turn") == [own]:
                break
            shutil.rmtree(own, ignore_errors=True)
            if attempt == _QUIET_ATTEMPTS:
                _log.info("waiting for another run to finish with %s", hidden)
            time.sleep(os.urandom(1)[0] / 255 * min(_PAUSE_SECONDS * (attempt + 1), 1))
        yield
    finally:
        shutil.rmtree(own, ignore_errors=True)


def _owner() -> str:
    return f"{machine.this_boot()}_{machine.this_host()}_{machine.this_process()}_{os.urandom(4).hex()}"


@contextlib.contextmanager
def workspace(folder: Path, cut: int) -> Iterator[Path]:
    """A run's folder for partial files. Enter it while `exclusive` is held.

    `cut` is the limit at which the run cuts a batch short, or 0. Other runs read it from the name.
    """
    path = folder / HIDDEN / f"run_{_owner()}_{cut}"
    make_folder(path)
    try:
        with locked(path / "lock"):
            yield path
    finally:
        _remove_empty_subfolders(path)
        _remove(path)


@contextlib.contextmanager
def memory_workspace() -> Iterator[Path]:
    """A run's folder in shared memory."""
    path = SHARED_MEMORY / f"{_IN_MEMORY}_{_owner()}"
    try:
        path.mkdir(mode=0o700)
        with locked(path / "locking"):
            os.rename(path / "locking", path / "lock")  # A sweep would take a free lock for a dead run's.
            yield path
    finally:
        _remove(path)


def sweep_memory() -> None:
    """Frees the shared memory of killed runs, whatever folder they wrote to."""
    with contextlib.suppress(OSError):
        _living(SHARED_MEMORY, _IN_MEMORY)


def _remove(run: Path) -> None:
    for _ in range(5):  # A worker that was slow to stop may add a file.
        shutil.rmtree(run, ignore_errors=True)
        if not run.exists():
            break


def _remove_empty_subfolders(run: Path) -> None:
    """Side by side, because freeing a folder's block can wait for a disk that is busy with the tensors."""

    def remove(subfolder: str) -> None:
        # Held open, it is freed on closing and not under its parent's lock.
        with contextlib.suppress(OSError), opened(subfolder):
            os.rmdir(subfolder)

    with OptionalPool(_REMOVERS) as pool:
        pool.map(remove, [folder for folder, inner, files in os.walk(run) if not inner and not files])


def sweep(folder: Path) -> list[int]:
    """Removes what killed runs left, and gives each live run's `cut`. Call it while `exclusive` is held."""
    cuts = [run.name.rpartition("_")[2] for run in _living(folder / HIDDEN, "run")]
    return [int(cut) for cut in cuts if cut.isdecimal()]


def _living(hidden: Path, kind: str) -> list[Path]:
    alive = []
    for path in (hidden / name for name in os.listdir(hidden) if name.startswith(f"{kind}_")):
        if _has_ended(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            alive.append(path)
    return alive


def _has_ended(run: Path) -> bool:
    """Only on evidence: some shared file systems keep locks to one machine, and some have none."""
    held = None
    idle = False
    with contextlib.suppress(OSError):
        idle = time.time() - run.stat().st_mtime > _IDLE_SECONDS
        held = is_locked(run / "lock")
    if held:
        return False
    if machine.this_boot() in run.name:
        return held is False or idle or machine.has_ended(run.name.split("_")[3])
    return idle or machine.this_host() in run.name


def show_life(run: Path) -> None:
    os.utime(run)
