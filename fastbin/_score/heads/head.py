"""What all heads share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.annotations import Annotations
from fastbin._score.detector_options import NUMBERINGS, DetectorMetric
from fastbin._score.heads.frames import ImageFrames
from fastbin._score.numbering import Numberings
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._store.tensors import TensorFile

# A box in fractions may reach over the edge, but not this far.
LARGEST_FRACTION = 2


class Detections(NamedTuple):
    boxes: np.ndarray  # x1, y1, x2, y2 in the image's pixels.
    labels: np.ndarray  # As the model numbers them.
    scores: np.ndarray
    masks: list[dict[str, Any]] | None = None  # In COCO's run-length code.
    keypoints: np.ndarray | None = None  # Boxes x keypoints x (x, y, confidence).

    def where(self, wanted: np.ndarray) -> "Detections":
        masks = self.masks and [self.masks[index] for index in np.flatnonzero(wanted)]
        keypoints = None if self.keypoints is None else self.keypoints[wanted]
        return Detections(self.boxes[wanted], self.labels[wanted], self.scores[wanted], masks, keypoints)

    @property
    def xywh(self) -> np.ndarray:
        return np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]])


@dataclass
class Head(ABC):
    #: How such a model may number the categories.
    numberings: ClassVar[tuple[str, ...]] = NUMBERINGS
    needs_record: ClassVar[bool] = True
    #: The values of --box-units that it takes.
    box_units: ClassVar[tuple[str, ...]] = ("tensor", "image", "fractions", "unpadded-fractions", "yx-fractions")
    #: What it gives besides boxes: "mask" or "keypoints".
    extra: ClassVar[str | None] = None
    #: Whether a mask's size class goes by its own area, and not by its box's.
    has_mask_areas: ClassVar[bool] = False
    #: Of NMS; None for a head that has none.
    default_iou_threshold: ClassVar[float | None] = None
    default_min_score: ClassVar[float] = -np.inf

    results: Predictions
    metric: DetectorMetric
    truth: Annotations
    frames: ImageFrames
    readings: Numberings
    with_masks: bool

    def __post_init__(self) -> None:
        metric = self.metric
        name = f"the head {metric.head}" if metric.head else "--postprocess"
        if self.needs_record and not self.results.inputs.record:
            raise RefusedError(
                f"{self.results.folder.path} does not record how its images were resized, which {name} must undo",
                "give their tensor folder with --inputs",
            )
        if metric.overlap is not None and self.default_iou_threshold is None:
            raise RefusedError(f"{name} has no NMS", "leave out --overlap")
        if metric.box_units and metric.box_units not in self.box_units:
            raise RefusedError(f"{name} has no boxes in {metric.box_units}", f"give {' or '.join(self.box_units)}")
        self.min_score = self.default_min_score if metric.min_score is None else metric.min_score
        self.iou_threshold = (self.default_iou_threshold or 1) if metric.overlap is None else metric.overlap
        self.classes = metric.num_classes
        self.units = metric.box_units or ""
        self.outputs: list[ModelOutput] = []
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Chooses `outputs`, and settles `units` and, if the outputs show it, `classes`. Refuses what stays open."""

    @abstractmethod
    def detect(self, batch: TensorFile) -> Iterator[Detections]: ...

    def labels(self, batch: TensorFile) -> Iterator[np.ndarray]:
        return (found.labels for found in self.detect(batch))

    def found_classes(self, classes: int) -> None:
        if self.classes not in (None, classes):
            raise RefusedError(
                f"the outputs in {self.results.folder.path} have {classes:,} classes, not {self.classes:,}",
                "leave out --num-classes",
            )
        self.classes = classes

    def available_outputs(self) -> list[ModelOutput]:
        """All, or those from --output on."""
        first = self.results.options.output or 0
        numbers = [number for number in self.results.folder.outputs if number >= first]
        return [ModelOutput(self.results, number) for number in numbers] or [self.results.only_output()]

    def first_outputs(self, *meanings: str) -> list[ModelOutput]:
        outputs = self.available_outputs()
        if len(outputs) < len(meanings):
            raise RefusedError(
                f"{self.results.folder.path} has {len(outputs)} output(s) to use, and this head reads "
                f"{', '.join(meanings)}",
                "check --head",
            )
        pairs = zip(outputs, meanings, strict=False)
        return [output if meaning == "labels" else of_floats(output) for output, meaning in pairs]


def of_floats(output: ModelOutput) -> ModelOutput:
    """Scores from 0 to 1 rule out the integers."""
    return output.narrowed(lambda dtype, _: np.dtype(dtype).kind == "f")


def refuse_zeros(output: ModelOutput, batch: TensorFile, slot: int, values: np.ndarray, scores: np.ndarray) -> None:
    """Zeros may fill up an image's rows, but not those of all its detections."""
    if scores.max(initial=0) > 0 and not values.any():
        output.refuse_zeros(batch, slot)


def are_fractions(boxes: Iterable[np.ndarray]) -> bool:
    """Whether there are boxes, and none could be in pixels. It reads no further than to the first that could."""
    largest = 0.0
    for each in boxes:
        if (largest := max(largest, each.max(initial=0))) > LARGEST_FRACTION:
            return False
    return largest > 0


def shaped(output: ModelOutput, batch: TensorFile, rows: np.ndarray, *shape: int) -> np.ndarray:
    """The rows with this shape per image, in which one axis may be -1. Axes that the rows have must agree."""
    known = abs(int(np.prod(shape)))
    wanted = [rows[0].size // max(known, 1) if axis < 0 else axis for axis in shape]
    own = [axis for axis in rows.shape[1:] if axis != 1]
    if np.prod(wanted) != rows[0].size or (rows.size and len(own) > 1 and own != [a for a in wanted if a != 1]):
        found = "x".join(map(str, rows.shape[1:]))
        needed = "x".join("N" if axis < 0 else str(axis) for axis in shape)
        raise FastbinError(
            f"{output.path(batch)} has {found} {output.dtype} values per image, and this head needs {needed}",
            "check --head and --dtype",
        )
    return rows.reshape(len(rows), *wanted)


def read_labels(output: ModelOutput, batch: TensorFile, scores: ModelOutput, count: int) -> np.ndarray:
    """`count` class numbers per image. The file has as much padding as that of the scores."""
    slots = scores.slots_in(batch) if output.results.batch_size > 1 else 1
    return output.class_numbers(batch, slots * count).reshape(slots, count)[: len(batch.samples)]


def corners(centred: np.ndarray) -> np.ndarray:
    """From centre, width and height."""
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])
