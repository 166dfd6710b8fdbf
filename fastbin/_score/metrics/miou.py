"""Semantic segmentation: intersection over union per class, counted over all images."""

import math
from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import show_shape
from fastbin._options.record import option
from fastbin._options.values import FOLDER, NUMBER, OFFSET, SHAPE, SWITCH, choice, parsed
from fastbin._score.class_planes import MAX_CLASSES, PlaneForm, answer_planes, on_mask, settled
from fastbin._score.drawing import DrawingMetric, ImagesToDraw
from fastbin._score.image_scores import ImageScores
from fastbin._score.joining import Canvas, WholeImages, are_proportional
from fastbin._score.mask_ids import PREDICTED, RIGHT, TRUE, MaskIds, pixel_counts
from fastbin._score.masks import MaskTensors, open_masks
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.panels import draw_classes
from fastbin._score.postprocess import FUNCTION, Postprocessor
from fastbin._score.predictions import Predictions
from fastbin._sources.sample import Sample
from fastbin._steps.spec import Size
from fastbin._store.tensors import TensorFile

_PROBED_IMAGES = 8
_WANTED = "a map of class numbers, or scores with the classes first, in the shape of the tensor or of the mask"


def _ids(text: str) -> list[int]:
    try:
        return [] if text in ("none", "") else [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not 'none' or ids such as 0,255") from None


@dataclass(frozen=True, kw_only=True)
class Miou(DrawingMetric):
    """semantic segmentation: IoU per class, its mean, and pixel accuracy"""

    heading = Metric.heading
    keys = ("miou", "pixel_accuracy")
    example = "--inputs bins --masks SegmentationClass"

    masks: PathLike = option(FOLDER, "masks with the images' names, or the folder that --mask-out wrote", required=True)
    ignore: Sequence[int] | None = option(
        parsed(_ids, "ID[,ID]"), "ids to ignore, or none (default: 255)", action="extend"
    )
    label_offset: int | None = option(OFFSET, "added to each id to give its class; -1 if 0 is unlabelled, as in ADE20K")
    shape: Sequence[int] | None = option(
        SHAPE, "one image's output shape, such as 21,65,65, if not at the tensor's size"
    )
    layout: str | None = option(choice("chw", "hwc"), "whether the output has its classes first or last")
    threshold: float | None = option(NUMBER, "for a single score map: higher values are class 1")
    stretch: bool = option(SWITCH, "without --inputs: each image was resized to fill its tensor", default=False)
    postprocess: Any = option(FUNCTION, "a function from a sample's outputs and the sample to its class map or scores")

    def measure(self, *results: Predictions) -> MetricTable:
        if self.shape and len(self.shape) > 3:
            raise RefusedError("the shape is that of a batch", "give one image's, such as 21,65,65 or 512,512")
        return _Segmentation(results[0], self).measure()

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        yield from (f"  class {label}: IoU {iou:.4f}" for label, iou in enumerate(table["iou"]) if iou is not None)
        yield read_from(table, f"ids shifted by {table['label_offset']}" if table["label_offset"] else "")


class _Tile(NamedTuple):
    origin: str  # For messages.
    values: np.ndarray


class _Judged(NamedTuple):
    image: Sample
    origin: str
    classes: int | None  # None for an output of class numbers.
    counts: np.ndarray
    stray: int | None  # A true class that the model does not have.
    any_white: bool
    picture: Any


class _Segmentation:
    def __init__(self, results: Predictions, metric: Miou) -> None:
        self._results = results
        self._metric = metric
        self._images = WholeImages(results, "miou")
        self._masks = open_masks(Path(metric.masks), results, self._images)
        all_ids = map(self._masks.ids, self._images.images)
        self._ids = MaskIds(Path(metric.masks), all_ids, metric.ignore, metric.label_offset)
        self._form = PlaneForm(metric.shape, metric.layout, metric.threshold)
        self._function = Postprocessor(metric.postprocess, results) if metric.postprocess else None
        if not self._function:
            self._open_output()

    def _open_output(self) -> None:
        output = self._results.only_output(largest=True)
        image = output.usual.samples[0]
        canvas = self._images.canvas(image) or self._masks.read(image)[1]
        pixels = math.prod(canvas.tile) if canvas else self._masks.ids(image).size
        shape = self._metric.shape
        self._output = output.narrowed(lambda _, count: count == math.prod(shape) if shape else count % pixels == 0)
        # A plane of zeros may be an image that is all background, but several are no model's scores.
        axes = shape or self._output.shape or (self._output.width // pixels, pixels, pixels)
        self._are_scores = sum(side > 1 for side in axes) > 2

    def _read(self, batch: TensorFile) -> list[_Tile]:
        if self._function:
            return self._function.of(batch, self._answer, _WANTED)
        rows = self._output.rows(batch, same_size=False, nonzero=self._are_scores)
        return [_Tile(str(self._output.path(batch)), row) for row in rows]

    def _answer(self, answer: Any, sample: Sample) -> _Tile:
        return _Tile(f"the function's result for {sample.name}", answer_planes(answer))

    def measure(self) -> MetricTable:
        metric = self._metric
        to_draw = ImagesToDraw(metric.draw, self._results, metric.images, [metric.masks]) if metric.draw else None
        totals = np.zeros((5, 0), np.int64)
        first = strayed = None
        any_white = False
        kept: list[tuple[Sample, np.ndarray]] = []
        for place, judged in enumerate(self._images.map(self._read, self._judge)):
            first = first or judged
            if judged.classes != first.classes:
                raise _unlike(judged.origin, judged.classes or 1, first.origin, first.classes or 1)
            strayed = strayed or (None if judged.stray is None else judged)
            if strayed and place >= _PROBED_IMAGES:  # By now, a wrong shape would have shown as the cause.
                break
            counts = judged.counts
            totals = np.pad(totals, ((0, 0), (0, max(counts.shape[1] - totals.shape[1], 0))))
            totals[:, : counts.shape[1]] += counts
            any_white |= judged.any_white
            if self._results.wants_image_scores:
                kept.append((judged.image, _present(counts)))
                self._results.so_far = self._mean_iou(totals)
            if to_draw:
                to_draw.offer(judged.image, 1 - counts[RIGHT].sum() / max(counts[TRUE].sum(), 1), judged.picture)
        assert first
        if strayed and strayed.stray is not None:
            raise self._ids.stray(self._masks.path_of(strayed.image), strayed.stray, first.classes or MAX_CLASSES)
        self._ids.check(totals, first.classes, any_white)
        if to_draw:
            to_draw.draw(draw_classes)
        if kept:
            self._results.image_scores = self._image_scores(kept, totals.shape[1])
        return self._report(totals)

    def _image_scores(self, kept: list[tuple[Sample, np.ndarray]], classes: int) -> ImageScores:
        images, parts = zip(*kept, strict=True)
        owners = np.arange(len(parts)).repeat([part.shape[1] for part in parts])
        columns = np.hstack(parts)

        def of_subset(taken: np.ndarray) -> float:
            *counts, labels = columns[:, taken[owners]]
            return self._mean_iou(np.array([np.bincount(labels, row, classes) for row in counts]))

        shares = np.array([part[RIGHT].sum() / max(part[TRUE].sum(), 1) for part in parts])
        return ImageScores(
            images, shares, lambda at: f"pixel accuracy {shares[at]:.4f}", lambda subsets: list(map(of_subset, subsets))
        )

    def _mean_iou(self, totals: np.ndarray) -> float:
        ious = [iou for iou in self._ious(totals) if iou is not None]
        return float(np.mean(ious)) if ious else math.nan

    def _ious(self, totals: np.ndarray) -> list[float | None]:
        unions = (totals[PREDICTED] + totals[TRUE] - totals[RIGHT]).tolist()
        # An ignored class that the model predicts is a mistake for the true class, and has no IoU of its own.
        return [
            int(totals[RIGHT, label]) / union if union and label - self._ids.offset not in self._ids.ignored else None
            for label, union in enumerate(unions)
        ]

    def _report(self, totals: np.ndarray) -> MetricTable:
        return self._images.report(
            miou=self._mean_iou(totals),
            pixel_accuracy=float(totals[RIGHT].sum() / totals[TRUE].sum()),
            iou=self._ious(totals),
            label_offset=self._ids.offset,
            **({} if self._function else self._output.describe()),
        )

    def _judge(self, place: int, image: Sample, tiles: list[_Tile]) -> _Judged:
        ids, known = self._masks.read(image)
        size = ids.shape[1], ids.shape[0]
        planes = [self._planes(tile, known.tile if known else size, place < _PROBED_IMAGES) for tile in tiles]
        for tile, each in zip(tiles, planes, strict=True):
            if len(each) != len(planes[0]):
                raise _unlike(tile.origin, len(each), tiles[0].origin, len(planes[0]))
        canvas = self._canvas(known, size, planes[0], tiles[0].origin)
        threshold = self._metric.threshold
        predicted, seen = on_mask(planes, canvas, size, threshold)
        classes = 2 if threshold is not None else len(planes[0]) if len(planes[0]) > 1 else None
        predicted = predicted if classes else self._ids.foreground(predicted)
        truth, counted = self._ids.classes(ids, classes)
        counted &= seen
        strays = counted & ((truth >= (classes or MAX_CLASSES)) | (truth < 0))
        counted &= ~strays
        view = self._images.canvas(image) if isinstance(self._masks, MaskTensors) else None
        return _Judged(
            image,
            tiles[0].origin,
            classes,
            pixel_counts(predicted[counted], truth[counted]),
            int(truth[strays].max()) if strays.any() else None,
            bool((ids[seen] == 255).any()),
            (predicted, truth, counted, view) if self._metric.draw else None,
        )

    def _planes(self, tile: _Tile, size: Size, probed: bool) -> np.ndarray:
        if self._function:
            return self._form.typed(tile.values, tile.origin)
        readings = self._form.readings(tile.values, size, tile.origin)
        planes = settled(readings, tile.origin) if probed else next(iter(readings.values()))
        return self._form.typed(planes, tile.origin)

    def _canvas(self, known: Canvas | None, mask: Size, planes: np.ndarray, origin: str) -> Canvas:
        """Where the planes lie on the mask."""
        own = planes.shape[2], planes.shape[1]
        if self._function and known and own == mask != known.tile and not self._images.tiled:
            return Canvas.of_size(mask)  # The function has undone the geometry itself.
        if self._function and known and not are_proportional(own, known.tile):
            raise FastbinError(
                f"{origin} is {show_shape(planes.shape)}, and the tensor's maps are {show_shape(known.tile[::-1])}",
                f"it must return {_WANTED}",
            )
        if not known and not self._metric.stretch and not are_proportional(own, mask):
            raise RefusedError(
                f"{origin} has maps of {show_shape(own)} for a mask of {show_shape(mask)}, and no recipe says "
                "whether the image was stretched, padded or cropped",
                "give --inputs with a folder that a recipe of steps made, or --stretch if it was stretched",
            )
        return known or Canvas.of_size(mask)


def _present(counts: np.ndarray) -> np.ndarray:
    """The columns of the classes that an image has, with the class as a last row."""
    labels = np.flatnonzero(counts.any(axis=0))
    return np.vstack([counts[:, labels], labels])


def _unlike(origin: str, planes: int, other: str, others: int) -> FastbinError:
    return FastbinError(
        f"{origin} has {planes} map(s) per image, and {other} has {others}", "run the model on their inputs again"
    )
