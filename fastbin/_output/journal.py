"""`.fastbin/journal/`: what each tensor file was made from.

Each run appends to a file of its own, and does so before it renames the tensors. A record counts only
while a file of that name has its size and time, so a kill at any moment leaves nothing unaccounted for.
A record is trusted if this boot wrote it, or if the file system was flushed after it.
"""

import functools
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from fastbin._output.durable import Flush
from fastbin._output.manifest import HIDDEN


@functools.cache
def this_boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()[:13]
    except OSError:
        return os.urandom(6).hex()  # Then only flushed records outlive the process.


def _clock() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def line_of(table: dict[str, Any]) -> bytes:
    return json.dumps(table, separators=(",", ":"), check_circular=False).encode() + b"\n"


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / HIDDEN / "journal" / f"{time.time_ns():020}-{os.urandom(4).hex()}.jsonl"
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._flushing: tuple[Flush, int] | None = None

    def add(self, **columns: list) -> None:
        """Records files, given as the columns that docs/format.md lists."""
        self._append(line_of({"boot": this_boot(), "clock": _clock(), **columns}))

    def restate(self, tables: list[dict[str, Any]]) -> None:
        """Repeats earlier records, changed, under their own boot and clock."""
        self._append(b"".join(map(line_of, tables)))

    def _append(self, data: bytes) -> None:
        with self._lock:
            try:
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self._path)) from None

    def start_flush(self) -> None:
        if self._flushing is None:
            began = _clock()
            self._flushing = Flush(self._folder), began

    def note_flush(self, wait: bool = False) -> None:
        """Vouches for all that was recorded before the flush began, once it has ended."""
        if self._flushing and (wait or self._flushing[0].done()):
            flush, began = self._flushing
            flush.wait()
            self._flushing = None
            self._append(line_of({"boot": this_boot(), "flushed": began}))

    def flush(self) -> None:
        self.note_flush(wait=True)
        self.start_flush()
        self.note_flush(wait=True)

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
