"""YOLOv5 and YOLOv8 as Ultralytics exports and validates them: an output of centred boxes and class scores."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.heads.frames import ImageFrame
from fastbin._score.heads.head import LARGEST_FRACTION, Detections, Head, are_fractions, corners, of_floats, shaped
from fastbin._score.heads.nms import nms
from fastbin._store.tensors import TensorFile

_CANDIDATES = 30_000
_KEPT = 300
_ABOVE_SCORES = 1.01
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_PROBED_BATCHES = 8


class YoloV8(Head):
    numberings = ("0", "sorted-0", "id-1", "coco")  # It has no background class.
    box_units = ("tensor", "fractions")
    default_min_score = 0.001
    default_iou_threshold = 0.7
    #: The values of an anchor before its class scores.
    before_classes: ClassVar[int] = 4
    anchors_per_cell: ClassVar[int] = 1
    #: Those after them, such as mask coefficients.
    after_classes = 0

    def prepare(self) -> None:
        self.outputs = self.outputs or [of_floats(self.results.only_output())]
        self._same_size = len({batch.shape[1:] for batch in self.results.batches}) == 1
        self.classes = self.classes or self._only_class_count()
        self._width = self._width_for(self.classes)
        boxes = (self._anchors(batch)[..., :4] for batch in self.results.batches)
        self.units = self.units or ("fractions" if are_fractions(boxes) else "tensor")

    def _width_for(self, classes: int) -> int:
        return self.before_classes + classes + self.after_classes

    def by_anchor(self, batch: TensorFile, rows: np.ndarray, width: int) -> np.ndarray:
        """Images x anchors x values, of which the first four are the box."""
        return shaped(self.outputs[0], batch, rows, width, -1).swapaxes(1, 2)

    def class_scores(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The anchors that may pass the lowest score, and their score for each class."""
        table = anchors[:, 4 : self._width - self.after_classes]
        passing = np.flatnonzero(table.max(axis=1) > self.min_score)
        return passing, table[passing]

    def _has_scores(self, anchors: np.ndarray) -> bool:
        """A wrong width or layout puts coordinates where the scores should be."""
        scores = anchors[..., 4 : anchors.shape[-1] - self.after_classes]
        return bool(scores.size and scores.min() >= 1 - _ABOVE_SCORES and scores.max() <= _ABOVE_SCORES)

    def _cuts(self, batch: TensorFile, row: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each number of classes that one image's values allow, with its anchors."""
        small = [width for width in range(1, math.isqrt(row.size) + 1) if row.size % width == 0]
        for width in sorted({*small, *(row.size // each for each in small)}):
            if (classes := width - self._width_for(0)) < 1:
                continue
            try:
                anchors = self.by_anchor(batch, row[None], width)[0]
            except FastbinError:  # Its known shape is another.
                continue
            in_pixels = anchors[:, :4].max(axis=0) > LARGEST_FRACTION
            if in_pixels.all() == in_pixels.any() and self._has_scores(anchors):
                yield classes, anchors

    def _only_class_count(self) -> int:
        """A raw file has no shape, so it must show where the boxes end and the scores begin."""
        for batch in self.results.batches[:_PROBED_BATCHES]:
            if (row := self.outputs[0].rows(batch, self._same_size, nonzero=True)[0]).any():  # With --allow-zeros.
                break
        cuts = dict(self._cuts(batch, row))
        if not cuts:
            raise FastbinError(
                f"{self.outputs[0].path(batch)} does not hold boxes with scores from 0 to 1, for any number of classes",
                "check --head, or read another layout with --postprocess MODULE:NAME",
            )
        width, height = self.frames.of(batch)[0].geometry.size
        cells = {sum(math.ceil(width / step) * math.ceil(height / step) for step in each) for each in _STRIDES}
        on_grid = [count for count, anchors in cuts.items() if len(anchors) / self.anchors_per_cell in cells]
        # The last anchor's height is the last value that can be above 1, so this leaves no doubt.
        exact = [count for count, anchors in cuts.items() if anchors[-1, 3] > _ABOVE_SCORES]
        listed = [count for count in cuts if self.readings.fits(count)]
        # In fractions, any cut gives values from 0 to 1, so the annotations' count proves nothing alone.
        in_pixels = [count for count in listed if cuts[count][:, :4].max() > LARGEST_FRACTION]
        both = [count for count in on_grid if count in listed]
        for left in (exact, both, on_grid + listed if on_grid else in_pixels, list(cuts)):
            if len(left) == 1:
                return left[0]
        likely = sorted({*on_grid, *listed}) or list(cuts)[:8]
        raise RefusedError(
            f"{self.outputs[0].path(batch)} has {row.size:,} values per image, so the number of classes is unclear",
            f"give {' or '.join(f'--num-classes {count}' for count in likely)}, or the model's own number",
        )

    def _anchors(self, batch: TensorFile) -> np.ndarray:
        anchors = self.by_anchor(batch, self.outputs[0].rows(batch, self._same_size, nonzero=True), self._width)
        if not self._has_scores(anchors):
            raise FastbinError(
                f"{self.outputs[0].path(batch)}, read as {anchors.shape[1]:,} boxes of {self.classes} classes, has "
                "scores outside 0 to 1",
                "check --head and --num-classes",
            )
        return anchors

    def survivors(self, batch: TensorFile) -> Iterator[tuple[ImageFrame, Detections, np.ndarray, np.ndarray]]:
        """For each image: its frame, its detections, their boxes in the tensor, and their values after the scores."""
        for frame, anchors in zip(self.frames.of(batch), self._anchors(batch), strict=True):
            passing, table = self.class_scores(anchors)
            rows, labels = np.nonzero(table > self.min_score)
            scores = table[rows, labels]
            best = np.argsort(-scores, kind="stable")[:_CANDIDATES]
            chosen = passing[rows[best]]
            boxes = frame.in_tensor(corners(anchors[chosen, :4]), self.units)
            kept = nms(boxes, labels[best], scores[best], self.iou_threshold, _KEPT)
            found = Detections(frame.clip(frame.to_image(boxes[kept])), labels[best[kept]], scores[best[kept]])
            yield frame, found, boxes[kept], anchors[chosen[kept], self._width - self.after_classes :]

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        return (found for _, found, _, _ in self.survivors(batch))


class YoloV5(YoloV8):
    default_iou_threshold = 0.6
    before_classes = 5
    anchors_per_cell = 3

    def by_anchor(self, batch: TensorFile, rows: np.ndarray, width: int) -> np.ndarray:
        return shaped(self.outputs[0], batch, rows, -1, width)

    def class_scores(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passing = np.flatnonzero(anchors[:, 4] > self.min_score)
        return passing, anchors[passing, 5:] * anchors[passing, 4:5]
