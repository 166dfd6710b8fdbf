"""The writer that passes the page cache by."""

import collections
from concurrent.futures import Future

import numpy as np

from fastbin._kernels.writing import STAGING_BYTES, Piece
from fastbin._sinks.backlog import Backlog
from fastbin._sinks.cached import BufferedSink
from fastbin._sinks.sink import PIECE_BYTES, Destination, FileSink
from fastbin._system.machine import usable_cpus
from fastbin._system.memory import page_aligned

MOST_TENSOR_BYTES = 64 << 20  # A whole tensor is rendered before it is written. Larger ones are written buffered.
_MOST_BYTES = 512 << 20
_IN_FLIGHT_BYTES = 32 << 20
_LEAST_IN_FLIGHT = 2


class DirectSink(FileSink):
    name = "direct"

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        self._buffer_bytes = max((destination.tensor_bytes or 0) + STAGING_BYTES, PIECE_BYTES)
        # One for each core to render into, and as many again as keep the disk busy.
        rendering = min(destination.workers, usable_cpus())
        in_flight = max(_IN_FLIGHT_BYTES // self._buffer_bytes, _LEAST_IN_FLIGHT, rendering)
        buffers = rendering + in_flight
        most_bytes = buffers * self._buffer_bytes if destination.tensor_bytes else _MOST_BYTES // 4
        self._backlog = Backlog(min(most_bytes, _MOST_BYTES), buffers)  # Behind a slow disk, all are being written.
        self._spare: collections.deque[np.ndarray] = collections.deque()
        self._buffered = BufferedSink(destination)

    def write(self, piece: Piece, room: int) -> Future[None] | None:
        if room > MOST_TENSOR_BYTES + STAGING_BYTES:
            return self._buffered.write(piece, room)
        size = max(room, self._buffer_bytes)
        memory = []

        def stage() -> None:
            memory.append(self._buffer(size))
            piece.stage(memory[0])

        def write() -> None:
            piece.write_staged(reserve=self.reserve)
            if size == self._buffer_bytes:
                self._spare.append(memory[0])
            memory.clear()

        return self._backlog.add(size, stage, write)

    def _buffer(self, size: int) -> np.ndarray:
        """The one that was used last, which may still be in the CPU's cache."""
        try:
            spare = self._spare.pop()
        except IndexError:
            return page_aligned(size)
        return spare if len(spare) == size else page_aligned(size)

    def close(self, wait: bool = True) -> None:
        self._backlog.close(wait)
        self._buffered.close(wait)
