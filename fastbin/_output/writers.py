"""Chooses how tensors reach their files, and what goes in front of them."""

import functools
import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbin._kernels import calls
from fastbin._kernels.records import WRITE_BYTES, WRITING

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
def header(file_format: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    content = io.BytesIO()
    if file_format == "npy":
        description = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(content, description)
    assert content.tell() == header_bytes(file_format)
    return np.frombuffer(content.getvalue(), np.uint8)


def write_samples(
    samples: np.ndarray, folder: int, head: np.ndarray, row_bytes: int, method: Method, stop: np.ndarray
) -> tuple[int, int]:
    """Renders samples into their files. Returns how many were written, and 0 or the next one's errno."""
    _, buffer = calls.thread_buffer("write", 3 * (WRITE_BYTES + row_bytes + 128))
    settings = np.array([(folder, head.ctypes.data, len(head), *method, 0, buffer, calls.address_of(stop), 0)], WRITING)
    error = calls.write(settings, samples)
    return int(settings["written"][0]), error
