"""Reads a transform of torchvision or timm into a recipe, and proves on probe images that the two agree."""

import functools
import inspect
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from fastbin._base.errors import ImageError, RefusedError, missing_extra
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.timm import keeping_ratio
from fastbin._steps.framing import Crop, Pad
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Normalize
from fastbin._steps.resize import Resize
from fastbin._steps.step import Step

# Both orientations, enlarging and shrinking, odd gaps, and a size at which Pillow's pass order shows.
_PROBE_SIZES = ((500, 375), (333, 500), (37, 54), (256, 256), (901, 128))
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_COVERED = "Resize, CenterCrop, Pad, Grayscale, Normalize and the conversions of torchvision and timm"


def from_torchvision(transform: Any) -> Recipe:
    """The recipe that is bit-equal to calling `transform` on an RGB PIL image. Anything else is refused."""
    return from_named_transform(transform, "MODULE:NAME")


def from_named_transform(transform: Any, reference: str) -> Recipe:
    """`reference` is how the advice in a refusal names the transform."""
    try:
        import torchvision  # noqa: F401
    except ImportError as error:
        raise missing_extra("verify", error) from None
    if not callable(transform) or isinstance(transform, type | functools.partial) or inspect.isroutine(transform):
        raise RefusedError(
            f"a {type(transform).__name__} is not a transform object. If it builds or holds one, name that one",
            f"if it takes an image, give --function {reference}",
        )
    reader = _TransformReader()
    try:
        reader.read(transform)
        recipe = reader.recipe()
        _compare_on_probes(recipe, transform)
    except RefusedError as error:
        # Its own fix is for a recipe file, and would change this transform's bytes.
        raise RefusedError(error.cause, f"To run the transform as it is, give --function {reference}") from None
    return recipe


class _TransformReader:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._dtype: str | None = None  # None while the image is still a PIL image.

    def recipe(self) -> Recipe:
        if self._dtype == "float64":
            raise RefusedError("the transform gives float64, which a recipe cannot")
        return Recipe(steps=self._steps, dtype=self._dtype or "uint8", layout="chw" if self._dtype else "hwc")

    def read(self, step: Any) -> None:
        module = type(step).__module__
        name = type(step).__name__
        # A subclass may do anything, so only the libraries' own classes count.
        own = module.startswith(("torchvision.transforms", "torch.nn"))
        readers = _READERS if own else _TIMM_READERS if module == "timm.data.transforms" else {}
        if own and name in ("Compose", "Sequential"):
            for member in step.transforms if name == "Compose" else step:
                self.read(member)
        elif name in readers:
            try:
                readers[name](self, step)
            except RefusedError as error:
                raise RefusedError(f"{name} cannot be reproduced: {error.cause}", error.fix) from None
        elif not (own and name in ("Identity", "ToPureTensor", "RGB")):
            why = "it is random" if name.startswith("Random") or name == "ColorJitter" else f"fastbin reads {_COVERED}"
            raise RefusedError(f"{getattr(step, '__name__', name)} cannot be reproduced: {why}")

    def _resampler(self, step: Any) -> str:
        name = _PILLOW_FILTERS.get(step.interpolation, getattr(step.interpolation, "value", step.interpolation))
        if self._dtype is None:
            return f"pillow-{name}".removesuffix("-exact")
        if self._dtype != "uint8" or not _is_v2(step) or not step.antialias:
            raise RefusedError("on tensors, only v2's antialiased resize of uint8 has the same bytes on every machine")
        return f"torchvision-{name}"

    def resize(self, step: Any) -> None:
        self._resize(step.size, self._resampler(step), step.max_size)

    def resize_keeping_ratio(self, step: Any) -> None:
        if step.random_scale_prob or step.random_aspect_prob or isinstance(step.interpolation, tuple):
            raise RefusedError("it is random")
        self._steps.append(keeping_ratio(step.size, step.longest, self._resampler(step)))

    def _resize(self, size: Any, resampler: str, max_size: int | None) -> None:
        sides = [size] if isinstance(size, int) else list(size or ())
        if len(sides) == 2:
            resize = Resize(resampler=resampler, height=sides[0], width=sides[1])
        elif not sides:
            resize = Resize(resampler=resampler, mode="long-side", side=max_size or 0)
        else:
            mode = "torchvision" if max_size else "short-side"
            resize = Resize(resampler=resampler, mode=mode, side=sides[0], max_side=max_size or 0)
        self._steps.append(resize)

    def crop(self, step: Any) -> None:
        self._steps.append(Crop(height=step.size[0], width=step.size[-1]))

    def crop_or_pad(self, step: Any) -> None:
        if step.padding_mode != "constant":
            raise RefusedError(f"its mode is {step.padding_mode!r}")
        self._steps.append(Crop(height=step.size[0], width=step.size[1], fill=self._fill(step)))

    def trim(self, step: Any) -> None:
        border = step.border_size
        self._steps.append(Crop(width=f"w - {2 * border}", height=f"h - {2 * border}", left=border, top=border))

    def pad(self, step: Any) -> None:
        sides = [step.padding] if isinstance(step.padding, int) else list(step.padding)
        fill = self._fill(step) if step.padding_mode == "constant" else 0
        self._steps.append(Pad(margins=sides * (4 // len(sides)), fill=fill, border=step.padding_mode))

    def _fill(self, step: Any) -> Any:
        fill = step.fill or 0
        return np.trunc(fill).tolist() if self._dtype in (None, "uint8") and not isinstance(fill, dict) else fill

    def grey(self, step: Any) -> None:
        if self._dtype is None:
            self._steps.append(Grey(channels=step.num_output_channels))
        elif self._dtype == "float32" and not _is_v2(step):
            weights = (0.2989, 0.587, 0.114)
            self._steps.append(Grey(method="weighted", weights=weights, channels=step.num_output_channels))
        else:
            raise RefusedError(
                f"fastbin has it for PIL images, and for float32 in v1, not for this {self._dtype} tensor"
            )

    def to_plain(self, step: Any) -> None:
        self.to_bytes(step)
        self._cast(str(step.dtype).removeprefix("torch."), "plain")

    def to_bytes(self, _: Any) -> None:
        self._dtype = self._dtype or "uint8"

    def to_unit(self, _: Any) -> None:
        if self._dtype is None:
            self._dtype = "uint8"
            self._cast("float32", "unit")

    def to_dtype(self, step: Any) -> None:
        # v1's ConvertImageDtype always scales, and divides where v2 multiplies.
        scaling = "unit-v2" if _is_v2(step) else "unit"
        if self._dtype is not None:
            self._cast(str(step.dtype).removeprefix("torch."), scaling if getattr(step, "scale", True) else "plain")

    def _cast(self, dtype: str, form: str) -> None:
        if dtype == self._dtype:
            return
        if dtype not in ("float16", "float32", "float64") or self._dtype == "float16":
            raise RefusedError(f"a conversion from {self._dtype} to {dtype} is not supported")
        if self._dtype == "uint8":
            self._steps.append(Normalize(form=form, precision="float64" if dtype == "float64" else "float32"))
        self._dtype = dtype

    def normalize(self, step: Any) -> None:
        if self._dtype not in ("float32", "float64"):
            raise RefusedError(f"it needs a float32 tensor, not {self._dtype or 'a PIL image'}")
        mean, std = (np.asarray(values, np.float64).ravel().tolist() for values in (step.mean, step.std))
        last = self._steps[-1]
        if isinstance(last, Normalize) and last == Normalize(form=last.form, precision=self._dtype):
            self._steps[-1] = replace(last, mean=mean, std=std)
        else:
            self._steps.append(Normalize(form="plain", mean=mean, std=std, precision=self._dtype))

    def classifier(self, step: Any) -> None:
        self._resize(step.resize_size, self._resampler(step), None)
        self._steps.append(Crop(height=step.crop_size[0], width=step.crop_size[-1]))
        self.to_unit(step)
        self.normalize(step)


_READERS = {
    "Resize": _TransformReader.resize,
    "CenterCrop": _TransformReader.crop,
    "Pad": _TransformReader.pad,
    "Grayscale": _TransformReader.grey,
    "PILToTensor": _TransformReader.to_bytes,
    "ToImage": _TransformReader.to_bytes,
    "ToTensor": _TransformReader.to_unit,
    "ToDtype": _TransformReader.to_dtype,
    "ConvertImageDtype": _TransformReader.to_dtype,
    "Normalize": _TransformReader.normalize,
    "ImageClassification": _TransformReader.classifier,
}
_TIMM_READERS = {
    "ResizeKeepRatio": _TransformReader.resize_keeping_ratio,
    "CenterCropOrPad": _TransformReader.crop_or_pad,
    "TrimBorder": _TransformReader.trim,
    "MaybePILToTensor": _TransformReader.to_bytes,
    "ToNumpy": _TransformReader.to_bytes,
    "MaybeToTensor": _TransformReader.to_unit,
    "ToTensor": _TransformReader.to_plain,
}


def _is_v2(step: Any) -> bool:
    return ".v2." in type(step).__module__


def _compare_on_probes(recipe: Recipe, transform: Any) -> None:
    random = np.random.default_rng(0)
    compared = False
    for width, height in _PROBE_SIZES:
        # Blocks, so that every level survives a resize; noise, so that every weight shows.
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        blocks = pixels[::12, ::12].repeat(12, axis=0).repeat(12, axis=1)
        pixels[: height // 2] = blocks[: height // 2, :width]
        try:
            ours = recipe(pixels)
        except ImageError:
            continue
        compared = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = np.atleast_3d(np.asarray(transform(Image.fromarray(pixels))))
        except Exception as error:
            raise RefusedError(f"the transform itself fails on an RGB image ({error})") from None
        if (ours.shape, ours.dtype, ours.tobytes()) != (theirs.shape, theirs.dtype, theirs.tobytes()):
            raise RefusedError(
                f"on a {width}x{height} probe image the transform's bytes differ from its recipe's, "
                "as with a patched step, Pillow-SIMD or a CPU without AVX2"
            )
    if not compared:
        raise RefusedError("no probe image passes the transform, so its recipe cannot be checked")
