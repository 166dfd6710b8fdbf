"""What every sink is."""

import abc
import bisect
import itertools
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from fastbin._kernels.prepared import PreparedImages
from fastbin._kernels.writing import STAGING_BYTES, Piece, Targets
from fastbin._steps.spec import Size
from fastbin._system.disks import file_system

PIECE_BYTES = 4 << 20  # A kernel call takes samples up to this size, or one larger sample.
# Where reserving blocks first makes writes faster. On tmpfs it makes them slower.
_RESERVING = ("ext4", "xfs")


class Receipt(NamedTuple):
    digests: list[int]  # One for each sample that was taken, which is all unless the run stops.
    writes: list[Future[None]]  # The bytes are in their files once these are done.


class Sink(abc.ABC):
    """Where tensors go. It is used from many threads, and takes finished arrays as it takes any other sample."""

    @abc.abstractmethod
    def put(self, samples: PreparedImages) -> Receipt:
        """The samples' pixels are no longer needed when it returns."""

    def close(self, wait: bool = True) -> None:  # noqa: B027  (most sinks hold nothing)
        pass


class Destination(NamedTuple):
    """The partial files of a run."""

    folder: Path
    targets: Targets
    header: Callable[[int, Size], bytes] | None  # Of a file with so many slots for tensors of that size.
    tensor_bytes: int | None  # None if the images decide.
    workers: int
    stopped: Callable[[], bool]


class FileSink(Sink):
    """A way of writing. A new one needs only `write`."""

    name: str

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.reserve = file_system(destination.folder) in _RESERVING

    @abc.abstractmethod
    def write(self, piece: Piece, room: int) -> Future[None] | None:
        """Renders the piece, which needs `room` bytes of memory, and may leave the waiting to another thread."""

    def put(self, samples: PreparedImages) -> Receipt:
        receipt = Receipt([], [])
        for piece, room in self._pieces(samples):
            if self.destination.stopped():
                break
            if future := self.write(piece, room):
                receipt.writes.append(future)
            digests = samples.digests(piece.part)
            header = zlib.crc32(piece.header)
            receipt.digests.extend([digest ^ header for digest in digests] if header else digests)
        return receipt

    def _pieces(self, samples: PreparedImages) -> Iterator[tuple[Piece, int]]:
        ends = [0, *itertools.accumulate(placement.nbytes + STAGING_BYTES for placement in samples.placements)]
        start = 0
        for header, count in self._headers(samples):
            end = start + count
            while start < end:
                stop = max(bisect.bisect(ends, ends[start] + PIECE_BYTES, hi=end + 1) - 1, start + 1)
                yield Piece(samples, range(start, stop), self.destination.targets, header), ends[stop] - ends[start]
                start = stop

    def _headers(self, samples: PreparedImages) -> Iterator[tuple[bytes, int]]:
        """Each header, with the number of samples in a row whose files begin with it."""
        if self.destination.header is None:
            yield b"", len(samples)
            return
        slots = self.destination.targets.slots[samples.positions()].tolist()
        for key, run in itertools.groupby(zip(slots, (each.size for each in samples.placements), strict=True)):
            yield self.destination.header(*key), len(list(run))
