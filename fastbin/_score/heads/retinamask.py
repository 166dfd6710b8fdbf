"""RetinaMask as the ModelZoo scores it: corner boxes, labels from 1, scores and 28x28 mask probabilities."""

from collections.abc import Iterator

import cv2
import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.heads.frames import ImageFrame
from fastbin._score.heads.head import Detections, Head, read_labels, refuse_zeros, shaped
from fastbin._score.heads.masks import encoded
from fastbin._score.heads.nms import nms
from fastbin._store.tensors import TensorFile

_SIDE = 28
_KEPT = 100


class RetinaMaskHead(Head):
    numberings = ("1",)
    box_units = ("tensor",)
    extra = "mask"
    default_iou_threshold = 0.4

    def prepare(self) -> None:
        self.units = "tensor"
        self.outputs = self.first_outputs("boxes", "labels", "scores", "masks")

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        box_output, label_output, score_output, mask_output = self.outputs
        all_scores = shaped(score_output, batch, score_output.rows(batch), -1)
        count = all_scores.shape[1]
        all_boxes = shaped(box_output, batch, box_output.rows(batch), count, 4)
        all_labels = read_labels(label_output, batch, score_output, count)
        all_masks = shaped(mask_output, batch, mask_output.rows(batch), count, _SIDE, _SIDE)
        images = zip(self.frames.of(batch), all_boxes, all_labels, all_scores, all_masks, strict=True)
        for slot, (frame, boxes, labels, scores, masks) in enumerate(images):
            refuse_zeros(box_output, batch, slot, boxes, scores)
            refuse_zeros(mask_output, batch, slot, masks, scores)
            kept = nms(boxes, labels, scores, self.iou_threshold, _KEPT, extra_pixel=1)
            kept = kept[scores[kept] > self.min_score]
            found = frame.clip(boxes[kept] / self._scale(frame))
            codes = encoded(_stretched(masks[kept], found, frame), frame) if self.with_masks else None
            yield Detections(found, labels[kept], scores[kept], codes)

    def _scale(self, frame: ImageFrame) -> float:
        """The long side's scale serves both axes, as in the original, although the short side was truncated."""
        at = frame.geometry
        scale = min(at.width / frame.width, at.height / frame.height)
        shortfalls = (scale - at.scale_x) * frame.width, (scale - at.scale_y) * frame.height
        if at.offset_x or at.offset_y or max(map(abs, shortfalls)) > 1.001:
            raise RefusedError(
                f"the images in {self.results.inputs.origin} are not fitted into the top left corner, as RetinaMask "
                "needs",
                "make the tensors with `fastbin coco`",
            )
        return scale


def _stretched(masks: np.ndarray, boxes: np.ndarray, frame: ImageFrame) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each mask with a rim of zeros, stretched over its box, which grows by that rim."""
    centres = (boxes[:, 2:] + boxes[:, :2]) * 0.5
    halves = (boxes[:, 2:] - boxes[:, :2]) * 0.5 * ((_SIDE + 2) / _SIDE)
    low = centres - halves
    high = centres + halves
    sizes = np.round(np.maximum(high - low + 1, 1)).astype(int)
    origins = np.round(low).astype(int)
    starts = np.maximum(origins, 0)
    ends = np.minimum(np.minimum(np.round(high).astype(int), origins + sizes), (frame.width, frame.height))
    windows = np.hstack([sizes, origins, starts, np.maximum(ends, starts)]).tolist()
    for mask, window in zip(np.pad(masks, ((0, 0), (1, 1), (1, 1))), windows, strict=True):
        width, height, left, top, x0, y0, x1, y1 = window
        yield x0, y0, (cv2.resize(mask, (width, height)) > 0.5)[y0 - top : y1 - top, x0 - left : x1 - left]
