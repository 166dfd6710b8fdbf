"""A source as its images' regions and tiles. To the plan, the record and the side files, each is a sample."""

import functools
import itertools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.columns import objects
from fastbin._base.errors import ImageError, RefusedError
from fastbin._recipe.recipe import Recipe, is_tiled, pipeline_of
from fastbin._sources.reader import Reader
from fastbin._sources.sample import Region, Sample, Sampling, region_option
from fastbin._sources.source import Source
from fastbin._sources.views import View, listing_of
from fastbin._steps.framing import Crop
from fastbin._steps.geometry import geometry_of
from fastbin._steps.spec import Size
from fastbin._steps.step import whole
from fastbin._steps.tiles import TILE_FIELDS
from fastbin._system.machine import usable_memory
from fastbin._system.memory import memory_budget
from fastbin._system.threads import map_pieces

_IMAGES_PER_THREAD = 256
_BYTES_PER_SAMPLE = 1500  # The peak of a job that resumes: names, file names, the plan and the journal.
_LEAST_ROOM = 75_000_000  # About what the process needs with no samples at all.


def sampling_of(source: Source, recipe: Recipe) -> Sampling:
    return Sampling(region_option(source.options)[0], is_tiled(recipe))


@dataclass(kw_only=True)
class RegionReader(View):
    """An image's samples follow each other."""

    recipe: Recipe
    #: By image, and only for tiles. One that cannot be measured has 0x0 and one tile, which fails when it is loaded.
    sizes: list[Size] | None

    @functools.cached_property
    def sampling(self) -> Sampling:
        return sampling_of(self.source, self.recipe)

    @property
    def whole_images(self) -> Reader:
        return self.inner

    def _known_size(self, index: int) -> Size | None:
        size = self.sizes[self.places[index]] if self.sizes else (0, 0)
        return size if size[0] else None

    def describe(self, index: int) -> str:
        sample = self.sample(index)
        tile = f", tile {sample.tile}" if self._known_size(index) else ""
        return f"{super().describe(index)}{sample.region}{tile}"

    def decoded_size(self, index: int, decoder: str) -> Size:
        return self._known_size(index) or self.inner.decoded_size(int(self.places[index]), decoder)

    def samples_in(self, images: int | None) -> int | None:
        if images is None:
            return None
        firsts = np.flatnonzero(np.diff(self.places, prepend=-1))
        return int(firsts[images]) if images < len(firsts) else len(self.names)

    def name_fields(self, wanted: Sequence[str]) -> dict[str, Sequence[int | str]]:
        inherited = self.inner.name_fields(wanted).items()
        fields: dict[str, Any] = {key: objects(values)[self.places] for key, values in inherited}
        tiles = np.zeros(len(self.names), np.int64)
        if self.sampling.tiled:
            fields["tile"] = [int(name.rpartition("#")[2]) for name in self.names]
            tiles = np.array(fields["tile"])
        if self.sampling.kind.counter in wanted:
            regions = np.cumsum(tiles == 0)
            fields[self.sampling.kind.counter] = (regions - regions[self.places.searchsorted(self.places)]).tolist()
        if not self.sampling.tiled or not set(wanted).intersection(TILE_FIELDS[1:]):
            return fields
        samples = (self.sample(index, self._known_size(index)) for index in range(len(self.names)))
        numbers = functools.cache(self._numbers)
        rows = (numbers(_region_size(one), one.tile) for one in samples)
        return fields | dict(zip(TILE_FIELDS, zip(*rows, strict=True), strict=True))

    def _numbers(self, size: Size | None, tile: int) -> tuple[int, ...]:
        """In the order of TILE_FIELDS."""
        if not size:
            return (0,) * len(TILE_FIELDS)
        *before, tiles = self.recipe.steps
        full = geometry_of(before, *size).size
        box = tiles._resolved(full, size, tile)
        assert isinstance(box, Crop)
        left = whole(box.left or 0)
        top = whole(box.top or 0)
        right = min(left + whole(box.width), full[0])
        bottom = min(top + whole(box.height), full[1])
        return tile, left, top, right, bottom, *size, *full


def _region_size(sample: Sample) -> Size | None:
    try:
        return sample.size and sample.region.size_in(sample.size)
    except ImageError:  # Loading reports it.
        return None


def as_samples(images: Reader, recipe: Recipe) -> Reader:
    """What the recipe makes one tensor each of. For tiles, it reads every image's header."""
    kind, wanted = region_option(images.source.options)
    if isinstance(images, RegionReader) or (kind is Region and not is_tiled(recipe)):
        return images
    sizes = _sizes(images, recipe.decoder) if is_tiled(recipe) else None
    tile_count = functools.cache(pipeline_of(recipe).tile_count)
    most = _most_samples()
    total = 0
    names = []
    labels = []
    places = []
    counts = []
    for image, region, label in kind.find(images, wanted):
        count = 1
        if sizes and sizes[image][0]:
            try:
                count = tile_count(*region.size_in(sizes[image]))
            except ImageError:
                sizes[image] = sizes[image] if kind is not Region else (0, 0)
        total += count
        if total <= most:
            names.append(images.names[image] + region.suffix)
            labels.append(label)
            places.append(image)
            counts.append(count)
    if not total:
        raise RefusedError(f"no image of {images.source.path} has such a box", "check the flags that choose them")
    if total > most:
        raise RefusedError(
            f"{images.source.path} gives {total:,} {'tiles' if sizes else 'boxes'}, and the memory that "
            f"fastbin may use can list about {most:,}",
            "convert it in parts with --include or --sample, or allow more memory (FASTBIN_MEMORY_MB, ulimit -v)",
        )
    if sizes:
        numbers = [f"#{tile}" for tile in range(max(counts))]
        names = [name + number for name, count in zip(names, counts, strict=True) for number in numbers[:count]]
    repeated = None if labels[0] is None else objects(labels).repeat(counts).tolist()
    listing: dict[str, Any] = listing_of(images) | {"names": names, "labels": repeated}
    if kind is not Region:  # The images' classes say nothing about their regions.
        listing |= {"classes": None, "label_problem": ""}
    return RegionReader(**listing, inner=images, places=np.repeat(places, counts), recipe=recipe, sizes=sizes)


def _most_samples() -> int:
    if sys.platform != "linux":
        return sys.maxsize
    import resource

    room = usable_memory()
    if os.environ.get("FASTBIN_MEMORY_MB"):
        room = min(room, max(memory_budget().total, _LEAST_ROOM))
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        room = min(room, limit - mapped)
    return max(room // _BYTES_PER_SAMPLE, 1)


def _sizes(images: Reader, decoder: str) -> list[Size]:
    def measured(index: int) -> Size:
        try:
            return images.decoded_size(index, decoder)
        except ImageError:
            return 0, 0

    # A source that is read only forwards takes one thread, in its own order.
    order = images.in_reading_order(list(range(len(images.names))))
    per_thread = len(order) if order and images.distances([0]) is not None else _IMAGES_PER_THREAD
    pieces = map_pieces(lambda piece: list(map(measured, piece)), order, per_thread)
    return [size for _, size in sorted(zip(order, itertools.chain(*pieces), strict=True))]
