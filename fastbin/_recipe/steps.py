"""The steps of a recipe. They hold numbers and check them; the arithmetic lives elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastbin._errors import RefusedError
from fastbin._recipe import checks

RESAMPLERS = (
    *(f"pillow-{name}" for name in ("bilinear", "bicubic", "lanczos", "nearest")),
    *(f"opencv-{name}" for name in ("linear", "area", "cubic", "nearest")),
)
# Each mode's required lengths, and the roundings that it can take.
_RESIZE_MODES = {
    "exact": (("width", "height"), ("down",)),
    "fit": (("width", "height"), ("down", "half-up", "half-even")),
    "short-side": (("side",), ("down", "half-up", "half-even")),
    "long-side": (("side",), ("down", "half-up", "half-even")),
    "capped": (("side", "max_side"), ("down", "half-up", "half-even")),
    "torchvision": (("side", "max_side"), ("down",)),
    "detectron": (("side", "max_side"), ("down",)),
}


def _keep_lengths(step: object, wanted: Sequence[str], others: Sequence[str], context: str) -> None:
    for key in wanted:
        object.__setattr__(step, key, checks.length(key, getattr(step, key) or None))
    for key in others:
        if key not in wanted and getattr(step, key):
            raise RefusedError(f"{key} has no meaning {context}, which takes: {', '.join(wanted)}")


@dataclass(frozen=True, kw_only=True)
class Resize:
    """Resample the image. `mode` says how the new size follows from the lengths that it takes."""

    resampler: str = "pillow-bilinear"
    mode: str = "exact"
    width: int = 0
    height: int = 0
    side: int = 0
    max_side: int = 0
    rounding: str = "down"

    def __post_init__(self) -> None:
        checks.choice("resampler", self.resampler, RESAMPLERS)
        checks.choice("mode", self.mode, _RESIZE_MODES)
        lengths, roundings = _RESIZE_MODES[self.mode]
        _keep_lengths(self, lengths, ("width", "height", "side", "max_side"), f"in mode {self.mode!r}")
        checks.choice("rounding", self.rounding, roundings)
        if self.mode == "torchvision" and self.max_side <= self.side:
            raise RefusedError(f"max_side is {self.max_side}; it must be above side ({self.side})")


@dataclass(frozen=True, kw_only=True)
class Crop:
    """Keep the centre. An image smaller than the crop is first padded with 0, as in torchvision."""

    width: int = 0
    height: int = 0
    rounding: str = "half-even"

    def __post_init__(self) -> None:
        _keep_lengths(self, ("width", "height"), (), "")
        checks.choice("rounding", self.rounding, ("half-even", "down"))


@dataclass(frozen=True, kw_only=True)
class Pad:
    """Add a constant border: up to a box, up to a multiple, or by margins (left, top, right, bottom)."""

    width: int = 0
    height: int = 0
    multiple: int = 0
    margins: Sequence[int] = ()
    align: str = "top-left"
    fill: float | Sequence[float] = 0.0

    def __post_init__(self) -> None:
        if [bool(self.width or self.height), bool(self.multiple), bool(self.margins)].count(True) != 1:
            raise RefusedError("a pad takes exactly one of: width and height, multiple, margins")
        if self.multiple:
            _keep_lengths(self, ("multiple",), (), "")
        elif not self.margins:
            _keep_lengths(self, ("width", "height"), (), "")
        elif not isinstance(self.margins, list | tuple) or len(self.margins) != 4:
            raise RefusedError(f"margins is {self.margins!r}; it must be [left, top, right, bottom]")
        margins = tuple(checks.length("margins", margin, least=0) for margin in self.margins or ())
        object.__setattr__(self, "margins", margins)
        checks.choice("align", self.align, ("top-left",) if margins else ("top-left", "center"))
        object.__setattr__(self, "fill", checks.per_channel("fill", self.fill))


@dataclass(frozen=True)
class Flip:
    """Mirror left and right."""


@dataclass(frozen=True, kw_only=True)
class Normalize:
    """Turn levels into model input. `mean` and `std` are in the recipe's channel order."""

    form: str = "unit"
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    precision: str = "float32"

    def __post_init__(self) -> None:
        checks.choice("form", self.form, ("unit", "unit-v2", "plain", "mmcv"))
        precisions = ("float32",) if self.form == "mmcv" else ("float32", "float64")
        checks.choice("precision", self.precision, precisions)
        object.__setattr__(self, "mean", checks.per_channel("mean", self.mean))
        std = checks.per_channel("std", self.std)
        if 0 in std:
            raise RefusedError(f"std is {self.std!r}; it is a divisor, so no entry can be 0")
        object.__setattr__(self, "std", std)


Step = Resize | Crop | Pad | Flip | Normalize


def triple(value: float | Sequence[float]) -> tuple[float, ...]:
    """A step's `fill`, `mean` or `std`, typed as what it is once the step exists."""
    assert isinstance(value, tuple)
    return value
