"""Whole-or-nothing writes of small files, and flushing a file system."""

import contextlib
import os
import sys
from pathlib import Path

_SYNCFS = (
    "import ctypes, os, sys; c = ctypes.CDLL(None, use_errno=True); "
    "sys.exit(c.syncfs(os.open(sys.argv[1], os.O_RDONLY)) and ctypes.get_errno())"
)


def is_stream(path: Path) -> bool:
    """Such as /dev/null, a pipe, or /dev/stdout even where that leads to a file."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())


def write_atomically(path: Path, content: bytes, sync: bool) -> None:
    """The caller holds the folder's lock, so the temporary name can be fixed and a leftover is reused."""
    if is_stream(path):
        with open(path, "ab") as stream:
            stream.write(content)
        return
    with contextlib.suppress(FileNotFoundError):
        if not sync and path.stat().st_size == len(content) and path.read_bytes() == content:
            return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:60]}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), "wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
    if sync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
                os.fsync(folder)
        finally:
            os.close(folder)


class Flush:
    """Makes all that was written to a folder's file system durable.

    It runs in a process of its own: the call can take minutes, and a thread in it would block our exit.
    """

    def __init__(self, folder: Path) -> None:
        import subprocess

        self._folder = folder
        null = subprocess.DEVNULL
        command = [sys.executable, "-I", "-S", "-c", _SYNCFS, str(folder)]
        self._process = subprocess.Popen(command, stdin=null, stdout=null, stderr=null, start_new_session=True)

    def done(self) -> bool:
        return self._process.poll() is not None

    def wait(self) -> None:
        if number := self._process.wait():
            raise OSError(number, os.strerror(abs(number)), str(self._folder))
