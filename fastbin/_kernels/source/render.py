"""The fused kernel: resized rows become values, and land between their padding in the tensor."""

from typing import Any

from fastbin._kernels.records import COPY, LANES, LOOK_UP, SAMPLE, SHIFT, TERMS, VALUES
from fastbin._kernels.source import simd
from fastbin._kernels.source.jit import bytes_at, entry_point, inline, ints_at, kernel, records_at, shorts_at
from fastbin._kernels.source.linux import memmove, memset
from fastbin._kernels.source.resize import begin, lay_out, placement_at, resized_row, values_at, work_at
from fastbin._kernels.source.target import CONVERTS_HALVES

sample_at = records_at(SAMPLE)
_AHEAD = 4096
_TABLE_OFFSET = VALUES["terms"].itemsize


@inline
def _put(out: int, index: int, bits: int, item_bytes: int) -> None:
    if item_bytes == 4:
        ints_at(out)[index] = bits
    elif item_bytes == 2:
        shorts_at(out)[index] = bits
    else:
        bytes_at(out)[index] = bits


@inline
def _term(terms: int, index: int, planar: bool) -> Any:
    # A plane has one number in all lanes. Told so, the compiler keeps it in one register and not four.
    at = terms + index * LANES * 4
    return simd.all_floats(at) if planar else simd.load_floats(at)


@inline
def _compute(values_address: int, part: int, levels: int, out: int, start: int, end: int, planar: bool) -> None:
    """Values by arithmetic, for the vectors from `start` that share their terms. Each constant has two parts."""
    values = values_at(values_address)
    terms = values_address + part * TERMS * LANES * 4
    scale, scale_rest = _term(terms, 0, planar), _term(terms, 1, planar)
    mean, mean_rest = _term(terms, 2, planar), _term(terms, 3, planar)
    gain, gain_rest = _term(terms, 4, planar), _term(terms, 5, planar)
    only_shift, item_bytes = values.form == SHIFT, values.item_bytes
    while start < end:
        x = simd.bytes_as_floats(levels + start)
        if only_shift:
            x = x - mean - mean_rest
        else:
            x = simd.multiply_add(x, scale, x * scale_rest) - mean - mean_rest
            x = simd.multiply_add(x, gain, x * gain_rest)
        if item_bytes == 4:
            # A large tensor is not in the cache, and the CPU's own prefetching stops at each page.
            simd.prefetch_to_write(out + 4 * start + _AHEAD)
            simd.prefetch_to_write(out + 4 * start + _AHEAD + 64)
            simd.store_floats(out + 4 * start, x)
        elif CONVERTS_HALVES:
            simd.store_halves(out + 2 * start, x)
        start += LANES if planar else 3 * LANES


@kernel
def _values(values_address: int, plane: int, levels: int, out: int, count: int) -> None:
    """Turns `count` levels of one plane, or of interleaved channels, into values."""
    values = values_at(values_address)
    item_bytes, done = values.item_bytes, 0
    if values.form == COPY:
        memmove(out, levels, count)
        return
    # Interleaved channels repeat every three vectors.
    period = 3 if values.interleaved else 1
    if values.form != LOOK_UP and (item_bytes == 4 or CONVERTS_HALVES):
        done = count & -LANES
        if values.interleaved:
            for phase in range(period):
                _compute(values_address, phase, levels, out, phase * LANES, done, False)
        else:
            _compute(values_address, plane, levels, out, 0, done, True)
    for phase in range(period):
        index = done + phase
        table = values_address + _TABLE_OFFSET + (plane + index % period) * 256 * 4
        while index < count:
            _put(out, index, ints_at(table)[bytes_at(levels)[index]], item_bytes)
            index += period


@kernel
def _pad(place: Any, plane: int, out: int, pixels: int) -> None:
    values = values_at(place.values)
    item_bytes = values.item_bytes
    if place.zero_fill:
        memset(out, 0, pixels * item_bytes * (3 if values.interleaved else 1))
    elif values.interleaved:
        red, green, blue = place.fill_0, place.fill_1, place.fill_2
        for x in range(pixels):
            _put(out, 3 * x, red, item_bytes)
            _put(out, 3 * x + 1, green, item_bytes)
            _put(out, 3 * x + 2, blue, item_bytes)
    else:
        fill = place.fill_0 if plane == 0 else place.fill_1 if plane == 1 else place.fill_2
        for x in range(pixels):
            _put(out, x, fill, item_bytes)


@inline
def plane_count(place: Any) -> int:
    return 1 if values_at(place.values).interleaved else 3


@inline
def pixel_bytes(place: Any) -> int:
    """The bytes of one pixel in one plane."""
    return values_at(place.values).item_bytes * 3 // plane_count(place)


@kernel
def render_row(work: Any, y: int, outs: tuple[int, int, int]) -> None:
    """Writes the tensor's row `y` of each plane to that plane's address."""
    place = placement_at(work.placement)
    inside = place.top <= y < place.top + place.rows
    levels = resized_row(work, y - place.top) if inside else 0
    right, size = place.left + place.columns, pixel_bytes(place)
    for plane in range(plane_count(place)):
        out = outs[0] if plane == 0 else outs[1] if plane == 1 else outs[2]
        if not inside:
            _pad(place, plane, out, place.width)
            continue
        if place.left:
            _pad(place, plane, out, place.left)
        count = place.columns * 3 // plane_count(place)
        _values(place.values, plane, levels + plane * work.plane_pixels, out + place.left * size, count)
        if right < place.width:
            _pad(place, plane, out + right * size, place.width - right)


@kernel
def render_rows(work: Any, first: int, end: int, tensor: int) -> None:
    place = placement_at(work.placement)
    row_bytes = place.width * pixel_bytes(place)
    plane_bytes = place.height * row_bytes
    for y in range(first, end):
        out = tensor + y * row_bytes
        render_row(work, y, (out, out + plane_bytes, out + 2 * plane_bytes))


@entry_point
def scratch_bytes(samples: int, count: int, scratch: int) -> int:
    """The scratch memory that these samples need. `scratch` has WORK_ROOM bytes."""
    most = 0
    for index in range(count):
        most = max(most, lay_out(work_at(scratch), sample_at(samples, index)))
    return most


@entry_point
def render_samples(samples: int, count: int, scratch: int) -> int:
    work = work_at(scratch)
    work.placement = 0
    for index in range(count):
        sample = sample_at(samples, index)
        begin(work, sample)
        render_rows(work, 0, placement_at(sample.placement).height, sample.out)
    return 0
