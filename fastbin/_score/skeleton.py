"""What a dataset's keypoints are: their sigmas, their left and right, and how a pose is drawn."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from fastbin._base.errors import RefusedError
from fastbin._picture import colour_of
from fastbin._sources.box_files import read_box_file

COCO_SIGMAS = (0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2).tolist())
VISIBLE = 0.2  # The peak above which a keypoint counts as found.
_COCO_PAIRS = [(left, left + 1) for left in range(1, len(COCO_SIGMAS), 2)]
_LEFT = re.compile(r"left|(?<![a-z])l(?![a-z])")


def oks(pose: np.ndarray, others: np.ndarray, areas: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The similarity of each keypoint of each other pose."""
    squares = np.square(others[..., :2] - pose[:, :2]).sum(axis=-1)
    return np.exp(-squares / (2 * np.square(2 * sigmas) * (areas[:, None] + np.spacing(1))))


def stated(path: Path, key: str) -> list[Any]:
    """The "keypoints" or the "skeleton" of a COCO file's first category that has them."""
    categories = read_box_file(str(path), with_boxes=False).categories if path.suffix.lower() == ".json" else {}
    return next((each[key] for each in categories.values() if each.get(key) and isinstance(each[key], list)), [])


def mirror_partners(path: Path, count: int, pairs: Sequence[tuple[int, int]] | None) -> list[int]:
    """For each keypoint, the one that it becomes in a mirror."""
    if pairs is None:
        names = [str(name).lower() for name in stated(path, "keypoints")]
        rights = [_LEFT.sub(lambda left: "right" if left[0] == "left" else "r", name) for name in names]
        pairs = [(at, names.index(name)) for at, name in enumerate(rights) if name != names[at] and name in names]
        pairs = pairs or (_COCO_PAIRS if count == len(COCO_SIGMAS) else None)
    members = [each for pair in pairs or () for each in pair]
    if pairs is None or len(set(members)) < len(members) or max(members) >= count:
        raise RefusedError(
            f"a mirrored pass needs to know which of the {count} keypoints in {path} are left and right",
            f"give each pair once, counted from 0 to {count - 1}, as in --flip-pairs 1-2,3-4",
        )
    partners = list(range(count))
    for left, right in pairs:
        partners[left] = right
        partners[right] = left
    return partners


def draw_poses(photograph: Image.Image, poses: np.ndarray, truth: np.ndarray, limbs: list[Any]) -> Image.Image:
    """Annotated poses in thin white, and each found one in a colour of its own. Limbs count keypoints from 1."""
    pen = ImageDraw.Draw(photograph)
    layers: list[Any] = [(pose, 0.0, (255, 255, 255), 1) for pose in truth]
    layers += [(pose, VISIBLE, colour_of(number), 2) for number, pose in enumerate(poses, 1)]
    for pose, least, colour, width in layers:
        points = {number: (x, y) for number, (x, y, value) in enumerate(pose.tolist(), 1) if value > least}
        for limb in limbs:
            if isinstance(limb, list) and all(isinstance(end, int) and end in points for end in limb):
                pen.line([points[end] for end in limb], colour, width)
        for x, y in points.values():
            pen.ellipse((x - width - 1, y - width - 1, x + width + 1, y + width + 1), colour, "black")
    return photograph
