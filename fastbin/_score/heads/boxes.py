"""Finished detections, as corner boxes. Their number may vary from image to image."""

import collections
from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.annotations import corners_of
from fastbin._score.heads.frames import ImageFrame
from fastbin._score.heads.head import Detections, Head, are_fractions, corners
from fastbin._score.heads.layouts import layout_of
from fastbin._score.heads.nms import iou_table
from fastbin._store.tensors import TensorFile

_IMAGE_SIZES = frozenset({"image-size", "image-size-wh"})
_IMAGE_PIXELS = "corners in the image's pixels"
_PROBED_BATCHES = 32
_PROBED_BOXES = 20
_PIXEL_FLAGS = (
    "give --box-units image if the model was given each image's size or scale, and --box-units tensor if it was not"
)


class Boxes(Head):
    needs_record = False
    default_min_score = 0.0  # Fixed-size outputs are filled up with rows of zeros.

    def prepare(self) -> None:
        self._layout = layout_of(self.available_outputs())
        self.outputs = [self._layout.outputs[self._layout.form.partition("b")[0].count(" ")]]
        self.settle_units()
        if self._layout.is_paddles and self._may_be_in_image and self.results.inputs.record:
            raise RefusedError(
                f"{self.results.folder.path} has Paddle's rows, and nothing records the scale that the model was given",
                _PIXEL_FLAGS,
            )
        self.require_one_reading()

    def require_one_reading(self) -> None:
        """Other forms of boxes can pass for corners in the tensor. Only the true one lies on the objects."""
        hits: collections.Counter[str] = collections.Counter()
        objects = 0
        for batch in self.results.batches[:_PROBED_BATCHES]:
            for sample, found in zip(batch.samples, self.kept(batch), strict=True):
                true = corners_of(self.truth.objects(self.frames.images[sample.name]))
                objects += len(true)
                best = found.boxes[np.argsort(-found.scores)[:_PROBED_BOXES]]
                for form, boxes in self._readings(best, self.frames.frame(sample)):
                    hits[form] += int((iou_table(boxes, true) >= 0.75).any(axis=0).sum())
        ((form, most),) = hits.most_common(1)
        if most >= max(2 * hits[""] + 3, objects / 5):
            raise RefusedError(
                f"the boxes in {self.results.folder.path} fit {most:,} of the first {objects:,} objects as {form}, "
                f"and {hits['']:,} as x1, y1, x2, y2 with --box-units {self.units}",
                _PIXEL_FLAGS if form == _IMAGE_PIXELS else "turn them into corners with --postprocess MODULE:NAME",
            )

    def _readings(self, boxes: np.ndarray, frame: ImageFrame) -> Iterator[tuple[str, np.ndarray]]:
        """As corners in the image. The usual reading has no name."""
        forms = {
            "": boxes,
            "x, y, width, height": np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            "centres and sizes": corners(boxes),
            "y1, x1, y2, x2": boxes[:, [1, 0, 3, 2]],
        }
        yield from ((form, frame.to_image(each, self.units)) for form, each in forms.items())
        if self._may_be_in_image:
            yield _IMAGE_PIXELS, frame.to_image(boxes, "image")

    def settle_units(self) -> None:
        given = self.frames.given
        self._may_be_in_image = not self.units and given is None
        if self.units:
            return
        if are_fractions(found.boxes for batch in self.results.batches for found in self.kept(batch)):
            self.units = self.units_of_fractions()
        elif given and given & _IMAGE_SIZES:  # Such a model maps its boxes back by itself.
            self.units = "image"
        else:
            self.units = "tensor-over-scale" if given and "scale" in given else "tensor"

    def units_of_fractions(self) -> str:
        raise RefusedError(
            f"the boxes in {self.results.folder.path} are fractions, which models give in more than one order",
            "give --box-units fractions for x1, y1, x2, y2 of the tensor, --box-units yx-fractions for y1, x1, y2, x2 "
            "(TensorFlow), or --box-units unpadded-fractions for x1, y1, x2, y2 of the tensor without its padding",
        )

    def read(self, batch: TensorFile) -> Iterator[Detections]:
        """With the boxes as the model gives them."""
        return self._layout.read(batch)

    def kept(self, batch: TensorFile) -> Iterator[Detections]:
        return (found.where(found.scores > self.min_score) for found in self.read(batch))

    def labels(self, batch: TensorFile) -> Iterator[np.ndarray]:
        return (found.labels for found in self.kept(batch))

    def in_image(self, batch: TensorFile, boxes: np.ndarray, frame: ImageFrame) -> np.ndarray:
        if self._may_be_in_image and self.units == "tensor":
            beyond_tensor = (boxes[:, :2] + boxes[:, 2:]) / 2 > np.multiply(frame.geometry.size, 1.05)
            if beyond_tensor.any() and (boxes[:, 2:] <= (frame.width + 1, frame.height + 1)).all():
                raise RefusedError(
                    f"{self.outputs[0].path(batch)} has boxes that are outside the tensor and inside the image",
                    _PIXEL_FLAGS,
                )
        return frame.to_image(boxes, self.units)

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        for frame, found in zip(self.frames.of(batch), self.kept(batch), strict=True):
            yield found._replace(boxes=frame.clip(self.in_image(batch, found.boxes, frame)))
