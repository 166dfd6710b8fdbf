"""Semantic segmentation: intersection over union per class, counted over all images."""

import math
from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.record import option
from fastbin._options.values import (
    FOLDER,
    SHAPE,
    choice,
    parsed,
)
from fastbin._score.drawing import DrawingMetric, ImagesToDraw, draw_classes
from fastbin._score.masks import MaskFolder, read_mask
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._sources.sample import Sample
from fastbin._steps.step import Geometry
from fastbin._store.tensors import TensorFile

_MAX_CLASSES = 1 << 16


class _Judged(NamedTuple):
    """Class numbers on the mask's pixels, and which of those count."""

    predicted: np.ndarray
    truth: np.ndarray
    counted: np.ndarray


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

    masks: PathLike = option(FOLDER, "palette, grey or 16-bit masks, named as the images", required=True)
    ignore: Sequence[int] = option(
        parsed(_ids, "ID[,ID]"), "ids that do not count, or none (default: 255)", default=(255,), action="extend"
    )
    shape: Sequence[int] | None = option(SHAPE, "one image's output, such as 21,65,65, if not of the tensor's size")
    layout: str = option(choice("chw", "hwc"), "where the output has its classes (default: chw)", default="chw")

    def measure(self, *results: Predictions) -> MetricTable:
        return _miou(results[0], self)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        yield from (f"  class {label}: IoU {iou:.4f}" for label, iou in enumerate(table["iou"]) if iou is not None)
        yield read_from(table)


def _miou(results: Predictions, metric: Miou) -> MetricTable:
    results.inputs.require_whole_images("miou")
    masks = metric.masks
    if metric.shape and len(metric.shape) > 3:
        raise RefusedError("the shape is that of a batch", "give one image's, such as 21,65,65 or 512,512")
    folder = MaskFolder(Path(masks), results.samples)
    if results.images < len(folder):
        results.parts.append(f"{results.images:,} of the {len(folder):,} masks in {masks}")
    ignored = list(metric.ignore)
    reader = _PlaneReader(results.only_output(largest=True), folder, ignored, metric.shape, metric.layout)
    to_draw = ImagesToDraw(Path(metric.draw), results, metric.images) if metric.draw else None
    # Per class: the pixels that are right, that are predicted, and that are true.
    totals = np.zeros((3, 0), np.int64)
    for batch, all_counts in results.map(lambda batch: [_count(judged) for judged in reader.judge(batch)]):
        for slot, (sample, counts) in enumerate(zip(batch.samples, all_counts, strict=True)):
            totals = np.pad(totals, ((0, 0), (0, max(counts.shape[1] - totals.shape[1], 0))))
            totals[:, : counts.shape[1]] += counts
            if to_draw:
                to_draw.offer(sample, 1 - counts[0].sum() / max(counts[2].sum(), 1), (batch, slot))
    right, predicted, true = totals
    if not true.any():
        raise RefusedError(f"every pixel of the masks in {masks} is ignored", "check --ignore")
    for _, (batch, slot), photograph, path in to_draw.pages() if to_draw else ():
        draw_classes(photograph, *reader.judge(batch)[slot]).save(path)
    unions = (predicted + true - right).tolist()
    # An ignored class that the model predicts is a mistake for the true class, and has no metric of its own.
    per_class = [
        int(right[label]) / union if union and label not in ignored else None for label, union in enumerate(unions)
    ]
    return results.report(
        miou=float(np.mean([iou for iou in per_class if iou is not None])),
        pixel_accuracy=float(right.sum() / true.sum()),
        iou=per_class,
        output=reader.output.number,
        dtype=reader.dtype,
    )


def _count(judged: _Judged) -> np.ndarray:
    predicted = judged.predicted[judged.counted]
    truth = judged.truth[judged.counted]
    classes = int(max(predicted.max(initial=0), truth.max(initial=0))) + 1
    return np.array([np.bincount(ids, minlength=classes) for ids in (truth[predicted == truth], predicted, truth)])


class _PlaneReader:
    def __init__(
        self, output: ModelOutput, masks: MaskFolder, ignored: list[int], shape: Sequence[int] | None, layout: str
    ) -> None:
        self.output = output
        self._masks = masks
        self._ignored = ignored
        self._shape = shape
        self._layout = layout
        self._inputs = output.results.inputs
        usual = output.usual
        at = self._geometry(usual.samples[0], read_mask(masks.path_of(usual.samples[0])))
        # Bytes are the one type that content does not betray, but size does.
        if output.raw and not output.results.dtype and output.usual_bytes == math.prod(shape or at.size) * usual.slots:
            self.output = ModelOutput(output.results, output.number, "uint8")
        self.dtype = self.output.dtype
        self._plane_count = len(self._planes(usual, self.output.rows(usual, same_size=False)[0], at))

    def _geometry(self, sample: Sample, mask: np.ndarray) -> Geometry:
        """From the mask's pixels to the tensor's."""
        size = mask.shape[::-1]
        recorded = self._inputs.geometry(sample)
        if recorded and size == sample.size:
            return recorded
        if recorded and sample.size and size != recorded.size:
            raise FastbinError(
                f"{self._masks.path_of(sample)} is {size[0]}x{size[1]}, and its image is {sample.size[0]}x"
                f"{sample.size[1]}",
                "give masks of the images' size, or of the tensors'",
            )
        return Geometry(*size)

    def judge(self, batch: TensorFile) -> list[_Judged]:
        judged = []
        for sample, row in zip(batch.samples, self.output.rows(batch, same_size=False), strict=True):
            truth = read_mask(self._masks.path_of(sample))
            at = self._geometry(sample, truth)
            planes = self._planes(batch, row, at)
            if len(planes) != self._plane_count:
                raise FastbinError(
                    f"{self.output.path(batch)} has {len(planes)} plane(s) per image instead of {self._plane_count}, "
                    f"going by {self.output.path(self.output.usual).name}",
                    "run the model on its input again",
                )
            predicted, seen = _on_mask(planes, at, truth.shape)
            counted = seen & ~np.isin(truth, self._ignored)
            classes = len(planes) if len(planes) > 1 else _MAX_CLASSES
            if len(strays := truth[counted & ((truth >= classes) | (truth < 0))]):
                raise FastbinError(
                    f"{self._masks.path_of(sample)} holds the id {strays[0]}, and the model has {classes:,} classes",
                    "add it to --ignore, or give masks of the ids that the model was trained on",
                )
            judged.append(_Judged(predicted, truth, counted))
        return judged

    def _planes(self, batch: TensorFile, row: np.ndarray, at: Geometry) -> np.ndarray:
        """A plane of scores per class, or one plane of class numbers."""
        path = self.output.path(batch)
        whole = (at.height, at.width)
        shape = self._shape or (row.shape if row.ndim > 1 else (-1, *whole) if self._layout == "chw" else (*whole, -1))
        try:
            planes = row.reshape(shape)
            planes = (
                planes[None] if planes.ndim == 2 else planes if self._layout == "chw" else planes.transpose(2, 0, 1)
            )
            if planes.ndim != 3 or not planes.size:
                raise ValueError
        except ValueError:
            raise FastbinError(
                f"{path} has {row.size:,} {self.dtype} values per image, which are no planes of "
                f"{'x'.join(map(str, self._shape or whole))}",
                "give the output's --shape, such as 21,65,65, and its --dtype, or run the model on its input again",
            ) from None
        if len(planes) > 1:
            return planes.astype(np.float32, copy=False)
        if planes.min() < 0 or planes.max() >= _MAX_CLASSES or (planes != planes.astype(np.uint16)).any():
            raise FastbinError(f"{path} holds one plane, but not of class numbers", "check --shape and --dtype")
        return planes.astype(np.uint16)


def _on_mask(planes: np.ndarray, at: Geometry, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The class of each of the mask's pixels, and which of them the model saw.

    Each plane is stretched to the tensor, loses its padding, and is stretched to the part of the mask that it covers.
    """
    rows, target_rows = _spans(at.scale_y, at.offset_y, shape[0], at.height)
    columns, target_columns = _spans(at.scale_x, at.offset_x, shape[1], at.width)
    predicted = np.zeros(shape, np.uint16)
    seen = np.zeros(shape, bool)
    window = predicted[target_rows, target_columns]
    seen[target_rows, target_columns] = True
    way = cv2.INTER_LINEAR if len(planes) > 1 else cv2.INTER_NEAREST_EXACT

    def stretched(plane: np.ndarray) -> np.ndarray:
        cut = cv2.resize(plane, at.size, interpolation=way)[rows, columns]
        return cv2.resize(cut[:, ::-1] if at.scale_x < 0 else cut, window.shape[::-1], interpolation=way)

    best = stretched(planes[0])
    if len(planes) == 1:
        window[:] = best
    for label, plane in enumerate(map(stretched, planes[1:]), 1):
        window[plane > best] = label
        np.maximum(best, plane, out=best)
    return predicted, seen


def _spans(scale: float, offset: float, mask_length: int, tensor_length: int) -> tuple[slice, slice]:
    """Along one axis: the part of the tensor that shows the image, and the part of the mask that it shows."""
    start, stop = np.clip(sorted((round(offset), round(offset + scale * mask_length))), 0, tensor_length).tolist()
    low, high = np.clip(sorted(round((edge - offset) / scale) for edge in (start, stop)), 0, mask_length).tolist()
    low = min(low, mask_length - 1)
    return slice(start, stop), slice(low, max(high, low + 1))
