"""The time per image in which Python holds the GIL, which bounds the rate however many cores there are."""

import re
import subprocess
import sys

from bench.harness import FASTBIN, OUT, Program, table
from bench.running import save_free_model

_RATE = 500
_COUNTS = {"imagenet": (300, 3300), "retinamask": (30, 280)}
_STREAM = "import sys, fastbin\nfor batch in fastbin.stream(*sys.argv[1:], workers=1): pass"


def _held_seconds(bench, words, source):
    """py-spy counts the samples in which a thread holds it. One worker leaves a core to py-spy."""
    spy = ["py-spy", "record", "--gil", "--nonblocking", "--rate", _RATE, "--format", "raw", "--output", "stacks"]
    program = Program([*spy, "--", *words], source=source)
    bench.prepare(program)
    printed = bench.start(program, stdout=subprocess.PIPE, text=True).communicate()[0]
    if not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", printed)):
        sys.exit(f"py-spy failed, perhaps for want of permission to trace a process:\n{printed}")
    return sum(map(int, counts.groups())) / _RATE  # A stack that changed while it was read was running too.


def gil(bench):
    cells = {"`convert`": [], "`stream`": [], "`run --onnx`": []}
    for preset, counts in _COUNTS.items():
        save_free_model(bench.scratch / "free.onnx", preset)
        held = []
        for source in (bench.datasets.get("coco", count) for count in counts):
            job = [source, OUT, "--preset", preset, "-j", 1, "-q"]
            programs = [*FASTBIN, "convert", *job], [sys.executable, "-c", _STREAM, source, preset]
            programs += ([*FASTBIN, "run", *job, "--onnx", "free.onnx"],)
            held.append([min(_held_seconds(bench, words, source) for _ in range(bench.runs)) for words in programs])
        for row, few, many in zip(cells.values(), *held, strict=True):
            seconds = (many - few) / (counts[1] - counts[0])
            row.append(
                f"{seconds * 1e6:.0f} µs, {round(1 / seconds, -2):,.0f} images/s" if seconds > 0 else "too short"
            )
    bench.clear()
    header = ["GIL per image, and the rate that it allows", *(f"`{preset}`" for preset in _COUNTS)]
    return table(header, [[name, *row] for name, row in cells.items()])
