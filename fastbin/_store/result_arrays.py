"""Reads one result file, and tells which kind of number a raw one holds."""

import io
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import decode_text

PROBED_FILES = 64
_PROBED_BYTES = 1 << 16
_ENOUGH_VALUES = 48


def is_raw(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def array_of(path: Path, content: bytes, dtype: str) -> np.ndarray:
    """A file's numbers: flat, unless it is a .npy. `dtype` counts only for a .bin."""
    if is_raw(path):
        if len(content) % np.dtype(dtype).itemsize:
            raise FastbinError(
                f"{path} has {len(content):,} bytes, which is no whole number of {dtype} values",
                "run the model on its input again",
            )
        return np.frombuffer(content, dtype)
    try:
        if path.suffix.lower() == ".txt":
            with np.errstate(over="ignore"):
                return np.array((decode_text(content) or "").split(), np.float32)
        array = np.lib.format.read_array(io.BytesIO(content))
        if array.dtype.kind not in "biuf":
            raise ValueError(f"its type is {array.dtype}")
        return array
    except (ValueError, EOFError) as error:
        raise FastbinError(f"{path} cannot be read as numbers ({error})", "run the model on its input again") from None


def guess_dtype(paths: Iterable[Path], flag: str = "--dtype") -> str:
    """What raw files hold, judged by the lower half of each four bytes.

    In float32 that half is the end of a mantissa: random bits, or zeros if the number was once float16.
    In float16 it is a number of its own, and a model's numbers are seldom in the thousands.
    """
    probed = list(islice(paths, PROBED_FILES))
    pieces = []
    sizes = [path.stat().st_size for path in probed]
    if 2 * sum(size % 4 == 2 for size in sizes) > len(sizes):
        return "float16"
    for path in probed:
        with open(path, "rb") as file:
            piece = file.read(_PROBED_BYTES)
        pieces.append(piece[: len(piece) // 4 * 4])
    words = np.frombuffer(b"".join(pieces), np.int32)
    if not words.any():
        return "float32"
    if words.min() >= -(1 << 16) and words.max() < 1 << 23:  # As floats, these would all be subnormal.
        wide = not any(size % 8 for size in sizes) and np.array_equal(words[1::2], words[::2] >> 31)
        return "int64" if wide else "int32"
    halves = np.flatnonzero(np.bincount(words & 0xFFFF))
    halves = halves[halves & 0x1FFF != 0]
    large = np.count_nonzero(halves & 0x7FFF >= np.float16(2048).view(np.uint16))
    if large >= 0.02 * len(halves):
        return "float32"
    if len(halves) >= _ENOUGH_VALUES:
        return "float16"
    # Too few to go by. Pairs of float16 make float32 values of wildly different sizes.
    magnitudes = np.abs(words[words << 1 != 0].view(np.float32))
    if not ((magnitudes < 1e-5) | (magnitudes > 1e4)).any():
        return "float32"
    raise RefusedError(f"{probed[0]}: too few values to tell float32 from float16", f"say which with {flag}")


def whole_numbers(path: Path, values: np.ndarray, count: int, raw: bool) -> np.ndarray:
    """The `count` class numbers among a file's values. If those are its `raw` bytes, their size tells the type."""
    if raw:
        content = values.data
        width, rest = divmod(len(content), count) if count else (1, len(content))
        if rest or width not in (1, 2, 4, 8):
            raise FastbinError(
                f"{path} has {len(content):,} bytes, which cannot be {count:,} class numbers",
                "check the order of the outputs, or run the model on its input again",
            )
        values = np.frombuffer(content, f"i{width}" if width > 1 else "u1")
        # A float of 1 or more, read as an integer, is larger than any class number.
        if width > 1 and values.max() >= np.ones(1, f"f{width}").view(values.dtype)[0]:
            values = values.view(f"f{width}")
    values = values.reshape(-1)
    if len(values) != count or not (np.isfinite(values) & (values == np.round(values))).all():
        raise FastbinError(f"{path} does not hold {count:,} class numbers", "check the order of the outputs")
    return values.astype(np.int64)
