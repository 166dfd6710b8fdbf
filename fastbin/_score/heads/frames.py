"""Where each image lies in its tensor, and the way back for boxes and points."""

import functools
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.annotations import Annotations, CocoEntry
from fastbin._score.predictions import Predictions
from fastbin._sources.sample import Sample
from fastbin._steps.step import Geometry
from fastbin._store.results import ResultFolder
from fastbin._store.second_inputs import CONSTANT, MASKS, read_second_inputs, unpadded_part
from fastbin._store.tensors import JobFolder, TensorFile


class ImageFrame(NamedTuple):
    width: int
    height: int
    geometry: Geometry
    unpadded: tuple[int, int, int, int]  # Left, top, right and bottom of the image in its tensor.

    def in_tensor(self, boxes: np.ndarray, units: str) -> np.ndarray:
        """Corner boxes in the tensor's pixels."""
        if units == "tensor":
            return boxes
        if units == "tensor-over-scale":  # The image's pixels, but with any padding or crop before the image.
            return boxes * ((abs(self.geometry.scale_x), self.geometry.scale_y) * 2)
        if units == "unpadded-fractions":
            left, top, right, bottom = self.unpadded
            return boxes * ((right - left, bottom - top) * 2) + (left, top) * 2
        return (boxes[:, [1, 0, 3, 2]] if units == "yx-fractions" else boxes) * (self.geometry.size * 2)

    def to_image(self, boxes: np.ndarray, units: str = "tensor") -> np.ndarray:
        if units == "image":
            return boxes if self.geometry.scale_x > 0 else boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (self.width, 0) * 2
        boxes = self.points_to_image(self.in_tensor(boxes, units).reshape(-1, 2)).reshape(-1, 4)
        return boxes if self.geometry.scale_x > 0 else boxes[:, [2, 1, 0, 3]]

    def points_to_image(self, points: np.ndarray) -> np.ndarray:
        at = self.geometry
        return (points - (at.offset_x, at.offset_y)) / (at.scale_x, at.scale_y)

    def clip(self, boxes: np.ndarray) -> np.ndarray:
        return boxes.clip(0, np.array([self.width, self.height] * 2, boxes.dtype))


class ImageFrames:
    """The samples joined to their annotated images."""

    def __init__(self, results: Predictions, truth: Annotations) -> None:
        self._results = results
        self.images: dict[str, CocoEntry] = {}
        owners: dict[int, Sample] = {}
        for sample in results.samples:
            image = self.images[sample.name] = truth.image_of(sample)
            if (owner := owners.setdefault(image["id"], sample)) is not sample:
                raise RefusedError(
                    f"{owner.name} and {sample.name} are both {image['file_name']} of {truth.path}",
                    "convert each image once",
                )

    def of(self, batch: TensorFile) -> list[ImageFrame]:
        return list(map(self.frame, batch.samples))

    def frame(self, sample: Sample) -> ImageFrame:
        size = self.images[sample.name]["width"], self.images[sample.name]["height"]
        inputs = self._results.inputs
        if inputs.record and (geometry := inputs.geometry(sample)):
            return ImageFrame(*size, geometry, unpadded_part(sample, inputs.record.recipe.steps))
        return ImageFrame(*size, Geometry(*size), (0, 0, *size))

    @functools.cached_property
    def given(self) -> frozenset[str] | None:
        """The kinds of geometry input that the model had. None if that is unknown."""
        return geometry_given(self._results.folder, self._results.inputs.record)

    def units_of_fractions(self) -> str:
        """A model that is told where the padding is gives fractions of the rest."""
        frames = map(self.frame, self._results.samples)
        if all(frame.unpadded == (0, 0, *frame.geometry.size) for frame in frames):
            return "fractions"
        if self.given is None:
            raise RefusedError(
                f"the tensors of {self._results.inputs.origin} are padded, and nothing records whether the model had "
                "their pixel mask, which decides what its boxes are fractions of",
                "give --box-units unpadded-fractions if it had the true mask, or --box-units fractions if it had none "
                "or a mask of ones",
            )
        return "unpadded-fractions" if self.given & MASKS else "fractions"


def geometry_given(results: ResultFolder, inputs: JobFolder | None) -> frozenset[str] | None:
    """The kinds of geometry input that the model was given, such as "mask". None if nothing records that.

    Another tool's model is taken to have had those that `convert` wrote together with its tensors.
    """
    if results.record is None:
        found = read_second_inputs(inputs.path) if inputs else None
    elif "command" in results.record.runner:
        found = None
    else:
        found = results.second_inputs()
        if found is None and results.record.runner.get("list of constants"):  # From an earlier release.
            return frozenset()
    if found is None or not all(found.values()):
        return None
    return frozenset(kinds[0] for kinds in found.values()) - {CONSTANT}
