"""The steps that turn levels into values. Each works on one value at a time, so after bytes it is a table."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._steps.step import Geometry, Step, triple

if TYPE_CHECKING:
    import numpy as np

_PRECISIONS = ("float32", "float64")


class ValueStep(Step):
    @abc.abstractmethod
    def _values(self, plane: np.ndarray, channel: int) -> np.ndarray:
        """Some numbers of one channel after this step."""

    def _chain(self) -> list[Arithmetic] | None:
        """The same on float32 values, as plain arithmetic, if that can say it."""
        return None

    def _map(self, at: Geometry) -> Geometry:
        return at

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        import numpy as np

        return np.stack([self._values(pixels[..., channel], channel) for channel in range(pixels.shape[-1])], -1)


@dataclass(frozen=True, kw_only=True)
class Normalize(ValueStep, op="normalize"):
    """Turn levels into model input. `mean` and `std` are in the recipe's channel order."""

    form: str = "unit"
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    precision: str = "float32"

    def __post_init__(self) -> None:
        checks.choice("form", self.form, ("unit", "unit-v2", "plain", "mmcv"))
        checks.choice("precision", self.precision, ("float32",) if self.form == "mmcv" else _PRECISIONS)
        object.__setattr__(self, "mean", checks.per_channel("mean", self.mean))
        std = checks.per_channel("std", self.std)
        if 0 in std:
            raise RefusedError(f"std is {self.std!r}", "it is a divisor, so no entry can be 0")
        object.__setattr__(self, "std", std)

    def _libraries(self) -> set[str]:
        return {"opencv"} if self.form == "mmcv" else set()

    def _chain(self) -> list[Arithmetic] | None:
        if self.form == "mmcv" or self.precision != "float32":
            return None
        chain = [Arithmetic(operation="subtract", value=self.mean), Arithmetic(operation="divide", value=self.std)]
        if self.form == "unit":
            return [Arithmetic(operation="divide", value=255), *chain]
        return [Arithmetic(operation="multiply", value=1 / 255), *chain] if self.form == "unit-v2" else chain

    def _values(self, plane: np.ndarray, channel: int) -> np.ndarray:
        values = plane.astype(self.precision)
        real = values.dtype.type
        mean = real(triple(self.mean)[channel])
        std = real(triple(self.std)[channel])
        if self.form == "mmcv":
            return _as_mmcv(values, float(mean), float(std))
        if self.form == "unit":
            values /= real(255)
        elif self.form == "unit-v2":
            values *= real(1 / 255)
        values -= mean
        if std != 1:
            values /= std
        return values.astype("float32", copy=False)


def _as_mmcv(values: np.ndarray, mean: float, std: float) -> np.ndarray:
    import cv2
    import numpy as np

    # OpenCV 4 and 5 round these differently, so the installed one must do it. It misreads
    # an image with a side under five as a scalar, hence the repetition.
    image = np.resize(values, (8, values.size // 24 + 8, 3))
    image = cv2.multiply(cv2.subtract(image, np.full((1, 3), mean)), np.full((1, 3), 1 / std))
    return image.ravel()[: values.size].reshape(values.shape)


@dataclass(frozen=True, kw_only=True)
class Arithmetic(ValueStep, op="arithmetic"):
    """Add, subtract, multiply or divide in `precision`, and round to float32."""

    operation: str = ""
    value: float | Sequence[float] = ()
    precision: str = "float32"

    def __post_init__(self) -> None:
        checks.choice("operation", self.operation, ("add", "subtract", "multiply", "divide"))
        checks.choice("precision", self.precision, _PRECISIONS)
        object.__setattr__(self, "value", checks.per_channel("value", self.value))
        if self.operation == "divide" and 0 in triple(self.value):
            raise RefusedError(f"value is {list(triple(self.value))}", "it is a divisor, so no entry can be 0")

    def _chain(self) -> list[Arithmetic]:
        return [self]

    def _values(self, plane: np.ndarray, channel: int) -> np.ndarray:
        import numpy as np

        values = plane.astype(self.precision, copy=False)
        result = getattr(np, self.operation)(values, values.dtype.type(triple(self.value)[channel]))
        return result.astype(np.float32, copy=False)


@dataclass(frozen=True, kw_only=True)
class Cast(ValueStep, op="cast"):
    """Widen bytes, so that later steps work on floats; or, at the end, clip floats and truncate them to bytes."""

    dtype: str = "float32"

    def __post_init__(self) -> None:
        checks.choice("dtype", self.dtype, (*_PRECISIONS, "uint8"))

    def _chain(self) -> list[Arithmetic] | None:
        return [] if self.dtype == "float32" else None

    def _values(self, plane: np.ndarray, channel: int) -> np.ndarray:
        return (plane.clip(0, 255) if self.dtype == "uint8" else plane).astype(self.dtype)

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        return self._values(pixels, 0)
