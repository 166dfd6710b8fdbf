"""Draws detections and class masks on the first and the worst photographs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, ImageError, RefusedError
from fastbin._options.record import option
from fastbin._options.values import (
    FOLDER,
)
from fastbin._picture import colour_of
from fastbin._recipe.recipe import Recipe
from fastbin._score.inputs import stem_of
from fastbin._score.metrics import Metric
from fastbin._score.predictions import Predictions
from fastbin._sources.sample import Sample

_PAGES = 8


@dataclass(frozen=True, kw_only=True)
class DrawingMetric(Metric):
    heading = "Draw the results"
    handles_images = True

    draw: PathLike | None = option(FOLDER, "draw the first and the worst images into this folder")
    images: PathLike | None = option(FOLDER, "the photographs to draw on, if they have moved")


class ImagesToDraw:
    """Keeps what is needed to draw the first few images, and the few with the most mistakes."""

    def __init__(self, folder: Path, results: Predictions, images: str | os.PathLike[str] | None) -> None:
        record = results.inputs.record
        if record and not images:
            images = record.manifest.source.images
        self._folder = folder
        self._images = Path(images or ".")
        self._decoder = record.recipe.decoder if record else "pillow"
        self._first: list[tuple[float, Sample, Any]] = []
        self._worst: list[tuple[float, Sample, Any]] = []
        self._source(results.samples[0])
        folder.mkdir(parents=True, exist_ok=True)

    def _source(self, sample: Sample) -> Path:
        # Without a record, only the stem is known.
        names = sample.name, os.path.basename(sample.name), *(sample.name + end for end in (".jpg", ".png", ".JPEG"))
        if path := next(filter(Path.is_file, (self._images / name for name in names)), None):
            return path
        raise RefusedError(f"{self._images / sample.name} is not there to draw on", "give its folder with --images")

    def offer(self, sample: Sample, badness: float, content: Any) -> None:
        if len(self._first) < _PAGES:
            self._first.append((badness, sample, content))
        if badness:
            self._worst = sorted([*self._worst, (badness, sample, content)], key=lambda page: -page[0])[:_PAGES]

    def pages(self) -> Iterator[tuple[Sample, Any, Image.Image, Path]]:
        """Each chosen image with its content, its photograph and the file to draw into."""
        for kind, pages in (("first", self._first), ("worst", self._worst)):
            for place, (_, sample, content) in enumerate(pages, 1):
                path = self._folder / f"{kind}-{place}-{stem_of(sample.name)[:60]}.jpg"
                yield sample, content, self._photograph(sample), path

    def _photograph(self, sample: Sample) -> Image.Image:
        path = self._source(sample)
        try:
            photograph = Image.fromarray(Recipe(decoder=self._decoder, layout="hwc", dtype="uint8")(path))
        except ImageError as error:
            raise FastbinError(f"{path} cannot be drawn on: {error}") from None
        if sample.size and photograph.size != sample.size:
            raise FastbinError(
                f"{path} has changed its size since it was converted", "give the originals with --images"
            )
        return photograph


def draw_detections(
    photograph: Image.Image, found: Any, masks: Iterable[np.ndarray], truth: list[list[float]], names: dict[int, str]
) -> Image.Image:
    """Annotated boxes in thin white, and detections in their category's colour."""
    labels = found.labels.tolist()
    for label, mask in zip(labels, masks, strict=False):
        photograph.paste(colour_of(label), (0, 0), Image.fromarray(mask * np.uint8(110)))
    pen = ImageDraw.Draw(photograph)
    for x, y, width, height in truth:
        pen.rectangle((x, y, x + max(width, 0), y + max(height, 0)), outline="white")
    for (x1, y1, x2, y2), label, score in zip(found.boxes.tolist(), labels, found.scores.tolist(), strict=True):
        pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=colour_of(label), width=2)
        text = f"{names[label]} {score:.2f}"
        corner = (max(x1, 0) + 2, max(y1, 0))
        pen.rectangle(pen.textbbox(corner, text), fill=colour_of(label))
        pen.text(corner, text, fill="black")
    return photograph


def draw_classes(photograph: Image.Image, predicted: np.ndarray, truth: np.ndarray, counted: np.ndarray) -> Image.Image:
    """Side by side: the prediction, the truth, and the wrong pixels in red."""
    pixels = np.asarray(photograph.resize(truth.shape[::-1]))
    palette = np.array([colour_of(label) for label in range(256)], np.uint8)
    layers = [(palette[predicted.astype(np.uint8)], counted), (palette[truth.astype(np.uint8)], counted)]
    layers.append((np.array([255, 0, 0], np.uint8), counted & (predicted != truth)))
    return Image.fromarray(
        np.hstack([np.where(where[..., None], pixels // 2 + colours // 2, pixels) for colours, where in layers])
    )
