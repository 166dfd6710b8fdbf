"""Detection and instance masks: COCO's twelve metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastbin._base.checks import PathLike
from fastbin._base.errors import missing_extra
from fastbin._options.record import ValueKind, option
from fastbin._options.values import (
    FILE,
    FRACTION,
    NUMBER,
    TEXT,
)
from fastbin._score.drawing import DrawingMetric
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.predictions import Predictions

_COLUMNS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
_NUMBERING = ValueKind(lambda _, value: str(value), choices=("0", "1", "id"))


@dataclass(frozen=True, kw_only=True)
class Coco(DrawingMetric):
    """detection and instance masks: COCO's twelve metrics"""

    heading = Metric.heading
    keys = ("box", "mask")
    example = "--inputs bins --annotations instances_val2017.json --head yolov8"

    annotations: PathLike = option(FILE, "such as instances_val2017.json", metavar="JSON", required=True)
    head: str = option(TEXT, "the model's kind: retinamask, yolov5, yolov8, detr or boxes", required=True)
    numbering: str | None = option(_NUMBERING, "labels are places in the categories from 0 or 1, or their ids")
    min_score: float | None = option(NUMBER, "keep only higher scores (default: the head's)")
    overlap: float | None = option(FRACTION, "the IoU threshold of NMS (default: the head's)")
    detections: PathLike | None = option(FILE, "also write the detections in COCO's result format", metavar="JSON")

    def measure(self, *results: Predictions) -> MetricTable:
        try:
            from fastbin._score.detection import evaluate_detections
        except ImportError as error:
            raise missing_extra("score", error) from None
        results[0].inputs.require_whole_images("coco")
        return evaluate_detections(results[0], **vars(self))

    def lines(self, table: MetricTable) -> Iterator[str]:
        yield " " * 4 + "".join(f"{column:>7}" for column in _COLUMNS)
        for kind in filter(table.__contains__, self.keys):
            yield f"{kind:4}" + "".join(f"{value:7.4f}" if value >= 0 else f"{'-':>7}" for value in table[kind])
        yield read_from(table, f"{table['detections']:,} detections")
