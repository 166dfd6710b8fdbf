"""The recipe: a decoder, steps in order, and the form of the tensor."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._steps.box_warp import BoxWarp
from fastbin._steps.function import Function
from fastbin._steps.geometry import fixed_size
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Normalize, ValueStep
from fastbin._steps.resize import Resize
from fastbin._steps.spec import DTYPES, ITEM_BYTES, YUV_FORMATS, Spec
from fastbin._steps.stages import channels_after, check_order, ends_in_floats, float_stage
from fastbin._steps.step import Step, triple
from fastbin._steps.tiles import Tiles
from fastbin._steps.warp import Warp

if TYPE_CHECKING:
    import numpy as np

    from fastbin._pixels.decode import ImageLike
    from fastbin._pixels.pipeline import Pipeline

PILLOW_ORDERS = ("12.1", "12.2", "13.0")
DECODERS = (
    *("pillow", "pillow-exif", "pillow-on-white", "pillow-exif-on-white"),
    *("opencv", "opencv-no-exif", "opencv-grey", "mask"),
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Frozen data that says what the tensor of an image is. Call it on an image to get that tensor."""

    steps: Sequence[Step] = ()
    decoder: str = "pillow"
    channels: str = "rgb"
    layout: str = "chw"
    dtype: str = "float32"
    pillow_order: str = "installed"
    scale: float | None = None  # With `zero_point`, it quantises the values into `dtype`.
    zero_point: int = 0
    pixel_format: str = ""  # If given, the tensor holds the bytes, and the value steps are left to the device.
    #: A model's own preprocessing, which leaves the EXIF orientation to the dataset. It is not stored.
    published: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.steps, list | tuple) or not all(isinstance(s, Step) for s in self.steps):
            raise RefusedError("steps must be a list of fastbin's steps, such as Resize, Crop and Normalize")
        object.__setattr__(self, "steps", tuple(self.steps))
        checks.choice("decoder", self.decoder, DECODERS)
        checks.choice("channels", self.channels, ("rgb", "bgr"))
        checks.choice("layout", self.layout, ("chw", "hwc", "cwh"))
        checks.choice("dtype", self.dtype, ITEM_BYTES if function_of(self) else DTYPES)
        checks.choice("pillow_order", self.pillow_order, ("installed", *PILLOW_ORDERS))
        check_order(self.steps, _decoded_channels(self), self.decoder == "mask")
        if self.channels == "bgr" and (_decoded_channels(self) == 1 or any(isinstance(s, Grey) for s in self.steps)):
            raise RefusedError(
                'a grey recipe has no channel order, so channels must be "rgb"',
                'for a script that takes BGR for RGB, write method = "opencv-swapped"',
            )
        if function_of(self) and (self.decoder, self.channels, self.layout) != ("pillow", "rgb", "chw"):
            raise RefusedError("a function decides its own decoder, channels and layout", "set them inside it")
        if self.scale is not None or self.zero_point:
            _check_quantisation(self)
        elif self.pixel_format:
            _check_pixel_format(self)
        elif "int" in self.dtype and ends_in_floats(self.steps):
            raise RefusedError(
                f"dtype {self.dtype} cannot hold normalised values",
                "choose float32 or float16, quantise them with --scale, or drop the normalize step (--no-normalize)",
            )

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of one image's tensor, or None if it depends on the image."""
        size = fixed_size(self.steps)
        return None if size is None else spec_of(self).shape(size)

    def __call__(self, image: ImageLike, *, out: np.ndarray | None = None) -> np.ndarray:
        """The tensor of a path, encoded bytes, a PIL image, or an RGB or grey uint8 array.

        A recipe with tiles gives them all, along a first axis.
        """
        return pipeline_of(self).tensor(image, out)


def _check_quantisation(recipe: Recipe) -> None:
    if recipe.dtype not in ("int8", "uint8") or recipe.pixel_format or recipe.decoder == "mask":
        raise RefusedError(
            "a scale quantises values, so it works only with dtype int8 or uint8, and no pixel format, AIPP or mask"
        )
    if recipe.scale is None or not 1e-30 < checks.per_channel("scale", [recipe.scale])[0] < 1e30:
        raise RefusedError(f"scale is {recipe.scale or 'missing'}", "quantising needs one above 0")
    object.__setattr__(recipe, "scale", float(recipe.scale))
    least = -128 if recipe.dtype == "int8" else 0
    object.__setattr__(recipe, "zero_point", checks.length("zero_point", recipe.zero_point, least, least + 255))


def _check_pixel_format(recipe: Recipe) -> None:
    checks.choice("pixel_format", recipe.pixel_format, ("rgb888", *YUV_FORMATS))
    if recipe.dtype != "uint8":
        raise RefusedError(f"the pixel format {recipe.pixel_format} is bytes, so dtype must be uint8")
    if float_stage(recipe.steps) < len(recipe.steps) or function_of(recipe) or recipe.decoder == "mask":
        raise RefusedError(
            "a device can only normalise bytes, and this recipe has a float stage, a mask or a function",
            "write finished tensors instead, without --aipp-config and --pixel-format",
        )
    size = fixed_size(recipe.steps) or (2, 2)
    if recipe.pixel_format in YUV_FORMATS and (size[0] % 2 or size[1] % 2 or spec_of(recipe).channels == 1):
        raise RefusedError(f"{recipe.pixel_format} needs three channels and even sides", "use the pixel format rgb888")


def _decoded_channels(recipe: Recipe) -> int:
    return 1 if recipe.decoder in ("opencv-grey", "mask") else 3


def function_of(recipe: Recipe) -> Function | None:
    return next((step for step in recipe.steps if isinstance(step, Function)), None)


def is_tiled(recipe: Recipe) -> bool:
    return any(isinstance(step, Tiles) for step in recipe.steps)


def spec_of(recipe: Recipe) -> Spec:
    """Of what is stored. Under a pixel format, the recipe's `layout` is that of the model's input."""
    quantisation = None if recipe.scale is None else (recipe.scale, recipe.zero_point)
    if function := function_of(recipe):
        return Spec(function._channels(), recipe.dtype, "free", quantisation, function._axes())
    layout = {"": recipe.layout, "rgb888": "hwc"}.get(recipe.pixel_format, recipe.pixel_format)
    return Spec(channels_after(recipe.steps, _decoded_channels(recipe)), recipe.dtype, layout, quantisation)


def tensor_bytes(recipe: Recipe) -> int | None:
    """Of one image's tensor, or None if that depends on the image."""
    size = fixed_size(recipe.steps)
    return size and spec_of(recipe).nbytes(size)


@functools.lru_cache(maxsize=32)
def pipeline_of(recipe: Recipe) -> Pipeline:
    """Kept apart from the recipe, which pickles as data, and imported late, as it needs OpenCV."""
    from fastbin._pixels.pipeline import FusedPipeline

    steps = tuple(recipe.steps)
    spec = spec_of(recipe)
    bgr = recipe.channels == "bgr"
    if function := function_of(recipe):
        from fastbin._pixels.function import FunctionPipeline

        return FunctionPipeline(function, spec)
    if recipe.pixel_format:
        from fastbin._steps.host import host_steps

        steps = host_steps(steps, bgr)
        bgr = False
    arguments = steps, spec, recipe.decoder, bgr, pinned(recipe).pillow_order
    fusable = spec.layout in ("chw", "hwc") and spec.item_bytes <= 4 and recipe.decoder != "mask"
    if fusable and float_stage(steps) == len(steps):
        return FusedPipeline(*arguments)
    from fastbin._pixels.staged import StagedPipeline

    return StagedPipeline(*arguments)


def libraries_of(recipe: Recipe) -> set[str]:
    """The keys of the manifest's `libraries` that this recipe's bytes depend on."""
    keys = {key for step in recipe.steps for key in step._libraries()}
    if any(isinstance(step, Resize) for step in recipe.steps[float_stage(recipe.steps) :]):
        keys |= {"machine", "opencv", "opencv_ipp"}
    return keys | {"pillow_jpeg"} if recipe.decoder.startswith("pillow") else keys


def following_exif(recipe: Recipe) -> Recipe:
    """For images as Hugging Face's `datasets` decodes them."""
    if function_of(recipe) or recipe.decoder not in ("pillow", "pillow-on-white"):
        return recipe
    return replace(recipe, decoder=recipe.decoder.replace("pillow", "pillow-exif"))


def without_normalize(recipe: Recipe) -> Recipe:
    return replace(recipe, steps=[step for step in recipe.steps if not isinstance(step, ValueStep)])


def traps(recipe: Recipe) -> Iterator[str]:
    """What is allowed, but seldom meant."""
    first = next((step for step in recipe.steps if isinstance(step, Normalize)), None)
    if first and first.form.startswith("unit") and max(triple(first.mean)) > 1:
        yield (
            f"the mean {list(triple(first.mean))} is above 1, but the form {first.form!r} first divides by 255; "
            'for a mean and std in pixel values, write form = "plain"'
        )
    if recipe.dtype == "int8" and recipe.scale is None and not function_of(recipe):
        yield "int8 keeps each byte as it is, so 255 reads as -1; use --dtype uint8 if the model takes 0 to 255"


def resamplers(recipe: Recipe) -> set[str]:
    return {step.resampler for step in recipe.steps if isinstance(step, Resize | Warp | BoxWarp)}


def installed_pillow_order() -> str:
    import PIL

    version = tuple(int(part) for part in PIL.__version__.split(".")[:2])
    return "13.0" if version >= (13, 0) else "12.2" if version >= (12, 2) else "12.1"


def pinned(recipe: Recipe) -> Recipe:
    """The recipe with its pass order spelled out where that matters, and left open where it cannot."""
    if not resamplers(recipe) & {"pillow-bilinear", "pillow-bicubic", "pillow-lanczos"}:
        return replace(recipe, pillow_order="installed")
    if recipe.pillow_order == "installed":
        return replace(recipe, pillow_order=installed_pillow_order())
    return recipe
