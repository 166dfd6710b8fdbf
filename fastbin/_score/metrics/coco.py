"""Detection, instance masks and pose: COCO's metrics."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastbin._base.errors import RefusedError, missing_extra
from fastbin._options.record import option
from fastbin._options.values import number, parsed
from fastbin._score.detector_options import DetectorMetric
from fastbin._score.metrics import MetricTable, read_from
from fastbin._score.predictions import Predictions

_COLUMNS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
_KEYPOINT_COLUMNS = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")
_COCO_KEYPOINTS = 17


def _sigmas(text: str) -> list[float]:
    return [number(word) for word in text.split(",")]


@dataclass(frozen=True, kw_only=True)
class Coco(DetectorMetric):
    """detection and instance masks: COCO's twelve metrics"""

    keys = ("box", "mask", "keypoints")
    example = "--inputs bins --annotations instances_val2017.json --head yolov8"

    sigmas: Sequence[float] | None = option(
        parsed(_sigmas, "X,X,..."), "the OKS sigmas, for keypoints other than COCO's 17"
    )

    def measure(self, *results: Predictions) -> MetricTable:
        try:
            from fastbin._score.coco_evaluation import CocoEvaluation
        except ImportError as error:
            raise missing_extra("score", error) from None
        from fastbin._score.detection import DetectionReader

        results[0].inputs.require_whole_images("coco")
        detector = DetectionReader(results[0], self, with_masks=True)
        truth = detector.truth
        extra = detector.head.extra
        if extra == "mask" and not truth.have_masks:
            logging.getLogger("fastbin").warning("%s has no segmentations, so only the boxes are scored", truth.path)
            extra = None
        if extra == "keypoints":
            self._check_sigmas(truth.keypoints)
        keys = ["box", extra] if extra else ["box"]
        evaluation = CocoEvaluation(truth, keys, detector.head.has_mask_areas, self.sigmas)
        return detector.run(evaluation)

    def _check_sigmas(self, keypoints: int) -> None:
        if (len(self.sigmas) if self.sigmas else _COCO_KEYPOINTS) != keypoints or min(self.sigmas or [1]) <= 0:
            raise RefusedError(
                f"{self.annotations} has {keypoints} keypoints per object, and OKS needs a sigma above 0 for each",
                f"give {keypoints} with --sigmas; Ultralytics takes {1 / keypoints:.6g} for each",
            )

    def lines(self, table: MetricTable) -> Iterator[str]:
        kinds = list(filter(table.__contains__, self.keys))
        width = max(4, *map(len, kinds))
        for kind in kinds:
            if kind != "mask":
                yield " " * width + "".join(f"{name:>7}" for name in (_COLUMNS if kind == "box" else _KEYPOINT_COLUMNS))
            yield kind.ljust(width) + "".join(f"{value:7.4f}" if value >= 0 else f"{'-':>7}" for value in table[kind])
        yield read_from(table, f"{table['detections']:,} detections")
