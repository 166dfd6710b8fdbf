"""The presets of recipe version 2 against plain multi-process scripts of the same steps."""

import sys

from bench.harness import FASTBIN, OUT, Program, table

COUNTS = {"dbnet": 80, "centernet": 250, "superpoint": 600, "srcnn": 400, "swin-tiles": 140}
_CHECKED, _WITH_FLOOR = 12, ("superpoint", "swin-tiles")


def _programs(bench, preset, count):
    rival = bench.rival("presets", preset, count=count)
    ours = Program([*FASTBIN, "convert", rival.source, OUT, "--preset", preset, "-q"], {}, rival.source)
    return {"fastbin": ours, "script": rival}


def _digests(bench, program):
    bench.clear()
    bench.output_of(program)
    return bench.digests()


def recipes(bench):
    rows = []
    for preset, count in COUNTS.items():
        ours, theirs = (_digests(bench, program) for program in _programs(bench, preset, _CHECKED).values())
        if not ours or ours != theirs:
            sys.exit(f"{preset}: the script's files are not fastbin's")
        floor = {"floor": bench.rival("floor", preset, count=count)} if preset in _WITH_FLOOR else {}
        ours, theirs, *floors = bench.interleaved(_programs(bench, preset, count) | floor).values()
        for title, times in zip((f"`{preset}`", f"The floor of `{preset}`"), (ours, *floors), strict=False):
            rows.append([title, count, f"{times:.2f}", f"{theirs:.2f}", f"{theirs.median / times.median:.2f}"])
    return table(["Preset", "Images", "fastbin, seconds", "The script, seconds", "Time / fastbin's"], rows)
