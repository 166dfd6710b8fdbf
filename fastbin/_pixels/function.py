"""A user's own function in the place of a recipe's steps."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.text import show_shape
from fastbin._base.user_code import call, check_code, import_object
from fastbin._kernels.prepared import PreparedImage, finished
from fastbin._pixels.decode import ImageLike, pillow_rgb
from fastbin._pixels.passes import check_tensor_size
from fastbin._pixels.pipeline import Pipeline
from fastbin._steps.function import Function
from fastbin._steps.spec import ITEM_BYTES, Spec
from fastbin._steps.values import is_clipped, quantised

_MOST_AXES = 8  # With more, a .npy header could outgrow its 128 bytes.


@contextlib.contextmanager
def as_argument(image: Image.Image, takes: str) -> Iterator[Image.Image | str]:
    """A part of an image has no file, so a function that takes a path gets it as a PNG."""
    if takes == "image":
        yield image
        return
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        image.save(file, "PNG", compress_level=0)
        file.flush()
        yield file.name


class FunctionPipeline(Pipeline):
    def __init__(self, step: Function, spec: Spec) -> None:
        super().__init__((step,), spec, "pillow")
        self.step = step
        self._function = import_object(step.name)
        check_code(step.name, step.code)

    def call(self, argument: Image.Image | str) -> np.ndarray:
        """What the function gives, as it is."""
        name = self.step.name
        try:
            result = call(self._function, argument)
            array = np.atleast_1d(np.asarray(result.detach().cpu() if hasattr(result, "detach") else result))
        except (Exception, SystemExit) as error:  # It is the user's code.
            raise ImageError(f"{name} raised {type(error).__name__}: {error}", "fix it, or remove the image") from None
        if array.dtype.name not in ITEM_BYTES or not array.size:
            raise ImageError(f"{name} gave a {type(result).__name__} with no numbers", "make it return one array")
        if array.ndim > _MOST_AXES:
            raise ImageError(f"{name} gave {array.ndim} axes, above the limit of {_MOST_AXES}", "reshape the array")
        return array

    def sample(self, argument: Image.Image | str) -> PreparedImage:
        array = self.call(argument)
        spec = self.spec
        name = self.step.name
        size = self.step._fixed_size() or self.step._size_of(array.shape)
        if array.shape != spec.shape(size):
            fix = "only two axes may vary" if self.step.varies else "give all one shape, or add --function-varies"
            raise ImageError(f"{name} gave {show_shape(array.shape)}, not {show_shape(spec.shape(size))}", fix)
        if array.dtype.name != spec.dtype and not self.step.cast:
            raise ImageError(f"{name} gave {array.dtype}, but {spec.dtype} for other images", "choose one with --dtype")
        check_tensor_size(spec, size)
        clipped = np.count_nonzero(is_clipped(array, spec.dtype, spec.quantisation)) if spec.quantisation else 0
        return finished(self._stored(array), spec, size, int(clipped))

    def _stored(self, array: np.ndarray) -> np.ndarray:
        """A copy, as the function may reuse its array before the sink has taken it."""
        spec = self.spec
        if spec.quantisation:
            return quantised(array, spec.dtype, spec.quantisation)
        with np.errstate(all="ignore"):
            stored = array.astype(spec.dtype, order="C")
        if array.dtype.name != spec.dtype:
            kept = np.isfinite(stored) == np.isfinite(array) if "float" in spec.dtype else stored == array
            if not kept.all():
                raise ImageError(f"{spec.dtype} cannot hold what {self.step.name} gave", "choose another --dtype")
        return stored

    def cutter(self, pixels: np.ndarray, bgr: bool) -> Callable[[int], PreparedImage]:
        def cut(tile: int) -> PreparedImage:
            with as_argument(pillow_rgb(pixels[..., ::-1] if bgr else pixels), self.step.takes) as argument:
                return self.sample(argument)

        return cut

    def work_bytes(self, width: int, height: int) -> int:
        return 2 * self.stored_bytes(width, height)

    def stored_bytes(self, width: int, height: int) -> int:
        return self.spec.nbytes(self.step._fixed_size() or (width, height))

    def tensor(self, image: ImageLike, out: np.ndarray | None = None) -> np.ndarray:
        argument: Image.Image | str
        if self.step.takes == "image":
            argument = pillow_rgb(image)
        elif isinstance(image, str | os.PathLike):
            argument = os.fspath(image)
        else:
            raise RefusedError(f"{self.step.name} takes a path, not a {type(image).__name__}")
        if self.step.shape:
            return self._rendered([self.sample(argument)], out)
        array = self._stored(self.call(argument)) if self.step.cast else self.call(argument)
        if out is not None:
            np.copyto(out, array, casting="no")
        return array if out is None else out
