"""DETR: logits whose last class is "no object", and centred boxes as fractions of the tensor."""

from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._score.heads.head import Detections, Head, ImageFrame, corners, shaped
from fastbin._score.predictions import ModelOutput
from fastbin._store.tensors import TensorFile


class Detr(Head):
    numbering = "id"
    needs_record = False

    def choose_outputs(self) -> list[ModelOutput]:
        return self.first_outputs("logits", "boxes")

    def detect(self, batch: TensorFile, frames: list[ImageFrame]) -> Iterator[Detections]:
        logit_output, box_output = self.outputs
        all_boxes = shaped(box_output, batch, box_output.rows(batch), -1, 4)
        all_logits = shaped(logit_output, batch, logit_output.rows(batch), all_boxes.shape[1], -1)
        if all_logits.shape[2] < 2 or all_boxes.min() < 0 or all_boxes.max() > 1:
            raise FastbinError(
                f"{box_output.path(batch)} does not hold boxes from 0 to 1 after their logits",
                "check --head, and that the model gives the logits first",
            )
        for frame, logits, centred in zip(frames, all_logits, all_boxes, strict=True):
            weights = np.exp(logits - logits.max(axis=1, keepdims=True))
            shares = weights[:, :-1] / weights.sum(axis=1, keepdims=True)
            labels = shares.argmax(axis=1)
            scores = shares.max(axis=1)
            kept = scores > self.min_score
            boxes = frame.to_image(corners(centred[kept]) * (frame.geometry.size * 2))
            yield Detections(boxes, labels[kept], scores[kept])
