"""Restoration and super-resolution: each image's PSNR and SSIM against its truth, and their means."""

import heapq
import math
from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import show_shape
from fastbin._options.record import option
from fastbin._options.values import FOLDER, OFFSET, choice, number, parsed
from fastbin._score.drawing import DrawingMetric, ImagesToDraw
from fastbin._score.image_scores import ImageScores
from fastbin._score.joining import WholeImages
from fastbin._score.masks import truth_paths
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.panels import draw_restored
from fastbin._score.postprocess import FUNCTION, Postprocessor
from fastbin._score.predictions import Predictions
from fastbin._score.restored import Overlay, PixelForm, is_luma, overlays, read_truth
from fastbin._sources.sample import Sample
from fastbin._sources.truth_files import CLEAN_IMAGES
from fastbin._store.tensors import TensorFile

_LUMA = {"luma": np.array([65.481, 128.553, 24.966]) / 255, "luma-256": np.array([65.738, 129.057, 25.064]) / 256}
_ROUNDINGS = {
    "round": lambda values: np.rint(values.clip(0, 255)),
    "truncate": lambda values: np.floor(values.clip(0, 255)),
    "clip": lambda values: values.clip(0, 255),
    "none": lambda values: values,
}
_WINDOW = 11
_WORST_IMAGES = 10
_PROBED_IMAGES = 2
_FAR_BETTER = 10  # Decibels.


def _range(text: str) -> tuple[float, ...]:
    limits = tuple(map(number, text.split(",")))
    if len(limits) != 2 or limits[0] >= limits[1]:
        raise ArgumentTypeError(f"{text!r} is not the values of black and white, such as 0,1")
    return limits


@dataclass(frozen=True, kw_only=True)
class Psnr(DrawingMetric):
    """restoration and super-resolution: PSNR and SSIM"""

    heading = Metric.heading
    keys = ("psnr", "ssim")
    example = "--inputs bins --truth HR --space luma --border 4"
    fractions = False

    truth: PathLike = option(FOLDER, "the ground-truth images, with the inputs' names", required=True)
    rounding: str = option(
        choice(*_ROUNDINGS), "how the output is converted to 8 bits (default: round)", default="round"
    )
    space: str = option(choice("rgb", *_LUMA), "the colour space to compare in (default: rgb)", default="rgb")
    border: int = option(OFFSET, "pixels to ignore on each side (default: 0)", default=0)
    range: Sequence[float] | None = option(
        parsed(_range, "LOW,HIGH"), "the output's values for black and white (default: input's)"
    )
    layout: str | None = option(
        choice("chw", "hwc", "cwh"), "the layout of an output of unknown shape (default: the input's)"
    )
    channels: str | None = option(choice("rgb", "bgr"), "the output's channel order (default: the input's)")
    postprocess: Any = option(FUNCTION, "a function from a sample's outputs and the sample to its restored image")

    def measure(self, *results: Predictions) -> MetricTable:
        if self.border < 0:
            raise RefusedError(f"the border is {self.border}", "give 0 or more")
        return _Restoration(results[0], self).measure()

    def lines(self, table: MetricTable) -> Iterator[str]:
        yield f"psnr {table['psnr']:.4f} dB" + (f"  ssim {table['ssim']:.4f}" if "ssim" in table else "")
        yield from ("  {image}: {psnr:.2f} dB".format(**each) for each in table["worst"])
        yield read_from(table, f"space {self.space}, rounding {self.rounding}, border {self.border}")


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    error = np.mean(np.square(first - second))
    return 10 * math.log10(255**2 / error) if error else math.inf


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Of two planes, as Wang et al. define it: a Gaussian window of sigma 1.5, wherever it fits whole."""

    def local_mean(plane: np.ndarray) -> np.ndarray:
        edge = _WINDOW // 2
        return cv2.GaussianBlur(plane, (_WINDOW, _WINDOW), 1.5)[edge:-edge, edge:-edge]

    first_mean = local_mean(first)
    second_mean = local_mean(second)
    product = first_mean * second_mean
    squares = first_mean**2 + second_mean**2
    covariance = local_mean(first * second) - product
    variances = local_mean(first**2 + second**2) - squares
    c1 = (0.01 * 255) ** 2
    c2 = (0.03 * 255) ** 2
    return float(np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))))


class _ImageQuality(NamedTuple):
    image: Sample
    psnr: float
    ssim: float | None  # None for an image smaller than the window.
    picture: Any


class _Restoration:
    def __init__(self, results: Predictions, metric: Psnr) -> None:
        self._results = results
        self._metric = metric
        self._images = WholeImages(results, "psnr")
        self._recipe = self._images.recipe
        self._paths = truth_paths(CLEAN_IMAGES, Path(metric.truth), results, self._images.images)
        self._stated = PixelForm(metric.layout, metric.channels, metric.range)
        self._function = Postprocessor(metric.postprocess, results) if metric.postprocess else None
        if not self._function:
            self._open_output()

    def _open_output(self) -> None:
        output = self._results.only_output(largest=True)
        usual = output.usual.samples[0]
        image = usual if usual.image in self._paths else self._images.images[0]
        height, width = read_truth(self._paths[image.image], self._recipe, grey=False).shape[:2]
        sizes = [math.prod(each.canvas.tile) for each in overlays(self._images.canvas(image), image, (width, height))]
        self._output = output.narrowed(lambda _, count: any(count in (size, 3 * size) for size in sizes))

    def _read(self, batch: TensorFile) -> list[tuple[str, np.ndarray]]:
        if self._function:
            return self._function.of(batch, _answer, "an image in the input's range, or one of uint8")
        return [(str(self._output.path(batch)), row) for row in self._output.rows(batch, same_size=False, nonzero=True)]

    def measure(self) -> MetricTable:
        metric = self._metric
        to_draw = ImagesToDraw(metric.draw, self._results, metric.images, [metric.truth]) if metric.draw else None
        rows: list[dict[str, Any]] = []
        images = []
        total = 0.0
        for judged in self._images.map(self._read, self._judge):
            rows.append({"image": judged.image.name, "psnr": judged.psnr, "ssim": judged.ssim})
            images.append(judged.image)
            total += judged.psnr
            self._results.so_far = total / len(rows)
            if to_draw:
                to_draw.offer(judged.image, 10 ** (-judged.psnr / 10), judged.picture)
        if to_draw:
            to_draw.draw(draw_restored)
        columns: dict[str, Any] = {key: [row[key] for row in rows] for key in metric.keys}
        decibels = np.array(columns["psnr"])
        self._results.image_scores = ImageScores(images, decibels, lambda at: f"{decibels[at]:.2f} dB")
        return self._images.report(
            **{key: float(np.mean(column)) for key, column in columns.items() if None not in column},
            worst=heapq.nsmallest(_WORST_IMAGES, rows, key=lambda row: row["psnr"]),
            **({} if self._function else self._output.describe()),
        )

    def _judge(self, place: int, image: Sample, tiles: list[tuple[str, np.ndarray]]) -> _ImageQuality:
        path = self._paths[image.image]
        truth = read_truth(path, self._recipe, grey=False)
        form = self._stated.filled(self._recipe, tiles[0][1].dtype, tiles[0][0])
        overlay = self._overlay(image, truth, tiles, form)

        def restored_as(form: PixelForm) -> np.ndarray:
            planes: list[Any] = [form.planes(row, overlay.canvas.tile) for _, row in tiles]
            return overlay.image([form.pixels(each, self._recipe) for each in planes])

        restored = restored_as(form)
        if restored.shape[-1] == 1:
            truth = read_truth(path, self._recipe, grey=True)
        truth = truth[overlay.truth]
        ours, theirs = self._compared(restored, truth, path)
        found = psnr(ours, theirs)
        if place < _PROBED_IMAGES:
            rivals = {each: psnr(*self._compared(restored_as(each), truth, path)) for each in self._stated.rivals(form)}
            _check_rivals(tiles[0][0], form, found, rivals)
        planes = zip(*(np.ascontiguousarray(np.moveaxis(each, -1, 0)) for each in (ours, theirs)), strict=True)
        similarity = float(np.mean([ssim(*pair) for pair in planes])) if min(ours.shape[:2]) >= _WINDOW else None
        picture = None
        if self._metric.draw:
            shown = _ROUNDINGS["round"](restored).astype(np.uint8)
            picture = shown, truth, self._images.canvas(image), not overlay.flipped
        return _ImageQuality(image, found, similarity, picture)

    def _overlay(
        self, image: Sample, truth: np.ndarray, tiles: list[tuple[str, np.ndarray]], form: PixelForm
    ) -> Overlay:
        size = truth.shape[1], truth.shape[0]
        canvas = self._images.canvas(image)
        for overlay in overlays(canvas, image, size):
            planes = [form.planes(row, overlay.canvas.tile) for _, row in tiles]
            if all(each is not None for each in planes) and len({row.size for _, row in tiles}) == 1:
                return overlay
        origin, row = min(tiles, key=lambda tile: tile[1].size)
        made_from = f" for an input of {show_shape(canvas.tile)}" if canvas else ""
        raise FastbinError(
            f"{self._paths[image.image]} is {show_shape(size)}, which does not fit {origin}: that has "
            f"{show_shape(row.shape)} values{made_from}",
            "the output must be an image of one or three channels, and the ground truth must have its size without the "
            "padding; crop the ground truth to a multiple of the scale, or run the model on this input again",
        )

    def _compared(self, restored: np.ndarray, truth: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Both after the three switches."""
        metric = self._metric
        border = metric.border
        if min(truth.shape[:2]) <= 2 * border:
            raise RefusedError(f"a border of {border} leaves nothing of {path}", "give a smaller --border")
        inside = np.s_[border : truth.shape[0] - border, border : truth.shape[1] - border]
        ours = _ROUNDINGS[metric.rounding](restored[inside]).astype(np.float64)
        theirs = truth[inside].astype(np.float64)
        if ours.shape[-1] == 1 and (theirs == theirs[..., :1]).all() and not (self._recipe and is_luma(self._recipe)):
            return ours, theirs[..., :1]
        if metric.space in _LUMA:
            weights = _LUMA[metric.space][:, None]
            return ours if ours.shape[-1] == 1 else 16 + ours @ weights, 16 + theirs @ weights
        if ours.shape[-1] == 1:
            raise RefusedError(
                f"the output has one channel, and {path} has three",
                "give --space luma or --space luma-256 if the model gives luma, or else grey ground-truth images",
            )
        return ours, theirs


def _answer(answer: Any, sample: Sample) -> tuple[str, np.ndarray]:
    array = np.asarray(answer)
    if array.dtype.kind not in "iuf" or array.ndim < 2:
        raise ValueError(f"it is {type(answer).__name__} of shape {show_shape(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError("it holds NaN or infinity")
    return f"the function's result for {sample.name}", array


def _check_rivals(origin: str, used: PixelForm, found: float, rivals: dict[PixelForm, float]) -> None:
    """The output need not have the input's form. A far better fit of another form shows that it may not."""
    best = max(rivals, key=rivals.__getitem__, default=None)
    if best and rivals[best] > found + _FAR_BETTER:
        raise RefusedError(
            f"{origin} has {found:.1f} dB in the input's form, and {rivals[best]:.1f} dB with {best.flags(used)}",
            f"give that, or {used.flags(best) or '--range with the black and white of the input'} to confirm the first",
        )
