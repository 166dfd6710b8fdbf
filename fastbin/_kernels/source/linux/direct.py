"""Writes past the page cache: one call renders samples into aligned memory, and another, which waits, writes that.

Memory mirrors the file page by page. Pages that hold only zero padding are not written, so they stay holes.
Functions return 0 or minus an errno.
"""

import errno
import fcntl
import os
from typing import Any

from fastbin._kernels.records import PAGE
from fastbin._kernels.source.jit import address_of, entry_point, inline, kernel, memmove, memset
from fastbin._kernels.source.linux import calls as linux
from fastbin._kernels.source.linux.descriptors import CREATE, MODE, evict, target_at, write_all, writing_at
from fastbin._kernels.source.pixel.digest import finish_digest
from fastbin._kernels.source.pixel.render import begin_tensor, render_rows
from fastbin._kernels.source.pixel.resize import placement_at, sample_at, work_at


@inline
def _up(offset: int) -> int:
    return (offset + PAGE - 1) & -PAGE


@entry_point
def stage_samples(settings: int, samples: int, count: int) -> int:
    """Each sample takes its tensor's and header's bytes and at most two pages. Its `pixels` become its tensor."""
    writing = writing_at(settings)
    work_at(writing.scratch).placement = 0
    free = writing.buffer
    for index in range(count):
        sample = sample_at(samples, index)
        place = placement_at(sample.placement)
        slot = target_at(writing.targets, sample.position).slot
        plane_bytes = place.height * place.row_bytes
        offset = writing.header_bytes + slot * place.planes * plane_bytes
        tensor = free + (offset & (PAGE - 1))
        end = _up(tensor + place.planes * plane_bytes)
        # A page that is written may reach into rows that are not rendered.
        if place.stored_rows < place.height:
            memset(free, 0, PAGE)
            for plane in range(place.planes if place.stored_rows else 0):
                start = tensor + plane * plane_bytes + place.first_stored * place.row_bytes
                memset(start & -PAGE, 0, PAGE)
                memset((start + place.stored_rows * place.row_bytes - 1) & -PAGE, 0, PAGE)
        if slot == 0:
            memmove(free, writing.header, writing.header_bytes)
        begin_tensor(writing.scratch, address_of(sample), 1)
        render_rows(writing.scratch, place.first_stored, place.stored_rows, tensor)
        sample.pixels = tensor
        sample.digest = finish_digest(work_at(writing.scratch).digest)
        free = end
    return 0


@kernel
def _write_cached(descriptor: int, origin: int, start: int, end: int) -> int:
    """For less than a page, and wherever the file system refuses direct writes after all."""
    if start >= end:
        return 0
    linux.call(linux.FCNTL, descriptor, fcntl.F_SETFL, 0)
    result = write_all(descriptor, origin + start, end - start, start) or evict(descriptor, start, end - start)
    linux.call(linux.FCNTL, descriptor, fcntl.F_SETFL, os.O_DIRECT)
    return result


@kernel
def _write_range(descriptor: int, origin: int, start: int, end: int, reserve: int) -> int:
    """`origin` is where the file would begin in memory."""
    first = min(_up(start), end)
    last = max(end & -PAGE, first)
    if reserve and start < end:
        linux.call(linux.FALLOCATE, descriptor, 0, start, end - start)
    result = write_all(descriptor, origin + first, last - first, first)
    if result == -errno.EINVAL:
        return _write_cached(descriptor, origin, start, end)
    return result or _write_cached(descriptor, origin, start, first) or _write_cached(descriptor, origin, last, end)


@inline
def _write_sample(descriptor: int, writing: Any, sample: Any, target: Any) -> int:
    place = placement_at(sample.placement)
    plane_bytes = place.height * place.row_bytes
    tensor_bytes = place.planes * plane_bytes
    offset = writing.header_bytes + target.slot * tensor_bytes
    origin = sample.pixels - offset
    own_start = offset if target.slot else 0
    own_end = offset + tensor_bytes
    result = 0
    if target.slot == 0 and (place.stored_rows < place.height or target.slots > 1):
        result = linux.call(linux.FTRUNCATE, descriptor, offset + target.slots * tensor_bytes)
    # The range grows from the header's page, plane by plane, and is written where a hole ends it.
    start = own_start
    end = min(_up(offset), own_end) if own_start < offset else own_start
    for plane in range(place.planes if place.stored_rows else 0):
        stored = offset + plane * plane_bytes + place.first_stored * place.row_bytes
        if stored & -PAGE > end:
            result = result or _write_range(descriptor, origin, start, end, writing.reserve)
            start = stored & -PAGE
        end = min(_up(stored + place.stored_rows * place.row_bytes), own_end)
    return result or _write_range(descriptor, origin, start, end, writing.reserve)


@entry_point
def write_staged(settings: int, samples: int, count: int) -> int:
    writing = writing_at(settings)
    for index in range(count):
        writing.done = index
        sample = sample_at(samples, index)
        target = target_at(writing.targets, sample.position)
        result = descriptor = linux.call(linux.OPENAT, writing.folder, target.name, CREATE | os.O_DIRECT, MODE)
        if descriptor >= 0:
            result = _write_sample(descriptor, writing, sample, target)
            result = min(result, linux.call(linux.CLOSE, descriptor))
        if result:
            return result
    return 0
