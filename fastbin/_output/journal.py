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
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastbin._output.durable import Flush, write_atomically
from fastbin._output.manifest import HIDDEN
from fastbin._sources.dataset import Label

_MANY_JOURNALS = 16
_PER_FILE = ("names", "bytes", "mtimes", "counts")
_PER_IMAGE = {"sources": 1, "labels": 1, "stamps": 3, "sizes": 2}


class Record(NamedTuple):
    name: str
    bytes: int
    mtime: int
    sources: list[str]
    labels: list[Label]  # Empty if the source has none.
    stamps: list[int]  # Size, mtime and ctime of each source.
    sizes: list[int]  # Width and height of each source.
    boot: str
    clock: int
    trusted: bool


_record = functools.partial(tuple.__new__, Record)  # Several times faster than the class's own constructor.


@functools.cache
def this_boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()[:13]
    except OSError:
        return os.urandom(6).hex()  # Then only flushed records outlive the process.


def _clock() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _line(table: dict[str, Any]) -> bytes:
    return json.dumps(table, separators=(",", ":"), check_circular=False).encode() + b"\n"


def _columns(record: Record) -> dict[str, Any]:
    per_file = dict(zip(_PER_FILE, ([value] for value in (*record[:3], len(record.sources))), strict=True))
    return {"boot": record.boot, "clock": record.clock, **per_file, **{k: getattr(record, k) for k in _PER_IMAGE}}


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / HIDDEN / "journal" / f"{time.time_ns():020}-{os.urandom(4).hex()}.jsonl"
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._flushing: tuple[Flush, int] | None = None

    def add(self, **columns: list) -> None:
        """Records files, given as the columns that `_PER_FILE` and `_PER_IMAGE` name."""
        self._append(_line({"boot": this_boot(), "clock": _clock(), **columns}))

    def restate(self, records: list[Record]) -> None:
        self._append(b"".join(_line(_columns(record)) for record in records))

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
            self._append(_line({"boot": this_boot(), "flushed": began}))

    def flush(self) -> None:
        self.note_flush(wait=True)
        self.start_flush()
        self.note_flush(wait=True)

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None


class History:
    """All of a folder's journals. Damaged lines are passed over: their tensors are simply made again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / HIDDEN / "journal"
        self._paths = sorted(self._folder.glob("*.jsonl"))
        self._flushed: dict[str, int] = {}
        self._recorded = 0

    def matching(self, on_disk: dict[str, tuple[int, int]], or_latest: bool = False) -> dict[str, Record]:
        """The latest record of each file that still has the recorded size and time.

        With `or_latest`, a file that matches none, as in a copied folder, gets its name's latest record.
        """
        unmatched: dict[str, Record] = {}
        found: dict[str, Record] = {}
        for table in self._tables():
            try:
                if "flushed" in table:
                    self._flushed[table["boot"]] = max(self._flushed.get(table["boot"], 0), int(table["flushed"]))
                    continue
                for record in _records(table, on_disk):
                    self._recorded += 1
                    if on_disk[record.name] == record[1:3]:
                        found[record.name] = record
                    elif or_latest:
                        unmatched[record.name] = record
            except (ValueError, LookupError, TypeError, OverflowError):
                continue
        for name, record in found.items():
            if not record.trusted and record.clock < self._flushed.get(record.boot, 0):
                found[name] = record._replace(trusted=True)
        return unmatched | found if unmatched else found

    def _tables(self) -> Iterator[Any]:
        for path in self._paths:
            try:
                with open(path, "rb") as file:
                    for line in file:
                        try:
                            yield json.loads(line)
                        except (ValueError, RecursionError):
                            continue
            except FileNotFoundError:  # Another run has just compacted it.
                continue

    def compact(self, live: list[Record]) -> None:
        """Rewrites grown journals as one. No other run may be under way."""
        if len(self._paths) <= _MANY_JOURNALS and self._recorded <= 2 * len(live):
            return
        boots = {record.boot for record in live}
        lines = [_line({"boot": boot, "flushed": at}) for boot, at in self._flushed.items() if boot in boots]
        lines += [_line(_columns(record)) for record in live]
        write_atomically(self._paths[-1], b"".join(lines), sync=True)
        for path in self._paths[:-1]:
            path.unlink(missing_ok=True)

    def erase(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


def _records(table: dict[str, Any], wanted: Container[str]) -> Iterator[Record]:
    boot, clock = str(table["boot"]), int(table["clock"])
    sources, labels, stamps, sizes = (table[key] for key in _PER_IMAGE)
    images = sum(table["counts"])
    if (len(sources), len(labels) or images, len(stamps), len(sizes)) != (images, images, 3 * images, 2 * images):
        raise ValueError("columns of unequal length")
    if min(table["counts"]) < 1 or min(sizes) < 1 or set(map(type, sizes)) != {int} or not "".join(sources):
        raise ValueError("impossible values")
    trusted, end = boot == this_boot(), 0
    for name, size, mtime, count in zip(*(table[key] for key in _PER_FILE), strict=True):
        start, end = end, end + count
        if name in wanted:
            members = (sources[start:end], labels[start:end], stamps[3 * start : 3 * end], sizes[2 * start : 2 * end])
            yield _record((name, size, mtime, *members, boot, clock, trusted))
