"""Reads the members of an archive in place, from any number of threads."""

import abc
import contextlib
import errno
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, ImageError, RefusedError
from fastbin._base.limits import MAX_FILE_BYTES
from fastbin._base.text import decode_text
from fastbin._sources.finding import encodable
from fastbin._sources.places import SIGNATURE_BYTES
from fastbin._sources.reader import Reader

AGAIN = "download or pack the archive again"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1
_UTF8_NAME = 1 << 11
_UNICODE_PATH = 0x7075
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_MOST_LINK_BYTES = 4096


class Member(NamedTuple):
    start: int
    size: int
    mark: int  # Its checksum, or else its time.
    packed_size: int = 0
    method: int = zipfile.ZIP_STORED


class Entry(NamedTuple):
    name: str
    row: int | None  # In the table of members; None for a folder.
    link: str = ""


class Archive(abc.ABC):
    """It keeps no file open, so that threads share no position and a cluster can be sent it."""

    marks_are_checksums = True

    def __init__(self, path: str) -> None:
        self.shown = path
        self.path = os.path.realpath(path)
        self.status = os.stat(path)
        self.members: list[Member] = []

    @abc.abstractmethod
    def list(self) -> Iterator[Entry]:
        """Fills `members`."""

    @abc.abstractmethod
    def open(self, row: int) -> IO[bytes]: ...

    def head(self, row: int) -> bytes:
        with self.open(row) as file:
            return file.read(SIGNATURE_BYTES)

    def distances(self, rows: Sequence[int]) -> np.ndarray | None:
        return None

    def add(self, member: Member) -> int:
        self.members.append(member)
        return len(self.members) - 1

    def file(self) -> IO[bytes]:
        file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        now = os.fstat(file.fileno())
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            file.close()
            raise FastbinError(f"{self.path} changed while it was read", "run the same command again")
        return file

    def damaged(self, cause: object) -> RefusedError:
        return RefusedError(f"{self.shown} is damaged or incomplete ({cause})", AGAIN)


class _ZipMember(zipfile.ZipExtFile):
    size: int

    def read(self, size: int | None = -1) -> bytes:
        try:
            # With a size, no more is inflated than the member claims to hold.
            return super().read(self.size + 1 if size is None or size < 0 else size)
        except Exception as error:  # Each decompressor has its own.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ImageError(f"the archive is damaged there ({str(error) or 'it ends early'})", AGAIN) from None


def _names(entries: list[zipfile.ZipInfo]) -> list[str]:
    """Decoded before any backslash is looked for, since that is also the second byte of some GBK characters."""
    stated = list(map(_stated_name, entries))
    stored = [info.orig_filename.encode("cp437") for info, name in zip(entries, stated, strict=True) if name is None]
    joined = b"\n".join(stored)
    lines = ("" if joined.isascii() else decode_text(joined, "gb18030") or "").split("\n")
    # Western Windows packs with a DOS code page. Its names stay bytes, as unzip leaves them.
    is_gbk = len(lines) == len(stored) and "\n".join(lines).encode("gb18030") == joined
    unstated = iter(lines) if is_gbk else map(os.fsdecode, stored)
    return [encodable(next(unstated) if name is None else name) for name in stated]


def _stated_name(info: zipfile.ZipInfo) -> str | None:
    """By the UTF-8 flag, or by the Unicode path field if its checksum shows that it belongs to this name."""
    if info.flag_bits & _UTF8_NAME:
        return info.orig_filename
    at = 0
    while at + 4 <= len(info.extra):
        kind, size = struct.unpack_from("<HH", info.extra, at)
        field = info.extra[at + 4 : (at := at + 4 + size)]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BL", 1, zlib.crc32(info.orig_filename.encode("cp437"))):
            return field[5:].decode("utf-8", "surrogateescape") or None
    return None


class Zip(Archive):
    def list(self) -> Iterator[Entry]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                entries = archive.infolist()
        except (zipfile.BadZipFile, struct.error, ValueError, NotImplementedError, OSError) as error:
            raise self.damaged(error) from None
        for info, name in zip(entries, _names(entries), strict=True):
            name = name.partition("\0")[0].replace("\\", "/")
            if name.endswith("/"):
                yield Entry(name, None)
                continue
            if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
                cause = "a password" if info.flag_bits & _ENCRYPTED else f"compression method {info.compress_type}"
                raise RefusedError(f"{self.shown}: {name} is packed with {cause}", "unpack the archive")
            row = self.add(Member(info.header_offset, info.file_size, info.CRC, info.compress_size, info.compress_type))
            yield Entry(name, row, self._link(row) if stat.S_ISLNK(info.external_attr >> 16) else "")

    def _link(self, row: int) -> str:
        try:
            with self.open(row) as file:
                return symbolic(os.fsdecode(file.read(_MOST_LINK_BYTES)))
        except ImageError as error:
            raise RefusedError(f"{self.shown}: {error}") from None

    def open(self, row: int) -> IO[bytes]:
        info: Any = zipfile.ZipInfo("this member")
        start, info.file_size, info.CRC, info.compress_size, info.compress_type = self.members[row]
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(self.file())
            header = os.pread(file.fileno(), _LOCAL_HEADER.size, max(start, 0)).ljust(_LOCAL_HEADER.size)
            signature, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
            if signature != b"PK\x03\x04":
                raise ImageError("the archive is damaged there (the member has no header)", AGAIN)
            file.seek(start + len(header) + name_bytes + extra_bytes)
            member: Any = _ZipMember(file, "r", info, None, True)
            member.size = info.file_size
            stack.pop_all()
        return member


def symbolic(target: str) -> str:
    """A link to an absolute path leads out of the archive."""
    return "/.." if not target or target.startswith("/") else target


@dataclass(kw_only=True)
class MemberReader(Reader):
    archive: Archive
    rows: list[int]  # -1 for a name that the archive lacks.
    folder: str

    def open(self, index: int) -> IO[bytes]:
        row = self.rows[index]
        if row < 0:
            raise FileNotFoundError(errno.ENOENT, "Not in the archive")
        if self.archive.members[row].size > MAX_FILE_BYTES:
            raise ImageError("the file is above the limit of 2 GiB", "compress the image or remove it")
        return self.archive.open(row)

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        members = self.archive.members
        stamps = np.full((len(indices), 3), -1, np.int64)
        changed = 0 if self.archive.marks_are_checksums else self.archive.status.st_ctime_ns
        for place, index in enumerate(indices):
            if (row := self.rows[index]) >= 0:
                stamps[place] = min(members[row].size, MAX_FILE_BYTES + 1), members[row].mark, changed
        return stamps

    def distances(self, indices: Sequence[int]) -> np.ndarray | None:
        return self.archive.distances([self.rows[index] for index in indices])

    def describe(self, index: int) -> str:
        return os.path.join(self.root, self.folder, self.names[index])
