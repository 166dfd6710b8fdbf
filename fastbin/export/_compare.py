"""Decides whether onnxruntime's outputs are PyTorch's. Each comparison returns how close they are."""

from collections.abc import Mapping

import numpy as np

Outputs = Mapping[str, np.ndarray]

# Of an output's largest magnitude. Reordered float32 sums stay near 1e-6 of it.
TENSOR_TOLERANCE = 1e-4
# A correct RetinaMask graph shows up to 0.022 pixels, 3e-6 in scores near 0.5, and 4e-4 in masks.
BOX_TOLERANCE = 0.1
RELATIVE_SCORE_TOLERANCE = 1e-4
MASK_TOLERANCE = 2e-3
# The box sides at which masks move to the next pyramid level are this times a power of two.
CANONICAL_BOX_SIDE = 224


class MismatchError(Exception):
    """The written file is not what was asked for."""


def compare_tensors(expected: Outputs, actual: Outputs) -> str:
    largest = 0.0
    for name, tensor in expected.items():
        difference = float(np.abs(tensor.astype(np.float64) - actual[name]).max(initial=0))
        allowed = 0.0
        if tensor.dtype.kind == "f":
            allowed = TENSOR_TOLERANCE * float(np.abs(tensor).max(initial=0))
        if not difference <= allowed:
            raise MismatchError(
                f"output {name!r} differs from PyTorch's by {difference:.3g}, and {allowed:.3g} is allowed"
            )
        largest = max(largest, difference)
    return f"largest difference {largest:.1e}"


def with_ties_settled(expected: np.ndarray, actual: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A class map with PyTorch's choice wherever its own class scores as high, within the tolerance for floats.

    `scores` has a row for each of the map's values.
    """
    settled = actual.flatten()
    differing = np.flatnonzero((settled != expected.ravel()) & np.isin(settled, np.arange(scores.shape[1])))
    rows = scores[differing]
    gaps = rows.max(axis=1) - rows[np.arange(len(rows)), settled[differing].astype(int)]
    tied = differing[gaps <= TENSOR_TOLERANCE * np.abs(scores[np.isfinite(scores)]).max(initial=0)]
    settled[tied] = expected.ravel()[tied]
    return settled.reshape(actual.shape)


def compare_detections(expected: Outputs, actual: Outputs, *, images: int) -> str:
    """Pairs rows by label, box and score within each image, since near ties come in either order."""
    total = len(expected["scores"])
    rows_per_image = total // images
    matched = 0
    for start in range(0, total, rows_per_image):
        rows = slice(start, start + rows_per_image)
        matched += _match_image(
            {name: tensor[rows] for name, tensor in expected.items()},
            {name: tensor[rows] for name, tensor in actual.items()},
        )
    rest = "" if matched == total else ", the rest tied with the lowest score"
    return f"{matched} of {total} detections matched{rest}"


def _match_image(expected: Outputs, actual: Outputs) -> int:
    unpaired = np.ones(len(actual["scores"]), bool)
    unpaired_scores = []
    for box, label, score, mask in zip(
        expected["bboxs"], expected["labels"], expected["scores"], expected["masks"], strict=True
    ):
        distance = np.abs(actual["bboxs"] - box).max(axis=1)
        alike = (actual["labels"] == label) & (distance <= BOX_TOLERANCE) & _tied(actual["scores"], score)
        candidates = np.flatnonzero(unpaired & alike)
        if not candidates.size:
            unpaired_scores.append(score)
            continue
        partner = candidates[distance[candidates].argmin()]
        unpaired[partner] = False
        difference = np.abs(actual["masks"][partner] - mask).max()
        if not difference <= MASK_TOLERANCE and not _on_either_side_of_a_level(box, actual["bboxs"][partner]):
            raise MismatchError(
                f"the mask of a detection with label {label} differs from PyTorch's by {difference:.3g}"
            )
    # Rounding decides which of the rows that tie for last place are kept.
    leftovers = np.concatenate([unpaired_scores, actual["scores"][unpaired]])
    if unpaired.all() or not _tied(leftovers, expected["scores"].min()).all():
        raise MismatchError(f"{unpaired.sum()} of {unpaired.size} detections have no match in PyTorch's")
    return int((~unpaired).sum())


def _tied(scores: np.ndarray, score: float) -> np.ndarray:
    return np.abs(scores - score) <= RELATIVE_SCORE_TOLERANCE * score


def _on_either_side_of_a_level(box: np.ndarray, partner: np.ndarray) -> bool:
    """Whether rounding alone may have pooled the two masks from different pyramid levels."""
    corners = np.array([box, partner], np.float64)
    sides = np.sqrt(np.prod(corners[:, 2:] - corners[:, :2] + 1, axis=1).clip(0))
    octaves = np.log2(sides / CANONICAL_BOX_SIDE + 1e-6)
    float32_error = 1e-6
    return bool(np.floor(octaves.min() - float32_error) != np.floor(octaves.max() + float32_error))
