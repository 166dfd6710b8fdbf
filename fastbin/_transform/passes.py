"""Folds a recipe's steps into as few kernel passes as an image's size allows.

A pass is one resize, then any crops, flips and pads of one fill. Only the last pass makes values.
"""

import functools
import platform
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fastbin._errors import ImageError
from fastbin._kernels import records
from fastbin._limits import MAX_PIXELS, MAX_TENSOR_BYTES
from fastbin._recipe.geometry import Size, reframe, resized_size
from fastbin._recipe.recipe import ITEM_BYTES, PILLOW_ORDERS, Recipe
from fastbin._recipe.steps import Crop, Flip, Normalize, Pad, Resize, triple
from fastbin._recipe.values import final_values
from fastbin._transform.values import bit_patterns, values_record

_FUSED = {
    "pillow-bilinear": records.BILINEAR,
    "pillow-bicubic": records.BICUBIC,
    "pillow-lanczos": records.LANCZOS,
    "pillow-nearest": records.NEAREST,
}
# OpenCV's ARM builds hand some linear resizes to other libraries, which round differently.
if platform.machine() == "x86_64":
    _FUSED["opencv-linear"] = records.OPENCV_LINEAR
_CALLED = {
    "opencv-linear": cv2.INTER_LINEAR,
    "opencv-area": cv2.INTER_AREA,
    "opencv-cubic": cv2.INTER_CUBIC,
    "opencv-nearest": cv2.INTER_NEAREST,
}
_ORDERS = dict(zip(PILLOW_ORDERS, (records.ORDER_12_1, records.ORDER_12_2, records.ORDER_13_0), strict=True))

Fill = tuple[tuple[float, ...], int]  # The constant, and how many normalize steps came before it.


class Pass(NamedTuple):
    opencv_resize: tuple[Size, int] | None  # A call of cv2.resize that comes first.
    size: Size
    address: int  # Of the PLACEMENT record, which `owners` keeps alive.
    owners: tuple[np.ndarray, ...]


@dataclass
class _Canvas:
    """A resized image on a canvas: its corner is at (x, y), and left..right by top..bottom of it shows."""

    resampler: str
    resized: Size
    x: int = 0
    y: int = 0
    left: int = 0
    top: int = 0
    flipped: bool = False
    fill: Fill | None = None

    def __post_init__(self) -> None:
        self.width, self.height = self.right, self.bottom = self.resized

    def reframe(self, width: int, height: int, shift_x: int, shift_y: int) -> None:
        self.width, self.height, self.x, self.y = width, height, self.x + shift_x, self.y + shift_y
        self.left, self.right = max(self.left + shift_x, 0), min(self.right + shift_x, width)
        self.top, self.bottom = max(self.top + shift_y, 0), min(self.bottom + shift_y, height)

    def flip(self) -> None:
        self.flipped = not self.flipped
        self.x = self.width - self.x - self.resized[0]
        self.left, self.right = self.width - self.right, self.width - self.left

    def window(self) -> tuple[int, ...]:
        """first_column, first_row, columns, rows, flip, left and top of a PLACEMENT."""
        if self.left >= self.right or self.top >= self.bottom:
            return (0,) * 7
        column = self.x + self.resized[0] - self.right if self.flipped else self.left - self.x
        size = self.right - self.left, self.bottom - self.top
        return column, self.top - self.y, *size, self.flipped, self.left, self.top


class Planner:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._normalize = tuple(step for step in recipe.steps if isinstance(step, Normalize))
        self._values = values_record(self._normalize, recipe.dtype, recipe.layout)
        first = recipe.steps[0] if recipe.steps else None
        self._first_resize = first if isinstance(first, Resize) else None
        self._passes_from = functools.lru_cache(maxsize=1 << 14)(self._fold)
        self._fill_bits = functools.cache(self._final_fill)
        for index, step in enumerate(recipe.steps):
            if isinstance(step, Pad):  # Refuses, before any work, a fill that the dtype cannot hold.
                self._fill_bits((triple(step.fill), sum(isinstance(s, Normalize) for s in recipe.steps[:index])))

    def passes(self, width: int, height: int) -> tuple[Pass, ...]:
        # Keyed by the resized size: many sources share one, and nothing later depends on more.
        first = self._first_resize
        return self._passes_from(resized_size(first, width, height) if first else (width, height))

    def _fold(self, size: Size) -> tuple[Pass, ...]:
        first = self._first_resize
        canvases = [_Canvas(first.resampler if first else "pillow-nearest", size)]
        normalised = 0
        for step in self._recipe.steps[1 if first else 0 :]:
            canvas = canvases[-1]
            size = canvas.width, canvas.height
            if isinstance(step, Normalize):
                normalised += 1
            elif isinstance(step, Resize):
                canvases.append(_Canvas(step.resampler, resized_size(step, *size)))
            elif isinstance(step, Flip):
                canvas.flip()
            else:
                frame = reframe(step, *size)
                if frame[0] > size[0] or frame[1] > size[1]:
                    fill = (0.0, 0.0, 0.0) if isinstance(step, Crop) else triple(step.fill), normalised
                    if canvas.fill not in (None, fill):
                        canvases.append(_Canvas("pillow-nearest", size))
                    canvases[-1].fill = fill
                canvases[-1].reframe(*frame)
        return tuple(self._pass(canvas, last=canvas is canvases[-1]) for canvas in canvases)

    def _final_fill(self, fill: Fill) -> list[int]:
        values = final_values(np.array([fill[0]]), self._normalize[fill[1] :], self._recipe.dtype)
        return bit_patterns(values)[0].tolist()

    def _pass(self, canvas: _Canvas, last: bool) -> Pass:
        fused = canvas.resampler in _FUSED
        self._check_limits(canvas, fused, last)
        fill = [0, 0, 0]
        if canvas.fill:
            fill = self._fill_bits(canvas.fill) if last else [int(level) for level in canvas.fill[0]]
        values = self._values if last else values_record((), "uint8", "hwc")
        kind, order = _FUSED.get(canvas.resampler, records.NEAREST), _ORDERS.get(self._recipe.pillow_order, 0)
        size = canvas.width, canvas.height
        fields = (values.ctypes.data, kind, order, *canvas.resized, *canvas.window(), *size, *fill, not any(fill))
        record = np.array([fields], records.PLACEMENT)
        call = None if fused else (canvas.resized, _CALLED[canvas.resampler])
        return Pass(call, size, record.ctypes.data, (record, values))

    def _check_limits(self, canvas: _Canvas, fused: bool, last: bool) -> None:
        if canvas.width * canvas.height * 3 * ITEM_BYTES[self._recipe.dtype] > MAX_TENSOR_BYTES:
            raise ImageError(f"a {canvas.width}x{canvas.height} tensor is above the limit of 4 GiB; use a smaller size")
        # A fused resize computes only its window, but the reference holds all of it.
        for width, height in (canvas.resized, (1, 1) if last else (canvas.width, canvas.height)):
            if width * height > (8 if fused and last else 1) * MAX_PIXELS:
                raise ImageError(f"it would be enlarged to {width}x{height}, above the limit; crop it or remove it")
