"""Finished detections, as corner boxes. Their number may vary from image to image."""

from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.heads.frames import ImageFrame
from fastbin._score.heads.head import Detections, Head, are_fractions
from fastbin._score.heads.layouts import layout_of
from fastbin._store.tensors import TensorFile

_IMAGE_SIZES = frozenset({"image-size", "image-size-wh"})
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
