"""The loaders for regions, for tiles and for a user's function, and which one a job takes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._kernels.prepared import PreparedImage, PreparedImages
from fastbin._loading.function import function_input
from fastbin._loading.loader import Load, Loader
from fastbin._pixels.pipeline import Pipeline
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._sources import Reader
from fastbin._sources.regions import RegionReader
from fastbin._sources.sample import Region, Sample
from fastbin._steps.geometry import fixed_size
from fastbin._steps.spec import Size


def loader_of(reader: Reader, recipe: Recipe, stopped: Callable[[], bool]) -> Loader:
    if isinstance(reader, RegionReader):
        return _RegionLoader(reader, recipe, stopped)
    return (_FunctionLoader if function_of(recipe) else Loader)(reader, recipe, stopped)


def recorded_size(reader: Reader, recipe: Recipe, index: int) -> Size:
    """The width and height that loading would note: the image's or, under a function, the tensor's."""
    if not function_of(recipe):
        return reader.decoded_size(index, recipe.decoder)
    if size := fixed_size(recipe.steps):
        return size
    load = Load([index], 0, lambda samples: None, {})
    loader_of(reader, recipe, lambda: False).load(load)
    if load.errors:
        raise ImageError(load.errors[index])
    return load.sizes[0], load.sizes[1]


class _FunctionLoader(Loader):
    def load(self, load: Load) -> None:
        from fastbin._pixels.function import FunctionPipeline

        reader = self._reader
        pipeline = self._pipeline
        assert isinstance(pipeline, FunctionPipeline)
        load.stamps.append(reader.stamps(load.indices))
        load.digests.append(reader.digests(load.indices))
        for position, index in enumerate(load.indices, load.first):
            if self._stopped():
                return
            try:
                with function_input(reader, index, pipeline.step.takes) as argument:
                    sample = pipeline.sample(argument)
                    load.sizes += sample.placement.size
                    load.consume(PreparedImages().add(sample, position))
            except ImageError as failure:
                load.errors[index] = str(failure)


class _Cutter:
    """A decoded image, ready to give any of its samples."""

    def __init__(self, pipeline: Pipeline, pixels: np.ndarray, bgr: bool, load: Load) -> None:
        self.image = load.indices[0]
        self.size = pixels.shape[1], pixels.shape[0]
        self.stamps = load.stamps
        self.digests = load.digests
        self._pipeline = pipeline
        self._pixels = pixels
        self._bgr = bgr
        self._last: tuple[Region, Callable[[int], PreparedImage]] | None = None

    def prepare(self, sample: Sample) -> PreparedImage:
        last = self._last
        if last is None or last[0] != sample.region:
            left, top, right, bottom = sample.region.window(self.size)
            self._pipeline.tile_count(right - left, bottom - top)  # If the listing failed so, this tells why.
            pixels = np.ascontiguousarray(self._pixels[top:bottom, left:right])
            last = self._last = sample.region, self._pipeline.cutter(pixels, self._bgr)
        return last[1](sample.tile or 0)


@dataclass(kw_only=True)
class _ImageLoad(Load):
    """One image, for some samples of another load."""

    outer: Load
    samples: list[tuple[int, int]]  # The position and the index of each.


class _RegionLoader(Loader):
    def __init__(self, reader: RegionReader, recipe: Recipe, stopped: Callable[[], bool]) -> None:
        super().__init__(reader.inner, recipe, stopped)
        self._regions = reader
        self._last: _Cutter | None = None  # A large image's samples span many loads, which need not all decode it.

    def load(self, load: Load) -> None:
        owners = self._regions.places
        for image, group in itertools.groupby(enumerate(load.indices, load.first), lambda at: int(owners[at[1]])):
            one = _ImageLoad([image], 0, load.consume, {}, outer=load, samples=list(group))
            last = self._last
            if last and last.image == image:
                one.stamps = last.stamps
                one.digests = last.digests
                self._cut(one, last)
            else:
                last = self._last = None
                super().load(one)
            load.stamps.append(one.stamps[0].repeat(len(one.samples), axis=0))
            load.digests.append(one.digests[0].repeat(len(one.samples)))
            load.reading_seconds += one.reading_seconds
            if one.errors:
                load.errors.update({index: one.errors[image] for _, index in one.samples})
            if self._stopped():
                return

    def _load_decoded(self, load: Load, start: int, images: np.ndarray) -> None:
        try:
            self._added(load, PreparedImages(), start, images[0], False)
        except ImageError as failure:
            load.errors[load.indices[0]] = str(failure)

    def _added(self, load: Load, samples: PreparedImages, number: int, pixels: np.ndarray, bgr: bool) -> PreparedImages:
        assert isinstance(load, _ImageLoad)
        cutter = _Cutter(self._pipeline, pixels, bgr, load)
        sizes = self._regions.sizes
        if sizes and cutter.size != sizes[cutter.image]:
            self._pipeline.tile_count(*cutter.size)
            raise ImageError("its size changed after its tiles were counted", "run the same command again")
        following = load.samples[-1][1] + 1
        if self._regions.places[following : following + 1].tolist() == [cutter.image]:
            self._last = cutter
        self._cut(load, cutter)
        return samples

    def _cut(self, load: _ImageLoad, cutter: _Cutter) -> None:
        for position, index in load.samples:
            if self._stopped():
                return
            try:
                prepared = PreparedImages().add(cutter.prepare(self._regions.sample(index)), position)
            except ImageError as failure:
                load.outer.errors[index] = str(failure)
                continue
            load.outer.sizes += cutter.size
            load.consume(prepared)
