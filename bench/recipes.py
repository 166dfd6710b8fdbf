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
        over_floor = f"{ours.median / floors[0].median:.2f}" if floors else ""
        rows.append([f"`{preset}`", count, f"{ours:.2f}", f"{theirs.median / ours.median:.2f}", over_floor])
    return table(["Preset", "Images", "fastbin, seconds", "Script / fastbin", "fastbin / floor"], rows)
