"""A segmentation model's output as planes: one of scores for each class, or a single one of class numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import show_shape
from fastbin._score.joining import Canvas, are_proportional, stretched
from fastbin._steps.spec import Size

MAX_CLASSES = 1 << 16
_STRIDES = (2, 4, 8)
_SAMPLED_SCORES = 1 << 17
_SAMPLED_PIXELS = 1 << 11


class PlaneForm(NamedTuple):
    """What the user has stated of the output."""

    shape: Sequence[int] | None
    layout: str | None
    threshold: float | None

    def readings(self, row: np.ndarray, tile: Size, origin: object) -> dict[str, np.ndarray]:
        """Each way to read the values as planes, by the flags that state it. The first is the usual one."""
        shape = self.shape or ([side for side in row.shape if side > 1] if row.ndim > 3 else row.shape)
        layouts = [self.layout] if self.layout else ["chw", "hwc"]
        flat = len(shape) < 2
        if not row.size or (row.size % math.prod(tile) if flat else row.size != math.prod(shape) or len(shape) > 3):
            raise FastbinError(
                f"{origin} has {show_shape(row.shape)} {row.dtype} values per image, which are not maps of "
                f"{show_shape(self.shape or tile[::-1])}",
                "give the output's --shape, such as 21,65,65, and its --dtype, or run the model on its input again",
            )
        if flat:
            return _flat_readings(row, tile, layouts)
        array = row.reshape(shape)
        if array.ndim == 2:
            return {"": array[None]}
        views = {f"--layout {each}": array if each == "chw" else array.transpose(2, 0, 1) for each in layouts}
        exact = {flag: view for flag, view in views.items() if view.shape[:0:-1] == tile}
        scaled = {flag: view for flag, view in views.items() if are_proportional(view.shape[:0:-1], tile)}
        single = {flag: view for flag, view in views.items() if len(view) == 1}
        return exact or single or scaled or views

    def typed(self, planes: np.ndarray, origin: object) -> np.ndarray:
        """Scores as float32, and class numbers as uint16."""
        if self.threshold is not None and len(planes) > 1:
            raise RefusedError(f"{origin} has a map for each of {len(planes)} classes", "leave out --threshold")
        if self.threshold is not None or len(planes) > 1:
            return planes.astype(np.float32, copy=False)
        if planes.min() < 0 or planes.max() >= MAX_CLASSES or (planes != planes.astype(np.uint16)).any():
            raise RefusedError(
                f"{origin} holds one map, but not of class numbers",
                "give --threshold 0.5 if it holds probabilities, or --threshold 0 if logits; "
                "if it holds smaller maps, give their --shape",
            )
        return planes.astype(np.uint16)


def _flat_readings(row: np.ndarray, tile: Size, layouts: list[str]) -> dict[str, np.ndarray]:
    width, height = tile
    if row.size == width * height:
        return {"": row.reshape(1, height, width)}
    # A smaller output of more classes has as many values. Only scores that vary everywhere can show that.
    start = row.reshape(-1)[:4096]
    varied = len(np.unique(start)) > len(start) / 4
    strides = [stride for stride in _STRIDES if varied and not width % stride and not height % stride]
    views = {}
    for stride in (1, *strides):
        sides = height // stride, width // stride
        for layout in layouts:
            array = row.reshape((-1, *sides) if layout == "chw" else (*sides, -1))
            shape = f"--shape {','.join(map(str, array.shape))} " if stride > 1 else ""
            if stride == 1 or min(sides) >= 8:
                views[f"{shape}--layout {layout}"] = array if layout == "chw" else array.transpose(2, 0, 1)
    return views


def _roughness(planes: np.ndarray) -> np.ndarray:
    """At random places, how much a score differs from those of the pixels beside it and above it."""
    random = np.random.default_rng(0)
    label, y, x = (random.integers(0, side, min(planes.size, _SAMPLED_SCORES)) for side in planes.shape)
    own = planes[label, y, x].astype(np.float64)
    return abs(own - planes[label, y, abs(x - 1) % planes.shape[2]]) + abs(
        own - planes[label, abs(y - 1) % planes.shape[1], x]
    )


def _leads(planes: np.ndarray) -> np.ndarray:
    """At random pixels, how far the best class is ahead of the second."""
    random = np.random.default_rng(0)
    y, x = (random.integers(0, side, min(planes[0].size, _SAMPLED_PIXELS)) for side in planes.shape[1:])
    return np.diff(np.sort(planes[:, y, x], axis=0)[-2:].astype(np.float64), axis=0)[0]


def _is_lower(first: np.ndarray, second: np.ndarray) -> bool:
    """On average, by more than chance allows."""
    error = math.hypot(*(each.std() / math.sqrt(len(each)) for each in (first, second)))
    return bool(first.mean() + 5 * error < 0.85 * second.mean())


def settled(readings: dict[str, np.ndarray], origin: object) -> np.ndarray:
    """The usual reading, unless another shows what only the true one does: smooth planes, or clear winners."""
    (usual, planes), *others = readings.items()
    if not others:
        return planes
    rough = {flags: _roughness(view) for flags, view in readings.items()}
    for flags, view in sorted(others, key=lambda other: rough[other[0]].mean()):
        if _is_lower(rough[flags], rough[usual]) or (
            len(view) == len(planes) > 1 and _is_lower(_leads(planes), _leads(view))
        ):
            raise RefusedError(
                f"nothing records the shape of {origin}, and its scores look more like {_described(view)} than like "
                f"{_described(planes)}",
                f"give {flags} for the first, or --shape {','.join(map(str, _stored(planes)))} {usual} for the second",
            )
    return planes


def _stored(planes: np.ndarray) -> tuple[int, ...]:
    return planes.shape if planes.flags.c_contiguous else (*planes.shape[1:], len(planes))


def _described(planes: np.ndarray) -> str:
    return f"{show_shape(_stored(planes))} with the classes {'first' if planes.flags.c_contiguous else 'last'}"


def answer_planes(answer: Any) -> np.ndarray:
    """The planes in what a user's function returned."""
    array = np.asarray(answer)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"it is {type(answer).__name__} of shape {show_shape(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError("it holds NaN or infinity")
    return array.reshape(-1, *array.shape[-2:])


def on_mask(
    tiles: Sequence[np.ndarray], canvas: Canvas, size: Size, threshold: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The class of each of a mask's pixels, and which of them the model saw.

    Each plane is stretched to its tile, joined with the other tiles', loses its padding, and is stretched to the part
    of the mask that it covers. Only one class is at that size at a time.
    """
    window, target = canvas.windows(size)
    predicted = np.zeros(size[::-1], np.uint16)
    seen = np.zeros(size[::-1], bool)
    part = predicted[target]
    coverage = canvas.coverage()

    def placed(plane: np.ndarray) -> np.ndarray:
        return stretched(canvas.unflipped(plane[window]), (part.shape[1], part.shape[0]))

    def scores(label: int) -> np.ndarray:
        return placed(canvas.mean([planes[label] for planes in tiles], coverage))

    seen[target] = placed((coverage > 0).view(np.uint8))
    if threshold is not None:
        part[:] = scores(0) > threshold
    elif len(tiles[0]) == 1:
        part[:] = placed(canvas.nearest([planes[0] for planes in tiles]))
    else:
        best = scores(0).copy()
        for label in range(1, len(tiles[0])):
            plane = scores(label)
            part[plane > best] = label
            np.maximum(best, plane, out=best)
    return predicted, seen
