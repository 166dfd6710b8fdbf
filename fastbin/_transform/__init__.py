"""One image and a recipe to one tensor."""

import functools

import cv2
import numpy as np

from fastbin._decode import ImageLike, pixels_of
from fastbin._errors import RefusedError
from fastbin._kernels import calls
from fastbin._kernels.records import LANES, SAMPLE
from fastbin._recipe.geometry import Size
from fastbin._recipe.recipe import ITEM_BYTES, Recipe, pinned, tensor_shape
from fastbin._transform.passes import Pass, Planner

Prepared = tuple[tuple[int, ...], Size, object]  # A SAMPLE without `out`, its tensor's size, and what it points at.


class Transform:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = pinned(recipe)
        self._bgr = recipe.channels == "bgr"
        self._passes = Planner(self.recipe).passes

    def prepare(self, pixels: np.ndarray, bgr: bool) -> Prepared:
        """Does all but the last pass, which is the only one for most recipes, and describes that."""
        swap = bgr != self._bgr
        *earlier, last = self._passes(pixels.shape[1], pixels.shape[0])
        for step in earlier:
            canvas = np.empty((step.size[1], step.size[0], 3), np.uint8)
            _render(_prepared(step, pixels, swap), canvas)
            pixels, swap = canvas, False
        return _prepared(last, pixels, swap)

    def describes_in_place(self, width: int, height: int) -> bool:
        """Whether `prepare` leaves such pixels where they are, so that one record can serve many images."""
        first, *others = self._passes(width, height)
        return not others and first.opencv_resize is None and 3 * width >= LANES

    def stored_bytes(self, width: int, height: int) -> int:
        """The bytes of such an image's tensor, less the rows that stay holes in a file."""
        place = self._passes(width, height)[-1].owners[0][0]
        rows = place["rows"] if place["zero_fill"] else place["height"]
        return int(3 * rows * place["width"]) * ITEM_BYTES[self.recipe.dtype]

    def tensor(self, image: ImageLike, out: np.ndarray | None = None) -> np.ndarray:
        pixels, bgr = pixels_of(image, self.recipe.decoder)
        if out is not None and np.may_share_memory(pixels, out):
            pixels = pixels.copy()
        prepared = self.prepare(pixels, bgr)
        shape, dtype = tensor_shape(self.recipe, *prepared[1]), self.recipe.dtype
        if out is None:
            out = np.empty(shape, dtype)
        elif not (isinstance(out, np.ndarray) and (out.shape, out.dtype) == (shape, dtype) and out.flags.carray):
            raise RefusedError(f"out must be a writable, C-contiguous {dtype} array of shape {shape}")
        _render(prepared, out)
        return out


def _prepared(step: Pass, pixels: np.ndarray, swap: bool) -> Prepared:
    if step.opencv_resize:
        pixels = cv2.resize(pixels, step.opencv_resize[0], interpolation=step.opencv_resize[1])
    height, width, _ = pixels.shape
    stride = 3 * width
    if stride < LANES:
        pixels, stride = np.pad(pixels, ((0, 0), (0, LANES - width), (0, 0))), 3 * LANES
    return (calls.address_of(pixels), stride, width, height, swap, step.address), step.size, (pixels, step)


def _render(prepared: Prepared, out: np.ndarray) -> None:
    calls.render(np.array([(*prepared[0], calls.address_of(out))], SAMPLE))


transform_for = functools.lru_cache(maxsize=32)(Transform)
