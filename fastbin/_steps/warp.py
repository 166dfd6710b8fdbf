"""The affine warp from a centre and a span."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import ImageError
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Length, Step, keep_lengths, keep_real, triple, whole

if TYPE_CHECKING:
    import numpy as np

_MAX_SIDE = 32766  # OpenCV's warp keeps coordinates in 16 bits.
WARP_RESAMPLERS = ("opencv-linear", "opencv-cubic", "opencv-nearest")


@dataclass(frozen=True, kw_only=True)
class Warp(Step, op="warp"):
    """`cv2.warpAffine`: the centre lands in the middle, and `span` pixels of the image fill the new width."""

    width: Length = 0
    height: Length = 0
    center_x: float | str = "w / 2"
    center_y: float | str = "h / 2"
    span: float | str = "long"
    resampler: str = "opencv-linear"
    fill: float | Sequence[float] = 0.0

    _computable = ("width", "height", "center_x", "center_y", "span")

    def __post_init__(self) -> None:
        keep_lengths(self, ("width", "height"))
        for key in ("center_x", "center_y", "span"):
            keep_real(self, key, positive=key == "span")
        checks.choice("resampler", self.resampler, WARP_RESAMPLERS)
        object.__setattr__(self, "fill", checks.per_channel("fill", self.fill))

    def _terms(self) -> tuple[float, float, float]:
        k = whole(self.width) / float(self.span)
        return k, whole(self.width) / 2 - k * float(self.center_x), whole(self.height) / 2 - k * float(self.center_y)

    def _map(self, at: Geometry) -> Geometry:
        check_warpable(at.size)
        k, x, y = self._terms()
        size = whole(self.width), whole(self.height)
        return Geometry(*size, at.scale_x * k, at.scale_y * k, at.offset_x * k + x, at.offset_y * k + y)

    def _fixed_size(self) -> Size | None:
        return (self.width, self.height) if isinstance(self.width, int) and isinstance(self.height, int) else None

    def _libraries(self) -> set[str]:
        return {"machine", "opencv", "opencv_ipp"}

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        import numpy as np

        k, x, y = self._terms()
        size = whole(self.width), whole(self.height)
        return warped(pixels, np.array([[k, 0, x], [0, k, y]]), size, self.resampler, self.fill, swapped)


def check_warpable(size: Size) -> None:
    if max(size) > _MAX_SIDE:
        raise ImageError(f"OpenCV cannot warp a side above {_MAX_SIDE:,}", "resize before the warp")


def warped(
    pixels: np.ndarray, matrix: np.ndarray, size: Size, resampler: str, fill: float | Sequence[float], swapped: bool
) -> np.ndarray:
    import cv2
    import numpy as np

    source = pixels.astype(np.float32) if pixels.dtype == np.int32 else pixels  # OpenCV warps no int32.
    method = getattr(cv2, resampler.replace("opencv-", "INTER_").upper())
    result = cv2.warpAffine(source, matrix, size, flags=method, borderValue=triple(fill)[:: -1 if swapped else 1])
    return np.atleast_3d(result).astype(pixels.dtype, copy=False)
