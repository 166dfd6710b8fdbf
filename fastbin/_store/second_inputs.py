"""Inputs of a model that follow from an image's geometry, and the record of those that a model was given."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from fastbin._sources.sample import Sample
from fastbin._steps.box_warp import box_warp_of
from fastbin._steps.geometry import walk
from fastbin._steps.step import Geometry, Step
from fastbin._store.manifest import HIDDEN
from fastbin._system.files import write_atomically

#: The kinds that tell a model where the padding is. Kinds are stored words.
MASKS = frozenset({"mask", "inverse-mask"})
CONSTANT = "constant"
_FILE = "second_inputs.json"


def unpadded_part(sample: Sample, steps: Sequence[Step]) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of the image in its tensor. A mask marks these pixels."""
    assert sample.size
    warp = box_warp_of(steps)
    size = sample.size if warp else sample.region.size_in(sample.size)  # A box warp also shows what is around the box.
    start = warp._map(Geometry(*size), sample.region.outline(size)) if warp else Geometry(*size)
    across = [0.0, float(size[0])]
    down = [0.0, float(size[1])]
    before = Geometry(*size)
    for at in (start, *(at for _, at in walk(steps[bool(warp) :], *size, sample.tile or 0, start))):
        across = [
            min(max((x - before.offset_x) / before.scale_x * at.scale_x + at.offset_x, 0), at.width) for x in across
        ]
        down = [min(max((y - before.offset_y) / before.scale_y * at.scale_y + at.offset_y, 0), at.height) for y in down]
        before = at
    return round(min(across)), round(min(down)), round(max(across)), round(max(down))


def read_second_inputs(folder: Path) -> dict[str, list[str]] | None:
    """For each input but the first, the kinds that its values agree with. None if there is no sound record."""
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
        table = json.loads((folder / HIDDEN / _FILE).read_bytes())
        return {name: list(map(str, kinds)) for name, kinds in table.items()}
    return None


def write_second_inputs(folder: Path, kinds: Mapping[str, Sequence[str]]) -> None:
    write_atomically(folder / HIDDEN / _FILE, json.dumps(kinds).encode(), sync=True)
