"""The reader of images that are files of their own."""

import errno
import os
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from fastbin._base.errors import SHORTAGES
from fastbin._kernels.files import Files, stat_all
from fastbin._kernels.memory import thread_buffer
from fastbin._sources.reader import READ_BYTES, Encoded, Reader
from fastbin._system.files import opened
from fastbin._system.machine import bytes_read_from_disk

_CACHED_BYTES = 48 << 20  # Of what a run reads from the disk, no more stays in the page cache.


class FileReader(Reader):
    _from_disk = False
    _disk_bytes = 0

    def open(self, index: int) -> IO[bytes]:
        path = self.describe(index)
        if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe would hang.
            raise OSError(errno.EISDIR, "Not a regular file", path)
        return open(path, "rb")

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        return _stamps(stat_all(self.root, [self.names[index] for index in indices]))

    def read(self, indices: Sequence[int], room: int = READ_BYTES) -> Iterator[Encoded]:
        files = Files([self.names[index] for index in indices])
        buffer = thread_buffer("read", room)[0] if room <= READ_BYTES else np.empty(room, np.uint8)
        end = 0
        disk_bytes_before = bytes_read_from_disk()
        forget = (self._from_disk or room > READ_BYTES) and self._disk_bytes > _CACHED_BYTES
        with opened(self.root) as root:
            if self._from_disk:  # Then the disk can fetch all these files while the first ones are decoded.
                files.request(root, room)
            while end < len(indices):
                first = end
                end = files.read(root, end, buffer, forget)
                run = files.records[first:end]
                places = zip(indices[first:end], run[["error", "start", "size"]].tolist(), strict=True)
                contents = [
                    self.unreadable(index, error) if error else buffer[start : start + size] if start >= 0 else None
                    for index, (error, start, size) in places
                ]
                yield Encoded(contents, run[["kind", "width", "height"]].tolist(), _stamps(run), run["digest"])
        fetched = bytes_read_from_disk() - disk_bytes_before
        self._from_disk = fetched > 0
        self._disk_bytes = self._disk_bytes + fetched

    def check(self) -> None:
        try:
            with os.scandir(self.root) as entries:
                if next(entries, None):
                    return
        except OSError as error:
            if error.errno in (errno.EACCES, *SHORTAGES):
                return
        raise self.vanished()


def _stamps(files: np.ndarray) -> np.ndarray:
    """The ctime also catches files swapped with their times kept."""
    stamps = np.empty((len(files), 3), np.int64)
    stamps[:, 0] = files["size"]
    stamps[:, 1] = files["mtime"]
    stamps[:, 2] = files["ctime"]
    stamps[files["error"] != 0] = -1
    return stamps
