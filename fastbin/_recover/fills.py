"""Completes a trial: what its borders are filled with, and so where the value steps stand."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._recover.alignment import Alignment
from fastbin._recover.values import Chain, applied
from fastbin._steps.framing import Crop, Pad
from fastbin._steps.geometry import walk
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Normalize
from fastbin._steps.resize import Resize
from fastbin._steps.step import Geometry, Step


def completed(steps: list[Step], chain: Chain, views: Sequence[Alignment]) -> list[Step]:
    """A border is of bytes if some level gives its value. Otherwise it was added after the value steps."""
    fills = _seen_fills(steps, views)
    tensor = views[0].tensor
    table = np.stack([applied(chain, np.arange(256), channel) for channel in range(tensor.shape[2])], axis=1)
    earliest = max((index + 1 for index, step in enumerate(steps) if isinstance(step, Resize | Grey)), default=0)
    place = len(steps)
    filled = list(steps)
    for index, values in sorted(fills.items()):
        step = steps[index]
        assert isinstance(step, Crop | Pad)
        nearest = np.abs(table - values).argmin(axis=0)
        is_level = (table[nearest, range(len(nearest))].astype(np.float32).astype(tensor.dtype) == values).all()
        if index >= earliest and not is_level and tensor.dtype.kind == "f":
            place = min(place, index)
        filled[index] = replace(step, fill=_constant([float(str(v)) for v in values] if index >= place else nearest))
    if place < len(steps) and not chain:
        chain = (Normalize(form="plain"),)
    return [*filled[:place], *chain, *filled[place:]]


def _constant(numbers: Sequence[float] | np.ndarray) -> float | list[float]:
    return [float(number) for number in numbers] if len(numbers) == 3 else float(numbers[0])


def _seen_fills(steps: list[Step], views: Sequence[Alignment]) -> dict[int, np.ndarray]:
    """For each step that leaves something bare in some tensor, the channels' values at its barest place."""
    best: dict[int, tuple[float, np.ndarray]] = {}
    for view in views:
        try:
            stages = [Geometry(*view.size), *(at for _, at in walk(steps, *view.size))]
        except ImageError:
            continue
        if stages[-1].size != view.at.size:
            continue
        frames = np.array([_frame(at, stages[-1]) for at in stages])
        for index in (index for index, step in enumerate(steps) if isinstance(step, Crop | Pad)):
            later = frames[index + 1 :]
            left, top = later[:, :2].max(axis=0)
            right, bottom = later[:, 2:].min(axis=0)
            # A border comes before and after what the step was given; take the far corner of the widest.
            depth = max(*(frames[index, :2] - (left, top)), *((right, bottom) - frames[index, 2:]))
            at_start = depth == max(frames[index, :2] - (left, top))
            x, y = (left + 0.5, top + 0.5) if at_start else (right - 0.5, bottom - 0.5)
            values = view.tensor[max(int(y), 0), max(int(x), 0)]
            if depth > best.get(index, (0.5,))[0] and np.isfinite(values).all():
                best[index] = depth, values
    return {index: values for index, (_, values) in best.items()}


def _frame(at: Geometry, last: Geometry) -> tuple[float, ...]:
    """Left, top, right and bottom of an earlier image, in the tensor."""
    xs = sorted((x - at.offset_x) / at.scale_x * last.scale_x + last.offset_x for x in (0, at.width))
    top, bottom = ((y - at.offset_y) / at.scale_y * last.scale_y + last.offset_y for y in (0, at.height))
    return xs[0], top, xs[1], bottom
