"""Reads one result file."""

import io
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._base.text import decode_text


def is_raw(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def array_of(path: Path, content: bytes, dtype: str) -> np.ndarray:
    """A file's numbers: flat, unless it is a .npy. `dtype` counts only for a .bin."""
    if is_raw(path):
        if len(content) % np.dtype(dtype).itemsize:
            raise FastbinError(
                f"{path} has {len(content):,} bytes, which is not a whole number of {dtype} values",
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
