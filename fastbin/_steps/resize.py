"""The resize step and its size rules. Scales are doubles, and their order matters."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import ImageError, RefusedError
from fastbin._steps.geometry import ROUND
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Length, Step, keep_lengths, keep_real, whole

if TYPE_CHECKING:
    import numpy as np

RESAMPLERS = (
    *(f"pillow-{name}" for name in ("bilinear", "bicubic", "lanczos", "nearest")),
    *(f"opencv-{name}" for name in ("linear", "area", "cubic", "nearest")),
    *(f"torchvision-{name}" for name in ("bilinear", "bicubic", "lanczos")),
)
# Each mode's required lengths, and the roundings that it can take.
_RESIZE_MODES = {
    "exact": (("width", "height"), ("down",)),
    "fit": (("width", "height"), ("down", "half-up", "half-even")),
    "short-side": (("side",), ("down", "half-up", "half-even")),
    "long-side": (("side",), ("down", "half-up", "half-even")),
    "capped": (("side", "max_side"), ("down", "half-up", "half-even")),
    "torchvision": (("side", "max_side"), ("down",)),
    "detectron": (("side", "max_side"), ("down",)),
    "factor": ((), ("down",)),
}


@dataclass(frozen=True, kw_only=True)
class Resize(Step, op="resize"):
    """Resample the image. `mode` says how the new size follows from the lengths that it takes."""

    resampler: str = "pillow-bilinear"
    mode: str = "exact"
    width: Length = 0
    height: Length = 0
    side: Length = 0
    max_side: Length = 0
    rounding: str = "down"
    factor: float | str = 0

    _computable = ("width", "height", "side", "max_side", "factor")

    def __post_init__(self) -> None:
        checks.choice("resampler", self.resampler, RESAMPLERS)
        checks.choice("mode", self.mode, _RESIZE_MODES)
        lengths, roundings = _RESIZE_MODES[self.mode]
        keep_lengths(self, lengths, ("width", "height", "side", "max_side"), f"in mode {self.mode!r}")
        checks.choice("rounding", self.rounding, roundings)
        if self.mode == "factor":
            keep_real(self, "factor", positive=True)
            checks.choice("the resampler of a factor", self.resampler, [r for r in RESAMPLERS if "opencv" in r])
        elif self.factor:
            raise RefusedError(f"factor has no meaning in mode {self.mode!r}", 'write mode = "factor"')
        if self.mode == "torchvision" and not self._expressions() and whole(self.max_side) <= whole(self.side):
            raise RefusedError(f"max_side is {self.max_side}", f"it must be above side ({self.side})")

    def _size(self, width: int, height: int) -> Size:
        if self.mode == "exact":
            return whole(self.width), whole(self.height)
        if self.mode == "fit":
            box = (whole(self.width), whole(self.height))
            to_whole = ROUND[self.rounding]
            scale = min(box[0] / width, box[1] / height)
            size = min(to_whole(width * scale), box[0]), min(to_whole(height * scale), box[1])
        elif self.mode == "factor":
            size = round(width * float(self.factor)), round(height * float(self.factor))
        elif width <= height:
            size = self._sides(width, height)
        else:
            size = self._sides(height, width)[::-1]
        if 0 in size:
            raise ImageError(
                f"a {width}x{height} image would be resized to {size[0]}x{size[1]}, and a side cannot be 0",
                "crop the image or remove it",
            )
        return size

    def _sides(self, short: int, long: int) -> Size:
        to_whole = ROUND[self.rounding]
        side = whole(self.side)
        max_side = whole(self.max_side)
        if self.mode == "long-side":
            return to_whole(side * short / long), side
        if self.mode == "capped":
            scale = min(side / short, max_side / long)
            return to_whole(short * scale), to_whole(long * scale)
        if self.mode == "detectron":
            new_long = int(side / short * long)
            scale = min(max_side / new_long, 1.0) if new_long else 1.0
            return int(side * scale + 0.5), int(new_long * scale + 0.5)
        new_long = to_whole(side * long / short)
        if self.mode == "torchvision" and new_long > max_side:
            return int(max_side * side / new_long), max_side
        return side, new_long

    def _map(self, at: Geometry) -> Geometry:
        size = self._size(*at.size)
        x = size[0] / at.width
        y = size[1] / at.height
        if self.factor and size != at.size:  # OpenCV copies an image that keeps its size.
            x = y = float(self.factor)
        return Geometry(*size, at.scale_x * x, at.scale_y * y, at.offset_x * x, at.offset_y * y)

    def _fixed_size(self) -> Size | None:
        return self._size(1, 1) if self.mode == "exact" and not self._expressions() else None

    def _needs_bytes(self) -> bool:
        return not self.resampler.startswith("opencv")

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        import cv2
        import numpy as np

        size = self._size(*pixels.shape[1::-1])
        k = float(self.factor)
        if self.resampler == "pillow-nearest":  # Of a mask. The kernel has all other resizes of bytes but OpenCV's.
            from PIL import Image

            return np.asarray(Image.fromarray(pixels[..., 0]).resize(size, Image.Resampling.NEAREST))[..., None]
        method = getattr(cv2, self.resampler.replace("opencv-", "INTER_").upper())
        if swapped and method == cv2.INTER_CUBIC and pixels.shape[2] == 3:
            # It rounds the end of a row differently, and that may begin inside a pixel, so the channel order counts.
            return cv2.cvtColor(self._apply(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)), cv2.COLOR_RGB2BGR)
        return np.atleast_3d(cv2.resize(pixels, None if k else size, fx=k, fy=k, interpolation=method))

    def _libraries(self) -> set[str]:
        if self.resampler == "opencv-cubic":
            return {"machine", "opencv", "opencv_ipp"}
        if self.resampler in ("opencv-linear", "opencv-area"):
            # OpenCV's ARM builds hand these to other libraries, which change with the version.
            return {"machine"} if platform.machine() == "x86_64" else {"machine", "opencv"}
        return set()
