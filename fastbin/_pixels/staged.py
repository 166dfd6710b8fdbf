"""Recipes that the kernel cannot finish: it does their first steps, and OpenCV and NumPy the rest."""

import functools
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from fastbin._base.errors import ImageError
from fastbin._base.limits import MAX_PIXELS
from fastbin._kernels.floats import float_planes, operations
from fastbin._kernels.prepared import PreparedImage, finished, render
from fastbin._pixels.passes import check_tensor_size
from fastbin._pixels.pipeline import FusedPipeline, Pipeline
from fastbin._steps.geometry import walk
from fastbin._steps.normalize import ValueStep
from fastbin._steps.spec import YUV_FORMATS, Size, Spec
from fastbin._steps.stages import channels_after, ends_in_floats, float_stage
from fastbin._steps.step import Step
from fastbin._steps.values import is_clipped, quantised

_STRIP_VALUES = 1 << 15  # So many go through all the last value steps while they are in the cache.
_BYTES_PER_PIXEL = 48  # Two images of three float64 channels.


class StagedPipeline(Pipeline):
    def __init__(self, steps: tuple[Step, ...], spec: Spec, decoder: str, bgr: bool, pillow_order: str) -> None:
        super().__init__(steps, spec, decoder, bgr)
        self._head = None
        self._fused = 0
        if decoder != "mask":
            self._fused = min(float_stage(steps), len(steps) - bool(self.tiles))
            head = steps[: self._fused]
            channels = channels_after(head, 1 if decoder == "opencv-grey" else 3)
            between = Spec(channels, "float32" if ends_in_floats(head) else "uint8", "hwc")
            self._head = FusedPipeline(head, between, decoder, bgr, pillow_order)
        self._floats = ends_in_floats(steps)
        self._plan = functools.lru_cache(maxsize=1 << 14)(self._resolve)

    def _resolve(self, width: int, height: int, tile: int = 0) -> tuple[list[Step], Size, int]:
        """The steps after the kernel's, the tensor's size, and the pixels of the largest image on the way."""
        size = (width, height)
        rest = []
        largest = 0
        for index, (step, at) in enumerate(walk(self.steps, width, height, tile)):
            size = at.size
            if index >= self._fused - 1:
                largest = max(largest, at.width * at.height)
            if index >= self._fused:
                rest.append(step)
        check_tensor_size(self.spec, size)
        if largest > MAX_PIXELS:
            raise ImageError(f"it would be enlarged to {largest:,} pixels, above the limit", "crop it or remove it")
        if self.spec.layout in YUV_FORMATS and (size[0] % 2 or size[1] % 2):
            raise ImageError(f"{self.spec.layout} needs even sides, not {size[0]}x{size[1]}", "resize or crop to them")
        return rest, size, largest or width * height

    def cutter(self, pixels: np.ndarray, bgr: bool) -> Callable[[int], PreparedImage]:
        height, width, channels = pixels.shape
        rest = self._plan(width, height)[0]
        if self._head:
            sample = self._head.prepare(pixels, bgr)
            pixels = render(sample, np.empty(self._head.spec.shape(sample.placement.size), self._head.spec.dtype))
        elif channels != 1:
            raise ImageError("it holds colours, not ids", "save the mask as a palette or grey image")
        shared = len(rest) - bool(self.tiles)
        while not self.tiles and shared and isinstance(rest[shared - 1], ValueStep):
            shared -= 1
        with np.errstate(all="ignore"):
            for step in rest[:shared]:
                pixels = step._apply(pixels)

        def cut(tile: int) -> PreparedImage:
            steps, size, _ = self._plan(width, height, tile) if tile else self._plan(width, height)
            with np.errstate(all="ignore"):
                return self._finish(pixels, steps[shared:], size)

        return cut

    def _finish(self, pixels: np.ndarray, steps: Sequence[Step], size: Size) -> PreparedImage:
        spec = self.spec
        clipped = 0
        if self.tiles:
            pixels = steps[0]._apply(pixels)
            steps = ()
        if spec.layout in YUV_FORMATS:
            return finished(_as_yuv(pixels, spec.layout), spec, size)
        if not self._head and not spec.quantisation:
            _check_ids(pixels, spec.dtype)
        planar = spec.layout == "chw" or spec.channels == 1
        if planar and spec.dtype == pixels.dtype == "float32" and (chain := _operations(tuple(steps))) is not None:
            planes = float_planes(pixels, chain)
            return finished(planes.swapaxes(1, 2) if spec.layout == "cwh" else planes, spec, size)
        height, width, _ = pixels.shape
        tensor = np.empty(spec.shape((width, height)), spec.dtype)
        planes = tensor.transpose({"chw": (0, 1, 2), "hwc": (2, 0, 1), "cwh": (0, 2, 1)}[spec.layout])
        rows = max(_STRIP_VALUES // width, 1)
        for top in range(0, height, rows):
            for channel, values in enumerate(cv2.split(pixels[top : top + rows])):
                for step in steps:
                    assert isinstance(step, ValueStep)
                    values = step._values(values, channel)
                if spec.quantisation:
                    clipped += int(np.count_nonzero(is_clipped(values, spec.dtype, spec.quantisation)))
                    values = quantised(values, spec.dtype, spec.quantisation)
                planes[channel, top : top + rows] = values.astype(np.float32, copy=False) if self._floats else values
        if spec.dtype == "float16" and not np.isfinite(tensor).all():
            raise ImageError("float16 cannot hold its values", "choose float32")
        return finished(tensor, spec, size, clipped)

    def work_bytes(self, width: int, height: int) -> int:
        own = _BYTES_PER_PIXEL * self._plan(width, height)[2] + self.stored_bytes(width, height)
        return own + (self._head.work_bytes(width, height) if self._head else 0)

    def stored_bytes(self, width: int, height: int) -> int:
        return self.spec.nbytes(self._plan(width, height)[1])


@functools.lru_cache(maxsize=64)
def _operations(steps: tuple[ValueStep, ...]) -> np.ndarray | None:
    """For the kernel, if it can do them all."""
    chains = [step._chain() for step in steps]
    return None if None in chains else operations([each for chain in chains for each in chain or ()])


def _check_ids(ids: np.ndarray, dtype: str) -> None:
    for end in (ids.min(), ids.max()):
        if end.astype(dtype) != end or (dtype == "float16" and abs(end) > 2048):
            raise ImageError(f"{dtype} cannot hold its id {end}", "choose int32 or int64")


def _as_yuv(rgb: np.ndarray, layout: str) -> np.ndarray:
    planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    chroma = planar[len(rgb) :].reshape(2, -1)
    chroma.ravel()[:] = (chroma if layout == "nv12" else chroma[::-1]).T.flatten()
    return planar
