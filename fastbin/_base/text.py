"""Text from users, however it was saved, and text for them."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_TEXT_BYTES

# Bytes seldom fit one of these by chance, so that outweighs how much like prose the text looks. File names are none.
_STRICT_ENCODINGS = ["ascii", "utf_8", "gb2312"]
_ENCODINGS = [*_STRICT_ENCODINGS, "utf_16", "utf_32", "utf_16_le", "utf_16_be", "gb18030", "cp1252"]
_HEAD_BYTES = 1 << 12
_BLOCK_BYTES = 1 << 20
_CONTROL_CODES = re.compile(r"[\x01-\x06\x0e-\x19]")


def decode_text(data: bytes | bytearray) -> str | None:
    """None for bytes that are no text."""
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    strict = (each for name in _STRICT_ENCODINGS for each in matches if name in each.could_be_from_charset)
    match = next(strict, matches.best())
    return None if match is None else str(match)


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
            raise RefusedError(f"{path}: not a text file", "check the path, or save it as UTF-8 text")
        # Joined files carry a BOM at each seam, wide characters leave NULs, and DOS tools end with Ctrl-Z.
        return text.replace("\ufeff", "").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def show_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def printable(text: str) -> str:
    """File names can hold anything; control characters and undecodable bytes are shown as escapes."""
    text = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    text = "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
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
