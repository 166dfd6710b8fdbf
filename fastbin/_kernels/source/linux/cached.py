"""Renders samples into files through the page cache: into a mapping, or through small buffers and plain writes.

Whole rows of zero padding are never written, so they stay holes. Functions return 0 or minus an errno.
"""

import errno
import mmap
from typing import Any

from fastbin._kernels.records import PAGE, WHOLE_TENSOR_BYTES, WRITE_BYTES
from fastbin._kernels.source.jit import address_of, entry_point, inline, longs_at, memmove
from fastbin._kernels.source.linux import calls as linux
from fastbin._kernels.source.linux.descriptors import CREATE, MODE, evict, target_at, write_all, writing_at
from fastbin._kernels.source.pixel.digest import finish_digest
from fastbin._kernels.source.pixel.render import begin_tensor, render_row, render_rows
from fastbin._kernels.source.pixel.resize import placement_at, sample_at, work_at

_HUGE_PAGE = PAGE * (PAGE // 8)
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


@inline
def _reserve(descriptor: int, place: Any, offset: int) -> int:
    plane_bytes = place.height * place.row_bytes
    if place.stored_rows == place.height:
        return linux.call(linux.FALLOCATE, descriptor, 0, offset, place.planes * plane_bytes)
    for plane in range(place.planes):
        start = offset + plane * plane_bytes + place.first_stored * place.row_bytes
        result = linux.call(linux.FALLOCATE, descriptor, 0, start, place.stored_rows * place.row_bytes)
        if result:
            return result
    return 0


@entry_point
def write_plainly(descriptor: int, scratch: int, offset: int, buffer: int) -> int:
    place = placement_at(work_at(scratch).placement)
    row_bytes = place.row_bytes
    planes = place.planes
    end = place.first_stored + place.stored_rows
    plane_bytes = place.height * row_bytes
    if place.stored_rows == place.height and planes * plane_bytes <= WHOLE_TENSOR_BYTES:
        render_rows(scratch, 0, place.height, buffer)
        return write_all(descriptor, buffer, planes * plane_bytes, offset)

    # Each plane collects rows in a lane of its own. Writes that end on a multiple of WRITE_BYTES let
    # the page cache take large pages. `pending` is each lane's count of unwritten bytes.
    pending = longs_at(buffer)
    lane_bytes = (WRITE_BYTES + row_bytes + 63) & -64
    lanes = buffer + 64
    pending[0] = pending[1] = pending[2] = 0
    for y in range(place.first_stored, end):
        render_row(scratch, y, lanes + pending[0], lanes + lane_bytes + pending[1], lanes + 2 * lane_bytes + pending[2])
        for plane in range(planes):
            lane = lanes + plane * lane_bytes
            held = pending[plane] + row_bytes
            reached = offset + plane * plane_bytes + (y + 1) * row_bytes
            rest = 0 if y == end - 1 else reached & (WRITE_BYTES - 1)
            if rest < held:
                result = write_all(descriptor, lane, held - rest, reached - held)
                if result:
                    return result
                memmove(lane, lane + held - rest, rest)
                held = rest
            pending[plane] = held
    return 0


@entry_point
def write_mapped(descriptor: int, scratch: int, offset: int) -> int:
    """Needs reserved blocks: a store into a hole on a full disk would be a SIGBUS."""
    place = placement_at(work_at(scratch).placement)
    base = offset & -PAGE
    plane_bytes = place.height * place.row_bytes
    size = offset - base + place.planes * plane_bytes
    mapping = linux.call(linux.MMAP, 0, size, _READ_WRITE, mmap.MAP_SHARED, descriptor, base)
    if mapping < 0:
        return mapping
    origin = mapping - base
    result = 0
    # Read-ahead would fill the holes, and so would a huge page that reaches into one.
    linux.call(linux.MADVISE, mapping, size, mmap.MADV_RANDOM)
    if place.stored_rows == place.height:
        linux.call(linux.MADVISE, mapping, size, mmap.MADV_HUGEPAGE)
    for plane in range(place.planes):
        start = offset + plane * plane_bytes + place.first_stored * place.row_bytes
        stop = start + place.stored_rows * place.row_bytes
        huge_start = (start + _HUGE_PAGE - 1) & -_HUGE_PAGE
        huge_stop = stop & -_HUGE_PAGE
        if huge_start < huge_stop:
            linux.call(linux.MADVISE, origin + huge_start, huge_stop - huge_start, mmap.MADV_HUGEPAGE)
        start &= -PAGE
        # Prefaulting reports what a store would die of. Linux before 5.14 answers EINVAL.
        if linux.call(linux.MADVISE, origin + start, stop - start, linux.MADV_POPULATE_WRITE) == -errno.EFAULT:
            result = -errno.ENOSPC
    if result == 0:
        render_rows(scratch, place.first_stored, place.stored_rows, origin + offset)
    linux.call(linux.MUNMAP, mapping, size)
    return result


@inline
def _write_sample(descriptor: int, writing: Any, sample: Any, target: Any) -> int:
    place = placement_at(sample.placement)
    tensor_bytes = place.planes * place.height * place.row_bytes
    offset = writing.header_bytes + target.slot * tensor_bytes
    result = 0
    if target.slot == 0:
        result = write_all(descriptor, writing.header, writing.header_bytes, 0)
        # The first sample sets the size, unless writing it will.
        if result == 0 and (place.stored_rows < place.height or target.slots > 1):
            result = linux.call(linux.FTRUNCATE, descriptor, offset + target.slots * tensor_bytes)
    if result or place.stored_rows == 0:
        return result
    begin_tensor(writing.scratch, address_of(sample), 1)
    reserved = (writing.reserve or writing.mapped) and _reserve(descriptor, place, offset) == 0
    result = write_mapped(descriptor, writing.scratch, offset) if writing.mapped and reserved else 1
    # Whatever keeps a file from being reserved or mapped, plain writing either works or reports it.
    if result != 0 and result != -errno.ENOSPC:
        result = write_plainly(descriptor, writing.scratch, offset, writing.buffer)
    sample.digest = finish_digest(work_at(writing.scratch).digest)
    if writing.behind:
        linux.call(linux.SYNC_FILE_RANGE, descriptor, offset, tensor_bytes, linux.START_WRITE_BACK)
    return result


@entry_point
def write_samples(settings: int, samples: int, count: int) -> int:
    """Writes each sample into its target. Neighbours with one name share one opening."""
    writing = writing_at(settings)
    work_at(writing.scratch).placement = 0
    descriptor = -1
    for index in range(count):
        writing.done = index
        sample = sample_at(samples, index)
        target = target_at(writing.targets, sample.position)
        if descriptor < 0:
            descriptor = linux.call(linux.OPENAT, writing.folder, target.name, CREATE, MODE)
        if descriptor < 0:
            return descriptor
        result = _write_sample(descriptor, writing, sample, target)
        last = index + 1 == count
        if result or last or target_at(writing.targets, sample_at(samples, index + 1).position).name != target.name:
            # NFS reports a full disk only now.
            result = min(result, linux.call(linux.CLOSE, descriptor))
            descriptor = -1
        if result:
            return result
    return 0


@entry_point
def evict_samples(settings: int, samples: int, count: int) -> int:
    """Waits until what `write_samples` wrote is on the disk, and takes it out of the page cache."""
    writing = writing_at(settings)
    for index in range(count):
        writing.done = index
        sample = sample_at(samples, index)
        place = placement_at(sample.placement)
        target = target_at(writing.targets, sample.position)
        size = place.planes * place.height * place.row_bytes
        result = descriptor = linux.call(linux.OPENAT, writing.folder, target.name, CREATE, MODE)
        if descriptor >= 0:
            result = evict(descriptor, target.slot * size, writing.header_bytes + size)
            linux.call(linux.CLOSE, descriptor)
        if result:
            return result
    return 0
