"""`python file_server.py STORE PLACE`: a FUSE view of a folder, with the manners of a cloud mount.

A file's mtime changes when it gets its name. Each fsync is noted in `synced`, and fails while `failing` exists.
"""

import errno
import os
import sys
from pathlib import Path

import mfusepy

STORE, HERE = os.path.abspath(sys.argv[1]), Path.cwd()
FIELDS = ("st_mode", "st_size", "st_nlink", "st_uid", "st_gid", "st_blocks")


class Server(mfusepy.Operations):
    use_ns = True

    def getattr(self, path, fh=None):
        state = os.lstat(STORE + path)
        times = dict.fromkeys(("st_mtime", "st_ctime"), state.st_mtime_ns)
        return {key: getattr(state, key) for key in FIELDS} | times

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(STORE + path)]

    def mkdir(self, path, mode):
        os.mkdir(STORE + path, mode)

    def rmdir(self, path):
        os.rmdir(STORE + path)

    def unlink(self, path):
        os.unlink(STORE + path)

    def rename(self, old, new):
        os.rename(STORE + old, STORE + new)
        os.utime(STORE + new)

    def create(self, path, mode, fi=None):
        return os.open(STORE + path, os.O_RDWR | os.O_CREAT, mode)

    def open(self, path, flags):
        return os.open(STORE + path, os.O_RDWR)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(STORE + path, length)

    def release(self, path, fh):
        os.close(fh)

    def fsync(self, path, datasync, fh):
        if path.endswith(".bin") and (HERE / "failing").exists():
            raise OSError(errno.EIO, "the upload failed")
        with open(HERE / "synced", "a") as log:
            print(path, file=log)


mfusepy.FUSE(Server(), sys.argv[2], foreground=True, attr_timeout=0, entry_timeout=0)
