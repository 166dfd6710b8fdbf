"""`run -- COMMAND` against its floor: the same command on files in memory, with `fastbin.stream` running beside it."""

import itertools
import math
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from bench.harness import FASTBIN, OUT, Program, table

_COUNTS = {"retinamask": 2000, "imagenet": 4000}
_DISTINCT_BYTES = 10**9  # More than a CPU's cache holds. The floor's other files are links to these.
_TARGET = 1.4
_READER = [sys.executable, "-m", "bench.reader"]
_STREAM = "import sys, fastbin\nfor batch in fastbin.stream(*sys.argv[1:]): pass"
_FLOOR = "The command on files in memory, and `fastbin.stream` beside it"
_RUN = "`run -- COMMAND`"
_ON_DISK = "`run --chunks-on-disk -- COMMAND`"


def _fill(bench, source, preset, memory):
    """Gives every image a file in `memory`. Returns the stems of those that hold their own tensor."""
    from fastbin import preset as recipe

    distinct = _DISTINCT_BYTES // (4 * math.prod(recipe(preset).shape))
    bench.output_of(Program([*FASTBIN, "convert", source, memory, "--preset", preset, "--limit", distinct, "-q"]))
    stored = sorted(memory.glob("*.bin"))
    for image, tensor in zip(sorted(source.iterdir()), itertools.cycle(stored)):
        if not (link := memory / f"{image.stem}.bin").exists():
            os.link(tensor, link)
    return [path.stem for path in stored]


def _programs(source, preset, memory):
    stream = shlex.join([sys.executable, "-c", _STREAM, str(source), preset])
    read = shlex.join([*_READER, str(memory), OUT])
    run = [*FASTBIN, "run", source, OUT, "--preset", preset, "-q"]
    reader = ["--", *_READER, "{inputs}", "{outputs}"]
    return {
        _FLOOR: Program(["sh", "-ec", f"mkdir {OUT}; {stream} & {read}; wait $!"], source=source),
        _RUN: Program([*run, *reader], source=source),
        _ON_DISK: Program([*run, "--chunks-on-disk", *reader], source=source),
    }


def _check(bench, programs, stems):
    answers = []
    for name in (_FLOOR, _RUN):
        bench.clear()
        bench.output_of(programs[name])
        answers.append([(bench.scratch / OUT / f"{stem}.txt").read_text() for stem in stems])
    if answers[0] != answers[1]:
        sys.exit("`run` gave its command other tensors than `convert` writes")


def command(bench, counts=None):
    if shutil.disk_usage("/dev/shm").free < 3 * _DISTINCT_BYTES:
        return "Not run: this machine has too little shared memory."
    counts = counts or _COUNTS
    times = {}
    for preset, count in counts.items():
        source = bench.datasets.get("coco", count)
        with tempfile.TemporaryDirectory(prefix="fastbin-bench-", dir="/dev/shm") as memory:
            programs = _programs(source, preset, Path(memory))
            _check(bench, programs, _fill(bench, source, preset, Path(memory)))
            times[preset] = bench.interleaved(programs, once=[_ON_DISK])
    header = ["Seconds", *(f"`{preset}`, {count:,} images" for preset, count in counts.items())]
    rows = [[name, *(f"{each[name]:.2f}" for each in times.values())] for name in (_FLOOR, _RUN, _ON_DISK)]
    ratios = (f"{each[_RUN].median / each[_FLOOR].median:.2f} at `{preset}`" for preset, each in times.items())
    return (
        f"{table(header, rows)}\n\nThe command reads each file and writes its digest. "
        f"The ratio of `run` to the floor is {' and '.join(ratios)}. The target is {_TARGET}."
    )
