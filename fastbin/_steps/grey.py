"""The step that makes one channel of three."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._steps.step import Geometry, Step

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, kw_only=True)
class Grey(Step, op="grey"):
    """Pillow's or OpenCV's grey in bytes, or a float32 sum with `weights` for R, G and B. `channels` repeats it."""

    method: str = "pillow"
    weights: Sequence[float] = ()
    channels: int = 1

    def __post_init__(self) -> None:
        checks.choice("method", self.method, ("pillow", "opencv", "opencv-swapped", "weighted"))
        if (self.method == "weighted") != bool(self.weights):
            raise RefusedError('weights = [R, G, B] and method = "weighted" go together', "give both or neither")
        object.__setattr__(self, "weights", checks.per_channel("weights", self.weights) if self.weights else ())
        if type(self.channels) is not int or self.channels not in (1, 3):
            raise RefusedError(f"channels is {self.channels!r}", "it must be 1 or 3")

    def _map(self, at: Geometry) -> Geometry:
        return at

    def _needs_bytes(self) -> bool:
        return not self.weights

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        import cv2
        import numpy as np

        if self.weights:
            planes = zip(cv2.split(pixels), np.array(self.weights, np.float32), strict=True)
            red, green, blue = (plane.astype(np.float32) * weight for plane, weight in planes)
            grey = red + green + blue
        elif self.method == "pillow":
            from PIL import Image

            image = Image.frombytes("RGB", pixels.shape[1::-1], pixels.data, "raw", "BGR" if swapped else "RGB")
            grey = np.asarray(image.convert("L"))
        else:
            blue_first = swapped != (self.method == "opencv-swapped")
            grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if blue_first else cv2.COLOR_RGB2GRAY)
        return grey[..., None] if self.channels == 1 else cv2.merge([grey] * 3)
