"""The step that stands for a user's own function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._steps.spec import HEIGHT, WIDTH, Size
from fastbin._steps.step import Geometry, Step


@dataclass(frozen=True, kw_only=True)
class Function(Step, op="function"):
    """A recipe's only step. Its geometry is unknown, so the size on record for an image is that of its tensor."""

    name: str = ""  # MODULE:NAME
    takes: str = "image"
    code: str = ""  # A digest of the source files, so that changed code is another job.
    cast: bool = False  # Whether the recipe's dtype was asked for, and is not simply the function's.
    varies: bool = False
    shape: Sequence[int] = ()  # Empty until it has been tried. If it varies, it has WIDTH and HEIGHT.

    def __post_init__(self) -> None:
        checks.choice("takes", self.takes, ("image", "path"))
        if not isinstance(self.name, str) or not all(type(axis) is int and axis >= HEIGHT for axis in self.shape):
            raise RefusedError("a function has a name, and a shape of whole numbers")
        object.__setattr__(self, "shape", tuple(self.shape))

    def _axes(self) -> tuple[int, ...]:
        return tuple(self.shape) if self.varies else free_axes(self.shape)

    def _channels(self) -> int:
        return math.prod(axis for axis in self._axes() if axis >= 0)

    def _size_of(self, shape: Sequence[int]) -> Size:
        sides = dict(zip(self._axes(), shape, strict=False))
        return sides.get(WIDTH, 1), sides.get(HEIGHT, 1)

    def _libraries(self) -> set[str]:
        return {"machine", "numpy", "opencv", "opencv_ipp", "pillow"}  # It may use any of them.

    def _fixed_size(self) -> Size | None:
        return self._size_of(self.shape) if self.shape and not self.varies else None

    def _map(self, at: Geometry) -> Geometry:
        return Geometry(*(self._fixed_size() or at.size))


def varying_axes(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """As `free_axes` of the first, unless the shapes differ elsewhere."""
    first = shapes[0]
    usual = free_axes(shapes[0])
    differing = [axis for axis, sides in enumerate(zip(*shapes, strict=False)) if len(set(sides)) > 1]
    if all(usual[axis] < 0 for axis in differing):
        return usual
    marks = dict(zip(reversed(differing), (WIDTH, HEIGHT), strict=False))
    return tuple(marks.get(axis, side) for axis, side in enumerate(first))


def free_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape, with WIDTH and HEIGHT for the axes that look like them."""
    if len(shape) > 2 and shape[-1] <= 4 < shape[-3]:
        return *shape[:-3], HEIGHT, WIDTH, shape[-1]
    return (*shape[:-2], HEIGHT, WIDTH) if len(shape) > 1 else (WIDTH,)
