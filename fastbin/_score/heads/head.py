"""What all heads share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._steps.step import Geometry
from fastbin._store.tensors import TensorFile


class ImageFrame(NamedTuple):
    """An image's size, and where it lies in its tensor."""

    width: int
    height: int
    geometry: Geometry

    def to_image(self, boxes: np.ndarray) -> np.ndarray:
        at = self.geometry
        boxes = (boxes - (at.offset_x, at.offset_y) * 2) / ((at.scale_x, at.scale_y) * 2)
        return boxes if at.scale_x > 0 else boxes[:, [2, 1, 0, 3]]

    def clip(self, boxes: np.ndarray) -> np.ndarray:
        return boxes.clip(0, np.array([self.width, self.height] * 2, boxes.dtype))


class Detections(NamedTuple):
    boxes: np.ndarray  # x1, y1, x2, y2 in the image's pixels.
    labels: np.ndarray  # As the model numbers them.
    scores: np.ndarray
    masks: list[dict[str, Any]] | None = None  # In COCO's run-length code.


@dataclass
class Head(ABC):
    #: How the model numbers categories: by their place in the annotation file from "0" or "1", or by their "id".
    numbering: ClassVar[str]
    needs_record: ClassVar[bool] = True
    gives_masks: ClassVar[bool] = False
    #: Of NMS; None for a head that has none.
    default_iou_threshold: ClassVar[float | None] = None
    default_min_score: ClassVar[float] = -np.inf

    results: Predictions
    classes: int
    min_score: float
    iou_threshold: float

    def __post_init__(self) -> None:
        self.outputs = self.choose_outputs()

    @abstractmethod
    def choose_outputs(self) -> list[ModelOutput]: ...

    @abstractmethod
    def detect(self, batch: TensorFile, frames: list[ImageFrame]) -> Iterator[Detections]: ...

    def first_outputs(self, *meanings: str) -> list[ModelOutput]:
        """As many outputs as there are meanings, from the first or from --output on."""
        first = self.results.options.output
        numbers = self.results.folder.outputs
        numbers = [number for number in numbers if first is None or number >= first]
        if len(numbers) < len(meanings):
            raise RefusedError(
                f"{self.results.folder.path} has {len(numbers)} output(s) to use, and this head reads "
                f"{', '.join(meanings)}",
                "check --head",
            )
        return [ModelOutput(self.results, number) for number in numbers[: len(meanings)]]


def shaped(output: ModelOutput, batch: TensorFile, rows: np.ndarray, *shape: int) -> np.ndarray:
    """The rows with this shape per image, in which one axis may be -1."""
    known = abs(int(np.prod(shape)))
    try:
        return rows.reshape(len(rows), *(rows[0].size // max(known, 1) if axis < 0 else axis for axis in shape))
    except ValueError:
        wanted = "x".join("N" if axis < 0 else str(axis) for axis in shape)
        raise FastbinError(
            f"{output.path(batch)} has {rows[0].size:,} {output.dtype} values per image, and this head needs {wanted}",
            "check --head and --dtype, and that the annotations list the model's categories",
        ) from None


def read_labels(output: ModelOutput, batch: TensorFile, scores: ModelOutput, count: int) -> np.ndarray:
    """`count` class numbers per image. The file has as much padding as that of the scores."""
    slots = scores.slots_in(batch) if output.results.batch_size > 1 else 1
    return output.class_numbers(batch, slots * count).reshape(slots, count)[: len(batch.samples)]


def corners(centred: np.ndarray) -> np.ndarray:
    """From centre, width and height."""
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])
