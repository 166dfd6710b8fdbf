"""Instance masks in COCO's run-length code."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastbin._score.heads.frames import ImageFrame


def encoded(windows: Iterable[tuple[int, int, np.ndarray]], frame: ImageFrame) -> list[dict[str, Any]]:
    """From each mask's left, top and pixels, which lie inside the image."""
    import hotcoco  # An extra, which only COCO's metrics need.

    # COCO's runs go down the columns. One canvas serves all masks, and only their windows are touched.
    canvas = np.zeros((frame.height, frame.width), bool, order="F")
    codes = []
    for left, top, pixels in windows:
        height, width = pixels.shape
        canvas[top : top + height, left : left + width] = pixels
        codes.append(hotcoco.mask.encode(canvas))
        canvas[:, left : left + width] = False
    return codes


def decoded(code: dict[str, Any]) -> np.ndarray:
    import hotcoco

    return hotcoco.mask.decode(code)


def sampled(plane: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Bilinear values on a grid of positions, of which the first pixel's centre is 0. The edges go on outside."""
    for positions in (across, down):
        plane = plane.T
        positions = positions.clip(0, len(plane) - 1)
        before = positions.astype(np.intp)
        share = (positions - before).astype(np.float32)[:, None]
        plane = plane[before] * (1 - share) + plane[np.minimum(before + 1, len(plane) - 1)] * share
    return plane
