"""A restoration model's output as pixel values, on the pixels of its true image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fastbin._base.errors import FastbinError, ImageError, RefusedError
from fastbin._picture import as_planes, pixel_values
from fastbin._recipe.recipe import Recipe
from fastbin._score.joining import Canvas, PlaneSlices
from fastbin._sources.sample import Sample
from fastbin._steps.grey import Grey
from fastbin._steps.spec import Size

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_EVERYTHING = np.s_[:, :]


class PixelForm(NamedTuple):
    """How an output's numbers stand for pixels. The fields are flags. Without a range, it is the recipe's."""

    layout: str | None
    channels: str | None
    range: Sequence[float] | None

    def filled(self, recipe: Recipe | None, dtype: np.dtype, origin: str) -> "PixelForm":
        """With the input's form for what the user has not stated."""
        limits = self.range
        if not limits and dtype == np.uint8 and not (recipe and recipe.scale is not None):
            limits = (0, 255)
        if not limits and not (recipe and dtype.kind == "f" and not is_luma(recipe)):
            raise RefusedError(
                f"it is unclear which {dtype} values in {origin} are black and white",
                "give them, such as --range 0,1 or --range=-1,1 or --range 0,255",
            )
        usual = recipe or Recipe()
        return PixelForm(self.layout or usual.layout, self.channels or usual.channels, limits)

    def rivals(self, used: "PixelForm") -> Iterator["PixelForm"]:
        """The other forms that these flags leave open."""
        layouts = [used.layout] if self.layout else ["chw", "hwc"]
        orders = [used.channels] if self.channels else ["rgb", "bgr"]
        ranges = [used.range] if self.range else [used.range, *_USUAL_RANGES]
        forms = itertools.starmap(PixelForm, itertools.product(layouts, orders, ranges))
        return (form for form in forms if form != used)

    def flags(self, other: "PixelForm") -> str:
        """Those in which it differs from the other."""
        differing = ((key, ours) for key, ours, theirs in zip(self._fields, self, other, strict=True) if ours != theirs)
        return " ".join(
            f"--{key} {value}" if isinstance(value, str) else f"--range={value[0]:g},{value[1]:g}"
            for key, value in differing
            if value
        )

    def planes(self, row: np.ndarray, size: Size) -> np.ndarray | None:
        """The values as one or three planes of this size, if they can be. An array's own shape outranks the layout."""
        width, height = size
        channels = row.size // (width * height)
        if channels not in (1, 3) or row.size != channels * width * height:
            return None
        shapes = {"chw": (channels, height, width), "hwc": (height, width, channels), "cwh": (channels, width, height)}
        own = [side for side in row.shape if side > 1]
        for layout in (self.layout or "chw", "chw", "hwc"):
            if row.ndim == 1 or own == [side for side in shapes[layout] if side > 1]:
                return as_planes(row.reshape(shapes[layout]), layout)
        return None

    def pixels(self, planes: np.ndarray, recipe: Recipe | None) -> np.ndarray:
        """Planes of values from 0 to 255, in RGB order, not yet rounded."""
        planes = planes.astype(np.float32)
        if self.range:
            low, high = self.range
            planes = (planes - np.float32(low)) * np.float32(255 / (high - low))
        else:
            assert recipe
            if len(planes) == 3 and self.channels != recipe.channels:  # A mean goes with its colour.
                return PixelForm(self.layout, recipe.channels, None).pixels(planes[::-1], recipe)
            planes = pixel_values(planes, recipe)
        return planes[::-1] if self.channels == "bgr" else planes


def is_luma(recipe: Recipe) -> bool:
    """Whether it takes a weighted sum of the colours, which leaves no range for black and white."""
    return any(isinstance(step, Grey) and step.weights for step in recipe.steps)


class Overlay(NamedTuple):
    """One way to lay the output on the truth, pixel for pixel."""

    canvas: Canvas  # At the output's scale.
    own: PlaneSlices
    truth: PlaneSlices
    flipped: bool

    def image(self, tiles: Sequence[np.ndarray]) -> np.ndarray:
        """With the channels last."""
        coverage = self.canvas.coverage()
        if not coverage[self.own].all():
            raise RefusedError("the tiles leave gaps in the image", "convert with a stride no larger than a tile")
        planes = [self.canvas.mean(each, coverage)[self.own] for each in zip(*tiles, strict=True)]
        return np.stack(planes, -1)[:, :: -1 if self.flipped else 1]


def overlays(canvas: Canvas | None, image: Sample, truth: Size) -> Iterator[Overlay]:
    """The truth is the image at some scale, or else it has been cropped and resized as the tensor was."""
    if not canvas or not image.size:
        yield Overlay(Canvas.of_size(truth), _EVERYTHING, _EVERYTHING, flipped=False)
        return
    at = canvas.at
    if truth[0] * image.size[1] == truth[1] * image.size[0] and math.isclose(abs(at.scale_x), at.scale_y):
        scaled = canvas.scaled(truth[0] / image.size[0] / at.scale_y)
        scaled.at.scale_x = math.copysign(1, at.scale_x)
        scaled.at.scale_y = 1
        yield Overlay(scaled, *scaled.windows(truth), flipped=at.scale_x < 0)
    if truth[0] * at.height == truth[1] * at.width:
        scaled = canvas.scaled(truth[0] / at.width)
        window = scaled.windows(image.size)[0]
        yield Overlay(scaled, window, window, flipped=False)


def read_truth(path: Path, recipe: Recipe | None, grey: bool) -> np.ndarray:
    """Bytes with the channels last. For a grey output, they become grey as the input did, if it did."""
    decoder = recipe.decoder if recipe and (grey or recipe.decoder != "opencv-grey") else "pillow"
    steps = [step for step in recipe.steps if isinstance(step, Grey) and not step.weights] if recipe and grey else []
    try:
        with Image.open(path) as image:
            if image.mode[0] in "IF":
                raise ImageError("it has more than 8 bits per pixel")
        return Recipe(steps=steps, decoder=decoder, layout="hwc", dtype="uint8")(path)
    except (ImageError, OSError, Image.DecompressionBombError) as error:
        raise FastbinError(
            f"{path} cannot be used as ground truth ({error})", "give an intact image of 8 bits"
        ) from None
