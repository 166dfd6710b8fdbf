"""Greedy non-maximum suppression (NMS) within each class."""

import numpy as np

_BLOCK = 192


def nms(
    boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, iou_threshold: float, limit: int, extra_pixel: int = 0
) -> np.ndarray:
    """The indices of the first `limit` boxes that survive, by falling score.

    A box's fate rests only on better boxes, so blocks are judged in order and the rest is never looked at.
    """
    order = np.argsort(-scores, kind="stable")
    kept = np.empty(0, np.intp)

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        width, height = np.maximum(high - low + extra_pixel, 0)
        return width * height

    corners = np.ascontiguousarray(boxes.T)
    table = np.vstack([corners, area(corners[:2], corners[2:])])

    def beats(better: np.ndarray, worse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `better` and `worse` of each pair in which the first suppresses the second."""
        rows, columns = np.nonzero(labels[better, None] == labels[worse])
        if better is worse:
            rows, columns = rows[rows < columns], columns[rows < columns]
        one = table.take(better[rows], axis=1)
        other = table.take(worse[columns], axis=1)
        shared = area(np.maximum(one[:2], other[:2]), np.minimum(one[2:4], other[2:4]))
        with np.errstate(all="ignore"):
            over = shared / (one[4] + other[4] - shared) > iou_threshold
        return rows[over], columns[over]

    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        block = np.delete(block, beats(kept, block)[1])
        alive = [True] * len(block)
        # The pairs come by falling score of their first box, whose own fate is therefore settled.
        for better, worse in zip(*(places.tolist() for places in beats(block, block)), strict=True):
            if alive[better]:
                alive[worse] = False
        kept = np.concatenate([kept, block[np.array(alive, bool)]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def iou_table(
    boxes: np.ndarray, others: np.ndarray, extra_pixel: int = 0, crowds: np.ndarray | bool = False
) -> np.ndarray:
    """Boxes x others. With a crowd, the overlap is a share of the box alone."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.maximum(high - low + extra_pixel, 0).prod(axis=-1)

    boxes = boxes.astype(np.float64)[:, None]
    shared = area(np.maximum(boxes[..., :2], others[:, :2]), np.minimum(boxes[..., 2:], others[:, 2:]))
    own = area(boxes[..., :2], boxes[..., 2:])
    return shared / np.maximum(np.where(crowds, own, own + area(others[:, :2], others[:, 2:]) - shared), 1e-12)
