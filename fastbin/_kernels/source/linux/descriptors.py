"""What every way of writing does with an open file. Functions return 0 or minus an errno."""

import errno
import os

from fastbin._kernels.records import TARGET, WRITING
from fastbin._kernels.source.jit import entry_point, records_at
from fastbin._kernels.source.linux import calls as linux

writing_at = records_at(WRITING)
target_at = records_at(TARGET)
CREATE = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC
MODE = 0o644  # ais_bench refuses a folder with group-writable entries.


@entry_point
def write_all(descriptor: int, data: int, size: int, offset: int) -> int:
    done = 0
    while done < size:
        result = linux.call(linux.PWRITE, descriptor, data + done, size - done, offset + done)
        if result <= 0:
            return result if result else -errno.EIO
        done += result
    return 0


@entry_point
def evict(descriptor: int, offset: int, size: int) -> int:
    """Waits until that range is on the disk, then takes all that is clean of the file out of the page cache."""
    result = linux.call(linux.SYNC_FILE_RANGE, descriptor, offset, size, linux.FINISH_WRITE_BACK)
    linux.call(linux.FADVISE, descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    # The call takes the write-back's error from the file, so it must be passed on. Others mean "not supported".
    return result if result == -errno.EIO or result == -errno.ENOSPC or result == -errno.EDQUOT else 0
