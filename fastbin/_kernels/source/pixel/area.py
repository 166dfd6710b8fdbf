"""OpenCV's area resize of bytes, with its float32 sums in its order: along each source row, then down the rows.

Each lane is one output row. The LANES source rows of one vertical tap are turned on their side together, so both sums
are sums of whole vectors, and only bytes are ever transposed.
"""

from fastbin._kernels.records import LANES
from fastbin._kernels.source.jit import entry_point, floats_at, inline, ints_at, longs_at
from fastbin._kernels.source.pixel import simd
from fastbin._kernels.source.pixel.simd import TILE

_VECTOR = 4 * LANES
_ROUNDER = 0x4B400000  # As float32 it is 1.5 * 2**23. A number added to it is rounded, half to even, into its low bits.


@inline
def _add_tap(sideways: int, across: int, columns: int, channels: int, factors: int, sums: int, first: bool) -> None:
    taps = ints_at(across)[0]
    for x in range(columns):
        entry = across + 4 + 8 * taps * x
        for channel in range(channels):
            start = sideways + channel * LANES
            total = simd.bytes_as_floats(start + ints_at(entry)[0] * channels * LANES) * simd.all_floats(entry + 4)
            for tap in range(1, taps):
                pixels = simd.bytes_as_floats(start + ints_at(entry)[2 * tap] * channels * LANES)
                total = total + pixels * simd.all_floats(entry + 8 * tap + 4)
            total = total * simd.load_floats(factors)
            simd.store_floats(sums, total if first else simd.load_floats(sums) + total)
            sums += _VECTOR


@entry_point
def area_resize(
    pixels: int, span: int, channels: int, across: int, down: int, columns: int, rows: int, scratch: int, out: int
) -> int:
    """`across` and `down` hold a count of taps, and then so many pairs of index and weight for each output.

    Rows of `pixels` have `span` bytes. They and those of `out` are at least TILE long. `out` has whole strips.
    """
    size = columns * channels
    addresses = scratch
    factors = addresses + 8 * LANES
    tile = factors + _VECTOR
    sums = tile + TILE * LANES
    sideways = sums + size * _VECTOR
    taps = ints_at(down)[0]
    for strip in range((rows + LANES - 1) // LANES):
        for tap in range(taps):
            for lane in range(LANES):  # A short strip repeats its last row.
                entry = down + 4 + 8 * (min(strip * LANES + lane, rows - 1) * taps + tap)
                longs_at(addresses)[lane] = pixels + ints_at(entry)[0] * span
                floats_at(factors)[lane] = floats_at(entry)[1]
            for piece in range((span + TILE - 1) // TILE):
                start = min(piece * TILE, span - TILE)
                simd.rows_to_columns(addresses, start, sideways + start * LANES)
            _add_tap(sideways, across, columns, channels, factors, sums, tap == 0)
        simd.store_ints(addresses, simd.all_ints(_ROUNDER))
        for piece in range((size + TILE - 1) // TILE):
            start = min(piece * TILE, size - TILE)
            for x in range(TILE):
                simd.store_floats(factors, simd.load_floats(sums + (start + x) * _VECTOR) + simd.load_floats(addresses))
                simd.store_bytes(tile + x * LANES, simd.clip_to_bytes(simd.load_ints(factors) - _ROUNDER))
            simd.columns_to_rows(tile, out + strip * LANES * size + start, size)
    return 0
