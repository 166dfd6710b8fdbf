"""Many files per call."""

import os
from collections.abc import Sequence

import numpy as np

from fastbin._kernels.loader import function
from fastbin._kernels.memory import address_of, thread_buffer
from fastbin._kernels.records import DIGEST_BYTES, FILE
from fastbin._system.files import opened
from fastbin._system.threads import map_pieces


def probe(content: np.ndarray) -> tuple[int, int, int]:
    """The kind of an encoded image, and for a plain kind its width and height."""
    file = np.zeros(1, FILE)
    file["size"] = len(content)
    function("probe_file", 2)(address_of(file), address_of(content))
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

    def read(self, folder: int, first: int, buffer: np.ndarray, forget: bool = False) -> int:
        """Reads from file `first` on until the buffer is full, and returns where it stopped.

        With `forget`, the files do not stay in the page cache.
        """
        files = self._address + first * FILE.itemsize, len(self.records) - first
        sums = thread_buffer("digest", DIGEST_BYTES)[1]
        return first + function("read_files", 7)(folder, *files, address_of(buffer), buffer.nbytes, sums, forget)

    def write_and_move(self, folder: int, content: np.ndarray, sizes: np.ndarray, target: int) -> None:
        """Shares `content` out among the files, in order."""
        self.records["size"] = sizes
        self.records["start"] = sizes.cumsum() - sizes
        function("write_files", 5)(folder, self._address, len(self.records), address_of(content), target)
        self.raise_first_error()

    def move(self, folder: int, target: int) -> None:
        function("move_files", 4)(folder, self._address, len(self.records), target)
        self.raise_first_error()

    def evict(self, folder: int) -> None:
        function("evict_files", 3)(folder, self._address, len(self.records))

    def raise_first_error(self) -> None:
        for index in self.records["error"].nonzero()[0]:
            raise self.error(int(index), int(self.records["error"][index]))

    def error(self, index: int, number: int) -> OSError:
        name = os.fsdecode(self._text.tobytes().split(b"\0")[index + 1])
        return OSError(number, os.strerror(number), os.path.basename(name))


def stat_all(folder: str | os.PathLike[str], names: Sequence[str]) -> np.ndarray:
    with opened(folder) as descriptor:
        return np.concatenate(map_pieces(lambda piece: Files(piece).stat(descriptor), names))
