"""Reads the row groups of Parquet files, and keeps the last ones."""

import collections
import contextlib
import functools
import os
import resource
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastbin._base.errors import FastbinError, ImageError, RefusedError, missing_extra
from fastbin._base.text import show_bytes
from fastbin._system.machine import usable_memory
from fastbin._system.memory import memory_budget

AGAIN = "download the file again"
_CACHED_BYTES = 128 << 20
_CACHED_FOOTERS = 4


class RowGroup(NamedTuple):
    path: str
    number: int
    first: int  # The index of its first row in the source.
    file_first: int  # And that of its file's.
    stamp: tuple[int, int, int]  # A row's size is not known before it is read, so the mean stands for it.
    has_dictionary: bool


class GroupCache:
    """The row groups that were read last. Threads read different ones side by side, and the same one once."""

    def __init__(self) -> None:
        self._slots: collections.OrderedDict[int, tuple[threading.Lock, list[Any]]] = collections.OrderedDict()
        self._sizes: dict[int, int] = {}
        self._held = 0
        self._lock = threading.Lock()
        self._room = min(_CACHED_BYTES, memory_budget().total // 2)
        self._footer = functools.lru_cache(_CACHED_FOOTERS)(_footer)  # It describes every group, so it is parsed once.

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupCache, ()

    def images(self, group: RowGroup, column: str) -> Any:
        with self._lock:
            lock, slot = self._slots.setdefault(group.first, (threading.Lock(), []))
            self._slots.move_to_end(group.first)
            while self._held > self._room and len(self._slots) > 2:
                self._held -= self._sizes.pop(self._slots.popitem(last=False)[0], 0)
        with lock:
            if not slot:
                slot.append(self._read(group, column))
                with self._lock:
                    if group.first in self._slots and group.first not in self._sizes:
                        self._sizes[group.first] = slot[0].nbytes
                        self._held += self._sizes[group.first]
            return slot[0]

    def _read(self, group: RowGroup, column: str) -> Any:
        if os.stat(group.path).st_mtime_ns != group.stamp[1]:
            raise FastbinError(f"{group.path} changed while it was read", "run the same command again")
        # An image that is stored once for many rows is also held once.
        shared = [column] if group.has_dictionary else None
        with opened(group.path, ImageError, metadata=self._footer(group.path), read_dictionary=shared) as file:
            return file.read_row_group(group.number, [column], use_threads=False).flatten().column(0)


def _footer(path: str) -> Any:
    with opened(path, ImageError) as file:
        return file.metadata


@contextlib.contextmanager
def opened(path: str, failure: type[FastbinError], **options: Any) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise missing_extra("parquet", error) from None
    try:
        with pyarrow.OSFile(os.fsencode(path)) as file:  # A Python file would fault fresh pages in for each group.
            yield ParquetFile(file, page_checksum_verification=True, **options)
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise failure(f"{path} cannot be read as Parquet ({cause}); {AGAIN}") from None


def group_limit() -> int:
    """An eighth of the memory. A lower FASTBIN_MEMORY_MB lowers it, but not below the size of usual groups."""
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    memory = min(usable_memory(), address_space) if address_space > 0 else usable_memory()
    return min(memory // 8, max(memory_budget().total // 2, _CACHED_BYTES))


def row_groups(path: str, file: Any, column: str, file_first: int) -> Iterator[RowGroup]:
    status = os.stat(path)
    metadata = file.metadata
    most_bytes = group_limit()
    place = [metadata.schema.column(at).path for at in range(metadata.num_columns)].index(column)
    first = file_first
    for number in range(metadata.num_row_groups):
        rows = metadata.row_group(number).num_rows
        chunk = metadata.row_group(number).column(place)
        size = chunk.total_uncompressed_size
        is_delta = "DELTA_BYTE_ARRAY" in chunk.encodings
        if size > most_bytes or (is_delta and size * rows > most_bytes and _outgrows(file, number, column, most_bytes)):
            raise RefusedError(
                f"{path} has a row group above the limit of {show_bytes(most_bytes)}, which depends on the memory",
                "write it again with a smaller row_group_size, such as 100",
            )
        if rows:
            stamp = size // rows, status.st_mtime_ns, status.st_ctime_ns
            yield RowGroup(path, number, first, file_first, stamp, chunk.has_dictionary_page and not is_delta)
        first += rows


def _outgrows(file: Any, number: int, column: str, room: int) -> bool:
    """Values that are stored as differences show their size only when they are read."""
    for batch in file.iter_batches(1, [number], [column], use_threads=False):
        if (room := room - batch.nbytes) < 0:
            return True
    return False
