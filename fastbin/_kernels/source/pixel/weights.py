"""Resampling weights, computed as Pillow, torchvision and OpenCV compute them, for the wanted window only.

An axis is a table with one entry of int32 per output position: first source position, number of taps,
then the weights.
"""

import math

import numpy as np

from fastbin._kernels.records import BICUBIC, BILINEAR, LANCZOS, NEAREST, OPENCV_LINEAR, TORCHVISION
from fastbin._kernels.source.jit import entry_point, inline, ints_at, kernel

# A sum has 32 bits: 8 for the level, and 2 to spare for the sign and a filter's overshoot.
PRECISION = 32 - 8 - 2
ONE = 1 << PRECISION
OPENCV_ONE = 1 << 11
FIRST, TAPS, WEIGHTS = range(3)


@inline
def _support(kind: int) -> float:
    return 3.0 if kind == LANCZOS else 2.0 if kind == BICUBIC else 1.0


@kernel
def most_taps(kind: int, old: int, new: int) -> int:
    if kind == NEAREST or kind == OPENCV_LINEAR or old == new:
        return 2
    return min(math.ceil(_support(kind) * max(old / new, 1.0)) * 2 + 2, old + 1)


@inline
def _sinc(x: float) -> float:
    return 1.0 if x == 0.0 else math.sin(x * math.pi) / (x * math.pi)


@inline
def _response(kind: int, x: float) -> float:
    if kind == LANCZOS:
        return _sinc(x) * _sinc(x / 3) if -3.0 <= x < 3.0 else 0.0
    x = abs(x)
    if kind == BILINEAR:
        return 1.0 - x if x < 1.0 else 0.0
    a = -0.5
    if x < 1.0:
        return ((a + 2.0) * x - (a + 3.0)) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * a if x < 2.0 else 0.0


@inline
def _taps(kind: int, old: int, scale: float, position: int) -> tuple[int, int, float, float]:
    """The first tap, their number, and the sum and the greatest of their responses."""
    widening = max(scale, 1.0)
    support = _support(kind) * widening
    centre = (position + 0.5) * scale
    first = max(int(centre - support + 0.5), 0)
    taps = min(int(centre + support + 0.5), old) - first
    total = 0.0
    peak = 0.0
    for tap in range(taps):
        response = _response(kind, (first + tap - centre + 0.5) * (1.0 / widening))
        total = total + response
        peak = max(peak, response)
    return first, taps, total, peak


@inline
def _torchvision_bits(kind: int, old: int, new: int) -> int:
    """The most fractional bits at which the greatest weight of the whole axis fits an int16."""
    greatest = 0.0
    bits = 0
    for position in range(new):
        _, _, total, peak = _taps(kind, old, old / new, position)
        greatest = max(greatest, peak / total)
    while bits < PRECISION and int(0.5 + greatest * (2 << bits)) < 1 << 15:
        bits += 1
    return bits


@inline
def _filter_entry(entry: int, kind: int, old: int, scale: float, position: int, bits: int) -> None:
    """Weights are rounded to `bits` and then widened, which leaves the rounded sums as they are."""
    first, taps, total, _ = _taps(kind, old, scale, position)
    centre = (position + 0.5) * scale
    narrowing = 1.0 / max(scale, 1.0)
    for tap in range(taps):
        weight = _response(kind, (first + tap - centre + 0.5) * narrowing) / total
        ints_at(entry)[WEIGHTS + tap] = int(weight * (1 << bits) + (-0.5 if weight < 0 else 0.5)) << (PRECISION - bits)
    ints_at(entry)[FIRST] = first
    ints_at(entry)[TAPS] = taps


@inline
def _opencv_entry(entry: int, old: int, scale: float, position: int, horizontal: bool) -> None:
    centre = np.float32((position + 0.5) * scale - 0.5)
    first = math.floor(centre)
    fraction = centre - np.float32(first)
    outside = first < 0 or first >= old - 1
    # Past the edge, OpenCV drops the second column but weighs the same row twice.
    if outside and horizontal:
        fraction = np.float32(0)
    ints_at(entry)[FIRST] = min(max(first, 0), old - 1)
    ints_at(entry)[TAPS] = 1 if outside else 2
    ints_at(entry)[WEIGHTS] = round((np.float32(1) - fraction) * np.float32(OPENCV_ONE))
    ints_at(entry)[WEIGHTS + 1] = round(fraction * np.float32(OPENCV_ONE))


@entry_point
def fill_axis(
    table: int, entry_bytes: int, kind: int, order: int, old: int, new: int, start: int, count: int, across: int
) -> int:
    """The entries of `count` output positions from `start`, for a resize from `old` to `new`."""
    scale = float(np.float32(old)) / new  # Pillow keeps the source box in float32.
    bits = PRECISION
    if order == TORCHVISION and old != new:
        scale = old / new
        bits = _torchvision_bits(kind, old, new)
    # Pillow's nearest neighbour adds up its steps, and the rounding errors with them.
    nearest = scale * 0.5
    for _ in range(start if kind == NEAREST else 0):
        nearest += scale
    for index in range(count):
        entry = table + index * entry_bytes
        if kind == OPENCV_LINEAR:
            _opencv_entry(entry, old, 1.0 / (new / old), start + index, across != 0)
        elif old == new:
            ints_at(entry)[FIRST] = start + index
            ints_at(entry)[TAPS] = 1
        elif kind == NEAREST:
            ints_at(entry)[FIRST] = min(int(nearest), old - 1)
            ints_at(entry)[TAPS] = 1
            nearest += scale
        else:
            _filter_entry(entry, kind, old, scale, start + index, bits)
    return 0
