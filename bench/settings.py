"""fastbin against itself: start-up, worker counts and writers."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from bench.harness import FASTBIN, OUT, Program, Times, table
from fastbin._base.text import show_bytes
from fastbin._sinks import WRITERS, choose
from fastbin._system.disks import file_system

_WRITTEN_BYTES, _MOST_FILES = 300e6, 2500


def startup(bench):
    one = bench.fastbin("coco", count=1)
    programs = {
        "`fastbin --help`": Program([*FASTBIN, "--help"]),
        '`python -c "import cv2"`': Program([sys.executable, "-c", "import cv2"]),
        "`fastbin coco`, one image": one,
    }
    times, cold = bench.interleaved(programs, runs=3 * bench.runs), Times()
    for _ in range(bench.runs):
        bench.clear()
        cache = tempfile.mkdtemp(dir=bench.scratch)
        cold.append(bench.seconds(replace(one, environment={"FASTBIN_CACHE_DIR": cache})))
    times["The same, compiling the kernels"] = cold
    return table(["", "Seconds"], [[name, f"{took:.2f}"] for name, took in times.items()])


def workers(bench):
    rows = []
    for flags in ("-j 1", "-j 2", "-j 32", "-j 32 --writer write", "-j 32 --writer mmap"):
        run = bench.watch(bench.fastbin("coco", *flags.split(), count=100), 0.05)
        rows.append([f"`{flags}`", f"{run.seconds:.1f}", *run[1:]])
    return table(["`coco`, 100 images", "Seconds", "Peak MB", "Page cache grew, MB"], rows)


def _writer_row(bench, side):
    size = 12 * side * side
    count = min(int(_WRITTEN_BYTES / size), _MOST_FILES)
    source = bench.datasets.get("faces", count)
    words = [*FASTBIN, "convert", source, OUT, "--preset", "bit", "--size", side, "-q", "--writer"]
    times = bench.interleaved({name: Program([*words, name], source=source) for name in WRITERS})
    cells = (f"{took:.2f}" for took in times.values())
    return [file_system(bench.scratch), show_bytes(size), *cells, f"`{choose('auto', bench.scratch, size, count)}`"]


def writers(bench):
    rows = [_writer_row(bench, side) for side in (1344, 224, 64, 32)]
    if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2 * _WRITTEN_BYTES:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            rows.append(_writer_row(replace(bench, scratch=Path(folder)), 224))
    return table(["File system", "Tensor", *(f"`{name}`, s" for name in WRITERS), "`auto` takes"], rows)
