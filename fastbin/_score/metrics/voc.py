"""Detection by PASCAL VOC's rule: each class's AP at an IoU of 0.5, over all points and over eleven."""

import collections
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.annotations import Annotations, CocoEntry
from fastbin._score.detector_options import DetectorMetric
from fastbin._score.metrics import MetricTable, read_from
from fastbin._score.predictions import Predictions

if TYPE_CHECKING:
    from fastbin._score.heads.head import Detections

_IOU_THRESHOLD = 0.5
# As NumPy steps them, and so all the Python ports of VOC's code: 0.30000000000000004, and not 0.3.
_RECALLS = np.arange(11) * 0.1


@dataclass(frozen=True, kw_only=True)
class Voc(DetectorMetric):
    """detection: PASCAL VOC's mAP, over all points and over eleven"""

    keys = ("map", "map_11_point")
    example = "--inputs bins --annotations VOC2007/Annotations --head boxes"

    def measure(self, *results: Predictions) -> MetricTable:
        from fastbin._score.detection import DetectionReader

        results[0].inputs.require_whole_images("voc")
        detector = DetectionReader(results[0], self, with_masks=False)
        matches = _Matches(detector.truth)
        return detector.run(matches.add, matches.metrics)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        for name, precision in table["ap"].items():
            if precision is not None:
                yield f"  {name}: AP {precision:.4f}, 11-point {table['ap_11_point'][name]:.4f}"
        yield read_from(table, f"{table['detections']:,} detections")


class _Matches:
    """Keeps five bytes of each detection: its score, and whether it found an object."""

    def __init__(self, truth: Annotations) -> None:
        self._truth = truth
        self._objects = collections.Counter[int]()
        self._scores = {category["id"]: array("f") for category in truth.categories}
        self._hits = {category["id"]: bytearray() for category in truth.categories}

    def add(self, image: CocoEntry, found: "Detections") -> None:
        from fastbin._score.detection import corners_of
        from fastbin._score.heads.nms import iou_table

        objects = self._truth.objects(image)
        ignored = [one["iscrowd"] or one.get("difficult") for one in objects]
        self._objects.update(one["category_id"] for one, skip in zip(objects, ignored, strict=True) if not skip)
        # VOC's corners are pixels that belong to the box, and not its edges.
        boxes = corners_of(objects) - ((0, 0, 1, 1) if self._truth.form == "voc" else 0)
        overlaps = iou_table(found.boxes, boxes, extra_pixel=1)
        overlaps *= found.labels[:, None] == np.array([one["category_id"] for one in objects])
        # Each detection goes to its nearest object, even if that is taken and another is free.
        nearest = np.column_stack([overlaps, np.full(len(overlaps), _IOU_THRESHOLD)]).argmax(axis=1)
        order = np.argsort(-found.scores, kind="stable")
        taken = {len(objects)}  # That last column stands for no object.
        columns = (each[order].tolist() for each in (found.labels, found.scores, nearest))
        for label, score, index in zip(*columns, strict=True):
            if index == len(objects) or not ignored[index]:
                self._scores[label].append(score)
                self._hits[label].append(index not in taken)
                taken.add(index)

    def metrics(self) -> MetricTable:
        if not self._objects:
            raise RefusedError(f"{self._truth.path} has no objects to find in these images", "check --annotations")
        names = collections.Counter(category["name"] for category in self._truth.categories)
        table: MetricTable = {"ap": {}, "ap_11_point": {}}
        for category in self._truth.categories:
            name = category["name"] if names[category["name"]] == 1 else f"{category['name']} ({category['id']})"
            table["ap"][name], table["ap_11_point"][name] = self._average_precisions(category["id"])
        means = {f"m{key}": float(np.mean([ap for ap in aps.values() if ap is not None])) for key, aps in table.items()}
        return means | table

    def _average_precisions(self, category: int) -> tuple[float | None, float | None]:
        if not (objects := self._objects[category]):
            return None, None
        order = np.argsort(-np.asarray(self._scores[category]), kind="stable")
        ranks = np.flatnonzero(np.frombuffer(self._hits[category], bool)[order]) + 1
        hits = np.arange(1, len(ranks) + 1)
        # At each hit: the best precision at its recall or a higher one.
        precisions = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
        at_steps = np.append(precisions, 0)[np.searchsorted(hits / objects, _RECALLS)]
        return float(precisions.sum() / objects), float(at_steps.mean())
