"""The kernels as Python sees them. Callers keep alive whatever a record points at."""

from __future__ import annotations

import ctypes
import os
import threading
from array import array
from collections.abc import Sequence

import numpy as np

from fastbin._kernels.loader import function
from fastbin._kernels.records import FILE, WORK_ROOM

_KEPT_BYTES = 16 << 20
_thread = threading.local()


def address_of(memory: np.ndarray) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # Half the time of `.ctypes`.
    except (TypeError, ValueError):  # Read-only, or empty.
        return memory.ctypes.data


def thread_buffer(purpose: str, size: int) -> tuple[np.ndarray, int]:
    """This thread's reusable memory for a purpose, and its address, on a cache line."""
    kept = _thread.__dict__.get(purpose)
    if kept is None or not size <= len(kept[0]) <= max(size, _KEPT_BYTES):
        raw = np.empty(size + 64, np.uint8)
        skip = -raw.ctypes.data % 64
        kept = _thread.__dict__[purpose] = raw[skip : skip + size], raw.ctypes.data + skip
    return kept


def scratch_for(samples: int, count: int) -> int:
    size = function("scratch_bytes", 3)(samples, count, thread_buffer("sizing", WORK_ROOM)[1])
    return thread_buffer("scratch", size)[1]


def render(samples: np.ndarray) -> None:
    """Makes each sample's tensor at its `out` address."""
    address = address_of(samples)
    function("render_samples", 3)(address, len(samples), scratch_for(address, len(samples)))


def write(settings: array[int], samples: int, count: int) -> int:
    """Makes each sample's tensor in its file, as a WRITING record says. Returns 0 or the error number."""
    return -function("write_samples", 3)(settings.buffer_info()[0], samples, count)


def probe(content: np.ndarray) -> tuple[int, int, int]:
    """The kind of an encoded image, and for a plain kind its width and height."""
    file = np.zeros(1, FILE)
    file["size"] = len(content)
    function("probe_file", 2)(file.ctypes.data, content.ctypes.data)
    return file[["kind", "width", "height"]][0].item()


class Files:
    """Names, and a FILE record for each that the methods fill. Folders are descriptors."""

    def __init__(self, names: Sequence[str]) -> None:
        self._text = np.frombuffer(os.fsencode("\0" + "\0".join(names) + "\0"), np.uint8)
        self.records = np.zeros(len(names), FILE)
        if names:
            self.records["name"] = (self._text == 0).nonzero()[0][:-1] + (self._text.ctypes.data + 1)
        self._address = address_of(self.records)

    def stat(self, folder: int) -> np.ndarray:
        function("stat_files", 3)(folder, self._address, len(self.records))
        return self.records

    def request(self, folder: int, most_bytes: int) -> None:
        function("request_files", 4)(folder, self._address, len(self.records), most_bytes)

    def read(self, folder: int, first: int, buffer: int, capacity: int) -> int:
        """Reads from file `first` on until the buffer is full. Returns where it stopped."""
        address, count = self._address + first * FILE.itemsize, len(self.records) - first
        return first + function("read_files", 5)(folder, address, count, buffer, capacity)

    def write_and_move(self, folder: int, content: np.ndarray, target: int) -> None:
        function("write_files", 5)(folder, self._address, len(self.records), content.ctypes.data, target)
        self.raise_first_error()

    def move(self, folder: int, target: int) -> None:
        function("move_files", 4)(folder, self._address, len(self.records), target)
        self.raise_first_error()

    def raise_first_error(self) -> None:
        for index in self.records["error"].nonzero()[0]:
            number = int(self.records["error"][index])
            name = os.fsdecode(self._text.tobytes().split(b"\0")[index + 1])
            raise OSError(number, os.strerror(number), os.path.basename(name))
