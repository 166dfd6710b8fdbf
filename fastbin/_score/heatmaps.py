"""From a pose model's heatmaps to keypoints in the pixels of its input, as HRNet decodes them."""

import math
from collections.abc import Sequence

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._score.predictions import Predictions
from fastbin._steps.spec import Size
from fastbin._store.tensors import TensorFile

_PROBED_FILES = 8
_CLEARLY_SMOOTHER = 1.5


class Heatmaps:
    """One output, read as a map for each of `count` keypoints. `size` and `layout` are those of the input tensors."""

    def __init__(self, results: Predictions, count: int, size: Size, layout: str, stated: Sequence[int] | None) -> None:
        def fits(dtype: str, values: int) -> bool:
            return values == math.prod(stated) if stated else _sides(values / count, size) is not None

        self.output = output = results.only_output().narrowed(fits)
        path = output.path(output.usual)
        known = _squeezed(output.shape or ())
        shape = _squeezed(stated or ()) or (known if len(known) > 1 else ())
        if stated and len(known) > 2 and known != shape:
            raise RefusedError(f"{path} holds {show_shape(known)} for each box", "leave out --heatmaps")
        sides = _sides(output.width / count, size)
        if not shape and sides:
            shape = (*sides, count) if layout == "hwc" else (count, *sides)
            self._check_layout(shape, (count, *sides) if layout == "hwc" else (*sides, count), count)
        if len(shape) != 3 or count not in (shape[0], shape[2]) or math.prod(shape) != output.width:
            held = show_shape(known) if len(known) > 1 else f"{output.width:,} {output.dtype} values"
            raise RefusedError(
                f"{path} holds {held} for each box, which are not {count} heatmaps "
                + (f"of {show_shape(stated)}" if stated else f"for a {size[0]}x{size[1]} input"),
                f"give their shape, as in --heatmaps {count},64,48, or decode the outputs with --postprocess",
            )
        self._shape = shape
        self._count = count

    def _check_layout(self, usual: tuple[int, ...], other: tuple[int, ...], count: int) -> None:
        """Raw bytes have the input's layout, unless they rule that out: read wrongly, heatmaps fall into stripes."""
        roughness = np.zeros(2)
        for batch in self.output.results.batches[:_PROBED_FILES]:
            row = self.output.rows(batch)[0].astype(np.float32)
            for at, shape in enumerate((usual, other)):
                maps = _maps_first(row.reshape(shape), count)
                roughness[at] += sum(np.square(np.diff(maps, axis=axis)).mean() for axis in (1, 2))
        if roughness[0] > _CLEARLY_SMOOTHER * roughness[1]:
            flags = [f"--heatmaps {','.join(map(str, shape))}" for shape in (other, usual)]
            raise RefusedError(
                f"{self.output.path(self.output.usual)} looks like {show_shape(other)}, unlike the input's layout",
                f"confirm that with {flags[0]}, or give {flags[1]}",
            )

    def of(self, batch: TensorFile) -> np.ndarray:
        """Samples x keypoints x height x width."""
        rows = self.output.rows(batch, nonzero=True).astype(np.float32, copy=False)
        return _maps_first(rows.reshape(-1, *self._shape), self._count)


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(shape[1:] if len(shape) == 4 and shape[0] == 1 else shape)


def _maps_first(maps: np.ndarray, count: int) -> np.ndarray:
    return maps if maps.shape[-3] == count else np.moveaxis(maps, -1, -3)


def _sides(values: float, size: Size) -> tuple[int, int] | None:
    """The height and width of a map that has the input's proportions."""
    height = round(math.sqrt(values * size[1] / size[0]))
    width = round(math.sqrt(values * size[0] / size[1]))
    return (height, width) if height * width == values and height * size[0] == width * size[1] and values > 1 else None


def with_mirrored(maps: np.ndarray, mirrored: np.ndarray, partners: Sequence[int]) -> np.ndarray:
    """The mean of both passes. Turned back, the mirrored maps lie one pixel too far left."""
    back = mirrored[list(partners), :, ::-1]
    return (maps + np.concatenate([back[..., :1], back[..., :-1]], axis=-1)) * np.float32(0.5)


def peaks(maps: np.ndarray, size: Size) -> np.ndarray:
    """For each map: x and y in an input of this size, and the peak's value."""
    count, height, width = maps.shape
    each = np.arange(count)
    y, x = np.divmod(maps.reshape(count, -1).argmax(axis=1), width)
    values = maps[each, y, x]
    x *= values > 0
    y *= values > 0
    inside = (x > 1) & (x < width - 1) & (y > 1) & (y < height - 1)
    across = np.sign(maps[each, y, (x + 1) % width] - maps[each, y, x - 1]) * inside
    down = np.sign(maps[each, (y + 1) % height, x] - maps[each, y - 1, x]) * inside
    return np.column_stack([(x + across / 4) * size[0] / width, (y + down / 4) * size[1] / height, values])
