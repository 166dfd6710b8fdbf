"""Measures where an image lies in its tensor, to a fraction of a pixel, whatever the values mean."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from fastbin._recover.forms import tamed
from fastbin._recover.samples import Example, UnreadableError
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry

_THUMB = 24
_ROUGH, _FINE = 56, 224  # The longer side at which an alignment is refined.
_SURE, _LIKELY = 0.9, 0.55  # Correlations of the fine detail.
_PATCH = 64


class PartlyShownError(UnreadableError):
    """The image is there, but the tensor is not whole."""


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def of(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]

    def inset(self, margin: int) -> "Box":
        x = min(margin, self.width // 4)
        y = min(margin, self.height // 4)
        return Box(self.left + x, self.top + y, self.width - 2 * x, self.height - 2 * y)


@dataclass(eq=False)
class Alignment:
    """A sample that has been read and measured."""

    sample: Example
    tensor: np.ndarray  # Height x width x channels.
    decoder: str  # One that turns the image as the tensor shows it.
    size: Size  # Of the image, so turned.
    shown: Box  # The tensor without its constant borders.
    at: Geometry
    inner: Box  # What no padding has bled into.
    patch: Box  # A small, busy part of that.

    @property
    def blur(self) -> float:
        """How many of the tensor's pixels made one of the measurement's."""
        return max(1, max(self.shown[2:]) / _FINE, abs(self.at.scale_x), self.at.scale_y)

    def distance(self, other: Geometry) -> float:
        """The most pixels by which `other` moves a shown point from where it was measured."""
        at = self.at
        left, top, width, height = self.shown
        if other.size != at.size:
            return math.inf
        return max(
            *(abs((x - at.offset_x) / at.scale_x * other.scale_x + other.offset_x - x) for x in (left, left + width)),
            *(abs((y - at.offset_y) / at.scale_y * other.scale_y + other.offset_y - y) for y in (top, top + height)),
        )


class _Guess(NamedTuple):
    """The part of the image that shows, in shares of its sides."""

    likeness: float
    flipped: bool
    left: float
    top: float
    width: float
    height: float


def measure(sample: Example, tensor: np.ndarray) -> Alignment:
    # Green is the middle channel in either order.
    with np.errstate(all="ignore"):
        plane = np.nan_to_num(tensor[..., tensor.shape[2] // 2].astype(np.float32), copy=False, posinf=0, neginf=0)
    shown = _shown(plane)
    if min(shown[2:]) < 4:
        raise UnreadableError(f"{sample} holds no picture, only constant rows or columns")
    target = _resized(shown.of(plane).clip(-1e4, 1e4), _within(shown[2:], _FINE))
    found = []
    for decoder in ("pillow", "opencv") if not sample.header or sample.header.decoders_may_differ else ("pillow",):
        pixels = sample.pixels(decoder)
        source = pixels[..., 1] if tensor.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        found.append((_align(np.ascontiguousarray(source), target, shown[2:]), decoder, pixels.shape[1::-1]))
    guess, decoder, (width, height) = max(found, key=lambda each: each[0].likeness)
    if guess.likeness < _LIKELY:
        raise UnreadableError(f"{sample} does not show {sample.image}, at any scale, crop or flip")
    if tensor.shape[2] == 3 and not _has_colours(shown.of(tensor), sample.pixels(decoder), guess):
        raise PartlyShownError(
            f"{sample} is truncated, or in another colour space: only its middle channel shows {sample.image}"
        )
    scale_x = shown.width / (guess.width * width)
    scale_y = shown.height / (guess.height * height)
    x = guess.left * width * scale_x
    y = guess.top * height * scale_y
    at = Geometry(tensor.shape[1], tensor.shape[0], scale_x, scale_y, shown.left - x, shown.top - y)
    if guess.flipped:
        at = replace(at, scale_x=-scale_x, offset_x=shown.left + shown.width + x)
    inner = shown.inset(math.ceil(6 * max(scale_x, scale_y, 1)))
    return Alignment(sample, tensor, decoder, (width, height), shown, at, inner, _busiest(plane, inner))


def _has_colours(tensor: np.ndarray, pixels: np.ndarray, guess: _Guess) -> bool:
    """Whether the outer channels show the same part of the image, in red, blue or grey."""
    height, width, _ = pixels.shape
    left = max(round(guess.left * width), 0)
    top = max(round(guess.top * height), 0)
    part = pixels[
        top : math.ceil((guess.top + guess.height) * height), left : math.ceil((guess.left + guess.width) * width)
    ]
    if min(guess.left, guess.top) < -0.02 or max(guess.left + guess.width, guess.top + guess.height) > 1.02:
        return True  # Padding shows too, so the two cannot be laid side by side.

    def thumbs(image: np.ndarray) -> np.ndarray:
        step = max(min(image.shape[:2]) // 128, 1)
        small = _resized(tamed(image[::step, ::step]), (12, 12)).reshape(-1, 3)
        return (small - small.mean(axis=0)) / (small.std(axis=0) + 1e-9)

    theirs = thumbs(tensor[:, :: -1 if guess.flipped else 1])
    likeness = (theirs.T @ thumbs(part) / len(theirs)).max(axis=1)
    return all(likeness[c] > 0.8 or tensor[..., c].min() == tensor[..., c].max() for c in (0, 2))


def _shown(plane: np.ndarray) -> Box:
    box = Box(0, 0, plane.shape[1], plane.shape[0])
    for _ in range(2):  # One border may lie inside another.
        part = box.of(plane)
        (columns,), (rows,) = ((part.min(axis) != part.max(axis)).nonzero() for axis in (0, 1))
        if not (len(columns) and len(rows)):
            return Box(0, 0, 0, 0)
        left = int(columns[0])
        right = int(columns[-1]) + 1
        top = int(rows[0])
        bottom = int(rows[-1]) + 1
        box = Box(box.left + left, box.top + top, right - left, bottom - top)
    return box


def _busiest(plane: np.ndarray, box: Box) -> Box:
    width = min(box.width, _PATCH)
    height = min(box.height, _PATCH)
    lefts = sorted({box.left + (box.width - width) * n // 4 for n in range(5)})
    tops = sorted({box.top + (box.height - height) * n // 4 for n in range(5)})

    def detail(patch: Box) -> float:
        return float(np.sqrt(np.abs(np.diff(np.diff(patch.of(plane).clip(-1e4, 1e4), axis=0), axis=1))).sum())

    return max((Box(left, top, width, height) for left in lefts for top in tops), key=detail)


def _within(size: tuple[int, ...], longest: int) -> Size:
    """A narrow side keeps enough to align."""
    scale = min(longest / max(size), 1)
    width, height = (max(round(side * scale), min(side, longest // 2)) for side in size)
    return width, height


def _resized(plane: np.ndarray, size: Size) -> np.ndarray:
    # OpenCV's area filter is centred only where both sides shrink.
    larger = max(size[0], plane.shape[1]), max(size[1], plane.shape[0])
    if larger != plane.shape[1::-1]:
        plane = cv2.resize(plane, larger, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(plane, size, interpolation=cv2.INTER_AREA).astype(np.float32, copy=False)


def _align(source: np.ndarray, target: np.ndarray, shown: Size) -> _Guess:
    best = _Guess(-1, False, 0, 0, 1, 1)
    small = _resized(source, _within(source.shape[::-1], 160))
    for shares in _shares(source.shape[::-1], shown):
        guesses = sorted(_matches(small, target, shares), reverse=True)[:3]
        rough = max((_refined(small, target, guess, _ROUGH) for guess in guesses), default=best)
        if rough.likeness > 0:
            best = max(best, _refined(source, target, rough, _FINE))
        if best.likeness > _SURE:
            break
    return best


def _shares(size: tuple[int, ...], shown: Size) -> Iterator[list[tuple[float, float]]]:
    """How much of the image's width and height may show: first what is usual, then anything."""
    x = shown[0] / size[0]
    y = shown[1] / size[1]
    zooms = [0.96**n for n in range(40)]
    kept_aspect = [(zoom * x / max(x, y), zoom * y / max(x, y)) for zoom in zooms]
    yield [*kept_aspect[:20], *((zoom, zoom) for zoom in zooms[:12]), *([(x, y)] if max(x, y) <= 1 else [])]
    yield [*kept_aspect[20:], *itertools.product(zooms[:26:2], zooms[:26:2])]


def _matches(source: np.ndarray, target: np.ndarray, shares: list[tuple[float, float]]) -> Iterator[_Guess]:
    thumb = _resized(target, (_THUMB, _THUMB))
    thumbs = thumb, np.ascontiguousarray(thumb[:, ::-1])
    for width, height in {(round(_THUMB / x), round(_THUMB / y)) for x, y in shares if min(x, y) > 0.02}:
        whole = _resized(source, (width, height))
        for flipped in (False, True):
            _, likeness, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(whole, thumbs[flipped], cv2.TM_CCOEFF_NORMED))
            yield _Guess(likeness, flipped, x / width, y / height, _THUMB / width, _THUMB / height)


def _refined(source: np.ndarray, target: np.ndarray, guess: _Guess, longest: int) -> _Guess:
    columns, rows = _within(target.shape[::-1], longest)
    target = _resized(target, (columns, rows))[:, :: -1 if guess.flipped else 1]
    width = max(round(columns / guess.width), 2)
    height = max(round(rows / guess.height), 2)
    source = _resized(source, (width, height))
    rim = 2 if min(columns, rows) >= 20 else 0  # Where the two are blurred with different surroundings.
    target, source = (cv2.GaussianBlur(plane, (5, 5), 1) for plane in (target, source))
    target = np.ascontiguousarray(target[rim : rows - rim, rim : columns - rim])
    x = guess.width * width / columns
    y = guess.height * height / rows
    warp: np.ndarray = np.array(
        [[x, 0, guess.left * width + (rim + 0.5) * x - 0.5], [0, y, guess.top * height + (rim + 0.5) * y - 0.5]],
        np.float32,
    )
    try:
        ending = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-5
        _, warp = cv2.findTransformECC(target, source, warp, cv2.MOTION_AFFINE, ending, None, 1)  # type: ignore
    except cv2.error:  # It found no likeness.
        return guess._replace(likeness=-1)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(source, warp, target.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    details = (plane - cv2.blur(plane, (7, 7)) for plane in (moved, target))
    likeness = float(cv2.matchTemplate(*details, cv2.TM_CCOEFF_NORMED)[0, 0])  # type: ignore
    (x, shear_x, left), (shear_y, y, top) = warp.tolist()
    left += shear_x * (target.shape[0] - 1) / 2 + 0.5 - (rim + 0.5) * x
    top += shear_y * (target.shape[1] - 1) / 2 + 0.5 - (rim + 0.5) * y
    if not (0.5 < x < 2 and 0.5 < y < 2 and max(abs(shear_x), abs(shear_y)) < 0.1):
        return guess._replace(likeness=-1)
    return _Guess(likeness, guess.flipped, left / width, top / height, x * columns / width, y * rows / height)
