"""Shows a MountedFolder through libfuse, until it is unmounted or this process is interrupted."""

import contextlib
import ctypes
import ctypes.util
import errno
import logging
import os
import shlex
import signal
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from fastbin._base.errors import RefusedError, missing_extra
from fastbin._serving.mount_record import holds_only_a_record
from fastbin._serving.mounted import MountedFolder
from fastbin._system.files import opened

_log = logging.getLogger("fastbin")
_OR_RUN = "or use `fastbin run`, which needs no privileges"
_INSTALL = "install fuse3 (apt install fuse3, or dnf install fuse3)"
_NOTHING_CHANGES = {"attr_timeout": 86400, "entry_timeout": 86400}

_CAN_ALLOW_MMAP = 1 << 28  # libfuse's FUSE_CAP_DIRECT_IO_ALLOW_MMAP.
# From <linux/fuse.h>. The kernel's first request is FUSE_INIT, and has the number 2.
_INIT_REPLY = struct.Struct("=IiQ 4I 2H 2I 2H I 28x")
_FIRST_REQUEST = 2
_ASYNC_READ = 1 << 0
_PARALLEL_DIROPS = 1 << 18
_MAX_PAGES = 1 << 22
_INIT_EXT = 1 << 30
_DIRECT_IO_ALLOW_MMAP = 1 << (36 - 32)
_FIRST_MINOR_WITH_IT = 39
_READ_BYTES = 1 << 20


def load_libfuse() -> ModuleType:
    """mfusepy, or a refusal that says what is missing."""
    if ctypes.util.find_library("fuse3"):  # It would take libfuse 2 where both are installed.
        os.environ.setdefault("FUSE_LIBRARY_NAME", "fuse3")
    try:
        import mfusepy
    except ImportError as error:
        raise RefusedError(f"{missing_extra('mount', error)}", _OR_RUN) from None
    except (OSError, AttributeError) as error:
        raise RefusedError(f"libfuse cannot be loaded ({error})", f"{_INSTALL}, {_OR_RUN}") from None
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise RefusedError(
            "/dev/fuse is missing or forbidden",
            f"{_INSTALL} and start a container with --device /dev/fuse --cap-add SYS_ADMIN, {_OR_RUN}",
        )
    return mfusepy


def check_place(place: str) -> None:
    """A mount would hide what the folder holds."""
    unmount = f"fusermount3 -uz {shlex.quote(place)}"
    try:
        names = os.listdir(place)
    except FileNotFoundError:
        return
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
            raise RefusedError(f"{place} is a stale mount, left by a run that was killed", f"run: {unmount}") from None
        raise RefusedError(f"{place}: {error.strerror}", "give an empty or a new folder") from None
    if names and not holds_only_a_record(Path(place)):
        mounted = f", or end the mount that is there: {unmount}" if os.path.ismount(place) else ""
        raise RefusedError(f"{place} is not empty", f"give an empty or a new folder{mounted}")


class _Operations:
    """mfusepy calls these on libfuse's threads."""

    use_ns = True

    def __init__(self, folder: MountedFolder, mfusepy: ModuleType, started: Callable[[bool], None]) -> None:
        self._folder = folder
        self._mfusepy = mfusepy
        self._started = started
        self.began = self._direct = False

    def init_with_config(self, connection: Any, config: Any) -> None:
        """Reads that bypass the page cache are several times as fast, but forbid `mmap` unless a flag is set."""
        self.began = True
        if connection.capable & _CAN_ALLOW_MMAP:
            connection.want |= _CAN_ALLOW_MMAP
            self._direct = True
        elif self._mfusepy.fuse_version_major == 3 and connection.proto_minor >= _FIRST_MINOR_WITH_IT:
            self._direct = _allow_direct_mmap(self._mfusepy._libfuse, connection.max_readahead)
        self._started(self._direct)

    def getattr(self, path: str, info: Any = None) -> dict[str, int]:
        return self._folder.attributes(path)

    def readdir(self, path: str, handle: int) -> list[tuple[str, int, int]]:
        return [(name, 0, 0) for name in (".", "..", *self._folder.names(path))]  # Of no stated type.

    def open(self, path: str, info: Any) -> None:
        self._folder.open(path)
        info.direct_io = self._direct

    def read(self, path: str, size: int, offset: int, info: Any) -> Any:
        part = self._folder.content(path)[offset : offset + size]
        if not part.flags.writeable:
            return part.tobytes()
        return (ctypes.c_char * len(part)).from_buffer(part.data)  # As bytes, it would be copied once more.

    def release(self, path: str, info: Any) -> None:
        self._folder.release(path)


def _allow_direct_mmap(libfuse: Any, readahead: int) -> bool:
    """For a libfuse that predates the flag. This answers the kernel's greeting, and libfuse's answer is ignored."""
    libfuse.fuse_get_session.restype = ctypes.c_void_p
    session = libfuse.fuse_get_session(ctypes.c_void_p(libfuse.fuse_get_context().contents.fuse))
    flags = _ASYNC_READ | _PARALLEL_DIROPS | _MAX_PAGES | _INIT_EXT
    pages = _READ_BYTES // os.sysconf("SC_PAGESIZE")
    header = (_INIT_REPLY.size, 0, _FIRST_REQUEST)
    version = (7, 31)
    reply = _INIT_REPLY.pack(*header, *version, readahead, flags, 0, 0, 4096, 1, pages, 0, _DIRECT_IO_ALLOW_MMAP)
    try:
        return os.write(libfuse.fuse_session_fd(ctypes.c_void_p(session)), reply) == len(reply)
    except OSError:
        return False


def serve(folder: MountedFolder, place: Path, mfusepy: ModuleType, on_ready: Callable[[], None]) -> None:
    """Call it on the main thread, which is the one that gets signals."""

    def started(direct: bool) -> None:
        os.fchdir(here)  # libfuse has gone to the root.
        if not direct:
            _log.info("reads go through the page cache, which is slower; Linux 6.6 and libfuse 3 avoid that")
        on_ready()

    operations = _Operations(folder, mfusepy, started)
    options = {"foreground": True, "ro": True, "fsname": "fastbin", "subtype": "fastbin", **_NOTHING_CHANGES}
    if mfusepy.fuse_version_major == 2:  # It refuses a folder that holds the record.
        options["nonempty"] = True
    # A signal ends libfuse with the same error as a failure to mount.
    with opened(".") as here, _signals_left_to_libfuse(), contextlib.suppress(RuntimeError):
        mfusepy.FUSE(operations, str(place), raw_fi=True, **options)
    if not operations.began:
        raise RefusedError(
            f"{place} cannot be mounted",
            f"{_INSTALL}, give a container --cap-add SYS_ADMIN, choose a folder of your own on a local disk, {_OR_RUN}",
        )


@contextlib.contextmanager
def _signals_left_to_libfuse() -> Iterator[None]:
    """It unmounts on these and on SIGHUP, but handles only those that have no handler yet."""
    before = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
