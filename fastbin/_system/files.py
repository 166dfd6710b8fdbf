"""Folders, and whole-or-nothing writes."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from fastbin._base.errors import RefusedError

FILE_MODE, FOLDER_MODE = 0o644, 0o755  # Whatever the umask: ais_bench refuses group-writable entries.


def make_folder(path: Path) -> None:
    """Not with `parents=True`, which recurses once for each that is missing."""
    for parent in reversed(list(itertools.takewhile(lambda place: not os.path.lexists(place), path.parents))):
        parent.mkdir(exist_ok=True)
    path.mkdir(mode=FOLDER_MODE, exist_ok=True)


@contextlib.contextmanager
def opened(folder: str | os.PathLike[str]) -> Iterator[int]:
    """A descriptor that the kernels find names in."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def existing_parent(path: Path) -> Path:
    path = Path(os.path.realpath(path))
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def check_writable(folder: Path) -> None:
    parent = existing_parent(folder)
    if not parent.is_dir():
        raise RefusedError(f"{parent} is not a folder", "remove it or choose another path")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise RefusedError(f"{parent} is read-only for you", "make it writable or choose another folder")


def is_stream(path: Path) -> bool:
    """Such as /dev/null, a pipe, or /dev/stdout even where that leads to a file."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())


def sync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path, sync: bool = False, within: Path | None = None) -> Iterator[Path]:
    """An empty file to fill, beside `path` or `within` a folder, which takes its place if the block ends well."""
    path = path.resolve()
    make_folder(path.parent)
    # A name of its own, because on a file system without locks two runs may be here at once.
    partial = (within or path.parent) / f".{path.name[:50]}.{os.urandom(4).hex()}.partial"
    try:
        os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, FILE_MODE))
        yield partial
        if sync:
            sync_path(partial)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    if sync:
        with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
            sync_path(path.parent)


def write_atomically(path: Path, content: bytes, sync: bool = False) -> None:
    if is_stream(path):
        with open(path, "ab") as stream:
            stream.write(content)
        return
    with contextlib.suppress(FileNotFoundError):
        if not sync and path.stat().st_size == len(content) and path.read_bytes() == content:
            return
    try:
        with replacing(path, sync) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def forget(descriptor: int) -> None:
    """Takes what is clean of a file out of the page cache."""
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
