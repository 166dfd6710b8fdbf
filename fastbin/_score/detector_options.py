"""The flags that the metrics of detectors share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.record import ValueKind, option
from fastbin._options.values import COUNT, FILE, FRACTION, NUMBER, TEXT, choice
from fastbin._score.drawing import DrawingMetric
from fastbin._score.metrics import Metric
from fastbin._score.postprocess import FUNCTION

NUMBERINGS = ("0", "1", "sorted-0", "sorted-1", "id", "id-1", "coco")
_NUMBERING = ValueKind(lambda key, value: checks.choice(key, str(value), NUMBERINGS), choices=NUMBERINGS)
_UNITS = choice("tensor", "image", "fractions", "unpadded-fractions", "yx-fractions")


@dataclass(frozen=True, kw_only=True)
class DetectorMetric(DrawingMetric):
    heading = Metric.heading
    numbers_labels = False

    annotations: PathLike = option(
        FILE, "a COCO file, a YOLO dataset (data.yaml or labels folder), or VOC's XML folder", required=True
    )
    head: str | None = option(
        TEXT, "the model's kind: retinamask, yolov5, yolov8, yolov8-seg, yolov8-pose, detr, mmdet-masks or boxes"
    )
    postprocess: str | Callable[..., Any] | None = option(
        FUNCTION, "instead of --head: your function from outputs to boxes"
    )
    numbering: str | None = option(_NUMBERING, "how the model's labels number the categories, if it cannot be inferred")
    num_classes: int | None = option(COUNT, "how many classes the model has, if it cannot be inferred")
    activation: str | None = option(
        choice("softmax", "sigmoid"), "the activation of DETR's logits, if it cannot be inferred"
    )
    box_units: str | None = option(_UNITS, "pixels of the tensor or the image, or fractions, if it cannot be inferred")
    min_score: float | None = option(NUMBER, "keep only higher scores (default: the head's)")
    overlap: float | None = option(FRACTION, "the IoU threshold of NMS (default: the head's)")
    detections: PathLike | None = option(FILE, "also write the detections in COCO's result format", metavar="JSON")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.head is None) == (self.postprocess is None):
            raise RefusedError("exactly one way to decode the boxes is needed", "give either --head or --postprocess")
        if self.activation and self.head != "detr":
            raise RefusedError("only the head detr reads logits", "leave out --activation")
