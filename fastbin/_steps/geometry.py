"""Where a chain of steps puts the image."""

from collections.abc import Callable, Iterator, Sequence

from fastbin._base.errors import ImageError, RefusedError
from fastbin._steps.expressions import uses_original
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Step

ROUND: dict[str, Callable[[float], int]] = {
    "down": int,
    "half-up": lambda value: int(value + 0.5),
    "half-even": round,
}


def walk(
    steps: Sequence[Step], width: int, height: int, tile: int = 0, start: Geometry | None = None
) -> Iterator[tuple[Step, Geometry]]:
    """Each step, resolved for such an image, with where it leaves that. Earlier steps have left it at `start`."""
    at = start or Geometry(width, height)
    for step in steps:
        step = step._resolved(at.size, (width, height), tile)
        yield step, (at := step._map(at))


def geometry_of(
    steps: Sequence[Step], width: int, height: int, tile: int = 0, start: Geometry | None = None
) -> Geometry:
    return [start or Geometry(width, height), *(at for _, at in walk(steps, width, height, tile, start))][-1]


def fixed_size(steps: Sequence[Step]) -> Size | None:
    """The final size, if every image gets the same one."""
    size = None
    for step in steps:
        if size is None or any(map(uses_original, step._expressions())):
            size = step._fixed_size()
            continue
        try:
            size = geometry_of([step], *size).size
        except ImageError as error:
            raise RefusedError(f"this recipe fails on every image: {error}") from None
    return size
