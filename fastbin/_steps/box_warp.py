"""The affine warp around a sample's box, as top-down pose models take it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import ImageError, RefusedError
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Step, keep_real
from fastbin._steps.warp import WARP_RESAMPLERS, check_warpable, warped

if TYPE_CHECKING:
    import numpy as np

BoxXYWH = tuple[float, float, float, float]
_UNIT = 200  # HRNet keeps a box's size in these units, as float32, and that rounding shows in the bytes.
_LEAST_SPAN = 0.01


@dataclass(frozen=True, kw_only=True)
class BoxWarp(Step, op="box-warp"):
    """HRNet's crop: the box grows to the new shape, then by `enlarge`, and shows the image around it.

    It is a recipe's first step. A whole image is its own box.
    """

    width: int = 0
    height: int = 0
    enlarge: float = 1.25
    resampler: str = "opencv-linear"
    fill: float | Sequence[float] = 0.0

    def __post_init__(self) -> None:
        for key in ("width", "height"):
            object.__setattr__(self, key, checks.length(key, getattr(self, key) or None))
        if isinstance(self.enlarge, str):
            raise RefusedError(f"enlarge is {self.enlarge!r}", "it must be a number without quotes")
        keep_real(self, "enlarge", positive=True)
        checks.choice("resampler", self.resampler, WARP_RESAMPLERS)
        object.__setattr__(self, "fill", checks.per_channel("fill", self.fill))

    def _view(self, size: Size, box: BoxXYWH | None) -> tuple[np.float32, np.float32, np.float32]:
        """The centre, and how many pixels of the image fill the new width."""
        from numpy import float32

        check_warpable(size)
        x, y, w, h = box or (0, 0, *size)
        span = float32(max(w, h * (self.width / self.height)) / _UNIT) * float32(self.enlarge) * float32(_UNIT)
        if span < _LEAST_SPAN:
            raise ImageError("the box is no larger than one pixel, so it cannot be warped", "remove it from the file")
        return float32(x + w * 0.5), float32(y + h * 0.5), span

    def _map(self, at: Geometry, box: BoxXYWH | None = None) -> Geometry:
        x, y, span = map(float, self._view(at.size, box))
        k = self.width / span
        return Geometry(self.width, self.height, k, k, self.width / 2 - k * x, self.height / 2 - k * y)

    def _fixed_size(self) -> Size:
        return self.width, self.height

    def _libraries(self) -> set[str]:
        return {"machine", "opencv", "opencv_ipp"}

    def _apply(self, pixels: np.ndarray, swapped: bool = False, box: BoxXYWH | None = None) -> np.ndarray:
        import cv2
        import numpy as np

        x, y, span = self._view((pixels.shape[1], pixels.shape[0]), box)
        above = y - span / np.float32(2)
        middle = self.width / 2
        top = self.height / 2 - middle
        # The centre, the point half a span above it, and the third corner of their right angle.
        corners = (x, y, x, above, x - (y - above), above, middle, self.height / 2, middle, top, 0, top)
        matrix = cv2.getAffineTransform(*np.array(corners, np.float32).reshape(2, 3, 2))
        return warped(pixels, matrix, (self.width, self.height), self.resampler, self.fill, swapped)


def box_warp_of(steps: Sequence[Step]) -> BoxWarp | None:
    return steps[0] if steps and isinstance(steps[0], BoxWarp) else None
