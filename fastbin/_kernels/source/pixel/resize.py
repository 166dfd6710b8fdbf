"""Produces the rows of a resized window one at a time, from a few strips that stay in the cache.

The horizontal pass turns a strip of LANES rows on its side, so that a vector holds one column. Both
passes are then the same sum of whole vectors, for any filter. Channel order, flip and planar or
interleaved layout cost nothing: they are only the order in which columns are taken and put back.
"""

from typing import Any

import numpy as np

from fastbin._kernels.records import (
    DIGEST_BYTES,
    FINISHED,
    LANES,
    OPENCV_LINEAR,
    ORDER_12_2,
    ORDER_13_0,
    PLACEMENT,
    SAMPLE,
    VALUES,
    WORK_ROOM,
)
from fastbin._kernels.source.jit import address_of, entry_point, inline, ints_at, kernel, longs_at, memmove, records_at
from fastbin._kernels.source.pixel import simd
from fastbin._kernels.source.pixel.blend import blend, opencv_across, opencv_down
from fastbin._kernels.source.pixel.simd import TILE
from fastbin._kernels.source.pixel.weights import FIRST, TAPS, WEIGHTS, fill_axis, most_taps

_FIELDS = (
    # What the tables were made for, so that the next image of that size can keep them.
    "placement width height",
    "pixels stride swap vertical_first depth channels interleaved digest sample",
    # The tables of both axes, and the bytes of a source row that the window needs.
    "across across_entry down down_entry span_start span_bytes",
    # Buffers: vertically blended source rows, where a strip's rows begin, the strip on its side,
    # one tile of output columns, one row.
    "strip strip_stride addresses columns tile levels",
    # Rows that have been through the horizontal pass: `held` of them, from `first_held`.
    "rows row_stride plane_pixels first_held held",
)
WORK = np.dtype([(name, np.int64) for group in _FIELDS for name in group.split()])
assert WORK.itemsize <= WORK_ROOM - DIGEST_BYTES
work_at = records_at(WORK)
placement_at = records_at(PLACEMENT)
values_at = records_at(VALUES)
sample_at = records_at(SAMPLE)


@inline
def _odd_lines(size: int) -> int:
    """Rounds up to an odd number of cache lines, so that rows fall into different cache sets."""
    return (size + 63) & -64 | 64


@inline
def _vertical_first(place: Any, width: int, height: int) -> bool:
    if place.filter == OPENCV_LINEAR or place.resized_height >= height:
        return False
    if place.pass_order == ORDER_13_0:
        return height - place.resized_height > 2 * (width - place.resized_width)
    return place.pass_order == ORDER_12_2 and height > 100 * width


@entry_point
def lay_out(scratch: int, sample_address: int) -> int:
    """Places the buffers in the scratch memory and returns the bytes that all of it takes."""
    work = work_at(scratch)
    sample = sample_at(sample_address)
    place = placement_at(sample.placement)
    if place.filter == FINISHED:
        return WORK_ROOM
    across_taps = most_taps(place.filter, sample.width, place.resized_width)
    down_taps = most_taps(place.filter, sample.height, place.resized_height)
    work.vertical_first = _vertical_first(place, sample.width, sample.height)
    work.channels = values_at(place.values).channels
    work.interleaved = values_at(place.values).interleaved
    work.depth = 2 if place.filter == OPENCV_LINEAR else 1
    work.across_entry = 4 * (WEIGHTS + across_taps)
    work.down_entry = 4 * (WEIGHTS + down_taps)
    work.plane_pixels = (place.columns + LANES - 1) & -LANES
    work.row_stride = _odd_lines(work.channels * work.plane_pixels * work.depth)
    work.strip_stride = _odd_lines(work.channels * sample.width)
    work.across = scratch + WORK_ROOM
    work.down = work.across + _odd_lines(place.columns * work.across_entry)
    work.strip = work.down + _odd_lines(place.rows * work.down_entry)
    work.addresses = work.strip + work.vertical_first * LANES * work.strip_stride
    work.columns = work.addresses + 8 * LANES
    work.tile = work.columns + LANES * work.strip_stride
    work.levels = work.tile + 3 * 2 * TILE * LANES
    work.rows = work.levels + work.row_stride
    return work.rows + (LANES + (0 if work.vertical_first else down_taps)) * work.row_stride - scratch


@entry_point
def begin_resize(scratch: int, sample_address: int) -> int:
    """Starts on an image. `work.placement` must be 0 the first time."""
    work = work_at(scratch)
    sample = sample_at(sample_address)
    work.pixels = sample.pixels
    work.stride = sample.stride
    work.swap = sample.swap
    work.first_held = work.held = 0
    if work.placement == sample.placement and work.width == sample.width and work.height == sample.height:
        return 0
    work.placement = sample.placement
    work.width = sample.width
    work.height = sample.height
    lay_out(scratch, sample_address)
    place = placement_at(sample.placement)
    if place.rows == 0:
        return 0
    kind = place.filter
    order = place.pass_order
    columns = place.columns
    fill_axis(
        work.across, work.across_entry, kind, order, work.width, place.resized_width, place.first_column, columns, 1
    )
    fill_axis(
        work.down, work.down_entry, kind, order, work.height, place.resized_height, place.first_row, place.rows, 0
    )
    last = ints_at(work.across + (columns - 1) * work.across_entry)
    # The span is at least one vector, so that every load can stay inside it.
    end = max(work.channels * (last[FIRST] + last[TAPS]), LANES)
    work.span_start = min(work.channels * ints_at(work.across)[FIRST], end - LANES)
    work.span_bytes = end - work.span_start
    return 0


@entry_point
def horizontal_pass(scratch: int, source: int, stride: int, count: int, out: int) -> int:
    """Resamples the span of `count` rows at `source` into LANES rows at `out`."""
    work = work_at(scratch)
    place = placement_at(work.placement)
    channels = work.channels
    span = work.span_bytes
    sideways = work.columns
    tile = work.tile
    depth = work.depth
    addresses = work.addresses
    for row in range(LANES):  # A short strip repeats its last row.
        longs_at(addresses)[row] = source + min(row, count - 1) * stride
    for piece in range((span + TILE - 1) // TILE):
        start = min(piece * TILE, span - TILE)
        simd.rows_to_columns(addresses, start, sideways + start * LANES)

    first_channel = sideways + ((channels - 1) * work.swap - work.span_start) * LANES
    channel_step = -LANES if work.swap else LANES
    pixel_step = depth * LANES * (channels if work.interleaved else 1)
    plane_step = depth * LANES * (1 if work.interleaved else TILE)
    columns = place.columns
    row_stride = work.row_stride
    entry_step = -work.across_entry if place.flip else work.across_entry
    entry = work.across + place.flip * (columns - 1) * work.across_entry
    # The CPU cannot follow LANES rows at once, so each column fetches some cache lines of the image's next strip.
    next_strip = source + count * stride
    lines = 0 if work.vertical_first else LANES * stride // (64 * columns) + 1
    for piece in range((columns + TILE - 1) // TILE):
        for x in range(min(TILE, columns - piece * TILE)):
            for _ in range(lines):
                simd.prefetch_to_read(next_strip)
                next_strip += 64
            taps = first_channel + ints_at(entry)[FIRST] * channels * LANES
            if depth == 1:
                blend(entry, taps, channels * LANES, channel_step, tile + x * pixel_step, plane_step, channels)
            else:
                opencv_across(entry, taps, channels * LANES, channel_step, tile + x * pixel_step, plane_step, channels)
            entry += entry_step
        for part in range(channels):
            at = (channels * piece + part) * TILE if work.interleaved else part * work.plane_pixels + piece * TILE
            for half in range(depth):
                tile_part = tile + (part * depth + half) * TILE * LANES
                simd.columns_to_rows(tile_part, out + at * depth + half * TILE, row_stride)
    return 0


@kernel
def _blend_row(entry: int, source: int, stride: int, out: int, size: int) -> None:
    blend(entry, source, stride, LANES, out, LANES, size // LANES)
    if size % LANES:
        blend(entry, source + size - LANES, stride, LANES, out + size - LANES, LANES, 1)


@inline
def _row_vertical_first(work: Any, y: int) -> int:
    if y >= work.first_held + work.held:
        work.first_held = y
        work.held = min(LANES, placement_at(work.placement).rows - y)
        for row in range(work.held):
            entry = work.down + (y + row) * work.down_entry
            source = work.pixels + ints_at(entry)[FIRST] * work.stride + work.span_start
            _blend_row(entry, source, work.stride, work.strip + row * work.strip_stride, work.span_bytes)
        horizontal_pass(address_of(work), work.strip, work.strip_stride, work.held, work.rows)
    return work.rows + (y - work.first_held) * work.row_stride


@inline
def _row_horizontal_first(work: Any, y: int) -> int:
    entry = work.down + y * work.down_entry
    first = ints_at(entry)[FIRST]
    taps = ints_at(entry)[TAPS]
    if first + taps > work.first_held + work.held:
        kept = max(work.first_held + work.held - first, 0)
        memmove(work.rows, work.rows + (work.held - kept) * work.row_stride, kept * work.row_stride)
        work.first_held = first
        work.held = kept
        while work.held < taps:
            count = min(LANES, work.height - first - work.held)
            source = work.pixels + (first + work.held) * work.stride + work.span_start
            horizontal_pass(address_of(work), source, work.stride, count, work.rows + work.held * work.row_stride)
            work.held += count
    row = work.rows + (first - work.first_held) * work.row_stride
    if work.depth == 2:
        opencv_down(entry, row, work.row_stride, work.levels, work.channels * work.plane_pixels // LANES)
    elif taps == 1:
        return row
    else:
        _blend_row(entry, row, work.row_stride, work.levels, work.channels * work.plane_pixels)
    return work.levels


@entry_point
def resized_row(scratch: int, y: int) -> int:
    """The address of the window's row `y`, valid until the next call. Rows must be asked for in order."""
    work = work_at(scratch)
    return _row_vertical_first(work, y) if work.vertical_first else _row_horizontal_first(work, y)
