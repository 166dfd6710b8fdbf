"""What every step is. Steps are public as data, so their methods are private."""

from __future__ import annotations

import abc
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from fastbin._base import checks
from fastbin._base.errors import ImageError, RefusedError
from fastbin._steps import expressions
from fastbin._steps.spec import Size

if TYPE_CHECKING:
    import numpy as np

OPS: dict[str, type[Step]] = {}
Length = int | str  # A number of pixels, or an expression for one.


@dataclass
class Geometry:
    """Takes a source point to the tensor: x * scale_x + offset_x. A flip makes scale_x negative."""

    width: int
    height: int
    scale_x: float = 1.0
    scale_y: float = 1.0
    offset_x: float = 0.0
    offset_y: float = 0.0

    @property
    def size(self) -> Size:
        return self.width, self.height


class Step(abc.ABC):
    """A frozen dataclass of the keys of one `op` in a recipe file."""

    _op: ClassVar[str]
    _computable: ClassVar[tuple[str, ...]] = ()  # The keys that may hold expressions.

    def __init_subclass__(cls, op: str | None = None) -> None:
        if op:
            cls._op = op
            OPS[op] = cls
        cls.__eq__ = _gives_same_bytes  # type: ignore[method-assign, assignment]  # Or dataclass would write its own.

    @abc.abstractmethod
    def _map(self, at: Geometry) -> Geometry:
        """The size and the coordinates after this step, once it is resolved."""

    def _expressions(self) -> list[str]:
        values = (getattr(self, key) for key in self._computable)
        return [each for v in values for each in (v if isinstance(v, tuple) else [v]) if isinstance(each, str)]

    def _resolved(self, size: Size, original: Size, tile: int = 0) -> Step:
        """This step with numbers only, for an image that has come from `original` to `size`."""
        if not self._expressions():
            return self

        def number(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(number, value))
            return expressions.evaluate(value, size, original) if isinstance(value, str) else value

        step: Any = self
        keys = {key: number(getattr(self, key)) for key in self._computable}
        try:
            for key in ("width", "height", "side", "max_side"):
                if isinstance(getattr(self, key, 0), str):  # Left to the step, a 0 would count as not given.
                    checks.length(key, keys[key])
            return replace(step, **keys)
        except RefusedError as error:
            raise ImageError(
                f"at {size[0]}x{size[1]}, in the {self._op} step, {error}", "round or bound its expression"
            ) from None

    def _needs_bytes(self) -> bool:
        return False

    def _fixed_size(self) -> Size | None:
        """The size after this step, if every image gets the same one."""
        return None

    def _libraries(self) -> set[str]:
        """The keys of the manifest's `libraries` that its bytes depend on."""
        return set()

    def _table(self) -> dict[str, Any]:
        """Its stored form."""
        told = {key: v for key, v in vars(self).items() if v or v != getattr(type(self), key)}
        return {"op": self._op} | {key: list(v) if isinstance(v, tuple) else v for key, v in told.items()}

    def _apply(self, pixels: np.ndarray, swapped: bool = False) -> np.ndarray:
        """Height x width x channels after this step, outside the kernel. `swapped` channels stay in their order."""
        raise unknown_step(self, "the pixel pipeline")


def _gives_same_bytes(step: Step, other: object) -> bool:
    """Python takes -0.0 for 0.0, but a fill or a mean of one gives other bytes than the other."""
    return type(step) is type(other) and vars(step) == vars(other) and _signs(step) == _signs(other)


def _signs(step: object) -> list[float]:
    triples = (value for value in vars(step).values() if isinstance(value, tuple))
    return [math.copysign(1, each) for value in triples for each in value if isinstance(each, float)]


def unknown_step(step: Step, part: str) -> RefusedError:
    return RefusedError(f"{part} does not know the step {step._op!r}", "upgrade fastbin")


def length(key: str, value: object, least: int = 1, most: int = checks.MAX_SIDE) -> Length:
    return expressions.checked(key, value) if isinstance(value, str) else checks.length(key, value, least, most)


def whole(value: Length) -> int:
    """A length of a resolved step."""
    assert isinstance(value, int)
    return value


def keep_real(step: Step, key: str, positive: bool) -> None:
    value = getattr(step, key)
    least = 1e-6 if positive else -1e9
    most = 1e9
    if isinstance(value, str):
        expressions.checked(key, value)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool) and least <= value <= most:  # type: ignore
        object.__setattr__(step, key, float(value))
    else:
        raise RefusedError(f"{key} is {value!r}", f"it must be a number from {least:g} to {most:g}")


def keep_lengths(step: Step, wanted: Sequence[str], others: Sequence[str] = (), context: str = "") -> None:
    for key in wanted:
        object.__setattr__(step, key, length(key, getattr(step, key) or None))
    for key in others:
        if key not in wanted and getattr(step, key):
            raise RefusedError(f"{key} has no meaning {context}, which takes: {', '.join(wanted)}")


def triple(value: float | Sequence[float]) -> tuple[float, ...]:
    """A step's `fill`, `mean` or `std`, typed as what it is once the step exists."""
    assert isinstance(value, tuple)
    return value
