"""The reference's own arithmetic of sizes and offsets."""

import math
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from torchvision.transforms import InterpolationMode, functional

from fastbin._sources.boxes import BoxRegion
from fastbin._sources.sample import Region
from fastbin._steps.spec import Size
from fastbin._steps.step import Step

_FUNCTIONS = {"min": min, "max": max, "abs": abs, "round": round, "half_up": lambda x: rounded(x, "half-up")}
_FUNCTIONS |= {name: getattr(math, name) for name in ("floor", "ceil", "trunc")}


def rounded(value: float, rounding: str) -> int:
    return round(value) if rounding == "half-even" else math.floor(value + (0.5 if rounding == "half-up" else 0))


def keys_of(step: Step, size: Size, original: Size) -> Any:
    """The step's keys, with Python's own value for each expression. A step holds only checked arithmetic."""
    names = {"w": size[0], "h": size[1], "short": min(size), "long": max(size), "w0": original[0], "h0": original[1]}

    def number(value: Any) -> Any:
        if isinstance(value, tuple):
            return [number(each) for each in value]
        if isinstance(value, str):
            value = eval(value, {"__builtins__": {}, **_FUNCTIONS, **names})
            return int(value) if value % 1 == 0 else value
        return value

    return SimpleNamespace(**vars(step) | {key: number(getattr(step, key)) for key in step._computable})


def resized(step: Any, width: int, height: int) -> Size:
    short, long = sorted((width, height))
    if step.mode == "exact":
        return step.width, step.height
    if step.mode == "fit":
        k = min(step.width / width, step.height / height)
        return min(rounded(width * k, step.rounding), step.width), min(rounded(height * k, step.rounding), step.height)
    if step.mode == "capped":
        k = min(step.side / short, step.max_side / long)
        return rounded(width * k, step.rounding), rounded(height * k, step.rounding)
    if step.mode == "torchvision" or (step.mode == "short-side" and step.rounding == "down"):
        blank = torch.empty(1, height, width, device="meta")
        sized = functional.resize(blank, [step.side], InterpolationMode.NEAREST, step.max_side or None)
        return sized.shape[2], sized.shape[1]
    if step.mode == "short-side":
        sides = step.side, rounded(step.side * long / short, step.rounding)
    elif step.mode == "long-side":
        sides = rounded(step.side * short / long, step.rounding), step.side
    else:
        sides = step.side, math.floor(step.side / short * long)
        if sides[1] > step.max_side:
            k = step.max_side / sides[1]
            sides = rounded(sides[0] * k, "half-up"), rounded(sides[1] * k, "half-up")
    return sides if width <= height else sides[::-1]


def crop_start(start: int | None, old: int, new: int, rounding: str) -> int:
    """Negative where the crop begins outside the image."""
    if start is not None:
        return start
    return -((new - old) // 2) if new > old else rounded((old - new) / 2, rounding)


def margins(step: Any, size: Size) -> list[int]:
    """Left, top, right and bottom."""
    if step.margins:
        return list(step.margins)
    box = [math.ceil(s / step.multiple) * step.multiple for s in size] if step.multiple else [step.width, step.height]
    gaps = [new - old for new, old in zip(box, size, strict=True)]
    if min(gaps) < 0:
        raise ValueError("the image is larger than the box")
    before = [gap // 2 if step.align == "center" else 0 for gap in gaps]
    return [*before, gaps[0] - before[0], gaps[1] - before[1]]


def tile_starts(side: int, tile: int, stride: int) -> list[int]:
    last = max(side - tile, 0)
    return [*range(0, last, stride or tile), last]


def window_of(region: Region, size: Size) -> tuple[int, int, int, int]:
    """The pixels that a box touches, in exact arithmetic and to a millionth of a pixel."""
    if not isinstance(region, BoxRegion):
        return region.window(size)
    ends = []
    for start, length, side in ((region.x, region.width, size[0]), (region.y, region.height, size[1])):
        first = math.floor(Fraction(start) + Fraction(1, 10**6))
        last = max(math.ceil(Fraction(start) + Fraction(length) - Fraction(1, 10**6)), first + 1)
        ends.append(np.clip([first, last], 0, side).tolist())
        if length <= 0 or ends[-1][0] == ends[-1][1]:
            raise ValueError("the box holds no pixel")
    return ends[0][0], ends[1][0], ends[0][1], ends[1][1]


def box_of(region: Region, size: Size) -> np.ndarray:
    """The corner and the size that HRNet's loader starts from."""
    corners = np.array(window_of(region, size), np.float64).reshape(2, 2)
    if not isinstance(region, BoxRegion):
        return np.array([corners[0], corners[1] - corners[0]])
    box = np.array([[region.x, region.y], [region.width, region.height]], np.float64)
    if region.score is None:
        box[0] = box[0].clip(0)
        box[1] = (np.minimum(np.subtract(size, 1), box[0] + (box[1] - 1).clip(0)) - box[0]).clip(0)
    return box


def box_matrix(step: Any, box: np.ndarray) -> np.ndarray:
    def triangle(centre: np.ndarray, width: float) -> np.ndarray:
        points = np.zeros((3, 2), np.float32)
        points[0] = centre
        points[1] = points[0] + np.array([0, -0.5 * width], np.float64)
        across, down = points[0] - points[1]
        points[2] = points[1] + np.array([-down, across], np.float32)
        return points

    aspect = step.width / step.height
    width, height = box[1]
    scale = np.array([height * aspect if width < aspect * height else width]) / 200
    span = scale.astype(np.float32) * step.enlarge * 200.0
    middle = np.array([step.width, step.height]) / 2
    return cv2.getAffineTransform(triangle(box[0] + box[1] / 2, float(span[0])), triangle(middle, step.width))
