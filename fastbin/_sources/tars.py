"""Tar files. A plain one is read anywhere; a compressed one only forwards, through a window."""

import collections
import importlib
import io
import os
import tarfile
import threading
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._sources.members import Archive, Entry, Member, symbolic
from fastbin._sources.places import SIGNATURE_BYTES, has_image_suffix
from fastbin._sources.reader import FORWARDS_ONLY
from fastbin._system.memory import memory_budget

_BLOCK_BYTES = 1 << 20
_WINDOW_BYTES = 500_000_000
_MOST_WASTED_PASSES = 8


class _Span(io.RawIOBase):
    """A part of a file, as a file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._at = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _next(self, size: int) -> bytes:
        content = os.pread(self._file.fileno(), max(min(size, self._size - self._at), 0), self._start + self._at)
        self._at += len(content)
        return content

    def close(self) -> None:
        self._file.close()
        super().close()


class Tar(Archive):
    marks_are_checksums = False

    def list(self) -> Iterator[Entry]:
        try:
            with self._stream() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
                while info := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    if info.isdir():
                        yield Entry(info.name, None)
                    elif info.issym() or info.islnk():
                        yield Entry(info.name, -1, symbolic(info.linkname) if info.issym() else f"/{info.linkname}")
                    elif info.isreg() and not info.issparse():
                        yield Entry(info.name, self.add(Member(info.offset_data, info.size, self._mark(info, stream))))
                    else:
                        yield Entry(info.name, -1)
                self._check_end(stream, archive.offset)
        except (FastbinError, MemoryError):
            raise
        except Exception as error:  # Each decompressor has its own.
            raise self.damaged(error if self.members else f"it does not begin as a tar file: {error}") from None

    def _stream(self) -> IO[bytes]:
        return open(self.path, "rb")

    def _mark(self, info: tarfile.TarInfo, stream: IO[bytes]) -> int:
        return int(info.mtime) % (1 << 62)

    def _check_end(self, stream: IO[bytes], end: int) -> None:
        """tarfile takes a cut or a damaged header for the end, which would lose the rest in silence."""
        if stream.tell() - end < tarfile.BLOCKSIZE:
            raise EOFError("it has no end-of-archive marker")
        # This also reaches the checksum at the end of a compressed stream.
        while block := stream.read(_BLOCK_BYTES):
            if block.strip(b"\0"):
                raise ValueError("a header is unreadable, or more follows its end")

    def open(self, row: int) -> IO[bytes]:
        span: Any = _Span(self.file(), *self.members[row][:2])
        return io.BufferedReader(span)


class CompressedTar(Tar):
    """Listing it takes a pass. If all its members fit the window, that pass is the only one."""

    marks_are_checksums = True

    def __init__(self, path: str, module: str) -> None:
        super().__init__(path)
        self._module = module
        self._room = min(_WINDOW_BYTES, memory_budget().total // 2)
        self._heads: dict[int, bytes] = {}
        self._fits = True
        self._passed = 0
        self._served = 0
        self._forget()

    def _forget(self) -> None:
        self._window: collections.OrderedDict[int, bytes] = collections.OrderedDict()
        self._held = 0
        self._next_row = 0
        self._lock = threading.Lock()
        self._cursor: IO[bytes] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {key: v for key, v in vars(self).items() if key not in ("_window", "_lock", "_cursor")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def __del__(self) -> None:
        if cursor := getattr(self, "_cursor", None):
            cursor.close()

    def _stream(self) -> IO[bytes]:
        self.file().close()
        return importlib.import_module(self._module).open(self.path)

    def _mark(self, info: tarfile.TarInfo, stream: IO[bytes]) -> int:
        row = len(self.members)
        checksum = 0
        blocks = []
        if self._fits and self._held + info.size > self._room:
            self._fits = False
            self._forget()
        for start in range(0, info.size, _BLOCK_BYTES):
            if not (block := stream.read(min(info.size - start, _BLOCK_BYTES))):
                raise EOFError(f"it ends within {info.name}")
            checksum = zlib.crc32(block, checksum)
            blocks += [block] if self._fits else []
            if not start and not has_image_suffix(info.name):
                self._heads[row] = block[:SIGNATURE_BYTES]
        if self._fits:
            self._keep(row, b"".join(blocks))
        return checksum

    def _keep(self, row: int, content: bytes) -> None:
        self._held += len(content) - len(self._window.pop(row, b""))
        self._window[row] = content
        while self._held > self._room and len(self._window) > 1:
            self._held -= len(self._window.popitem(last=False)[1])

    def head(self, row: int) -> bytes:
        return self._heads.get(row, b"")

    def distances(self, rows: Sequence[int]) -> np.ndarray | None:
        if self._fits:
            return None
        starts = np.array([self.members[row].start if row >= 0 else 0 for row in rows], np.float64)
        missing = np.array(rows) < 0
        starts[missing] = np.maximum.accumulate(starts)[missing]
        return starts / (self._room / 2)  # The other half is for threads that fall behind.

    def open(self, row: int) -> IO[bytes]:
        with self._lock:
            if row not in self._window:
                self._advance(row)
            self._served += self.members[row].size
            return io.BytesIO(self._window[row])

    def _advance(self, wanted: int) -> None:
        if self._cursor is None or wanted < self._next_row:
            if self._passed > _MOST_WASTED_PASSES * (sum(self.members[-1][:2]) + self._served):
                raise FastbinError(FORWARDS_ONLY.format(self.shown, "this job"))
            if self._cursor:
                self._cursor.close()
            self._cursor = self._stream()
            self._next_row = 0
        for row in range(self._next_row, wanted + 1):
            start, size = self.members[row][:2]
            self._passed += size
            if row == wanted or self.members[wanted].start - start < self._room:
                self._cursor.seek(start)
                self._keep(row, self._cursor.read(size))
        self._next_row = wanted + 1
