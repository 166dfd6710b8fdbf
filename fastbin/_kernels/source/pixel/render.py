"""The fused kernel: resized rows become values, and land between their padding in the tensor."""

from typing import Any

from fastbin._kernels.records import (
    CLIPPED_BIT,
    COPY,
    DIGEST_BYTES,
    FINISHED,
    LANES,
    LOOK_UP,
    SAMPLE,
    SHIFT,
    TERMS,
    VALUES,
    WORK_ROOM,
)
from fastbin._kernels.source.jit import bytes_at, entry_point, inline, ints_at, kernel, memmove, memset, shorts_at
from fastbin._kernels.source.pixel import simd
from fastbin._kernels.source.pixel.digest import digest_rows, finish_digest
from fastbin._kernels.source.pixel.resize import (
    begin_resize,
    lay_out,
    placement_at,
    resized_row,
    sample_at,
    values_at,
    work_at,
)
from fastbin._kernels.source.target import CONVERTS_HALVES

SAMPLE_BYTES = SAMPLE.itemsize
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
    scale = _term(terms, 0, planar)
    scale_rest = _term(terms, 1, planar)
    mean = _term(terms, 2, planar)
    mean_rest = _term(terms, 3, planar)
    gain = _term(terms, 4, planar)
    gain_rest = _term(terms, 5, planar)
    only_shift = values.form == SHIFT
    item_bytes = values.item_bytes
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


@entry_point
def make_values(values_address: int, plane: int, levels: int, out: int, count: int) -> int:
    """Turns `count` levels of one plane, or of interleaved channels, into values. Returns how many were clipped."""
    values = values_at(values_address)
    item_bytes = values.item_bytes
    done = 0
    clipped = 0
    if values.form == COPY:
        memmove(out, levels, count)
        return 0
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
            bits = ints_at(table)[bytes_at(levels)[index]]
            _put(out, index, bits, item_bytes)
            clipped += bits >> CLIPPED_BIT
            index += period
    return clipped if item_bytes == 1 else 0


@kernel
def _pad(place: Any, plane: int, out: int, pixels: int) -> int:
    """Returns how many values were clipped."""
    values = values_at(place.values)
    item_bytes = values.item_bytes
    clipped = 0
    if place.zero_fill:
        memset(out, 0, pixels * item_bytes * (3 if values.interleaved else 1))
    elif values.interleaved:
        red = place.fill_0
        green = place.fill_1
        blue = place.fill_2
        clipped = (red >> CLIPPED_BIT) + (green >> CLIPPED_BIT) + (blue >> CLIPPED_BIT)
        for x in range(pixels):
            _put(out, 3 * x, red, item_bytes)
            _put(out, 3 * x + 1, green, item_bytes)
            _put(out, 3 * x + 2, blue, item_bytes)
    else:
        fill = place.fill_0 if plane == 0 else place.fill_1 if plane == 1 else place.fill_2
        clipped = fill >> CLIPPED_BIT
        for x in range(pixels):
            _put(out, x, fill, item_bytes)
    return clipped * pixels if item_bytes == 1 else 0


@entry_point
def begin_tensor(scratch: int, sample: int, digesting: int) -> int:
    """Starts on a sample. Before the first one of a call, `placement` in the scratch memory must be set to 0."""
    work = work_at(scratch)
    work.digest = memset(scratch + WORK_ROOM - DIGEST_BYTES, 0, DIGEST_BYTES) if digesting else 0
    work.sample = sample
    if placement_at(sample_at(sample).placement).filter != FINISHED:
        sample_at(sample).clipped = 0
    return begin_resize(scratch, sample)


@entry_point
def render_row(scratch: int, y: int, first: int, second: int, third: int) -> int:
    """Writes the tensor's row `y` of each plane to that plane's address. Rows must be asked for in order."""
    work = work_at(scratch)
    place = placement_at(work.placement)
    inside = place.top <= y < place.top + place.rows
    levels = resized_row(scratch, y - place.top) if inside else 0
    right = place.left + place.columns
    size = place.row_bytes // place.width
    clipped = 0
    for plane in range(place.planes):
        out = first if plane == 0 else second if plane == 1 else third
        if place.filter == FINISHED:
            memmove(out, work.pixels + y * work.stride, place.row_bytes)
        elif not inside:
            clipped += _pad(place, plane, out, place.width)
        else:
            if place.left:
                clipped += _pad(place, plane, out, place.left)
            count = place.columns * (work.channels if work.interleaved else 1)
            row = levels + plane * work.plane_pixels
            clipped += make_values(place.values, plane, row, out + place.left * size, count)
            if right < place.width:
                clipped += _pad(place, plane, out + right * size, place.width - right)
        if work.digest:  # Now, while the row is in the L1 cache.
            digest_rows(work.digest, out, place.row_bytes, place.row_bytes, plane * place.height + y)
    if clipped:
        sample_at(work.sample).clipped += clipped
    return 0


@entry_point
def render_rows(scratch: int, first: int, count: int, tensor: int) -> int:
    place = placement_at(work_at(scratch).placement)
    plane_bytes = place.height * place.row_bytes
    for y in range(first, first + count):
        out = tensor + y * place.row_bytes
        render_row(scratch, y, out, out + plane_bytes, out + 2 * plane_bytes)
    return 0


@entry_point
def scratch_bytes(samples: int, count: int, scratch: int) -> int:
    """The scratch memory that these samples need. `scratch` has WORK_ROOM bytes."""
    most = 0
    for index in range(count):
        most = max(most, lay_out(scratch, samples + index * SAMPLE_BYTES))
    return most


@entry_point
def render_samples(samples: int, count: int, scratch: int, out: int, stride: int, digesting: int) -> int:
    """Makes each whole tensor in memory, `position` strides from `out`."""
    work_at(scratch).placement = 0
    for index in range(count):
        sample = sample_at(samples, index)
        begin_tensor(scratch, samples + index * SAMPLE_BYTES, digesting)
        render_rows(scratch, 0, placement_at(sample.placement).height, out + sample.position * stride)
        if digesting:
            sample.digest = finish_digest(work_at(scratch).digest)
    return 0
