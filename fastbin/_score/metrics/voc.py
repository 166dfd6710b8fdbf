"""Detection by PASCAL VOC's rule: each class's AP at an IoU of 0.5, over all points and over eleven."""

import collections
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.annotations import Annotations, CocoEntry, corners_of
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
        return detector.run(_Matches(detector.truth))

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        for name, precision in table["ap"].items():
            if precision is not None:
                yield f"  {name}: AP {precision:.4f}, 11-point {table['ap_11_point'][name]:.4f}"
        yield read_from(table, f"{table['detections']:,} detections")


class _Matches:
    """Keeps nine bytes of each detection: its score, its image, and whether it found an object."""

    def __init__(self, truth: Annotations) -> None:
        self._truth = truth
        self._ids: list[int] = []  # Of the images.
        self._objects = {category["id"]: array("i") for category in truth.categories}  # Each one's image.
        self._images = {category["id"]: array("i") for category in truth.categories}
        self._scores = {category["id"]: array("f") for category in truth.categories}
        self._hits = {category["id"]: bytearray() for category in truth.categories}

    def add(self, image: CocoEntry, found: "Detections") -> None:
        from fastbin._score.heads.nms import iou_table

        objects = self._truth.objects(image)
        ignored = [one["iscrowd"] or one.get("difficult") for one in objects]
        place = len(self._ids)
        self._ids.append(image["id"])
        for one, skip in zip(objects, ignored, strict=True):
            if not skip and one["category_id"] in self._objects:
                self._objects[one["category_id"]].append(place)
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
                self._images[label].append(place)
                self._hits[label].append(index not in taken)
                taken.add(index)

    def metrics(self) -> MetricTable:
        if not any(self._objects.values()):
            raise RefusedError(f"{self._truth.path} has no objects to find in these images", "check --annotations")
        names = collections.Counter(category["name"] for category in self._truth.categories)
        everything = np.ones(len(self._ids), bool)
        table: MetricTable = {"ap": {}, "ap_11_point": {}}
        for category in self._truth.categories:
            name = category["name"] if names[category["name"]] == 1 else f"{category['name']} ({category['id']})"
            table["ap"][name], table["ap_11_point"][name] = next(self._average_precisions(category["id"], [everything]))
        means = {f"m{key}": float(np.mean([ap for ap in aps.values() if ap is not None])) for key, aps in table.items()}
        return means | table

    def of_subsets(self, subsets: list[np.ndarray]) -> list[float]:
        by_class = ([ap for ap, _ in self._average_precisions(category, subsets)] for category in self._objects)
        known = ([ap for ap in aps if ap is not None] for aps in zip(*by_class, strict=True))
        return [float(np.mean(aps)) if aps else np.nan for aps in known]

    def _average_precisions(
        self, category: int, subsets: list[np.ndarray]
    ) -> Iterator[tuple[float, float] | tuple[None, None]]:
        """On each of these masks of the images. Equal scores rank by their images' ids, whatever the files' order."""
        images = np.asarray(self._images[category])
        order = np.lexsort((np.array(self._ids)[images], -np.asarray(self._scores[category])))
        found = np.frombuffer(self._hits[category], bool)[order]
        for taken in subsets:
            objects = np.count_nonzero(taken[np.asarray(self._objects[category])])
            yield _average_precision(found[taken[images[order]]], int(objects)) if objects else (None, None)


def _average_precision(found: np.ndarray, objects: int) -> tuple[float, float]:
    """Over all points and over eleven. `found` tells of each detection, from the best down, whether it is right."""
    ranks = np.flatnonzero(found) + 1
    hits = np.arange(1, len(ranks) + 1)
    # At each hit: the best precision at its recall or a higher one.
    precisions = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    at_steps = np.append(precisions, 0)[np.searchsorted(hits / objects, _RECALLS)]
    return float(precisions.sum() / objects), float(at_steps.mean())
