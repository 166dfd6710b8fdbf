"""Tensors that only await the kernel's last pass."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from fastbin._kernels.loader import function
from fastbin._kernels.memory import address_of, thread_buffer
from fastbin._kernels.placements import Placement, copying
from fastbin._kernels.records import LANES, SAMPLE, WORK_ROOM
from fastbin._steps.spec import Size, Spec

_WORDS = SAMPLE.itemsize // 8
# `PreparedImages.add` packs by position, which is ten times as quick as by name.
assert SAMPLE.names == ("pixels", "stride", "width", "height", "swap", "placement", "clipped", "position", "digest")


class PreparedImage(NamedTuple):
    pixels: np.ndarray  # Contiguous: height x width x channels, or the rows of a finished tensor.
    swap: bool  # Whether the channels are to be reversed.
    placement: Placement
    clipped: int = 0  # The values of a finished tensor that quantising has cut off.


def finished(tensor: np.ndarray, spec: Spec, size: Size, clipped: int = 0) -> PreparedImage:
    """A tensor that was made some other way, in the form that every sink takes."""
    rows = np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).reshape(-1, spec.row_bytes(size), 1)
    return PreparedImage(rows, False, copying(size, *rows.shape[:2]), clipped)


class PreparedImages:
    """What one kernel call takes. A position says where a sample goes; its meaning is the sink's."""

    def __init__(self) -> None:
        self.placements: list[Placement] = []
        self.pixel_count = 0
        self._rows = array("q")  # Not NumPy's, whose calls are slow with cold caches.
        self._pixels: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self.placements)

    def add(self, sample: PreparedImage, position: int) -> PreparedImages:
        pixels, swap, placement, clipped = sample
        height, width, channels = pixels.shape
        if width * channels < LANES:
            pixels = np.pad(pixels, ((0, 0), (0, LANES - width), (0, 0)))
        stride = pixels.shape[1] * channels
        self._rows.extend((address_of(pixels), stride, width, height, swap, placement.address, clipped, position, 0))
        self._pixels.append(pixels)
        self.placements.append(placement)
        self.pixel_count += width * height
        return self

    @classmethod
    def alike(cls, first: PreparedImage, images: np.ndarray, position: int) -> PreparedImages | None:
        """All of a stack of images, if the first one's sample still has its pixels where they were."""
        samples = cls().add(first, position)
        if samples._pixels[0].shape != images.shape[1:] or address_of(samples._pixels[0]) != address_of(images):
            return None
        samples._rows *= len(images)
        samples.placements *= len(images)
        samples._pixels.append(images)
        table = samples._table()
        numbers = np.arange(len(images))
        table["pixels"] += numbers * images.strides[0]
        table["position"] += numbers
        return samples

    def _table(self) -> np.ndarray:
        return np.frombuffer(self._rows, SAMPLE)

    def positions(self) -> list[int]:
        return self._rows[_WORDS - 2 :: _WORDS].tolist()

    def digests(self, part: range) -> list[int]:
        """Once they have been rendered."""
        return self._rows[(part.start + 1) * _WORDS - 1 : part.stop * _WORDS : _WORDS].tolist()

    def clipping(self) -> tuple[int, int]:
        """Of quantised samples that have been rendered: the values that were clipped, and all values."""
        return sum(self._rows[_WORDS - 3 :: _WORDS]), sum(each.nbytes for each in self.placements)

    def forget_pixels(self) -> None:
        self._pixels.clear()

    def span(self, part: range) -> tuple[int, int]:
        """The address and count of some records."""
        return self._rows.buffer_info()[0] + part.start * SAMPLE.itemsize, len(part)

    def scratch(self, part: range) -> int:
        size = function("scratch_bytes", 3)(*self.span(part), thread_buffer("sizing", WORK_ROOM)[1])
        return thread_buffer("scratch", size)[1]

    def render(self, out: np.ndarray, first: int = 0, part: range | None = None, digesting: bool = False) -> None:
        """Makes the tensor of position `first` in `out[0]`, and so on."""
        part = part or range(len(self))
        start = address_of(out)
        stride = out.nbytes // len(out)
        function("render_samples", 6)(*self.span(part), self.scratch(part), start - first * stride, stride, digesting)


def render(sample: PreparedImage, out: np.ndarray) -> np.ndarray:
    PreparedImages().add(sample, 0).render(out[None])
    return out
