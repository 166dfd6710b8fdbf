"""Reads a folder's journals. Records are kept as columns, so that 100,000 files need no loop in Python."""

import itertools
import json
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.columns import objects, spans
from fastbin._store.journal import line_of
from fastbin._store.manifest import HIDDEN
from fastbin._system import machine
from fastbin._system.files import write_atomically

_MANY_JOURNALS = 16
# The columns of numbers, with how many each has for a file or an image.
_PER_FILE = dict.fromkeys(("bytes", "mtimes", "counts", "ctimes", "row_bytes", "tensor_bytes"), 1)
_PER_IMAGE = {"stamps": 3, "sizes": 2, "source_digests": 1, "digests": 1}
_OPTIONAL = ("ctimes", "row_bytes", "tensor_bytes", "source_digests", "digests")  # Zeros where a line lacks them.


class History:
    """A record is a row of the columns per file. Damaged lines are skipped: their tensors are made again."""

    def __init__(self, folder: Path, running_since: int | None = None) -> None:
        """`running_since` is the clock at which the asking run began. It would have noticed a lost disk."""
        self._running_since = running_since
        self._paths = _journals(folder / HIDDEN / "journal")
        self._flushes: dict[str, dict[int, int]] = {}  # By boot: the spans of clocks that are durable.
        self._failures: dict[str, int] = {}  # By boot: the latest flush that failed.
        self._origins: list[tuple[str, int]] = []  # The boot and clock of each line.
        lists: dict[str, Any] = {"names": [], "sources": [], "labels": []}
        lists |= {key: array("q") for key in (*_PER_FILE, *_PER_IMAGE, "lines")}
        self._read_into(lists)
        numbers = {key: np.frombuffer(column, np.int64) for key, column in lists.items() if isinstance(column, array)}

        self.names: list[str] = lists["names"]
        self.files = {key: numbers[key] for key in _PER_FILE}
        self.images = {key: numbers[key].reshape(-1, n) if n > 1 else numbers[key] for key, n in _PER_IMAGE.items()}
        self.images |= {key: objects(lists[key]) for key in ("sources", "labels")}  # A label may be None.
        self._lines = numbers["lines"]
        self.trusted = np.array([self._is_trusted(*origin) for origin in self._origins], bool)[self._lines]
        self._starts = self.files["counts"].cumsum() - self.files["counts"]

    def _is_trusted(self, boot: str, clock: int) -> bool:
        """Whether neither a lost disk nor a failed write-back can have come between the record and its files."""
        if clock < self._failures.get(boot, 0):
            return False
        if self._running_since is not None and boot == machine.this_boot() and clock >= self._running_since:
            return True
        return any(since <= clock < until for since, until in self._flushes.get(boot, {}).items())

    def _read_into(self, lists: dict[str, Any]) -> None:
        places: dict[tuple[str, int], range] = {}
        for table in self._tables():
            try:
                if "flushed" in table:
                    durable, since = self._flushes.setdefault(table["boot"], {}), int(table.get("since", 0))
                    durable[since] = max(durable.get(since, 0), int(table["flushed"]))
                    continue
                if "failed" in table:
                    self._failures[table["boot"]] = max(self._failures.get(table["boot"], 0), int(table["failed"]))
                    continue
                origin = str(table["boot"]), int(table["clock"])
                if "names" not in table:
                    if len(place := places[origin]) == len(table["ctimes"]):
                        lists["ctimes"][place.start : place.stop] = array("q", table["ctimes"])
                    continue
                columns = _checked_columns(table)
            except (ValueError, LookupError, TypeError, OverflowError, AttributeError):
                continue
            places[origin] = range(len(lists["names"]), len(lists["names"]) + len(columns["names"]))
            columns["lines"] = array("q", [len(self._origins)]) * len(columns["names"])
            self._origins.append(origin)
            for key, column in columns.items():
                lists[key] += column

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

    def latest(self) -> dict[str, int]:
        """The last record of each name."""
        return dict(zip(self.names, itertools.count()))

    def images_of(self, records: np.ndarray) -> np.ndarray:
        return spans(self._starts[records], self.files["counts"][records])

    def tables_of(self, records: np.ndarray) -> Iterator[dict[str, Any]]:
        """The journal lines that would hold these records."""
        records = np.sort(records)
        for run in np.split(records, np.diff(self._lines[records]).nonzero()[0] + 1) if len(records) else ():
            boot, clock = self._origins[self._lines[run[0]]]
            images = self.images_of(run)
            table = {"boot": boot, "clock": clock, "names": [self.names[record] for record in run]}
            table |= {key: column[run].tolist() for key, column in self.files.items()}
            table |= {key: column[images].ravel().tolist() for key, column in self.images.items()}
            yield table | {"labels": []} if self.images["labels"][images[0]] is None else table

    def compact(self, live: np.ndarray) -> None:
        """Rewrites grown journals as one. No other run may be under way."""
        if len(self._paths) <= _MANY_JOURNALS and len(self.names) <= 2 * len(live):
            return
        tables = list(self.tables_of(live))
        flushes = []
        for boot in sorted({table["boot"] for table in tables}):
            clocks = [table["clock"] for table in tables if table["boot"] == boot]
            for since, until in self._flushes.get(boot, {}).items():
                if any(since <= clock < until for clock in clocks):
                    flushes.append({"boot": boot, "since": since, "flushed": until})
            flushes += [{"boot": boot, "failed": self._failures[boot]}] if boot in self._failures else []
        write_atomically(self._paths[-1], b"".join(map(line_of, flushes + tables)), sync=True)
        for path in self._paths[:-1]:
            path.unlink(missing_ok=True)

    def erase(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


def _journals(folder: Path) -> list[Path]:
    """Not by `glob`, which would take a folder that it cannot read for an empty one."""
    try:
        return sorted(path for path in folder.iterdir() if path.suffix == ".jsonl")
    except (FileNotFoundError, NotADirectoryError):
        return []


def _checked_columns(table: dict[str, Any]) -> dict[str, Any]:
    """Raises for a line that is not as fastbin writes them."""
    names = list(table["names"])
    sources = list(table["sources"])
    columns: dict[str, Any] = {"names": names, "sources": sources}
    columns["labels"] = list(table["labels"]) or [None] * len(sources)
    lengths = {key: n * len(names) for key, n in _PER_FILE.items()}
    lengths |= {key: n * len(sources) for key, n in _PER_IMAGE.items()}
    for key, length in lengths.items():
        columns[key] = array("q", [0]) * length if key in _OPTIONAL and key not in table else array("q", table[key])
    lengths |= dict.fromkeys(("sources", "labels"), sum(columns["counts"]))
    if any(len(columns[key]) != length for key, length in lengths.items()):
        raise ValueError("columns of unequal length")
    if min(table["counts"]) < 1 or min(table["sizes"]) < 1 or not "".join(names) or not "".join(sources):
        raise ValueError("impossible values")
    return columns
