"""Reads, examines and renames many files per call, so that small images do not queue for the GIL."""

import errno
import os
import stat
from typing import Any

from fastbin._kernels.records import FILE, SUBFOLDER_BYTES, UNUSUAL
from fastbin._kernels.source import linux
from fastbin._kernels.source.jit import entry_point, inline, ints_at, kernel, longs_at, records_at
from fastbin._kernels.source.probe import probe

file_at = records_at(FILE)
# Without O_NONBLOCK, a pipe with an image's name would hang the run.
_OPEN_TO_READ = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK


@kernel
def _note_status(file: Any, result: int, status: int) -> None:
    file.start, file.kind, file.error = -1, UNUSUAL, max(-result, 0)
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
            file.error, file.size = -result, done
            return
        done += result


@entry_point
def read_files(folder: int, files: int, count: int, buffer: int, capacity: int) -> int:
    """Reads and probes files until the buffer is full; returns how many. One larger than it is left unread."""
    status, used = linux.stat_buffer(), 0
    for index in range(count):
        file = file_at(files, index)
        descriptor = linux.call(linux.OPENAT, folder, file.name, _OPEN_TO_READ, 0)
        _note_status(file, descriptor if descriptor < 0 else linux.call(linux.FSTAT, descriptor, status), status)
        wanted = file.error == 0 and file.size <= capacity
        if wanted and used + file.size <= capacity:
            _read(file, descriptor, buffer + used)
            probe(file, buffer + used)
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


@entry_point
def probe_file(file: int, content: int) -> int:
    probe(file_at(file), content)
    return 0


@inline
def move(folder: int, file: Any, target: int) -> int:
    return linux.call(linux.RENAMEAT, folder, file.name, target, file.name + SUBFOLDER_BYTES)


@entry_point
def move_files(folder: int, files: int, count: int, target: int) -> int:
    """Moves partial files out of their subfolders into `target`, up to the first that fails."""
    for index in range(count):
        file = file_at(files, index)
        file.error = -move(folder, file, target)
        if file.error:
            break
    return 0
