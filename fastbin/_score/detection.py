"""From a detector's results to each image's detections, which are counted, listed and drawn."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.annotations import Annotations, CocoEntry, corners_of
from fastbin._score.detector_options import DetectorMetric
from fastbin._score.drawing import ImagesToDraw, draw_detections
from fastbin._score.heads import HEADS
from fastbin._score.heads.frames import ImageFrames
from fastbin._score.heads.function import FunctionHead
from fastbin._score.heads.head import Detections
from fastbin._score.heads.masks import decoded
from fastbin._score.heads.nms import iou_table
from fastbin._score.image_scores import ImageScores
from fastbin._score.inputs import stem_of
from fastbin._score.metrics import MetricTable
from fastbin._score.numbering import Numberings
from fastbin._score.predictions import Predictions
from fastbin._sources.sample import Sample
from fastbin._store.tensors import TensorFile
from fastbin._system.guard import OutputFile

_DRAWN_SCORE = 0.3


class Matcher(Protocol):
    """A rule by which detections are matched with objects, and counted."""

    def add(self, image: CocoEntry, found: Detections) -> None: ...

    def metrics(self) -> MetricTable: ...

    def of_subsets(self, subsets: list[np.ndarray]) -> list[float]: ...


class DetectionReader:
    """A head whose labels are the annotations' category ids. Making it raises the refusals."""

    def __init__(self, results: Predictions, metric: DetectorMetric, with_masks: bool) -> None:
        if metric.head and metric.head not in HEADS:
            raise RefusedError(f"there is no head {metric.head!r}", f"choose one of {', '.join(HEADS)}")
        self._results = results
        self._metric = metric
        self._count = 0
        self._listing = OutputFile(Path(metric.detections), "detections") if metric.detections else None
        if self._listing:
            self._listing.check(results.options.overwrite, itertools.chain(results.input_files(), self._own_inputs()))
        record = results.inputs.record
        self.truth = truth = Annotations(Path(metric.annotations), record.manifest.source if record else None)
        if results.images < len(truth):
            results.parts.append(f"{results.images:,} of the {len(truth):,} images in {metric.annotations}")
        self._frames = ImageFrames(results, truth)
        readings = Numberings(truth, metric.numbering, results.options.classes)
        kind = HEADS[metric.head] if metric.head else FunctionHead
        self.head = head = kind(results, metric, truth, self._frames, readings, with_masks)
        if head.classes:
            self._numbering = readings.for_classes(head.classes, head.numberings)
        else:
            labels = (each.tolist() for batch in results.batches for each in head.labels(batch))
            self._numbering = readings.for_labels(labels, head.numberings)
        self._to_draw = ImagesToDraw(metric.draw, results, metric.images) if metric.draw else None

    def _own_inputs(self) -> Iterator[PathLike | None]:
        yield (annotations := Path(self._metric.annotations))
        yield getattr(getattr(self._metric.postprocess, "__code__", None), "co_filename", None)
        if record := self._results.inputs.record:
            folder = self._metric.images or record.manifest.source.images
            yield from (Path(folder, sample.image) for sample in self._results.samples)
        # A dataset's label files may lie anywhere, and each is named as its image.
        listing = Path(self._metric.detections or "").resolve()
        if annotations.suffix.lower() != ".json" and listing.suffix.lower() in (".txt", ".xml"):
            yield from (listing for sample in self._results.samples if stem_of(sample.image) == listing.stem)

    def run(self, matcher: Matcher) -> MetricTable:
        mistakes = []
        with _json_list(self._listing) as write:
            for batch, found_in_batch in self._results.map(self._detect):
                for sample, found in zip(batch.samples, found_in_batch, strict=True):
                    image = self._frames.images[sample.name]
                    matcher.add(image, found)
                    self._count += len(found.scores)
                    if write:
                        write(map(self.truth.written_ids, as_coco(image["id"], found)))
                    if self._to_draw or self._results.wants_image_scores:
                        shown = found.where(found.scores >= _DRAWN_SCORE)
                        mistakes.append(_mistakes(shown, self.truth.objects(image)))
                    if self._to_draw:
                        self._to_draw.offer(sample, mistakes[-1], shown)
            metrics = matcher.metrics()
        if self._results.wants_image_scores:
            answer = "{} missed object(s) or false detection(s)".format
            self._results.image_scores = ImageScores(
                self._results.samples, -np.array(mistakes), lambda at: answer(mistakes[at]), matcher.of_subsets
            )
        if self._to_draw:
            self._to_draw.draw(self._paint)
        head = self.head
        read_as = {"head": self._metric.head, "numbering": self._numbering.name, "box_units": head.units}
        return self._results.report(**metrics, detections=self._count, **read_as, **head.outputs[0].describe())

    def _detect(self, batch: TensorFile) -> list[Detections]:
        return [self._with_ids(batch, found) for found in self.head.detect(batch)]

    def _with_ids(self, batch: TensorFile, found: Detections) -> Detections:
        numbering = self._numbering
        labels = found.labels.tolist()
        if not numbering.drops_others and (unknown := set(labels) - numbering.ids.keys()):
            raise FastbinError(
                f"{self.head.outputs[0].path(batch)} has a box with the label {min(unknown)}, which is not one of the "
                f"{len(self.truth.categories)} categories of {self.truth.path} under the numbering {numbering.name}",
                "say how the model counts with --numbering or --classes, and add --num-classes if it has more classes",
            )
        ids = list(map(numbering.ids.get, labels))
        found = found.where(np.array([id is not None for id in ids], bool))
        return found._replace(labels=np.array([id for id in ids if id is not None], np.int64))

    def _paint(self, sample: Sample, found: Detections, photograph: Image.Image) -> Image.Image:
        names = {category["id"]: category["name"] for category in self.truth.categories}
        boxes = [one["bbox"] for one in self.truth.objects(self._frames.images[sample.name])]
        return draw_detections(photograph, found, map(decoded, found.masks or ()), boxes, names)


def _mistakes(found: Detections, objects: list[CocoEntry]) -> int:
    """The objects that no detection of their category half covers, and the detections that cover none."""
    crowds = np.array([one["iscrowd"] for one in objects], bool)
    hits = iou_table(found.boxes, corners_of(objects), crowds=crowds) >= 0.5
    hits &= found.labels[:, None] == np.array([one["category_id"] for one in objects])
    return int(np.count_nonzero(~hits.any(axis=0) & ~crowds) + np.count_nonzero(~hits.any(axis=1)))


def as_coco(image_id: int, found: Detections) -> Iterator[CocoEntry]:
    columns = found.labels.tolist(), found.xywh.tolist(), found.scores.tolist()
    for index, (label, box, score) in enumerate(zip(*columns, strict=True)):
        entry = {"image_id": image_id, "category_id": label, "bbox": box, "score": score}
        if found.masks:
            entry["segmentation"] = found.masks[index] | {"counts": found.masks[index]["counts"].decode()}
        if found.keypoints is not None:
            entry["keypoints"] = found.keypoints[index].ravel().tolist()
        yield entry


@contextlib.contextmanager
def _json_list(output: OutputFile | None) -> Iterator[Callable[[Iterator[CocoEntry]], None] | None]:
    """Writes entries as they come. The file appears only when it is whole."""
    if output is None:
        yield None
        return
    with output.writing() as partial, open(partial, "ab") as file:
        separator = b""

        def write(entries: Iterator[CocoEntry]) -> None:
            nonlocal separator
            for entry in entries:
                file.write(separator + json.dumps(entry).encode())
                separator = b",\n"

        file.write(b"[")
        yield write
        file.write(b"]\n")
