"""The machine code stays inside its buffers, is vectorised, and is cached safely."""

import ctypes
import mmap
import platform
import re

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import fastbin
from fastbin._kernels import loader, records
from fastbin._kernels.files import probe
from fastbin._kernels.prepared import PreparedImages
from fastbin._recipe.recipe import pipeline_of
from tests.strategies import recipes, sizes
from tests.support import ENVIRONMENT, encoded, finish, images, noise, start, tensors

pytestmark = pytest.mark.slow

_libc = ctypes.CDLL(None)


class Guarded:
    """Memory between two pages that kill the process on any access, with guard bytes in the slack."""

    def __init__(self, size, at_end):
        inner = -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
        self._inner = whole[mmap.PAGESIZE : -mmap.PAGESIZE]
        self._inner[:] = 0xA5
        for fence in (whole.ctypes.data, whole.ctypes.data + mmap.PAGESIZE + inner):
            assert _libc.mprotect(ctypes.c_void_p(fence), mmap.PAGESIZE, 0) == 0
        self._start = inner - size if at_end else 0
        self.bytes = self._inner[self._start : self._start + size]
        self.address = self._inner.ctypes.data + self._start

    def intact(self):
        slack = self._inner[: self._start], self._inner[self._start + len(self.bytes) :]
        return all((part == 0xA5).all() for part in slack)


def exact(resampler, width, height):
    return fastbin.Recipe(steps=[fastbin.Resize(resampler=resampler, width=width, height=height)])


@pytest.mark.parametrize("at_end", [False, True])
@given(recipe=recipes(), size=sizes)
@example(recipe=exact("pillow-lanczos", 1, 1), size=(11, 30000))
@example(recipe=exact("pillow-lanczos", 1, 1), size=(30000, 1))
@example(recipe=exact("pillow-bicubic", 32768, 1), size=(1, 200))
@example(recipe=exact("pillow-bilinear", 1, 32768), size=(200, 1))
@example(recipe=exact("opencv-linear", 3, 20000), size=(20000, 3))
def test_rendering_stays_inside_source_scratch_and_tensor(at_end, recipe, size):
    try:
        prepared = PreparedImages().add(pipeline_of(recipe).prepare(noise(*size), False), 0)
        wanted = recipe(noise(*size)).tobytes()
    except fastbin.FastbinError:
        assume(False)
    (pixels,), sample = prepared._pixels, prepared._table()
    source, out = Guarded(pixels.nbytes, at_end), Guarded(len(wanted), at_end)
    source.bytes[:] = pixels.ravel()
    sample["pixels"] = source.address
    head = Guarded(records.WORK_ROOM, at_end)
    scratch = Guarded(loader.function("scratch_bytes", 3)(sample.ctypes.data, 1, head.address), at_end)
    loader.function("render_samples", 6)(sample.ctypes.data, 1, scratch.address, out.address, 0, True)
    assert out.bytes.tobytes() == wanted
    assert all(memory.intact() for memory in (source, out, head, scratch))


@pytest.mark.parametrize("at_end", [False, True])
@given(
    sound=st.sampled_from([encoded(noise(9, 7)), encoded(noise(9, 7), "PNG")]),
    edits=st.lists(st.tuples(st.integers(0, 700), st.sampled_from([0, 1, 2, 0xC0, 0xD9, 0xDA, 0xFF])), max_size=4),
    length=st.integers(0, 900),
)
def test_the_header_check_reads_only_the_file(at_end, sound, edits, length):
    content = bytearray(sound)
    for at, value in edits:
        content[at % len(content)] = value
    memory = Guarded(len(content[:length]), at_end)
    memory.bytes[:] = np.frombuffer(content[:length], np.uint8)
    kind, width, height = probe(memory.bytes)
    assert (kind == records.UNUSUAL) == (width * height == 0)
    assert edits or (kind != records.UNUSUAL) == (length >= len(sound))


def test_the_hot_loops_are_vector_instructions():
    assembly = loader.compile_kernels("--assembly").decode()
    wanted = {
        "x86_64": ["punpcklbw", "pmulhw", "pmullw", "cvtdq2ps", "subps", "divps", "addpd"],
        "aarch64": [r"zip1\s+v\d+\.16b", r"smull2?\s+v\d+\.4s", r"mla\s+v\d+\.4s", r"fmla\s+v\d+\.4s", "fcvtn"],
    }[platform.machine()]
    assert [pattern for pattern in wanted if not re.search(pattern, assembly)] == []


def test_eight_processes_share_one_announced_compile_and_survive_a_damaged_cache(here):
    images("in", 3)
    # No home, and a cache folder that cannot be made: only the temporary folder is left.
    environment = {key: value for key, value in ENVIRONMENT.items() if key != "FASTBIN_CACHE_DIR"}
    environment |= {"HOME": "/proc/none", "XDG_CACHE_HOME": "", "TMPDIR": str(here), "PYTHONDONTWRITEBYTECODE": "1"}
    command = "convert", "in", "--preset", "bit"
    runs = [start(*command, f"out{number}", environment=environment) for number in range(8)]
    results = [finish(run) for run in runs]
    assert [code for code, _, _ in results] == [0] * 8
    assert sum("compiling the kernels" in err for _, _, err in results) == 1
    (cached,) = here.glob("fastbin-*/kernels-*")
    cached.write_bytes(cached.read_bytes()[:5000])
    assert finish(start(*command, "out8", environment=environment))[0] == 0
    assert len(cached.read_bytes()) > 5000
    assert all(tensors(f"out{number}") == tensors("out0") for number in range(9))


def test_with_no_writable_folder_the_kernels_stay_in_memory(monkeypatch, caplog):
    monkeypatch.setenv("FASTBIN_CACHE_DIR", "/proc/none")
    monkeypatch.setenv("TMPDIR", "/proc/none")
    monkeypatch.setattr(loader, "compile_kernels", lambda: b"code")
    assert loader._object_code() == b"code"
    assert "set FASTBIN_CACHE_DIR" in caplog.text
