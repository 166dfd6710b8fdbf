"""The kernel for OpenCV's area resize."""

import functools

import numpy as np

from fastbin._kernels.loader import function
from fastbin._kernels.memory import address_of, thread_buffer
from fastbin._kernels.records import LANES
from fastbin._steps.spec import Size

_LONGEST_SIDE = 8192  # Bounds the scratch memory and the cached taps.
_SLIVER = 1e-3  # OpenCV leaves out a pixel of which so little is covered.
_FIXED_SCRATCH = 1024


def area_resized(pixels: np.ndarray, size: Size) -> np.ndarray | None:
    """None for what is left to OpenCV: enlarging, whole ratios (which it sums as integers), and extreme sides."""
    height, width, channels = pixels.shape
    columns, rows = size
    if columns > width or rows > height or not (width % columns or height % rows):
        return None
    if columns * channels < LANES or max(width, height) > _LONGEST_SIDE:
        return None
    pixels = np.ascontiguousarray(pixels)
    across, down = _taps(width, columns), _taps(height, rows)
    out = np.empty((rows + -rows % LANES, columns, channels), np.uint8)
    _, scratch = thread_buffer("area", _FIXED_SCRATCH + LANES * channels * (4 * columns + width))
    source = address_of(pixels), width * channels, channels
    function("area_resize", 9)(*source, address_of(across), address_of(down), columns, rows, scratch, address_of(out))
    return out[:rows]


@functools.lru_cache(maxsize=512)
def _taps(length: int, count: int) -> np.ndarray:
    """Each output takes the pixels under its cell, by how much of each it covers. Zero weights fill the table."""
    scale = 1 / (count / length)
    start = np.arange(count)[:, None] * scale
    end = start + scale
    cell = np.minimum(scale, length - start)
    last = np.minimum(np.floor(end), length - 1)
    whole = np.minimum(np.ceil(start), last)
    first = whole - (whole - start > _SLIVER)
    final = last - (end - last <= _SLIVER)
    index = first + np.arange((final - first).max() + 1)
    covered = np.where(index < whole, whole - start, np.where(index < last, 1, np.minimum(end - last, 1)))
    weights = np.where(index <= final, np.minimum(covered, cell) / cell, 0).astype(np.float32)
    pairs = np.stack([np.minimum(index, last).astype(np.int32), weights.view(np.int32)], axis=2)
    return np.concatenate([np.array([index.shape[1]], np.int32), pairs.ravel()])
