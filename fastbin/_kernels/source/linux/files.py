"""Reads, examines and renames many files per call, so that small images do not queue for the GIL."""

import errno
import os
import stat
from typing import Any

from fastbin._kernels.records import DIGEST_BYTES, SOURCE_ROW_BYTES, SUBFOLDER_BYTES, UNUSUAL
from fastbin._kernels.source.jit import address_of, entry_point, inline, ints_at, kernel, longs_at, memset
from fastbin._kernels.source.linux import calls as linux
from fastbin._kernels.source.linux.descriptors import CREATE, MODE, evict, write_all
from fastbin._kernels.source.pixel.digest import digest_rows, finish_digest
from fastbin._kernels.source.pixel.probe import file_at, probe_file

# Without O_NONBLOCK, a pipe with an image's name would hang the run.
_OPEN_TO_READ = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK


@kernel
def _note_status(file: Any, result: int, status: int) -> None:
    file.start = -1
    file.kind = UNUSUAL
    file.error = max(-result, 0)
    if result >= 0 and ints_at(status)[linux.STAT_MODE] & 0o170000 != stat.S_IFREG:
        file.error = errno.EISDIR
    if file.error == 0:
        words = longs_at(status)
        file.size = words[linux.STAT_SIZE]
        file.mtime = words[linux.STAT_MTIME] * 1_000_000_000 + words[linux.STAT_MTIME + 1]
        file.ctime = words[linux.STAT_CTIME] * 1_000_000_000 + words[linux.STAT_CTIME + 1]


@entry_point
def stat_files(folder: int, files: int, count: int) -> int:
    status = linux.stat_buffer()
    for index in range(count):
        file = file_at(files, index)
        _note_status(file, linux.call(linux.FSTATAT, folder, file.name, status, 0), status)
    return 0


@kernel
def _read(file: Any, descriptor: int, out: int) -> None:
    done = 0
    while done < file.size:
        result = linux.call(linux.READ, descriptor, out + done, file.size - done)
        if result <= 0:
            file.error = -result
            file.size = done
            return
        done += result


@entry_point
def read_files(folder: int, files: int, count: int, buffer: int, capacity: int, sums: int, forget: int) -> int:
    """Reads, probes and digests files until the buffer is full; returns how many. One larger than it is left unread."""
    status = linux.stat_buffer()
    used = 0
    for index in range(count):
        file = file_at(files, index)
        descriptor = linux.call(linux.OPENAT, folder, file.name, _OPEN_TO_READ, 0)
        if descriptor == -errno.EAGAIN:  # A file server holds a lease on it, and needs time to give that up.
            descriptor = linux.call(linux.OPENAT, folder, file.name, _OPEN_TO_READ - os.O_NONBLOCK, 0)
        _note_status(file, descriptor if descriptor < 0 else linux.call(linux.FSTAT, descriptor, status), status)
        wanted = file.error == 0 and file.size <= capacity
        if wanted and used + file.size <= capacity:
            _read(file, descriptor, buffer + used)
            probe_file(address_of(file), buffer + used)
            digest_rows(memset(sums, 0, DIGEST_BYTES), buffer + used, file.size, SOURCE_ROW_BYTES, 0)
            file.digest = finish_digest(sums)
            if forget:
                linux.call(linux.FADVISE, descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            file.start = used
            used += file.size
        if descriptor >= 0:
            linux.call(linux.CLOSE, descriptor)
        if wanted and file.start < 0:
            return index
    return count


@entry_point
def request_files(folder: int, files: int, count: int, most_bytes: int) -> int:
    """Asks for the files to be brought into the page cache, and does not wait. Reading reports any error."""
    for index in range(count):
        descriptor = linux.call(linux.OPENAT, folder, file_at(files, index).name, _OPEN_TO_READ, 0)
        if descriptor >= 0:
            linux.call(linux.FADVISE, descriptor, 0, most_bytes, os.POSIX_FADV_WILLNEED)
            linux.call(linux.CLOSE, descriptor)
    return 0


@inline
def _move(folder: int, file: Any, target: int) -> int:
    return linux.call(linux.RENAMEAT, folder, file.name, target, file.name + SUBFOLDER_BYTES)


@entry_point
def move_files(folder: int, files: int, count: int, target: int) -> int:
    """Moves partial files out of their subfolders into `target`, up to the first that fails."""
    for index in range(count):
        file = file_at(files, index)
        file.error = -_move(folder, file, target)
        if file.error:
            break
    return 0


@entry_point
def write_files(folder: int, files: int, count: int, buffer: int, target: int) -> int:
    """Writes each file's `size` bytes from its `start` in the buffer and moves it, up to the first that fails."""
    for index in range(count):
        file = file_at(files, index)
        result = descriptor = linux.call(linux.OPENAT, folder, file.name, CREATE, MODE)
        if descriptor >= 0:
            result = write_all(descriptor, buffer + file.start, file.size, 0)
            result = min(result, linux.call(linux.CLOSE, descriptor))
        result = result or _move(folder, file, target)
        file.error = -result
        if result:
            break
    return 0


@entry_point
def evict_files(folder: int, files: int, count: int) -> int:
    """Puts files on the disk and takes them out of the page cache. One that is gone needs neither."""
    for finishing in range(2):
        for index in range(count):
            descriptor = linux.call(linux.OPENAT, folder, file_at(files, index).name, _OPEN_TO_READ, 0)
            if descriptor >= 0:
                if finishing:
                    evict(descriptor, 0, 0)
                else:
                    linux.call(linux.SYNC_FILE_RANGE, descriptor, 0, 0, linux.START_WRITE_BACK)
                linux.call(linux.CLOSE, descriptor)
    return 0
