"""Draws results on the first and the worst photographs."""

import collections
import functools
import io
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, ImageError, RefusedError
from fastbin._options.record import option
from fastbin._options.values import FOLDER
from fastbin._picture import colour_of
from fastbin._recipe.recipe import Recipe
from fastbin._score.inputs import stem_of
from fastbin._score.metrics import Metric
from fastbin._score.predictions import Predictions
from fastbin._sources import Reader, Source, open_source
from fastbin._sources.sample import Sample
from fastbin._system.guard import OutputFile

_PICTURE_NAME = re.compile(r"(?:first|worst)-\d-(.*)\.jpg", re.DOTALL)
_PAGES = 8


@dataclass(frozen=True, kw_only=True)
class DrawingMetric(Metric):
    heading = "Draw the results"
    handles_images = True

    draw: PathLike | None = option(FOLDER, "draw the first and the worst images into this folder")
    images: PathLike | None = option(FOLDER, "the images to draw on, if they have moved")


class ImagesToDraw:
    """Keeps what is needed to draw the first few samples, and the few with the most mistakes.

    Make it before any work, since it raises the refusals. `truth` names the folders of masks or true images.
    """

    def __init__(
        self, folder: PathLike, results: Predictions, images: PathLike | None, truth: Iterable[PathLike] = ()
    ) -> None:
        self._folder = Path(folder)
        self._photographs = Photographs(results, images)
        self._first: list[tuple[float, Sample, Any]] = []
        self._worst: list[tuple[float, Sample, Any]] = []
        samples = results.samples
        self._photographs.find(samples[0])
        for source in (*self._photographs.folders(samples), *truth):
            if self._folder.resolve().is_relative_to(os.path.realpath(source)):
                raise RefusedError(
                    f"pictures in {folder} would become part of the dataset in {source}",
                    "give --draw a folder outside it",
                )
        if self._folder.exists() and not self._folder.is_dir():
            raise RefusedError(f"{folder} is a file", "give --draw a folder")
        stems = set(map(_short_stem, samples))
        for path in self._folder.glob("*.jpg"):
            if (name := _PICTURE_NAME.fullmatch(path.name)) and name[1] in stems:
                OutputFile(path, "picture").check(results.options.overwrite)
        self._folder.mkdir(parents=True, exist_ok=True)

    def offer(self, sample: Sample, badness: float, content: Any) -> None:
        if len(self._first) < _PAGES:
            self._first.append((badness, sample, content))
        if badness:
            self._worst = sorted([*self._worst, (badness, sample, content)], key=lambda page: -page[0])[:_PAGES]

    def draw(self, paint: Callable[[Sample, Any, Image.Image], Image.Image]) -> None:
        """Writes what `paint` makes of each chosen sample, its content and its whole photograph."""
        pages = [
            (sample, content, self._folder / f"{kind}-{place}-{_short_stem(sample)}.jpg")
            for kind, chosen in (("first", self._first), ("worst", self._worst))
            for place, (_, sample, content) in enumerate(chosen, 1)
        ]
        for sample, content, path in sorted(pages, key=lambda page: self._photographs.distance(page[0])):
            encoded = io.BytesIO()
            paint(sample, content, self._photographs.read(sample)).save(encoded, "JPEG")
            OutputFile(path, "picture").write(encoded.getvalue())


def _short_stem(sample: Sample) -> str:
    return stem_of(sample.image)[:60]


class Photographs:
    """Plain files where there are such, which spares listing the source. Otherwise, the source's own reader."""

    def __init__(self, results: Predictions, images: PathLike | None) -> None:
        record = results.inputs.record
        self._source = record.manifest.source if record else None
        self._moved = os.fspath(images) if images else None
        self._root = self._moved or (self._source.images if self._source else "")
        self._decoder = record.recipe.decoder if record else "pillow"

    def folders(self, samples: list[Sample]) -> set[str]:
        """Those in which a new picture would lie among the photographs."""
        if self._source and not self._source.is_listed and self._source.kind != "paths":
            return {self._root}
        return {os.path.dirname(os.path.join(self._root or ".", sample.image)) for sample in samples}

    @functools.cached_property
    def _listing(self) -> tuple[Reader, dict[str, int]]:
        if self._source and not (self._moved and self._source.is_listed):
            reader = open_source(self._source.found_again(self._moved))
        elif self._moved:
            reader = open_source(Source.at(self._moved))
        else:
            raise RefusedError("the images' location is not recorded", "give their folder with --images")
        stems = list(map(stem_of, reader.names))
        counts = collections.Counter(stems)
        by_stem = {stem: index for index, stem in enumerate(stems) if counts[stem] == 1}
        return reader, by_stem | {name: index for index, name in enumerate(reader.names)}

    def find(self, sample: Sample) -> Path | int:
        """Its file, or its index in the source."""
        # Without a record, only the stem is known.
        ends = ("",) if self._source else ("", ".jpg", ".png", ".JPEG")
        if path := next(filter(Path.is_file, (Path(self._root, sample.image + end) for end in ends)), None):
            return path
        missing = f"{Path(self._root, sample.image)} is missing, so it cannot be drawn on"
        try:
            indices = self._listing[1]
        except RefusedError as error:
            raise RefusedError(f"{missing} ({error.cause})", "give its folder with --images") from None
        if (index := indices.get(sample.image, indices.get(stem_of(sample.image)))) is None:
            raise RefusedError(missing, "give its folder with --images")
        return index

    def distance(self, sample: Sample) -> int:
        """A compressed archive is read forwards."""
        found = self.find(sample)
        distances = None if isinstance(found, Path) else self._listing[0].distances([found])
        return 0 if distances is None else int(distances[0])

    def read(self, sample: Sample) -> Image.Image:
        found = self.find(sample)
        try:
            with open(found, "rb") if isinstance(found, Path) else self._listing[0].open(found) as file:
                pixels = Recipe(decoder=self._decoder, layout="hwc", dtype="uint8")(file.read())
        except (ImageError, OSError) as error:
            raise FastbinError(
                f"{sample.image} in {self._root} cannot be drawn on ({error})", "give the originals with --images"
            ) from None
        if sample.size and pixels.shape[1::-1] != sample.size:
            raise FastbinError(
                f"{sample.image} in {self._root} has changed its size since it was converted",
                "give the originals with --images",
            )
        return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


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
    for label, keypoints in zip(labels, () if found.keypoints is None else found.keypoints, strict=False):
        for x, y, _ in keypoints[keypoints[:, 2] >= 0.5].tolist():
            pen.ellipse((x - 2, y - 2, x + 2, y + 2), fill=colour_of(label), outline="black")
    return photograph
