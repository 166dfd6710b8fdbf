"""Joins the tensor files in a folder to their records, and tells whether each is still what was recorded."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from fastbin._base.columns import positions
from fastbin._kernels.digests import digest
from fastbin._store.history import History
from fastbin._store.naming import header_bytes, tensor_names
from fastbin._system.files import forget
from fastbin._system.threads import map_pieces

Stat = Callable[[Path, list[str]], np.ndarray]
_READ_BYTES = 1 << 20
_FILES_PER_THREAD = 16


def _stat_anywhere(folder: Path, names: list[str]) -> np.ndarray:
    states = (os.stat(path) if (path := folder / name).exists() else os.lstat(path) for name in names)
    fields = [(key, np.int64) for key in ("size", "mtime", "ctime")]
    return np.array([(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states], fields)


class Inventory:
    """Arrays have an entry for each of `names`; its number there is the file's place."""

    def __init__(self, folder: Path, stat: Stat = _stat_anywhere, running_since: int | None = None) -> None:
        self.folder = folder
        self.names = tensor_names(folder)
        self.places = dict(zip(self.names, itertools.count()))
        self.status = stat(folder, self.names) if self.names else _stat_anywhere(folder, [])
        # Read second: a run beside ours records a file before it appears.
        self.history = history = History(folder, running_since)
        places = positions(history.names, self.places)
        records = (places >= 0).nonzero()[0]
        places, found, files = places[records], self.status[places[records]], history.files
        sized = found["size"] == files["bytes"][records]
        timed = sized & (found["mtime"] == files["mtimes"][records])
        # Without a digest to verify them by, as in the first release's records, size and mtime have to do.
        undigested = files["row_bytes"][records] == 0
        stamped = timed & (undigested | (found["ctime"] == files["ctimes"][records]))

        # The last record of each file that fits it best, or -1.
        self.records = np.full(len(self.names), -1)
        for fitting in (slice(None), sized, timed, stamped):
            self.records[places[fitting]] = records[fitting]
        self.sized, self.stamped = np.zeros((2, len(self.names)), bool)
        self.sized[places[sized]] = self.stamped[places[stamped]] = True

    def recorded(self) -> list[str]:
        return list(itertools.compress(self.names, self.records >= 0))

    def has_digest(self, places: np.ndarray) -> np.ndarray:
        return self.history.files["row_bytes"][self.records[places]] > 0

    def are_ours(self, places: np.ndarray, intact: bool = False) -> np.ndarray:
        """Whether recorded files are those that fastbin wrote, as far as their records can tell.

        With `intact`, one that a power cut has damaged does not count.
        """
        ours = self.sized[places]
        sure = self.stamped[places]
        if intact:
            sure &= self.history.trusted[self.records[places]]
        unverified = ours & ~sure & self.has_digest(places)
        ours[unverified] = self.digests_agree(places[unverified])
        return ours

    def digests_agree(self, places: np.ndarray) -> np.ndarray:
        """Reads the files."""
        pieces = map_pieces(lambda piece: [self._agrees(each) for each in piece], places.tolist(), _FILES_PER_THREAD)
        return np.fromiter(itertools.chain(*pieces), bool, len(places))

    def _agrees(self, place: int) -> bool:
        name = self.names[place]
        record = self.records[place : place + 1]
        files = self.history.files
        row_bytes = files["row_bytes"][record].item()
        tensor_bytes = files["tensor_bytes"][record].item()
        if not 0 < row_bytes <= tensor_bytes <= self.status["size"][place]:
            return False
        wanted: Sequence[int] = self.history.images["digests"][self.history.images_of(record)].tolist()
        buffer = np.empty(min(max(_READ_BYTES // row_bytes, 1) * row_bytes, tensor_bytes), np.uint8)
        try:
            with open(self.folder / name, "rb") as file:
                forget(file.fileno())  # What counts is what the disk has.
                header = zlib.crc32(file.read(header_bytes(name)))
                agrees = all(digest(_pieces(file, tensor_bytes, buffer), row_bytes) ^ header == w for w in wanted)
                agrees = agrees and not any(piece.any() for piece in _pieces(file, 1 << 62, buffer))
                forget(file.fileno())
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            return False
        return agrees


def _pieces(file: IO[bytes], size: int, buffer: np.ndarray) -> Iterator[np.ndarray]:
    while size and (count := file.readinto(buffer[:size].data)):  # type: ignore[attr-defined]
        yield buffer[:count]
        size -= count
