"""The steps that move pixels without changing them."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.limits import MAX_IMAGE_SIDE
from fastbin._steps.geometry import ROUND
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Length, Step, keep_lengths, length, triple, whole

if TYPE_CHECKING:
    import numpy as np

Frame = tuple[int, int, int, int]  # The new width and height, and where the old top left corner lands.


class Reframing(Step):
    """Puts the image into another frame, and fills what that leaves bare."""

    width: Length
    height: Length
    fill: float | Sequence[float]

    @abc.abstractmethod
    def _frame(self, width: int, height: int) -> Frame: ...

    def _fill(self) -> tuple[float, ...]:
        return triple(self.fill) or (0.0, 0.0, 0.0)

    def _map(self, at: Geometry) -> Geometry:
        width, height, left, top = self._frame(*at.size)
        return replace(at, width=width, height=height, offset_x=at.offset_x + left, offset_y=at.offset_y + top)

    def _fixed_size(self) -> Size | None:
        width = self.width
        height = self.height
        return (width, height) if width and isinstance(width, int) and isinstance(height, int) else None

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        import numpy as np

        width, height, left, top = self._frame(*pixels.shape[1::-1])
        kept = pixels[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
        if kept.shape[:2] == (height, width):
            return kept
        canvas = np.full((height, width, pixels.shape[2]), self._fill()[: pixels.shape[2]], pixels.dtype)
        canvas[max(top, 0) :, max(left, 0) :][: kept.shape[0], : kept.shape[1]] = kept
        return canvas


@dataclass(frozen=True, kw_only=True)
class Crop(Reframing, op="crop"):
    """Keep the centre, or the box at `left` and `top`. What lies outside the image is `fill`, or 0."""

    width: Length = 0
    height: Length = 0
    rounding: str = "half-even"
    left: Length | None = None
    top: Length | None = None
    fill: float | Sequence[float] = ()

    _computable = ("width", "height", "left", "top")

    def __post_init__(self) -> None:
        keep_lengths(self, ("width", "height"))
        checks.choice("rounding", self.rounding, ("half-even", "down", "half-up"))
        for key in ("left", "top"):
            if getattr(self, key) is not None:
                object.__setattr__(self, key, length(key, getattr(self, key), -checks.MAX_SIDE, MAX_IMAGE_SIDE))
        fill = () if self.fill == () else checks.per_channel("fill", self.fill)
        object.__setattr__(self, "fill", fill if any(fill) else ())

    def _frame(self, width: int, height: int) -> Frame:
        size = whole(self.width), whole(self.height)
        return *size, self._shift(width, size[0], self.left), self._shift(height, size[1], self.top)

    def _shift(self, old: int, new: int, start: Length | None) -> int:
        if start is not None:
            return -whole(start)
        return (new - old) // 2 if new > old else -ROUND[self.rounding]((old - new) / 2)


@dataclass(frozen=True, kw_only=True)
class Pad(Reframing, op="pad"):
    """Add a border: up to a box, up to a multiple, or by margins (left, top, right, bottom)."""

    width: Length = 0
    height: Length = 0
    multiple: int = 0
    margins: Sequence[Length] = ()
    align: str = "top-left"
    fill: float | Sequence[float] = 0.0
    border: str = "constant"

    _computable = ("width", "height", "margins")

    def __post_init__(self) -> None:
        if [bool(self.width or self.height), bool(self.multiple), bool(self.margins)].count(True) != 1:
            raise RefusedError("a pad takes exactly one of: width and height, multiple, margins")
        if self.multiple:
            object.__setattr__(self, "multiple", checks.length("multiple", self.multiple))
        elif not self.margins:
            keep_lengths(self, ("width", "height"))
        elif not isinstance(self.margins, list | tuple) or len(self.margins) != 4:
            raise RefusedError(f"margins is {self.margins!r}", "it must be [left, top, right, bottom]")
        margins = tuple(length("margins", margin, least=0) for margin in self.margins or ())
        object.__setattr__(self, "margins", margins)
        checks.choice("align", self.align, ("top-left",) if margins else ("top-left", "center"))
        object.__setattr__(self, "fill", checks.per_channel("fill", self.fill))
        checks.choice("border", self.border, ("constant", "edge", "reflect", "symmetric"))
        if self.border != "constant" and any(self._fill()):
            raise RefusedError(f"fill has no meaning with the border {self.border!r}", "give one of the two")

    def _frame(self, width: int, height: int) -> Frame:
        if self.margins:
            left, top, right, bottom = map(whole, self.margins)
            return left + width + right, top + height + bottom, left, top
        if self.multiple:
            gap_x = -width % self.multiple
            gap_y = -height % self.multiple
        else:
            gap_x = whole(self.width) - width
            gap_y = whole(self.height) - height
        if min(gap_x, gap_y) < 0:
            raise ImageError(
                f"at {width}x{height} the image does not fit the {self.width}x{self.height} box of the pad step",
                "resize or crop before padding",
            )
        x, y = (gap_x // 2, gap_y // 2) if self.align == "center" else (0, 0)
        return width + gap_x, height + gap_y, x, y

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        if self.border == "constant":
            return super()._apply(pixels)
        import cv2
        import numpy as np

        rows, columns = pixels.shape[:2]
        width, height, left, top = self._frame(columns, rows)
        kind = {"edge": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "symmetric": cv2.BORDER_REFLECT}
        margins = top, height - rows - top, left, width - columns - left
        return np.atleast_3d(cv2.copyMakeBorder(pixels, *margins, kind[self.border]))


@dataclass(frozen=True)
class Flip(Step, op="flip"):
    """Mirror left and right."""

    def _map(self, at: Geometry) -> Geometry:
        return replace(at, scale_x=-at.scale_x, offset_x=at.width - at.offset_x)

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        return pixels[:, ::-1]
