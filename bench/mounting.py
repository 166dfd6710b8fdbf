"""`fastbin mount`: how soon a large job is ready, and its rate against the stream's and against stored files.

Run as a program, it times one stream.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from bench.harness import FASTBIN, OUT, Program, Times, table
from bench.reader import contents, digests

_LISTED, _READ, _CHECKED = 118_000, 150, 12
_MOUNT, _STORED = "`mount`", "`convert`, then a cold read"
_CEILING = "`mount`, one finished tensor again and again"
_STREAM, _COPIED = "`fastbin.stream`, tensors untouched", "`fastbin.stream`, copied to the reader's buffer"


@contextlib.contextmanager
def mounted(bench, source):
    """The process, once it is ready."""
    program = Program([*FASTBIN, "mount", source, OUT, "--preset", "retinamask", "--json"])
    with bench.start(program, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not json.loads(process.stdout.readline() or "{}").get("ready"):
                sys.exit("the mount did not start")
            yield process
        finally:
            process.terminate()
            process.communicate()
    if process.returncode:
        sys.exit("the mount failed")


def peak_megabytes(process):
    return round(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6)


def _readiness(bench, count):
    source, times, megabytes = bench.datasets.get("coco", count), Times(), 0
    for _ in range(bench.runs):
        began = time.perf_counter()
        with mounted(bench, source) as process:
            times.append(time.perf_counter() - began)
            for _ in zip(range(2 * _CHECKED), contents(bench.scratch / OUT), strict=False):  # Fills its budget.
                pass
            megabytes = max(megabytes, peak_megabytes(process))
    return (
        f"A mount of {count:,} images is ready after {times:.2f} seconds, and peaks at {megabytes} MB while it is read."
    )


def _read_seconds(folder, names=None):
    began = time.perf_counter()
    for _ in contents(folder, names):
        pass
    return time.perf_counter() - began


def _convert(source):
    return Program([*FASTBIN, "convert", source, OUT, "--preset", "retinamask", "-q"], source=source)


def _through_mount(bench, source):
    began = time.perf_counter()
    with mounted(bench, source):
        return _read_seconds(bench.scratch / OUT), time.perf_counter() - began


def _through_fuse_alone(bench, source):
    """What FUSE can carry to one reader, when nothing has to be made."""
    began, names = time.perf_counter(), [f"{min(source.iterdir()).stem}.bin"]
    with mounted(bench, source):
        _read_seconds(bench.scratch / OUT, names)
        return _read_seconds(bench.scratch / OUT, names * len(os.listdir(source))), time.perf_counter() - began


def _through_stream(name, bench, source):
    began = time.perf_counter()
    reading = float(bench.output_of(Program([sys.executable, "-m", "bench.mounting", name, source])))
    return reading, time.perf_counter() - began


def _through_disk(bench, source):
    writing = bench.seconds(_convert(source))
    for path in (bench.scratch / OUT).glob("*.bin"):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    reading = _read_seconds(bench.scratch / OUT)
    return reading, writing + reading


def _check(bench):
    source = bench.datasets.get("coco", _CHECKED)
    bench.clear()
    with mounted(bench, source):
        served = digests(bench.scratch / OUT)
    bench.output_of(_convert(source))
    if served != digests(bench.scratch / OUT):
        sys.exit("the mount's files differ from those that `convert` writes")


def mount(bench, listed=_LISTED, count=_READ):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "Not run: this machine allows no FUSE mounts."
    _check(bench)
    source = bench.datasets.get("coco", count)
    ways = {_MOUNT: _through_mount, _CEILING: _through_fuse_alone, _STORED: _through_disk}
    ways |= {name: functools.partial(_through_stream, name) for name in (_STREAM, _COPIED)}
    rates, wholes = ({name: Times() for name in ways} for _ in range(2))
    for _ in range(bench.runs):
        for name, way in ways.items():
            bench.prepare(_convert(source))
            reading, whole = way(bench, source)
            rates[name].append(count / reading)
            wholes[name].append(whole)
    bench.clear()
    header = [f"`retinamask`, {count} images", "Tensors read per second", "Seconds from the start to the last byte"]
    return (
        f"{table(header, [[name, f'{rates[name]:.0f}', f'{wholes[name]:.2f}'] for name in ways])}\n\n"
        f"Mounting is {wholes[_STORED].median / wholes[_MOUNT].median:.2f} times as fast as storing and reading. "
        + _readiness(bench, listed)
    )


def _time_stream(name, source):
    from fastbin import preset, stream

    buffer, batches = np.empty(preset("retinamask").shape, np.float32), stream(source, "retinamask")
    began = time.perf_counter()
    for batch in batches:
        if name == _COPIED:
            buffer[:] = batch.tensors[0]
    return time.perf_counter() - began


if __name__ == "__main__":
    print(_time_stream(*sys.argv[1:]))
