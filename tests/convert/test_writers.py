"""All writers give the same bytes, keep the holes, and leave the page cache alone."""

import ctypes
import errno
import mmap
import os
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin import _sinks
from fastbin._sinks import cached, direct
from fastbin._system.disks import is_memory, takes_direct_writes
from tests.support import digests, images


@pytest.fixture
def disk(here):
    if is_memory(here) or not takes_direct_writes(here):
        pytest.skip("the temporary folder is not on a disk that takes direct writes")


def cached_bytes(folder):
    total = 0
    for path in Path(folder).glob("*.*n*"):
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapping:
                pages = (ctypes.c_ubyte * -(-len(mapping) // mmap.PAGESIZE))()
                start = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
                assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapping)), pages) == 0
                total += sum(page & 1 for page in pages) * mmap.PAGESIZE
    return total


@pytest.mark.parametrize("writer", _sinks.WRITERS)
@pytest.mark.parametrize("flags", ["", "--format npy", "--batch-size 4 --format npy --dtype float16"])
def test_odd_sizes_keep_their_bytes_and_their_holes(cli, disk, writer, flags):
    paths = images("in", 6, (90, 20))
    result = cli("convert in out --preset retinamask --size 333 --writer", writer, flags)
    assert result.code == 0 and cli("verify out").code == 0
    files = [path for path in Path("out").iterdir() if path.is_file()]
    assert len(files) == (2 if "batch" in flags else len(paths))
    assert all(path.stat().st_blocks * 512 < path.stat().st_size / 2 for path in files)


@pytest.mark.parametrize("writer", _sinks.WRITERS)
@pytest.mark.parametrize("file_format", ["bin", "npy"])
def test_a_large_job_leaves_nothing_in_the_page_cache(disk, monkeypatch, writer, file_format):
    monkeypatch.setattr(cached, "_CACHED_BYTES", 4 << 20)
    images("in", 20)
    report = fastbin.convert("in", "out", fastbin.preset("retinamask", size=301), writer=writer, format=file_format)
    assert report.writer == writer and cached_bytes("out") == 0
    digests("out")
    assert cached_bytes("out") > 20_000_000


@pytest.mark.parametrize(
    ("system", "tensor_bytes", "writer"),
    [
        *(("ext4", 21_676_032, "direct"), ("nfs4", 602_112, "direct"), ("xfs", None, "direct")),
        *(("ext4", 12_288, "write"), ("ext4", 100 << 20, "write"), ("tmpfs", 602_112, "write")),
        ("fuse.rclone", 602_112, "write"),
    ],
)
def test_auto_goes_by_the_size_and_the_file_system(here, monkeypatch, system, tensor_bytes, writer):
    monkeypatch.setattr(_sinks, "file_system", lambda _: system)
    monkeypatch.setattr(_sinks, "is_memory", lambda _: system == "tmpfs")
    assert _sinks.choose("auto", here, tensor_bytes, 100_000) == writer
    assert _sinks.choose("auto", here, tensor_bytes, 1) == ("write" if tensor_bytes else writer)


def test_where_direct_writes_are_refused_the_job_is_buffered(here, monkeypatch):
    def refusing(path, flags, *rest, **named):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return plain(path, flags, *rest, **named)

    images("in", 3)
    fastbin.convert("in", "usual", "bit")
    plain = os.open
    monkeypatch.setattr(os, "open", refusing)
    assert fastbin.convert("in", "out", "bit", writer="direct").writer == "write"
    assert digests("out") == digests("usual")


def test_unresized_images_beyond_the_direct_buffers_are_buffered(disk, monkeypatch):
    monkeypatch.setattr(direct, "MOST_TENSOR_BYTES", 100_000)
    paths = images("in", 1, (500, 400)) + images("in/small", 2)
    recipe = fastbin.Recipe(steps=[])
    assert fastbin.convert("in", "out", recipe, writer="direct", names="index").converted == 3
    assert sorted(path.read_bytes() for path in Path("out").glob("*.bin")) == sorted(recipe(p).tobytes() for p in paths)
