"""Detection and instance masks: COCO's twelve metrics, from hotcoco, which is fed a few images at a time."""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.annotations import Annotations, CocoEntry
from fastbin._score.drawing import ImagesToDraw, draw_detections
from fastbin._score.heads import HEADS
from fastbin._score.heads.head import Detections, Head, ImageFrame
from fastbin._score.metrics import MetricTable
from fastbin._score.predictions import Predictions
from fastbin._sources.sample import Sample
from fastbin._steps.step import Geometry
from fastbin._store.tensors import TensorFile
from fastbin._system.files import is_stream, replacing

_KINDS = {"box": "bbox", "mask": "segm"}
_IMAGES_PER_UPDATE = 32
_DRAWN_SCORE = 0.3


def evaluate_detections(
    results: Predictions,
    *,
    annotations: PathLike,
    head: str,
    numbering: str | None = None,
    min_score: float | None = None,
    overlap: float | None = None,
    detections: PathLike | None = None,
    draw: PathLike | None = None,
    images: PathLike | None = None,
) -> MetricTable:
    truth = Annotations(Path(annotations))
    detector = _Detector(_head(results, head, len(truth.categories), min_score, overlap), truth, numbering)
    if results.images < len(truth):
        results.parts.append(f"{results.images:,} of the {len(truth):,} images in {annotations}")
    if detector.head.gives_masks and not truth.have_masks:
        logging.getLogger("fastbin").warning("%s has no segmentations, so only the boxes are scored", annotations)
    evaluation = _Evaluation(truth, masks=detector.head.gives_masks and truth.have_masks)
    to_draw = ImagesToDraw(Path(draw), results, images) if draw else None
    count = 0
    with _json_list(detections, truth.path) as write:
        for batch, found_in_batch in results.map(detector.detect):
            for sample, found in zip(batch.samples, found_in_batch, strict=True):
                image = detector.images[sample.name]
                evaluation.add(image, found)
                count += len(found.scores)
                if write:
                    write(_as_coco(image, found))
                if to_draw:
                    to_draw.offer(sample, _mistakes(_confident(found), truth.objects(image)), found)
        metrics = evaluation.metrics()
    if to_draw:
        names = {category["id"]: category["name"] for category in truth.categories}

        def paint(sample: Sample, found: Detections, photograph: Any) -> Any:
            objects = truth.objects(detector.images[sample.name])
            shown = _confident(found)
            masks = map(hotcoco.mask.decode, shown.masks or ())
            return draw_detections(photograph, shown, masks, [one["bbox"] for one in objects], names)

        to_draw.draw(paint)
    return results.report(**metrics, detections=count, head=head, **detector.head.outputs[0].describe())


def _head(results: Predictions, name: str, classes: int, min_score: float | None, overlap: float | None) -> Head:
    if name not in HEADS:
        raise RefusedError(f"there is no head {name!r}", f"choose one of {', '.join(HEADS)}")
    kind = HEADS[name]
    if kind.needs_record and not results.inputs.record:
        raise RefusedError(
            f"{results.folder.path} does not record how its images were resized, which the head {name} must undo",
            "give their tensor folder with --inputs",
        )
    if overlap is not None and kind.default_iou_threshold is None:
        raise RefusedError(f"the head {name} has no NMS", "leave out --overlap")
    min_score = kind.default_min_score if min_score is None else min_score
    return kind(results, classes, min_score, (kind.default_iou_threshold or 1) if overlap is None else overlap)


class _Detector:
    """A head's detections, with the annotation file's category ids for labels."""

    def __init__(self, head: Head, truth: Annotations, numbering: str | None) -> None:
        self.head = head
        self._truth = truth
        self._numbering = str(head.numbering if numbering is None else numbering)
        if self._numbering not in ("0", "1", "id"):
            raise RefusedError(f"the numbering is {numbering!r}", "it must be 0, 1 or id")
        self._ids = np.array([category["id"] for category in truth.categories])
        self.images: dict[str, CocoEntry] = {}
        owners: dict[int, Sample] = {}
        for sample in head.results.samples:
            image = self.images[sample.name] = truth.image_of(sample)
            if (owner := owners.setdefault(image["id"], sample)) is not sample:
                raise RefusedError(
                    f"{owner.name} and {sample.name} are both image {image['id']} of {truth.path}",
                    "convert each image once",
                )

    def detect(self, batch: TensorFile) -> list[Detections]:
        frames = []
        for sample in batch.samples:
            size = self.images[sample.name]["width"], self.images[sample.name]["height"]
            frames.append(ImageFrame(*size, self.head.results.inputs.geometry(sample) or Geometry(*size)))
        return [self._with_ids(batch, found) for found in self.head.detect(batch, frames)]

    def _with_ids(self, batch: TensorFile, found: Detections) -> Detections:
        if self._numbering == "id":  # Such models also have outputs for the ids that COCO leaves unused.
            return _chosen(found, np.isin(found.labels, self._ids))
        places = found.labels - int(self._numbering)
        if (outside := (places < 0) | (places >= len(self._ids))).any():
            raise FastbinError(
                f"{self.head.outputs[0].path(batch)} has a box with the label {found.labels[outside][0]}, and "
                f"{self._truth.path} has {len(self._ids)} categories, counted from {self._numbering}",
                "say how the model counts with --numbering 0, 1 or id",
            )
        return found._replace(labels=self._ids[places])


class _Evaluation:
    """hotcoco keeps only each detection's score and matches, so boxes and masks can be let go."""

    def __init__(self, truth: Annotations, masks: bool) -> None:
        self._truth = truth
        self._waiting = list[tuple[CocoEntry, Detections]]()
        keys = ("box", "mask") if masks else ("box",)
        self._streams = {key: hotcoco.StreamingEval(truth.categories, _KINDS[key]) for key in keys}

    def add(self, image: CocoEntry, found: Detections) -> None:
        self._waiting.append((image, found))
        if len(self._waiting) == _IMAGES_PER_UPDATE:
            self._update()

    def _update(self) -> None:
        images = [image for image, _ in self._waiting]
        objects = [one for image in images for one in self._truth.objects(image)]
        table = np.vstack(
            [
                np.column_stack([np.full(len(one.scores), image["id"]), _xywh(one.boxes), one.scores, one.labels])
                for image, one in self._waiting
            ]
        ).astype(np.float64)
        masks: list[Any] = [mask for _, found in self._waiting for mask in found.masks or ()]
        try:
            for key, stream in self._streams.items():
                stream.update(images, objects, table, segmentation=masks if key == "mask" else None)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise FastbinError(
                f"{self._truth.path}: the annotations from {images[0]['file_name']} to {images[-1]['file_name']} "
                f"cannot be scored ({error})",
                "correct them",
            ) from None
        self._waiting.clear()

    def metrics(self) -> dict[str, list[float]]:
        if self._waiting:
            self._update()
        metrics = {}
        for key, stream in self._streams.items():
            evaluation = stream.finalize()
            evaluation.accumulate()
            evaluation.summary_lines()
            metrics[key] = [float(metric) for metric in evaluation.stats[:12]]
        return metrics


def _xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _chosen(found: Detections, wanted: np.ndarray) -> Detections:
    masks = found.masks and [found.masks[index] for index in np.flatnonzero(wanted)]
    return Detections(found.boxes[wanted], found.labels[wanted], found.scores[wanted], masks)


def _confident(found: Detections) -> Detections:
    return _chosen(found, found.scores >= _DRAWN_SCORE)


def _mistakes(found: Detections, objects: list[CocoEntry]) -> int:
    """The objects that no detection of their category half covers, and the detections that cover none."""
    crowds = np.array([one["iscrowd"] for one in objects], bool)
    hits = np.zeros((len(found.scores), len(objects)), bool)
    if hits.size:
        hits = hotcoco.mask.bbox_iou(_xywh(found.boxes), [one["bbox"] for one in objects], crowds) >= 0.5
        hits &= found.labels[:, None] == [one["category_id"] for one in objects]
    return int(np.count_nonzero(~hits.any(axis=0) & ~crowds) + np.count_nonzero(~hits.any(axis=1)))


def _as_coco(image: CocoEntry, found: Detections) -> Iterator[CocoEntry]:
    columns = found.labels.tolist(), _xywh(found.boxes).tolist(), found.scores.tolist()
    for index, (label, box, score) in enumerate(zip(*columns, strict=True)):
        entry = {"image_id": image["id"], "category_id": label, "bbox": box, "score": score}
        if found.masks:
            entry["segmentation"] = found.masks[index] | {"counts": found.masks[index]["counts"].decode()}
        yield entry


@contextlib.contextmanager
def _json_list(path: PathLike | None, annotations: Path) -> Iterator[Callable[[Iterator[CocoEntry]], None] | None]:
    """Writes entries as they come. The file appears only when it is whole."""
    if path is None:
        yield None
        return
    if os.path.exists(path) and annotations.samefile(path):
        raise RefusedError(f"{path} holds the annotations", "give --detections another name")
    target = contextlib.nullcontext(Path(path)) if is_stream(Path(path)) else replacing(Path(path))
    with target as partial, open(partial, "ab") as file:
        separator = b""

        def write(entries: Iterator[CocoEntry]) -> None:
            nonlocal separator
            for entry in entries:
                file.write(separator + json.dumps(entry).encode())
                separator = b",\n"

        file.write(b"[")
        yield write
        file.write(b"]\n")
