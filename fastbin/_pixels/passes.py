"""Folds a recipe's steps into as few kernel passes as an image's size allows.

A pass is one resize, then any crops, flips and pads of one fill. Only the last pass makes values.
A step that the kernel does not fuse is called on the bytes between two passes.
"""

import functools
import platform
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._base.limits import MAX_PIXELS, MAX_TENSOR_BYTES
from fastbin._kernels import records
from fastbin._kernels.placements import Placement, Window, resizing
from fastbin._pixels.values import kernel_bits, kernel_values
from fastbin._steps.framing import Flip, Reframing
from fastbin._steps.normalize import ValueStep
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Size, Spec
from fastbin._steps.stages import channels_after, fill_of
from fastbin._steps.step import Geometry, Step

_FUSED = {
    "pillow-bilinear": records.BILINEAR,
    "pillow-bicubic": records.BICUBIC,
    "pillow-lanczos": records.LANCZOS,
    "pillow-nearest": records.NEAREST,
    "torchvision-bilinear": records.BILINEAR,
    "torchvision-bicubic": records.BICUBIC,
    "torchvision-lanczos": records.LANCZOS,
}
# OpenCV's ARM builds hand some resizes to other libraries, and fuse multiplying with adding, which round differently.
OPENCV_IS_PLAIN = platform.machine() == "x86_64"
if OPENCV_IS_PLAIN:
    _FUSED["opencv-linear"] = records.OPENCV_LINEAR
_ORDERS = {"12.1": records.ORDER_12_1, "12.2": records.ORDER_12_2, "13.0": records.ORDER_13_0}

Fill = tuple[tuple[float, ...], int]  # The constant, and how many value steps came before it.


class Pass(NamedTuple):
    before: tuple[Step, ...]  # What libraries do to the pixels first.
    placement: Placement
    work_bytes: int  # Of the images that it makes on the way.


@dataclass
class _Canvas:
    """A resized image on a canvas: its corner is at (x, y), and left..right by top..bottom of it shows."""

    resized: Size
    channels: int
    resampler: str = ""
    before: tuple[Step, ...] = ()
    called_bytes: int = 0  # Of the images that `before` makes.
    moved: bool = False
    x: int = 0
    y: int = 0
    left: int = 0
    top: int = 0
    flipped: bool = False
    fill: Fill | None = None

    def __post_init__(self) -> None:
        self.width, self.height = self.right, self.bottom = self.resized

    def reframe(self, width: int, height: int, shift_x: int, shift_y: int) -> None:
        self.moved = True
        self.width = width
        self.height = height
        self.x = self.x + shift_x
        self.y = self.y + shift_y
        self.left = max(self.left + shift_x, 0)
        self.right = min(self.right + shift_x, width)
        self.top = max(self.top + shift_y, 0)
        self.bottom = min(self.bottom + shift_y, height)

    def flip(self) -> None:
        self.flipped = not self.flipped
        self.moved = True
        self.x = self.width - self.x - self.resized[0]
        self.left, self.right = self.width - self.right, self.width - self.left

    def window(self) -> Window:
        if self.left >= self.right or self.top >= self.bottom:
            return Window()
        column = self.x + self.resized[0] - self.right if self.flipped else self.left - self.x
        size = self.right - self.left, self.bottom - self.top
        return Window(column, self.top - self.y, *size, self.flipped, self.left, self.top)


class Planner:
    def __init__(self, steps: tuple[Step, ...], spec: Spec, pillow_order: str, channels: int) -> None:
        self._steps = steps
        self._spec = spec
        self._order = _ORDERS.get(pillow_order, 0)
        self._channels = channels
        self._value_steps = tuple(step for step in steps if isinstance(step, ValueStep))
        self._values = kernel_values(self._value_steps, spec)
        plain = steps and not any(step._expressions() for step in steps)
        self._first_resize = steps[0] if plain and isinstance(steps[0], Resize) else None
        self._passes_from = functools.lru_cache(maxsize=1 << 14)(self._fold)
        self._fill_bits = functools.cache(self._final_fill)
        for index, step in enumerate(steps):
            if fill := fill_of(step):  # Refuses, before any work, a fill that the dtype cannot hold.
                self._fill_bits((fill, sum(isinstance(s, ValueStep) for s in steps[:index])))

    def passes(self, width: int, height: int, tile: int = 0) -> tuple[Pass, ...]:
        # Keyed by the resized size: many sources share one, and nothing later depends on more.
        first = self._first_resize
        return self._passes_from(first._size(width, height) if first else (width, height), tile)

    def _fold(self, start: Size, tile: int) -> tuple[Pass, ...]:
        canvases = [_Canvas(start, self._channels)]
        value_steps = 0
        for index, step in enumerate(self._steps):
            canvas = canvases[-1]
            size = canvas.width, canvas.height
            step = step._resolved(size, start, tile)
            if isinstance(step, ValueStep):
                value_steps += 1
            elif isinstance(step, Flip):
                canvas.flip()
            elif isinstance(step, Reframing) and fill_of(step):
                width, height, left, top = frame = step._frame(*size)
                if left > 0 or top > 0 or left + size[0] < width or top + size[1] < height:
                    fill = step._fill(), value_steps
                    if canvas.fill not in (None, fill):
                        canvases.append(_Canvas(size, canvas.channels))
                    canvases[-1].fill = fill
                canvases[-1].reframe(*frame)
            else:
                _begin(canvases, step, start if index == 0 and self._first_resize else step._map(Geometry(*size)).size)
        return tuple(self._pass(canvas, last=canvas is canvases[-1]) for canvas in canvases)

    def _final_fill(self, fill: Fill) -> list[int]:
        return kernel_bits(np.array([fill[0]]), self._value_steps[fill[1] :], self._spec)[0].tolist()

    def _pass(self, canvas: _Canvas, last: bool) -> Pass:
        size = canvas.width, canvas.height
        check_tensor_size(self._spec, size)
        # A fused resize computes only its window, but the reference holds all of it.
        _check_pixels(canvas.resized, 8 if last else 1)
        if not last:
            _check_pixels(size)
        fill = []
        if canvas.fill:
            fill = self._fill_bits(canvas.fill) if last else [int(level) for level in canvas.fill[0]]
        values = self._values if last else kernel_values((), Spec(canvas.channels, "uint8", "hwc"))
        kind = _FUSED.get(canvas.resampler, records.NEAREST)
        order = records.TORCHVISION if canvas.resampler.startswith("torchvision") else self._order
        placement = resizing(values, size, canvas.resized, canvas.window(), kind, order, fill[: canvas.channels])
        return Pass(canvas.before, placement, canvas.called_bytes + (0 if last else placement.nbytes))


def _begin(canvases: list[_Canvas], step: Step, size: Size) -> None:
    """Starts a canvas with a step that resamples or is called. It takes the place of one that would only copy."""
    old = canvases[-1]
    new = _Canvas(size, channels_after([step], old.channels))
    if not (old.resampler or old.moved):
        new.before = old.before
        new.called_bytes = canvases.pop().called_bytes
    if isinstance(step, Resize) and step.resampler in _FUSED and not step.factor:
        new.resampler = step.resampler
    else:
        _check_pixels(size)
        new.before += (step,)
        new.called_bytes += old.channels * size[0] * size[1]
    canvases.append(new)


def _check_pixels(size: Size, allowance: int = 1) -> None:
    if size[0] * size[1] > allowance * MAX_PIXELS:
        raise ImageError(f"it would be enlarged to {size[0]}x{size[1]}, above the limit", "crop it or remove it")


def check_tensor_size(spec: Spec, size: Size) -> None:
    if spec.nbytes(size) > MAX_TENSOR_BYTES:
        raise ImageError(f"a {size[0]}x{size[1]} tensor is above the limit of 4 GiB", "use a smaller size")
