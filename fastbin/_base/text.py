"""Text from users, however it was saved, and text for them."""

import codecs
import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_TEXT_BYTES

_HEAD_BYTES = 1 << 12
_BLOCK_BYTES = 1 << 20
_CONTROL_CODES = re.compile(r"[\x01-\x06\x0e-\x19]")
# UTF-16 without a mark: its first line ends beside a NUL, or it begins with letters between NULs.
_WIDE_LINE = re.compile(rb"[^\n]*(?:\0\n|\n\0(?:[^\0]|\Z))|\0?(?:[^\0]\0){2}")
_UNUSUAL_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*[\x80-\xff][A-Za-z\x80-\xff]*")
# In Windows-1252: letters and signs that stand alone among ASCII letters, as in crème, or in a usual pair, as in Größe.
_WESTERN_WORD = re.compile(
    rb"(?=.*[A-Za-z]{2}|[A-Za-z])(?!.*[a-z\xdf-\xff][\xc0-\xd6\xd8-\xde]|.*[\xe0-\xf6\xf8-\xff][A-Z])"
    rb"(?:[A-Za-z]|(?:[\xdf-\xff]{2}|\xc7[\xc3\xd5]|[\x91-\x94\xa1\xab\xbf]?[\x80-\xff][\x91-\x94\xbb]?)(?![\x80-\xff]))+"
)
_CHINESE_WORD = re.compile(rb"[\x80-\xff]{2}|[\x80-\xff][A-Za-z][\x80-\xff]")
_SPELLING_BYTES = 1 << 16
_MAJORITY = 4


def decode_text(data: bytes | bytearray, undecided: str = "") -> str | None:
    """None for bytes that are no text. Those that may be GBK or Windows-1252 give None too, or follow `undecided`."""
    from charset_normalizer import from_bytes

    encodings = _encodings_for(data)
    matches = from_bytes(data, cp_isolation=encodings, threshold=100, preemptive_behaviour=False)
    readings = {name: match for match in matches for name in match.could_be_from_charset}
    name = next(filter(readings.__contains__, encodings), "")
    match = readings.get(undecided if name == "gb18030" and "cp1252" in encodings else name)
    return None if match is None else str(match)


def _encodings_for(data: bytes | bytearray) -> list[str]:
    """The possible ones, likeliest first. The library's own ranking needs prose, which a list of names is not."""
    head = bytes(data[:_HEAD_BYTES])
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return ["utf_32", "utf_16"]
    if _WIDE_LINE.match(head) and len(data) % 2 == 0:
        return ["utf_16_le" if head[1::2].count(0) > head[::2].count(0) else "utf_16_be"]
    first = None if data.isascii() else re.search(rb"[\x80-\xff]", data)
    start = max(first.start() - 2, 0) if first else len(data)
    words = _UNUSUAL_WORD.findall(data[start : start + _SPELLING_BYTES])
    others = [word for word in words if not _WESTERN_WORD.fullmatch(word)]
    western = len(words) - len(others)
    chinese = sum(bool(_CHINESE_WORD.search(word)) for word in others)
    ruled_out = "cp1252" if chinese > _MAJORITY * western else "gb18030" if western > _MAJORITY * chinese else ""
    return [name for name in ("ascii", "utf_8", "gb18030", "cp1252") if name != ruled_out]


@contextlib.contextmanager
def text_file(path: str | os.PathLike[str], most_bytes: int) -> Iterator[IO[bytes]]:
    """An oversized file is refused before it is read."""
    try:
        with open(path, "rb") as file:
            _check_size(path, os.fstat(file.fileno()).st_size, most_bytes)
            yield file
    except OSError as error:
        raise RefusedError(f"{path}: {error.strerror}", "check the path and its permissions") from None
    except MemoryError:
        raise RefusedError(f"{path} does not fit in memory", "check the path, or split it") from None


def _check_size(path: str | os.PathLike[str], size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise RefusedError(
            f"{path} is above the limit of {show_bytes(most_bytes)} for such a file", "check the path, or split it"
        )


def read_text(path: str | os.PathLike[str], most_bytes: int = MAX_TEXT_BYTES) -> str:
    """The file's text with plain newlines."""
    with text_file(path, most_bytes) as file:
        data = bytearray()
        while block := file.read(_BLOCK_BYTES):
            data += block
            _check_size(path, len(data), most_bytes)  # A pipe has no size to look at.
        text = decode_text(data)
        del data
        if text is None or _CONTROL_CODES.search(text, 0, _HEAD_BYTES):
            cause = f"{path}: not a text file, or its encoding cannot be detected"
            raise RefusedError(cause, "check the path, or save it as UTF-8")
        # Joined files carry a BOM at each seam, wide characters leave NULs, and DOS tools end with Ctrl-Z.
        return text.replace("\ufeff", "").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def show_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def printable(text: str, encoding: str | None = None) -> str:
    """File names can hold anything; control characters and undecodable bytes are shown as escapes."""
    text = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    text = "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
    encoding = encoding or getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show_shape(shape: Iterable[int | str | None] | None) -> str:
    """An axis that has a name in place of a size shows as N."""
    if shape is None:
        return "image-sized"
    return "x".join(str(size) if isinstance(size, int) else "N" for size in shape) or "scalar"


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts 2.bin before 10.bin, as ais_bench does."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
