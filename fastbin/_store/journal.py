"""`.fastbin/journal/`: what each tensor file was made from.

Each run appends to a file of its own, and does so before it renames the tensors, so a kill at any moment
leaves nothing unaccounted for.

A line about files has these columns:

- `names`, `bytes`, `mtimes`, `counts`: per file, its name, size, mtime in nanoseconds and image count.
- `sources`, `labels`: per sample, the image's name, plus `#` and its region and `#` and its tile, if any; its label.
- `stamps`, `sizes`: per image and flattened, its size, mtime and ctime (for CIFAR the split's size, CRC-32 and 0); its
  width and height.
- `boot`, `clock`: the machine's boot, and the nanoseconds since then.
- `row_bytes`, `tensor_bytes`, `ctimes` (optional): per file, the size of a digest row and of one tensor; its ctime.
- `source_digests`, `digests` (optional): per image, the digests of its file and of its tensor.

Other lines have `boot` and one of these:

- `clock`, `ctimes`: the ctimes for that earlier line, which are known only after renaming.
- `since`, `flushed`: the records from `since` (default 0) until `flushed` are durable.
- `failed`: a flush failed, so earlier records are unverified.
"""

import contextlib
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from fastbin._store.manifest import HIDDEN
from fastbin._system import machine
from fastbin._system.files import FILE_MODE
from fastbin._system.flushing import Flush


def line_of(table: dict[str, Any]) -> bytes:
    return json.dumps(table, separators=(",", ":"), check_circular=False).encode() + b"\n"


class Journal:
    def __init__(self, folder: Path, *also_flushed: Path, before_renaming: bool = False) -> None:
        """With `before_renaming`, a file may be recorded while it still lies among a run's partial files."""
        self.began = machine.nanoseconds_since_boot()
        self._before_renaming = before_renaming
        self._folders = (folder, *also_flushed)
        self._flushed_until = 0
        self._path = folder / HIDDEN / "journal" / f"{time.time_ns():020}-{os.urandom(4).hex()}.jsonl"
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._flushing: tuple[Flush, int] | None = None

    def add(self, columns: dict[str, list]) -> int:
        """Records files, and returns the clock that identifies the line."""
        clock = machine.nanoseconds_since_boot()
        self._append(line_of(columns | {"boot": machine.this_boot(), "clock": clock}))
        return clock

    def add_all(self, tables: list[dict[str, Any]]) -> None:
        for table in tables:
            self.add(table)

    def add_ctimes(self, clock: int, ctimes: list[int]) -> None:
        """Completes a line. A rename changes the ctime, so it is known only afterwards."""
        self._append(line_of({"boot": machine.this_boot(), "clock": clock, "ctimes": ctimes}))

    def _append(self, data: bytes) -> None:
        with self._lock:
            try:
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, FILE_MODE)
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self._path)) from None

    def _new_flush(self) -> Flush:
        hidden = self._folders[0] / HIDDEN
        # Partial files come first: one that is renamed meanwhile is then found under its name.
        partial = sorted(hidden.glob("run_*")) if self._before_renaming else []
        records = [each for each in (hidden / "journal", hidden / "finished") if each.is_dir()]
        return Flush([*partial, *self._folders, *records], [hidden], self._flushed_until)

    def seal(self) -> None:
        """After a flush, makes the lines durable that were added since, and the record's other small files."""
        hidden = self._folders[0] / HIDDEN
        self._wait_for(Flush([hidden / "journal"], [hidden], self._flushed_until))

    @property
    def is_empty(self) -> bool:
        return not self._path.exists()

    def start_flush(self) -> None:
        if self._flushing is None:
            began = machine.nanoseconds_since_boot()
            self._flushing = self._new_flush(), began

    def note_flush(self, wait: bool = False) -> None:
        """Vouches for all that was recorded from this run's start until the flush began, once it has ended."""
        if self._flushing and (wait or self._flushing[0].done()):
            flush, began = self._flushing
            self._wait_for(flush)
            self._flushing = None
            self._flushed_until = flush.began
            self._append(line_of({"boot": machine.this_boot(), "since": self.began, "flushed": began}))

    def flush(self) -> None:
        self.note_flush(wait=True)
        self.start_flush()
        self.note_flush(wait=True)

    def sync(self) -> None:
        """Makes the folder durable without adding a line, which would not be."""
        self._wait_for(self._new_flush())

    def _wait_for(self, flush: Flush) -> None:
        try:
            flush.wait()
        except OSError:
            # Linux reports a lost write once, and goes on showing the bytes from its cache.
            with contextlib.suppress(OSError):
                self._append(line_of({"boot": machine.this_boot(), "failed": machine.nanoseconds_since_boot()}))
            raise

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
