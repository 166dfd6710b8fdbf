"""Finished detections, as corner boxes in the tensor's pixels. Their number may vary from image to image."""

from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._score.heads.head import Detections, Head, ImageFrame, read_labels, shaped
from fastbin._score.predictions import ModelOutput
from fastbin._store.tensors import TensorFile

_LAYOUTS = (("boxes with score and label",), ("boxes with score", "labels"), ("boxes", "labels", "scores"))


class Boxes(Head):
    numbering = "0"
    needs_record = False
    default_min_score = 0.0  # Fixed-size outputs are filled up with rows of zeros.

    def choose_outputs(self) -> list[ModelOutput]:
        first = self.results.options.output or 0
        available = sum(number >= first for number in self.results.folder.outputs)
        return self.first_outputs(*_LAYOUTS[min(max(available, 1), 3) - 1])

    def detect(self, batch: TensorFile, frames: list[ImageFrame]) -> Iterator[Detections]:
        first = self.outputs[0]
        last = self.outputs[-1]
        tables = shaped(first, batch, first.rows(batch, same_size=False), -1, 7 - len(self.outputs))
        count = tables.shape[1]
        if len(self.outputs) == 1:
            all_labels = tables[..., 5].astype(np.int64)
            if (all_labels != tables[..., 5]).any():
                raise FastbinError(
                    f"{first.path(batch)}: its rows are not x1, y1, x2, y2, score, label", "check --head"
                )
        else:
            all_labels = read_labels(self.outputs[1], batch, first, count)
        separate = len(self.outputs) == 3
        all_scores = shaped(last, batch, last.rows(batch, same_size=False), count) if separate else tables[..., 4]
        for frame, table, labels, scores in zip(frames, tables, all_labels, all_scores, strict=True):
            kept = scores > self.min_score
            yield Detections(frame.clip(frame.to_image(table[kept, :4])), labels[kept], scores[kept])
