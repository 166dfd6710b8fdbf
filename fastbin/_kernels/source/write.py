"""Renders samples into files: through a mapping, or through small buffers and plain writes.

Whole rows of zero padding are never written, so they stay holes. Functions return 0 or minus an errno.
"""

import errno
import mmap
import os
from typing import Any

from fastbin._kernels.records import TARGET, WHOLE_TENSOR_BYTES, WRITE_BYTES, WRITING
from fastbin._kernels.source import linux
from fastbin._kernels.source.files import file_at, move
from fastbin._kernels.source.jit import entry_point, inline, kernel, longs_at, records_at
from fastbin._kernels.source.render import pixel_bytes, plane_count, render_row, render_rows, sample_at
from fastbin._kernels.source.resize import begin, placement_at, work_at

writing_at, target_at = records_at(WRITING), records_at(TARGET)
_CREATE = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC
_MODE = 0o644  # ais_bench refuses a folder with group-writable entries.
_PAGE = mmap.PAGESIZE
_HUGE_PAGE = _PAGE * (_PAGE // 8)
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


@kernel
def _write(descriptor: int, data: int, size: int, offset: int) -> int:
    done = 0
    while done < size:
        result = linux.call(linux.PWRITE, descriptor, data + done, size - done, offset + done)
        if result <= 0:
            return result if result else -errno.EIO
        done += result
    return 0


@inline
def _stored_rows(place: Any) -> tuple[int, int]:
    return (place.top, place.top + place.rows) if place.zero_fill else (0, place.height)


@kernel
def _reserve(descriptor: int, place: Any, offset: int) -> int:
    first, end = _stored_rows(place)
    row_bytes, planes = place.width * pixel_bytes(place), plane_count(place)
    if end - first == place.height:
        return linux.call(linux.FALLOCATE, descriptor, 0, offset, planes * place.height * row_bytes)
    for plane in range(planes):
        start = offset + (plane * place.height + first) * row_bytes
        result = linux.call(linux.FALLOCATE, descriptor, 0, start, (end - first) * row_bytes)
        if result:
            return result
    return 0


@kernel
def _write_plainly(descriptor: int, work: Any, offset: int, buffer: int) -> int:
    place = placement_at(work.placement)
    first, end = _stored_rows(place)
    row_bytes, planes = place.width * pixel_bytes(place), plane_count(place)
    plane_bytes = place.height * row_bytes
    if end - first == place.height and planes * plane_bytes <= WHOLE_TENSOR_BYTES:
        render_rows(work, first, end, buffer)
        return _write(descriptor, buffer, planes * plane_bytes, offset)

    # Each plane collects rows in a lane of its own. Writes that end on a multiple of WRITE_BYTES let
    # the page cache take large pages. `pending` is each lane's count of unwritten bytes.
    pending, lane_bytes = longs_at(buffer), (WRITE_BYTES + row_bytes + 63) & -64
    lanes = buffer + 64
    pending[0] = pending[1] = pending[2] = 0
    for y in range(first, end):
        render_row(work, y, (lanes + pending[0], lanes + lane_bytes + pending[1], lanes + 2 * lane_bytes + pending[2]))
        for plane in range(planes):
            lane, held = lanes + plane * lane_bytes, pending[plane] + row_bytes
            reached = offset + plane * plane_bytes + (y + 1) * row_bytes
            rest = 0 if y == end - 1 else reached % WRITE_BYTES
            if rest < held:
                result = _write(descriptor, lane, held - rest, reached - held)
                if result:
                    return result
                linux.memmove(lane, lane + held - rest, rest)
                held = rest
            pending[plane] = held
    return 0


@kernel
def _write_mapped(descriptor: int, work: Any, offset: int) -> int:
    """Needs reserved blocks: a store into a hole on a full disk would be a SIGBUS."""
    place = placement_at(work.placement)
    first, end = _stored_rows(place)
    row_bytes, planes = place.width * pixel_bytes(place), plane_count(place)
    base = offset & -_PAGE
    size = offset - base + planes * place.height * row_bytes
    mapping = linux.call(linux.MMAP, 0, size, _READ_WRITE, mmap.MAP_SHARED, descriptor, base)
    if mapping < 0:
        return mapping
    origin, result = mapping - base, 0
    # Read-ahead would fill the holes, and so would a huge page that reaches into one.
    linux.call(linux.MADVISE, mapping, size, mmap.MADV_RANDOM)
    if end - first == place.height:
        linux.call(linux.MADVISE, mapping, size, mmap.MADV_HUGEPAGE)
    for plane in range(planes):
        start = offset + (plane * place.height + first) * row_bytes
        stop = start + (end - first) * row_bytes
        huge_start, huge_stop = (start + _HUGE_PAGE - 1) & -_HUGE_PAGE, stop & -_HUGE_PAGE
        if huge_start < huge_stop:
            linux.call(linux.MADVISE, origin + huge_start, huge_stop - huge_start, mmap.MADV_HUGEPAGE)
        start &= -_PAGE
        # Prefaulting reports what a store would die of. Linux before 5.14 answers EINVAL.
        if linux.call(linux.MADVISE, origin + start, stop - start, linux.MADV_POPULATE_WRITE) == -errno.EFAULT:
            result = -errno.ENOSPC
    if result == 0:
        render_rows(work, first, end, origin + offset)
    linux.call(linux.MUNMAP, mapping, size)
    return result


@kernel
def _write_sample(descriptor: int, writing: Any, sample: Any, target: Any) -> int:
    work, place = work_at(writing.scratch), placement_at(sample.placement)
    first, end = _stored_rows(place)
    tensor_bytes = plane_count(place) * place.height * place.width * pixel_bytes(place)
    offset, result = writing.header_bytes + target.slot * tensor_bytes, 0
    if target.slot == 0:
        result = _write(descriptor, writing.header, writing.header_bytes, 0)
        # The first sample sets the size, unless writing it will.
        if result == 0 and (end - first < place.height or target.slots > 1):
            result = linux.call(linux.FTRUNCATE, descriptor, offset + target.slots * tensor_bytes)
    if result or first == end:
        return result
    begin(work, sample)
    reserved = (writing.reserve or writing.mapped) and _reserve(descriptor, place, offset) == 0
    # Whatever keeps a file from being reserved or mapped, plain writing either works or reports it.
    if writing.mapped and reserved:
        result = _write_mapped(descriptor, work, offset)
        if result == 0 or result == -errno.ENOSPC:
            return result
    return _write_plainly(descriptor, work, offset, writing.buffer)


@entry_point
def write_samples(settings: int, samples: int, count: int) -> int:
    """Writes each sample into its target. Neighbours with one name share one opening."""
    writing = writing_at(settings)
    work_at(writing.scratch).placement = writing.written = 0
    descriptor = -1
    for index in range(count):
        sample = sample_at(samples, index)
        target = target_at(writing.targets, sample.out)
        if descriptor < 0:
            descriptor = linux.call(linux.OPENAT, writing.folder, target.name, _CREATE, _MODE)
        result = descriptor if descriptor < 0 else _write_sample(descriptor, writing, sample, target)
        stop = longs_at(writing.stop)[0] != 0
        last = stop or index + 1 == count
        last = last or target_at(writing.targets, sample_at(samples, index + 1).out).name != target.name
        if descriptor >= 0 and (last or result):
            # NFS reports a full disk only now.
            result = min(result, linux.call(linux.CLOSE, descriptor))
            descriptor = -1
        if result:
            return result
        writing.written = index + 1
        if stop:
            break
    return 0


@entry_point
def write_files(folder: int, files: int, count: int, buffer: int, target: int) -> int:
    """Writes each file's `size` bytes from its `start` in the buffer and moves it, up to the first that fails."""
    for index in range(count):
        file = file_at(files, index)
        result = descriptor = linux.call(linux.OPENAT, folder, file.name, _CREATE, _MODE)
        if descriptor >= 0:
            result = _write(descriptor, buffer + file.start, file.size, 0)
            result = min(result, linux.call(linux.CLOSE, descriptor))
        result = result or move(folder, file, target)
        file.error = -result
        if result:
            break
    return 0
