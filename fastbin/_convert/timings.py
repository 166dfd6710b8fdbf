"""Where a run's time went."""

import os
import threading
from collections.abc import Iterable
from time import perf_counter
from typing import NamedTuple

from fastbin._system.machine import usable_cpus

_BUSY = 0.75  # From this share of its cores' time on, a run is limited by them.
Clipping = list[tuple[int, int]]  # For groups of quantised tensors: the values that were clipped, and all values.


def clipped_share(clipping: Iterable[tuple[int, int]]) -> float | None:
    clipped, values = map(sum, zip((0, 0), *clipping, strict=True))
    return clipped / values if values else None


class Bottleneck(NamedTuple):
    """What limited a run: reading, decoding or writing. The rate is of the bytes read, or else of those written."""

    stage: str
    bytes_per_second: float


class StageTimings:
    def __init__(self, workers: int) -> None:
        self.images = 0
        self._cores = min(workers, usable_cpus())
        self._written_bytes = self._read_bytes = 0
        self._reading = self._writing = 0.0  # The seconds that all workers have waited.
        self._decoding = 0.0  # The CPU seconds that they spent before handing pixels to the sink.
        self._began = perf_counter()
        self._cpu = os.times()
        self._lock = threading.Lock()

    def add(
        self,
        images: int = 0,
        written_bytes: int = 0,
        *,
        read_bytes: int = 0,
        reading: float = 0,
        decoding: float = 0,
        writing: float = 0,
    ) -> None:
        with self._lock:
            self.images += images
            self._written_bytes += written_bytes
            self._read_bytes += read_bytes
            self._reading += reading
            self._decoding += decoding
            self._writing += writing

    def bottleneck(self) -> Bottleneck:
        """Call it when the work ends."""
        seconds = perf_counter() - self._began
        cpu = os.times()
        user = cpu.user - self._cpu.user
        system = cpu.system - self._cpu.system
        idle = self._cores * seconds - user - system
        if idle < (1 - _BUSY) * self._cores * seconds or self._reading + self._writing < idle / 2:
            # The system's time is that of making files, unless it went into fresh pages for huge images.
            stage = "writing" if system > max(user, self._decoding) else "decoding"
        else:
            stage = "reading" if self._reading > self._writing else "writing"
        return Bottleneck(stage, (self._read_bytes if stage == "reading" else self._written_bytes) / seconds)
