"""An image with its old tensor."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from fastbin._base.errors import ImageError
from fastbin._pixels.decode import decode_bytes, pillow_has_turbo
from fastbin._sources import Reader
from fastbin._steps.spec import Size
from fastbin._store.foreign import ArrayHeader, UnreadableError, header_of


def stored(path: Path) -> ArrayHeader:
    header = header_of(path)
    if not header.in_c_order:
        raise UnreadableError(f"{path} is not one array in C order, which is all that fastbin writes")
    return header


class Pair(NamedTuple):
    image: int  # Its place in the source.
    path: Path
    slot: int = 0
    slots: int = 1  # The tensors in that file.


class Header(NamedTuple):
    size: Size
    decoders_may_differ: bool


@dataclass(eq=False)
class Example:
    reader: Reader
    pair: Pair

    def __post_init__(self) -> None:
        self._pixels: dict[str, np.ndarray] = {}

    def __str__(self) -> str:
        return str(self.pair.path) + (f" (tensor {self.pair.slot})" if self.pair.slots > 1 else "")

    @property
    def image(self) -> str:
        return self.reader.describe(self.pair.image)

    @functools.cached_property
    def header(self) -> Header | None:
        """None if Pillow cannot open the image."""
        try:
            with self.reader.open(self.pair.image) as file, Image.open(file) as image:
                jpeg = image.format == "JPEG"
                plain = image.mode in ("RGB", "L") and (pillow_has_turbo() if jpeg else image.format in ("PNG", "BMP"))
                turned = (jpeg or "exif" in image.info) and image.getexif().get(ExifTags.Base.Orientation, 1) != 1
                return Header(image.size, turned or not plain)
        except Exception:  # Pillow's plug-ins raise many kinds on damaged input.
            return None

    def content(self) -> np.ndarray:
        """The old tensor's bytes, mapped."""
        path = self.pair.path
        file = stored(self.pair.path)
        each, rest = divmod(file.nbytes, self.pair.slots)
        if not file.nbytes:
            raise UnreadableError(f"{path} is empty")
        if rest:
            raise UnreadableError(f"{path} is truncated: {file.nbytes:,} bytes are not {self.pair.slots} tensors")
        try:
            return np.asarray(np.memmap(path, np.uint8, "r", file.start + self.pair.slot * each, each))
        except OSError as error:
            raise UnreadableError(f"{path}: {error.strerror}") from None

    def encoded(self) -> bytes:
        try:
            with self.reader.open(self.pair.image) as file:
                return file.read()
        except OSError as error:
            raise self.reader.unreadable(self.pair.image, error.errno) from None

    def pixels(self, decoder: str) -> np.ndarray:
        """RGB or grey. Decoders that agree give the same object."""
        if decoder not in self._pixels:
            try:
                pixels, bgr = decode_bytes(self.encoded(), decoder)
            except ImageError as error:
                raise ImageError(f"{self.image}: {error}") from None
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if bgr else pixels
            self._pixels[decoder] = next((p for p in self._pixels.values() if np.array_equal(p, pixels)), pixels)
        return self._pixels[decoder]


def by_differing_size(samples: Sequence[Example], count: int) -> list[Example]:
    """The first `count` in an order in which each image's size is as far as can be from all before it."""
    sizes = [sample.header.size if sample.header else (1, 1) for sample in samples]
    points = np.array([(2 * math.log(w / h), math.log(w * h) / 2) for w, h in sizes]).reshape(-1, 2)
    gaps = np.array([np.inf if sample.header else -1.0 for sample in samples])
    chosen = []
    for _ in range(min(count, len(samples))):
        chosen.append(index := int(gaps.argmax()))
        gaps = np.minimum(gaps, np.abs(points - points[index]).sum(axis=1))
        gaps[index] = -np.inf
    return [samples[index] for index in chosen]
