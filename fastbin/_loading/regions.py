"""Loads regions and tiles, and decodes each image once for all of them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._kernels.prepared import PreparedImage, PreparedImages
from fastbin._loading.loader import Load, Loader, hand_over
from fastbin._pixels.pipeline import Pipeline
from fastbin._recipe.recipe import Recipe, function_of, pipeline_of
from fastbin._sources.regions import RegionReader
from fastbin._sources.sample import Region, Sample
from fastbin._steps.box_warp import BoxWarp, box_warp_of
from fastbin._system.machine import usable_cpus

_WAITING_PIXELS = 1 << 18  # Samples are handed over once they hold so many, while those are still in the cache.
_SHARED_PER_CPU = 8
_Run = tuple[int, list[tuple[int, int]]]  # An image, with the position and the index of each of its wanted samples.


class _Cutter:
    """A decoded image, ready to give any of its samples. After a box warp, `pipeline` has the other steps."""

    def __init__(self, warp: BoxWarp | None, pipeline: Pipeline, pixels: np.ndarray, bgr: bool) -> None:
        self.size = pixels.shape[1], pixels.shape[0]
        self.pixels = pixels
        self._warp = warp
        self._pipeline = pipeline
        self._bgr = bgr
        self._last: tuple[Region, Callable[[int], PreparedImage]] | None = None

    def prepare(self, sample: Sample) -> PreparedImage:
        if sample.tile is None:
            return self._pipeline.prepare(self._part(sample.region), self._bgr)
        last = self._last
        if last is None or last[0] != sample.region:
            pixels = self._part(sample.region)
            self._pipeline.tile_count(*pixels.shape[1::-1])  # If the listing failed so, this tells why.
            last = self._last = sample.region, self._pipeline.cutter(pixels, self._bgr)
        return last[1](sample.tile)

    def _part(self, region: Region) -> np.ndarray:
        if self._warp:
            return self._warp._apply(self.pixels, self._bgr != self._pipeline.bgr, region.outline(self.size))
        left, top, right, bottom = region.window(self.size)
        return np.ascontiguousarray(self.pixels[top:bottom, left:right])


@dataclass
class _SharedImage:
    """An image whose samples lie in several loads. The first of them decodes it, and the others wait."""

    due: int  # The samples that no load has asked for yet.
    ready: threading.Event = field(default_factory=threading.Event)
    cutter: _Cutter | None = None  # It stays None if decoding fails.
    stamps: np.ndarray = field(init=False)
    digests: np.ndarray = field(init=False)


@dataclass(kw_only=True)
class _ImageLoad(Load):
    """Whole images, for the samples of another load."""

    outer: Load
    runs: list[_Run]
    shared: _SharedImage | None
    waiting: PreparedImages = field(default_factory=PreparedImages)


class RegionLoader(Loader):
    def __init__(self, reader: RegionReader, recipe: Recipe, stopped: Callable[[], bool]) -> None:
        super().__init__(reader.inner, recipe, stopped)
        self._regions = reader
        self._warp = box_warp_of(self._pipeline.steps)
        self._rest = pipeline_of(replace(recipe, steps=recipe.steps[1:])) if self._warp else self._pipeline
        self._notes_tensors = bool(function_of(recipe))
        self._counts = np.bincount(reader.places)
        self._shared: dict[int, _SharedImage] = {}  # Oldest first.
        self._most_shared = _SHARED_PER_CPU * usable_cpus()
        self._sharing = threading.Lock()

    def load(self, load: Load) -> None:
        owners = self._regions.places[list(load.indices)].tolist()
        samples = itertools.groupby(enumerate(load.indices, load.first), lambda at: owners[at[0] - load.first])
        runs = [(image, list(group)) for image, group in samples]
        for whole, group in itertools.groupby(runs, lambda run: len(run[1]) == self._counts[run[0]]):
            for part in [list(group)] if whole else ([run] for run in group):
                if self._stopped():
                    return
                (self._decode if whole else self._share)(load, part)

    def _decode(self, load: Load, runs: list[_Run], shared: _SharedImage | None = None) -> None:
        images = _ImageLoad([image for image, _ in runs], 0, load.consume, {}, outer=load, runs=runs, shared=shared)
        super().load(images)
        self._flush(images)
        stamps = np.concatenate(images.stamps)
        counts = [len(samples) for _, samples in runs[: len(stamps)]]
        load.stamps.append(stamps.repeat(counts, axis=0))
        load.digests.append(np.concatenate(images.digests).repeat(counts))
        load.reading_seconds += images.reading_seconds
        for image, samples in runs if images.errors else ():
            if image in images.errors:
                load.errors.update({index: images.errors[image] for _, index in samples})

    def _share(self, load: Load, runs: list[_Run]) -> None:
        ((image, samples),) = runs
        with self._sharing:
            first = image not in self._shared
            shared = self._shared.setdefault(image, _SharedImage(int(self._counts[image])))
            shared.due -= len(samples)
            if shared.due <= 0:
                del self._shared[image]
        if first:
            try:
                return self._decode(load, runs, shared)
            finally:
                shared.ready.set()
        shared.ready.wait()
        # A mount may ask for the next sample a day later, of an image that has changed since.
        if not shared.cutter or not np.array_equal(shared.stamps, self._reader.stamps([image])):
            return self._decode(load, runs)
        one = _ImageLoad([image], 0, load.consume, {}, outer=load, runs=runs, shared=None)
        self._cut(one, samples, shared.cutter)
        self._flush(one)
        load.stamps.append(np.repeat(shared.stamps, len(samples), axis=0))
        load.digests.append(np.repeat(shared.digests, len(samples)))

    def _forget_old(self) -> None:
        """A shard, or a run that resumes, never asks for some samples."""
        with self._sharing:
            held = 0
            for age, (image, each) in enumerate(reversed(list(self._shared.items()))):
                held += each.cutter.pixels.nbytes if each.cutter else 0
                if age and (age >= self._most_shared or held > self._budget.total // 2):
                    del self._shared[image]

    def _load_decoded(self, load: Load, start: int, images: np.ndarray) -> None:
        for number, pixels in enumerate(images, start):
            try:
                self._added(load, PreparedImages(), number, pixels, False)
            except ImageError as failure:
                load.errors[load.indices[number]] = str(failure)

    def _added(self, load: Load, samples: PreparedImages, number: int, pixels: np.ndarray, bgr: bool) -> PreparedImages:
        assert isinstance(load, _ImageLoad)
        image, wanted = load.runs[number]
        cutter = _Cutter(self._warp, self._rest, pixels, bgr)
        sizes = self._regions.sizes
        if sizes and cutter.size != sizes[image]:
            self._pipeline.tile_count(*cutter.size)
            raise ImageError("its size changed after its tiles were counted", "run the same command again")
        if shared := load.shared:
            shared.stamps = load.stamps[0]
            shared.digests = load.digests[0]
            shared.cutter = cutter
            shared.ready.set()
            self._forget_old()
        self._cut(load, wanted, cutter)
        return samples

    def _cut(self, load: _ImageLoad, samples: list[tuple[int, int]], cutter: _Cutter) -> None:
        for position, index in samples:
            if self._stopped():
                return
            try:
                prepared = cutter.prepare(self._regions.sample(index))
            except ImageError as failure:
                load.outer.errors[index] = str(failure)
                continue
            load.outer.sizes += prepared.placement.size if self._notes_tensors else cutter.size
            load.waiting.add(prepared, position)
            if len(load.waiting) >= self._group_images or load.waiting.pixel_count > _WAITING_PIXELS:
                self._flush(load)

    def _flush(self, load: _ImageLoad) -> None:
        load.waiting = hand_over(load, load.waiting)
