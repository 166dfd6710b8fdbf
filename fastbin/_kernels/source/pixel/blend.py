"""Weighted sums of vectors: the arithmetic of both passes of a resize.

Byte-equal to `PIL.Image.resize` and to `cv2.resize` with INTER_LINEAR; tests/pixels/test_resize.py holds that.
"""

from fastbin._kernels.records import LANES
from fastbin._kernels.source.jit import inline, ints_at
from fastbin._kernels.source.pixel import simd
from fastbin._kernels.source.pixel.weights import ONE, PRECISION, TAPS, WEIGHTS


@inline
def blend(entry: int, source: int, tap_step: int, source_step: int, out: int, out_step: int, count: int) -> None:
    """Pillow's sum for `count` vectors, each over taps that lie `tap_step` apart."""
    taps = ints_at(entry)[TAPS]
    weights = ints_at(entry, WEIGHTS)
    if taps == 1:
        for i in range(count):
            simd.store_bytes(out + i * out_step, simd.load_bytes(source + i * source_step))
    elif taps == 2 and weights[0] + weights[1] == ONE and 0 <= weights[1] <= ONE:
        # The sum is then a + (b - a) * weight. With the weight split at bit 16 that needs only
        # 16-bit lanes (255 * 64 < 2**15), and the bits dropped early cannot reach the result.
        high = (weights[1] + (1 << 15)) >> 16
        low = weights[1] - (high << 16)
        for i in range(count):
            a = simd.bytes_as_shorts(source + i * source_step)
            rise = simd.bytes_as_shorts(source + i * source_step + tap_step) - a
            scaled = rise * high + simd.multiply_high(rise, low) + (ONE >> 17)
            simd.store_bytes(out + i * out_step, simd.low_bytes(a + (scaled >> (PRECISION - 16))))
    else:
        for i in range(count):
            total = simd.all_ints(ONE >> 1)
            for tap in range(taps):
                total = total + simd.bytes_as_ints(source + i * source_step + tap * tap_step) * weights[tap]
            simd.store_bytes(out + i * out_step, simd.clip_to_bytes(total >> PRECISION))


@inline
def opencv_across(
    entry: int, source: int, tap_step: int, source_step: int, out: int, out_step: int, count: int
) -> None:
    """OpenCV's first pass for `count` channels. It keeps 15 bits, stored as a vector of each byte."""
    second = tap_step * (ints_at(entry)[TAPS] - 1)
    left = ints_at(entry)[WEIGHTS]
    right = ints_at(entry)[WEIGHTS + 1]
    for channel in range(count):
        a = simd.bytes_as_shorts(source + channel * source_step)
        b = simd.bytes_as_shorts(source + channel * source_step + second)
        # (a * left + b * right) >> 4, with the weights split at bit 4 so that 16-bit lanes hold it.
        total = a * (left >> 4) + b * (right >> 4) + ((a * (left & 15) + b * (right & 15)) >> 4)
        simd.store_bytes(out + channel * out_step, simd.low_bytes(total))
        simd.store_bytes(out + channel * out_step + LANES, simd.low_bytes(total >> 8))


@inline
def opencv_down(entry: int, row: int, stride: int, out: int, count: int) -> None:
    """OpenCV's second pass, from two rows of 16-bit sums to `count` vectors of levels."""
    second = stride * (ints_at(entry)[TAPS] - 1)
    upper = ints_at(entry)[WEIGHTS]
    lower = ints_at(entry)[WEIGHTS + 1]
    for i in range(count):
        at = row + i * 2 * LANES
        total = simd.multiply_high(simd.load_shorts(at), upper)
        total = total + simd.multiply_high(simd.load_shorts(at + second), lower)
        simd.store_bytes(out + i * LANES, simd.low_bytes((total + 2) >> 2))
