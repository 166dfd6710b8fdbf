"""For outputs that are pictures: gathers each image's tiles, and lays their planes on the image again."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._recipe.recipe import function_of
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._sources.sample import WHOLE, Sample
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry
from fastbin._store.tensors import TensorFile
from fastbin._system.threads import in_order

_T = TypeVar("_T")
_R = TypeVar("_R")
_BYTES_UNDER_WAY = 2 << 30
PlaneSlices = tuple[slice, slice]


class Canvas(NamedTuple):
    """An image as the recipe leaves it before any tiles are cut. Without tiles, it is its own only tile."""

    at: Geometry
    tile: Size
    corners: Sequence[tuple[int, int]] = ((0, 0),)  # Left and top of each tile.

    @classmethod
    def of_size(cls, size: Size) -> "Canvas":
        return cls(Geometry(*size), size)

    def scaled(self, factor: float) -> "Canvas":
        def times(pair: tuple[int, int]) -> Size:
            return round(pair[0] * factor), round(pair[1] * factor)

        at = self.at
        numbers = (number * factor for number in (at.scale_x, at.scale_y, at.offset_x, at.offset_y))
        return Canvas(Geometry(*times(at.size), *numbers), times(self.tile), list(map(times, self.corners)))

    def _windows(self) -> list[PlaneSlices]:
        return [np.s_[top : top + self.tile[1], left : left + self.tile[0]] for left, top in self.corners]

    def coverage(self) -> np.ndarray:
        """How many tiles lie on each pixel."""
        counts = np.zeros(self.at.size[::-1], np.float32)
        for window in self._windows():
            counts[window] += 1
        return counts

    def mean(self, planes: Sequence[np.ndarray], coverage: np.ndarray) -> np.ndarray:
        """Of a plane from each tile, stretched bilinearly to the tile."""
        if len(planes) == 1:
            return stretched(planes[0], self.tile)[: self.at.height, : self.at.width]
        total = np.zeros(coverage.shape, np.float32)
        for window, plane in zip(self._windows(), planes, strict=True):
            part = total[window]
            part += stretched(plane, self.tile)[: part.shape[0], : part.shape[1]]
        return np.divide(total, coverage, out=total, where=coverage > 1)

    def nearest(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        """Ids have no mean, so each pixel takes that of the tile whose centre is nearest."""
        if len(planes) == 1:
            return stretched(planes[0], self.tile)[: self.at.height, : self.at.width]
        across, down = (np.square(np.arange(side) - (side - 1) / 2) for side in self.tile)
        distances = down[:, None] + across
        ids = np.zeros(self.at.size[::-1], planes[0].dtype)
        least = np.full(ids.shape, np.inf)
        for window, plane in zip(self._windows(), planes, strict=True):
            inside = tuple(map(slice, ids[window].shape))
            np.copyto(ids[window], stretched(plane, self.tile)[inside], where=distances[inside] < least[window])
            np.minimum(least[window], distances[inside], out=least[window])
        return ids

    def windows(self, size: Size) -> tuple[PlaneSlices, PlaneSlices]:
        """For an image of this size: the part of the canvas that shows it, and the part of it that is shown."""
        at = self.at
        rows, image_rows = _spans(at.scale_y, at.offset_y, size[1], at.height)
        columns, image_columns = _spans(at.scale_x, at.offset_x, size[0], at.width)
        return (rows, columns), (image_rows, image_columns)

    def unflipped(self, plane: np.ndarray) -> np.ndarray:
        return plane[:, ::-1] if self.at.scale_x < 0 else plane


def _spans(scale: float, offset: float, image_length: int, canvas_length: int) -> tuple[slice, slice]:
    start, stop = np.clip(sorted((round(offset), round(offset + scale * image_length))), 0, canvas_length).tolist()
    low, high = np.clip(sorted(round((edge - offset) / scale) for edge in (start, stop)), 0, image_length).tolist()
    low = min(low, image_length - 1)
    return slice(start, stop), slice(low, max(high, low + 1))


def stretched(plane: np.ndarray, size: Size) -> np.ndarray:
    """Floats bilinearly, and ids by the nearest."""
    if plane.shape[::-1] == size:
        return plane
    return cv2.resize(
        plane, size, interpolation=cv2.INTER_LINEAR if plane.dtype.kind == "f" else cv2.INTER_NEAREST_EXACT
    )


def are_proportional(size: Sequence[int], whole: Size) -> bool:
    """Whether one scale leads from `whole` to `size`, give or take the pixel that a stride rounds."""
    return abs(size[0] * whole[1] - size[1] * whole[0]) <= max(whole)


class WholeImages:
    """The images of which every tile has a result. `canvas` is None where no recipe says where the image lies."""

    def __init__(self, results: Predictions, metric: str) -> None:
        self._results = results
        samples = results.samples
        if samples[0].region != WHOLE:
            raise RefusedError(
                f"{results.inputs.origin} holds boxes of images, and {metric} needs whole images or their tiles",
                "convert without --boxes",
            )
        record = results.inputs.record
        self.recipe = record.recipe if record and not function_of(record.recipe) else None
        self._canvas = functools.lru_cache(maxsize=256)(self._canvas_of)
        counts = collections.Counter(sample._replace(tile=None) for sample in samples)
        self.tiled = samples[0].tile is not None
        self.images = [image for image, count in counts.items() if count >= self._tile_count(image)]
        if not self.images:
            raise RefusedError(f"no image in {results.inputs.origin} has a result for every tile", "run the rest")
        if lacking := len(counts) - len(self.images):
            results.parts.append(f"{lacking:,} image(s) lack the results of some tiles")

    def canvas(self, image: Sample) -> Canvas | None:
        return self._canvas(image.size) if self.recipe else None

    def _tile_count(self, image: Sample) -> int:
        return len(self._canvas(image.size).corners) if self.tiled else 1

    def _canvas_of(self, size: Size | None) -> Canvas:
        assert self.recipe
        steps = self.recipe.steps
        if not self.tiled:
            at = Sample("", size=size).geometry(steps)
            return Canvas(at, at.size)
        tiles: Any = steps[-1]
        at = Sample("", size=size).geometry(steps[:-1])
        columns, rows = tiles._grid(at.size)
        crops = (tiles._resolved(at.size, size, tile) for tile in range(columns * rows))
        return Canvas(at, (tiles.width, tiles.height), [(crop.left, crop.top) for crop in crops])

    def map(
        self, read: Callable[[TensorFile], Sequence[_T]], judge: Callable[[int, Sample, list[_T]], _R]
    ) -> Iterator[_R]:
        """What `judge` makes of each image's place, the image, and what `read` gave for each of its tiles."""
        results = self._results
        file_bytes = sum(ModelOutput(results, number).usual_bytes for number in results.folder.outputs)
        # A thread has two files and two images under way, and one tile's scores can take 150 MB.
        thread_bytes = 2 * file_bytes * (1 + max(map(self._tile_count, self.images)) / results.batch_size)
        results.threads = max(1, min(results.threads, int(_BYTES_UNDER_WAY / (thread_bytes + 1))))
        return in_order(lambda task: judge(task[0], *task[1]), enumerate(self._gathered(read)), results.threads)

    def _gathered(self, read: Callable[[TensorFile], Sequence[_T]]) -> Iterator[tuple[Sample, list[_T]]]:
        order = {image.image: place for place, image in enumerate(self.images)}
        if self.tiled:  # The files' names may sort by tile, and then every image would wait in memory.
            self._results.batches.sort(key=lambda batch: order.get(batch.samples[0].image, -1))
        waiting: dict[str, dict[int, _T]] = collections.defaultdict(dict)
        for batch, parts in self._results.map(read):
            for sample, part in zip(batch.samples, parts, strict=True):
                if sample.image not in order:
                    continue
                waiting[sample.image][sample.tile or 0] = part
                if len(waiting[sample.image]) == self._tile_count(sample):
                    tiles = waiting.pop(sample.image)
                    yield sample._replace(tile=None), [tiles[tile] for tile in sorted(tiles)]

    def report(self, **metrics: Any) -> dict[str, Any]:
        table = self._results.report(**metrics)
        return table | {"images": len(self.images), "tiles": table["images"]} if self.tiled else table
