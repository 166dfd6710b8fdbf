"""A 64-bit digest of rows that may come in any order. Rows of zeros add nothing, so holes need not be read.

It is part of the folder format:

1. Cut the bytes into rows of `row_bytes` (65,536 for an image file). Pad each row with zeros to a multiple of 128
   bytes, and read it as blocks of 32 little-endian uint32 lanes.
2. Start each row with a state of 32 zeros. For each block, per lane and modulo 2**32, compute
   `state = (state + block) * 0x2C1B3C6D` and `state ^= state >> 15`.
3. Sum `state * (2 * row + 1)` over the rows, counted from 0, per lane and modulo 2**32.
4. Read the sums as 16 little-endian uint64 words. Starting from 0, compute
   `digest = (digest + word) * 0x5851F42D4C957F2D` modulo 2**64 for each. Store it as a signed number.

In a `.npy` file, each digest is XORed with the header's CRC-32. Batch padding has no digest and must be zero.
"""

from numba import int64, uint64

from fastbin._kernels.records import LANES
from fastbin._kernels.source.jit import entry_point, longs_at, memmove, memset
from fastbin._kernels.source.pixel import simd

_VECTOR = 4 * LANES
_FACTOR = 0x5851F42D4C957F2D


@entry_point
def digest_rows(sums: int, at: int, size: int, row_bytes: int, row: int) -> int:
    """Adds `size` bytes, which begin with the row of this number. The last row may be short."""
    end = at + size
    spare = sums + _VECTOR
    while at < end:
        row_end = min(at + row_bytes, end)
        state = simd.all_ints(0)
        while at + _VECTOR <= row_end:
            state = simd.scrambled(state + simd.load_ints(at))
            at += _VECTOR
        if at < row_end:
            memmove(memset(spare, 0, _VECTOR), at, row_end - at)
            state = simd.scrambled(state + simd.load_ints(spare))
        simd.store_ints(sums, simd.load_ints(sums) + state * (2 * row + 1))
        at = row_end
        row = row + 1
    return 0


@entry_point
def finish_digest(sums: int) -> int:
    digest = uint64(0)
    for index in range(_VECTOR // 8):
        digest = (digest + uint64(longs_at(sums)[index])) * uint64(_FACTOR)
    return int64(digest)
