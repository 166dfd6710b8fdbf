"""Reads a folder's journals. Records are kept as columns, so that 100,000 files need no loop in Python."""

import itertools
import json
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._output import journal
from fastbin._output.durable import write_atomically
from fastbin._output.manifest import HIDDEN

_MANY_JOURNALS = 16
_NUMBERS = ("bytes", "mtimes", "counts", "stamps", "sizes")


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`count` numbers from each start, in one array."""
    return np.arange(counts.sum()) + (starts - (counts.cumsum() - counts)).repeat(counts)


def objects(items: Sequence[object]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def positions(names: Sequence[str], among: dict[str, int]) -> np.ndarray:
    """Each name's number, or -1."""
    return np.fromiter(map(among.get, names, itertools.repeat(-1)), np.int64, len(names))


class History:
    """A record is a row of the columns per file. Damaged lines are passed over: their tensors are made again."""

    def __init__(self, folder: Path) -> None:
        self._paths = sorted((folder / HIDDEN / "journal").glob("*.jsonl"))
        self._flushed: dict[str, int] = {}
        self._origins: list[tuple[str, int]] = []  # The boot and clock of each line.
        lists: dict[str, Any] = {"names": [], "sources": [], "labels": [], "lines": array("q")}
        lists |= {key: array("q") for key in _NUMBERS}
        for table in self._tables():
            try:
                if "flushed" in table:
                    self._flushed[table["boot"]] = max(self._flushed.get(table["boot"], 0), int(table["flushed"]))
                    continue
                origin, columns = (str(table["boot"]), int(table["clock"])), _checked_columns(table)
            except (ValueError, LookupError, TypeError, OverflowError):
                continue
            columns["lines"] = array("q", [len(self._origins)]) * len(columns["names"])
            self._origins.append(origin)
            for key, column in columns.items():
                lists[key] += column
        numbers = {key: np.frombuffer(lists[key], np.int64) for key in (*_NUMBERS, "lines")}
        trusted = [boot == journal.this_boot() or at < self._flushed.get(boot, 0) for boot, at in self._origins]

        # Per file. `starts` is where its images begin in the columns below.
        self._names: list[str] = lists["names"]
        self._bytes, self._mtimes, self._lines = numbers["bytes"], numbers["mtimes"], numbers["lines"]
        self.counts, self.trusted = numbers["counts"], np.array(trusted, bool)[self._lines]
        self._starts = self.counts.cumsum() - self.counts
        # Per image: its name, its label or None, its size, mtime and ctime, and its width and height.
        self.sources, self.labels = objects(lists["sources"]), objects(lists["labels"])
        self.stamps, self.sizes = numbers["stamps"].reshape(-1, 3), numbers["sizes"].reshape(-1, 2)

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
        return dict(zip(self._names, itertools.count()))

    def matching(self, on_disk: dict[str, int], sizes: np.ndarray, mtimes: np.ndarray) -> dict[str, int]:
        """The last record of each file that has the recorded size and time. `on_disk` gives its place in those."""
        places = positions(self._names, on_disk)
        same = places >= 0
        same[same] = (sizes[places[same]] == self._bytes[same]) & (mtimes[places[same]] == self._mtimes[same])
        return dict(itertools.compress(zip(self._names, itertools.count()), same.tolist()))

    def images_of(self, records: np.ndarray) -> np.ndarray:
        return spans(self._starts[records], self.counts[records])

    def tables_of(self, records: np.ndarray) -> Iterator[dict[str, Any]]:
        """The journal lines that would hold these records."""
        records = np.sort(records)
        for run in np.split(records, np.diff(self._lines[records]).nonzero()[0] + 1) if len(records) else ():
            (boot, clock), images = self._origins[self._lines[run[0]]], self.images_of(run)
            yield {
                "boot": boot,
                "clock": clock,
                "names": [self._names[record] for record in run],
                "bytes": self._bytes[run].tolist(),
                "mtimes": self._mtimes[run].tolist(),
                "counts": self.counts[run].tolist(),
                "sources": self.sources[images].tolist(),
                "labels": [] if self.labels[images[0]] is None else self.labels[images].tolist(),
                "stamps": self.stamps[images].ravel().tolist(),
                "sizes": self.sizes[images].ravel().tolist(),
            }

    def compact(self, live: list[int]) -> None:
        """Rewrites grown journals as one. No other run may be under way."""
        if len(self._paths) <= _MANY_JOURNALS and len(self._names) <= 2 * len(live):
            return
        tables = list(self.tables_of(np.array(live, np.int64)))
        boots = {table["boot"] for table in tables}
        flushes = [{"boot": boot, "flushed": at} for boot, at in self._flushed.items() if boot in boots]
        write_atomically(self._paths[-1], b"".join(map(journal.line_of, flushes + tables)), sync=True)
        for path in self._paths[:-1]:
            path.unlink(missing_ok=True)

    def erase(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


def _checked_columns(table: dict[str, Any]) -> dict[str, Any]:
    """Raises for a line that is not as fastbin writes them."""
    columns: dict[str, Any] = {key: array("q", table[key]) for key in _NUMBERS}
    names, sources = list(table["names"]), list(table["sources"])
    columns |= {"names": names, "sources": sources, "labels": list(table["labels"]) or [None] * len(sources)}
    files, images = len(names), sum(columns["counts"])
    lengths = dict.fromkeys(("bytes", "mtimes", "counts"), files)
    lengths |= {"sources": images, "labels": images, "stamps": 3 * images, "sizes": 2 * images}
    if any(len(columns[key]) != length for key, length in lengths.items()):
        raise ValueError("columns of unequal length")
    if min(table["counts"]) < 1 or min(table["sizes"]) < 1 or not "".join(names) or not "".join(sources):
        raise ValueError("impossible values")
    return columns
