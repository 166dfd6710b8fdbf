"""Chooses how tensors reach their files, and what goes in front of them."""

import functools
import io
import os
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbin._kernels import calls
from fastbin._kernels.records import WRITE_BYTES

WRITERS = ("auto", "mmap", "write")
# Where reserving blocks first makes plain writes faster too. On tmpfs it makes them slower.
_RESERVING = ("ext4", "xfs")
_NPY_HEADER_BYTES = 128


class Method(NamedTuple):
    mapped: bool
    reserve: bool


def existing_parent(path: Path) -> Path:
    path = Path(os.path.realpath(path))
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def file_system(path: Path) -> str:
    try:
        device = existing_parent(path).stat().st_dev
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            wanted = f"{os.major(device)}:{os.minor(device)}"
            return next((m.split(" - ")[1].split()[0] for m in mounts if m.split()[2] == wanted), "unknown")
    except OSError:
        return "unknown"


def choose(writer: str, folder: Path) -> Method:
    # `auto` may map only where that is within 10% of plain writing. In bench/writers.py that is nowhere:
    # the system zeroes each mapped page and builds page tables, which costs more than the copy it saves.
    return Method(mapped=writer == "mmap", reserve=file_system(folder) in _RESERVING)


def header_bytes(file_format: str) -> int:
    return _NPY_HEADER_BYTES if file_format == "npy" else 0


@functools.lru_cache(maxsize=256)
def header(file_format: str, shape: tuple[int, ...], dtype: str) -> bytes:
    content = io.BytesIO()
    if file_format == "npy":
        description = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(content, description)
    assert content.tell() == header_bytes(file_format)
    return content.getvalue()


class Writer:
    """Renders samples into the files that a table of TARGET records names, until `stop` is set."""

    def __init__(self, targets: np.ndarray, method: Method, stop: np.ndarray) -> None:
        self._owners = targets, stop
        self._targets, self._method, self._stop = targets.ctypes.data, method, stop.ctypes.data

    def write(self, samples: int, count: int, folder: int, head: bytes, row_bytes: int) -> tuple[int, int]:
        """Returns how many were written, and 0 or the next one's errno."""
        scratch = calls.scratch_for(samples, count)
        _, buffer = calls.thread_buffer("write", 3 * (WRITE_BYTES + row_bytes + 128))
        header = array("B", head)
        settings = array(
            "q", (folder, self._targets, *header.buffer_info(), *self._method, scratch, buffer, self._stop, 0)
        )
        error = calls.write(settings, samples, count)
        return settings[-1], error
