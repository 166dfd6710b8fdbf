"""YOLOv5 and YOLOv8 as Ultralytics exports and validates them: one output of centred boxes and class scores."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._score.heads.head import Detections, Head, ImageFrame, corners, shaped
from fastbin._score.heads.nms import nms
from fastbin._score.predictions import ModelOutput
from fastbin._store.tensors import TensorFile

_CANDIDATES = 30_000
_KEPT = 300


class _Yolo(Head):
    numbering = "0"
    default_min_score = 0.001

    def choose_outputs(self) -> list[ModelOutput]:
        return [self.results.only_output()]

    @abstractmethod
    def anchors(self, batch: TensorFile) -> np.ndarray:
        """Images x anchors x values, of which the first four are the box."""

    @abstractmethod
    def class_scores(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that may pass the lowest score, each with a score per class."""

    def detect(self, batch: TensorFile, frames: list[ImageFrame]) -> Iterator[Detections]:
        for frame, anchors in zip(frames, self.anchors(batch), strict=True):
            # ResultOptions with the wrong width or layout puts coordinates where the scores should be.
            if anchors[:, 4:].min() < -0.01 or anchors[:, 4:].max() > 1.01:
                raise FastbinError(
                    f"{self.outputs[0].path(batch)}, read as {len(anchors):,} boxes of {self.classes} classes, has "
                    "scores outside 0 to 1",
                    "check --head, and that the annotations list the model's categories",
                )
            centred, table = self.class_scores(anchors)
            rows, labels = np.nonzero(table > self.min_score)
            scores = table[rows, labels]
            best = np.argsort(-scores, kind="stable")[:_CANDIDATES]
            boxes = corners(centred[rows[best]])
            labels = labels[best]
            scores = scores[best]
            kept = nms(boxes, labels, scores, self.iou_threshold, _KEPT)
            yield Detections(frame.clip(frame.to_image(boxes[kept])), labels[kept], scores[kept])


class YoloV5(_Yolo):
    default_iou_threshold = 0.6

    def anchors(self, batch: TensorFile) -> np.ndarray:
        return shaped(self.outputs[0], batch, self.outputs[0].rows(batch), -1, 5 + self.classes)

    def class_scores(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        objects = anchors[anchors[:, 4] > self.min_score]
        return objects[:, :4], objects[:, 5:] * objects[:, 4:5]


class YoloV8(_Yolo):
    default_iou_threshold = 0.7

    def anchors(self, batch: TensorFile) -> np.ndarray:
        return shaped(self.outputs[0], batch, self.outputs[0].rows(batch), 4 + self.classes, -1).swapaxes(1, 2)

    def class_scores(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        objects = anchors[anchors[:, 4:].max(axis=1) > self.min_score]
        return objects[:, :4], objects[:, 4:]
