"""Makes what was written durable."""

import os
import platform
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from fastbin._system.disks import file_system

_SYNC = """
import ctypes, os, sys
since, c = int(sys.argv[1]), ctypes.CDLL(None, use_errno=True)
def fsync(path):
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    os.fsync(file)
    os.close(file)
for folder in sys.argv[2:]:
    if c.syncfs(os.open(folder, os.O_RDONLY)):
        sys.exit(ctypes.get_errno())
    for inner, folders, names in os.walk(folder) if since >= 0 else ():
        folders[:] = {".fastbin", "journal"}.intersection(folders)
        for path in [os.path.join(inner, name) for name in names] + [inner]:
            try:
                if os.stat(path).st_ctime_ns >= since:
                    fsync(path)
            except (FileNotFoundError, PermissionError):
                pass
            except OSError as error:
                if path != inner:
                    sys.exit(error.errno)
"""
_CLOCK_SLACK_NS = 10 * 10**9  # A file system's times may be coarse, or another machine's.


def _syncfs_is_enough(folder: Path) -> bool:
    """It does not reach a FUSE daemon, and before Linux 5.8 it reports no failed write-back."""
    version = tuple(map(int, re.findall("[0-9]+", platform.release())[:2]))
    return version >= (5, 8) and not file_system(folder).startswith(("fuse", "virtiofs"))


class Flush:
    """Makes the files in tensor folders durable. Those from before `since`, an earlier flush's `began`, are so.

    It runs in a process of its own: the calls can take minutes, and a thread in one would block our exit.
    """

    def __init__(self, folders: Sequence[Path], since: int = 0) -> None:
        import subprocess

        self._folder = folders[0]
        self.began = time.time_ns() - _CLOCK_SLACK_NS
        null = subprocess.DEVNULL
        since = -1 if all(map(_syncfs_is_enough, folders)) else since
        command = [sys.executable, "-I", "-S", "-c", _SYNC, str(since), *map(str, folders)]
        self._process = subprocess.Popen(command, stdin=null, stdout=null, stderr=null, start_new_session=True)

    def done(self) -> bool:
        return self._process.poll() is not None

    def wait(self) -> None:
        if number := self._process.wait():
            raise OSError(number, os.strerror(abs(number)), str(self._folder))
