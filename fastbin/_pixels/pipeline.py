"""One image and a recipe's steps to one tensor."""

import abc
from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._kernels.area import area_resized
from fastbin._kernels.prepared import PreparedImage, render
from fastbin._pixels.decode import ImageLike, pixels_of
from fastbin._pixels.passes import OPENCV_IS_PLAIN, Pass, Planner
from fastbin._steps.geometry import geometry_of
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Spec
from fastbin._steps.step import Step
from fastbin._steps.tiles import Tiles

_STRIP_BYTES = 256  # The kernel's scratch memory for each column of the image, at most.


class Pipeline(abc.ABC):
    def __init__(self, steps: tuple[Step, ...], spec: Spec, decoder: str, bgr: bool = False) -> None:
        self.steps = steps
        self.spec = spec
        self.decoder = decoder
        self.bgr = bgr  # The order of the tensor's channels, and so of the steps' numbers.
        self.tiles = steps[-1] if steps and isinstance(steps[-1], Tiles) else None

    @abc.abstractmethod
    def cutter(self, pixels: np.ndarray, bgr: bool) -> Callable[[int], PreparedImage]:
        """What gives any tile of an image, doing once what they share. Without a tiles step, tile 0 is all of it."""

    @abc.abstractmethod
    def work_bytes(self, width: int, height: int) -> int:
        """The memory that such an image needs beside its pixels and its tensor."""

    @abc.abstractmethod
    def stored_bytes(self, width: int, height: int) -> int:
        """The bytes of such an image's tensor, less the rows that stay holes in a file."""

    def prepare(self, pixels: np.ndarray, bgr: bool) -> PreparedImage:
        """Does all but the kernel's last pass, which is the only one for most recipes."""
        return self.cutter(pixels, bgr)(0)

    def tile_count(self, width: int, height: int) -> int:
        columns, rows = self.tiles._grid(geometry_of(self.steps[:-1], width, height).size) if self.tiles else (1, 1)
        return columns * rows

    def tensor(self, image: ImageLike, out: np.ndarray | None = None) -> np.ndarray:
        """With tiles, all of them along a first axis."""
        pixels, bgr = pixels_of(image, self.decoder)
        if out is not None and np.may_share_memory(pixels, out):
            pixels = pixels.copy()
        if self.tiles:
            return self._rendered([*map(self.cutter(pixels, bgr), range(self.tile_count(*pixels.shape[1::-1])))], out)
        return self._rendered([self.prepare(pixels, bgr)], out)

    def _rendered(self, samples: list[PreparedImage], out: np.ndarray | None) -> np.ndarray:
        shape = self.spec.shape(samples[0].placement.size)
        dtype = self.spec.dtype
        shape = (len(samples), *shape) if self.tiles else shape
        if out is None:
            out = np.empty(shape, dtype)
        elif not (isinstance(out, np.ndarray) and (out.shape, out.dtype) == (shape, dtype) and out.flags.carray):
            raise RefusedError(f"out must be a writable, C-contiguous {dtype} array of shape {shape}")
        for sample, tensor in zip(samples, out if self.tiles else [out], strict=True):
            render(sample, tensor)
        return out


class FusedPipeline(Pipeline):
    """The kernel's last pass makes the tensor, where the sink wants it."""

    def __init__(self, steps: tuple[Step, ...], spec: Spec, decoder: str, bgr: bool, pillow_order: str) -> None:
        super().__init__(steps, spec, decoder, bgr)
        self._passes = Planner(steps, spec, pillow_order, 1 if decoder == "opencv-grey" else 3).passes

    def prepare(self, pixels: np.ndarray, bgr: bool, tile: int = 0) -> PreparedImage:
        swap = bgr != self.bgr
        *earlier, last = self._passes(pixels.shape[1], pixels.shape[0], tile)
        for each in earlier:
            sample = _sample(each, pixels, swap)
            canvas = np.empty((*each.placement.size[::-1], sample.pixels.shape[2]), np.uint8)
            pixels = render(sample, canvas)
            swap = False
        return _sample(last, pixels, swap)

    def cutter(self, pixels: np.ndarray, bgr: bool) -> Callable[[int], PreparedImage]:
        # Tiles differ only in their last passes, so the pixels that these start from are made once.
        starts: dict[int, PreparedImage] = {}

        def cut(tile: int) -> PreparedImage:
            passes = self._passes(pixels.shape[1], pixels.shape[0], tile)
            if len(passes) not in starts:
                starts[len(passes)] = self.prepare(pixels, bgr, tile)
            return starts[len(passes)]._replace(placement=passes[-1].placement)

        return cut

    def work_bytes(self, width: int, height: int) -> int:
        total = _STRIP_BYTES * width
        for each in self._passes(width, height):
            total += each.work_bytes
        return total

    def stored_bytes(self, width: int, height: int) -> int:
        return self._passes(width, height)[-1].placement.stored_bytes


def _takes_area_kernel(step: Step) -> TypeGuard[Resize]:
    return isinstance(step, Resize) and step.resampler == "opencv-area" and not step.factor and OPENCV_IS_PLAIN


def _sample(each: Pass, pixels: np.ndarray, swap: bool) -> PreparedImage:
    for step in each.before:
        made = area_resized(pixels, step._size(*pixels.shape[1::-1])) if _takes_area_kernel(step) else None
        pixels = np.ascontiguousarray(step._apply(pixels, swap)) if made is None else made
    return PreparedImage(pixels, swap, each.placement)
