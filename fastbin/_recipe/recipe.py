"""The recipe: a decoder, steps in order, and the form of the tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fastbin._errors import RefusedError
from fastbin._recipe import checks
from fastbin._recipe.steps import Crop, Normalize, Pad, Resize, Step, triple

if TYPE_CHECKING:
    import numpy as np

    from fastbin._decode import ImageLike

ITEM_BYTES = {"float32": 4, "float16": 2, "uint8": 1, "int8": 1}
PILLOW_ORDERS = ("12.1", "12.2", "13.0")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Frozen data that says what the tensor of an image is. Call it on an image to get that tensor."""

    steps: Sequence[Step] = ()
    decoder: str = "pillow"
    channels: str = "rgb"
    layout: str = "chw"
    dtype: str = "float32"
    pillow_order: str = "installed"

    def __post_init__(self) -> None:
        if not isinstance(self.steps, list | tuple) or not all(isinstance(s, Step) for s in self.steps):
            raise RefusedError("steps must be a list of fastbin's Resize, Crop, Pad, Flip and Normalize")
        object.__setattr__(self, "steps", tuple(self.steps))
        checks.choice("decoder", self.decoder, ("pillow", "opencv"))
        checks.choice("channels", self.channels, ("rgb", "bgr"))
        checks.choice("layout", self.layout, ("chw", "hwc"))
        checks.choice("dtype", self.dtype, ITEM_BYTES)
        checks.choice("pillow_order", self.pillow_order, ("installed", *PILLOW_ORDERS))
        _check_order(self.steps)
        if "int" in self.dtype and any(isinstance(step, Normalize) for step in self.steps):
            raise RefusedError(
                f"dtype {self.dtype} cannot hold normalised values; choose float32 or float16, "
                "or drop the normalize step (--no-normalize)"
            )

    @property
    def shape(self) -> tuple[int, int, int] | None:
        """The shape of one image's tensor, or None if it depends on the image."""
        from fastbin._recipe.geometry import fixed_size

        size = fixed_size(self.steps)
        return None if size is None else tensor_shape(self, *size)

    def __call__(self, image: ImageLike, *, out: np.ndarray | None = None) -> np.ndarray:
        """The tensor of a path, encoded bytes, a PIL image, or an RGB or grey uint8 array."""
        # The one upward import: it lets a recipe be a Dataset's `transform` and still pickle as data.
        from fastbin._transform import transform_for

        return transform_for(self).tensor(image, out)


def _check_order(steps: Sequence[Step]) -> None:
    normalised = 0
    late_fills = set()
    for step in steps:
        if isinstance(step, Normalize):
            normalised += 1
        elif isinstance(step, Resize) and normalised:
            raise RefusedError("a resize works on bytes, so it must come before the normalize step")
        elif isinstance(step, Pad | Crop) and normalised:
            late_fills.add((normalised, step.fill if isinstance(step, Pad) else (0.0, 0.0, 0.0)))
        elif isinstance(step, Pad) and any(level not in range(256) for level in triple(step.fill)):
            raise RefusedError(
                f"fill is {list(triple(step.fill))}; before any normalize step it must be whole, from 0 to 255"
            )
    if len(late_fills) > 1:
        raise RefusedError("pads and crops after a normalize step must share one fill (a crop's is 0)")


def tensor_shape(recipe: Recipe, width: int, height: int) -> tuple[int, int, int]:
    return (3, height, width) if recipe.layout == "chw" else (height, width, 3)


def without_normalize(recipe: Recipe) -> Recipe:
    return replace(recipe, steps=[step for step in recipe.steps if not isinstance(step, Normalize)])


def resamplers(recipe: Recipe) -> set[str]:
    return {step.resampler for step in recipe.steps if isinstance(step, Resize)}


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
