"""What one tensor is made of: a region of an image, with its label."""

from __future__ import annotations

import functools
import json
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from fastbin._steps.box_warp import BoxXYWH, box_warp_of
from fastbin._steps.function import Function
from fastbin._steps.geometry import geometry_of
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Step

Label = int | str
#: The source options that cut images into regions, each with its subclass of Region. Imported when used.
#: The first one that a source has says which regions are wanted, and the others may narrow that down.
REGIONS = dict.fromkeys(("boxes", "box_category", "box_score"), "fastbin._sources.boxes:BoxRegion")
_COMPACT = json.JSONEncoder(separators=(",", ":"))


@dataclass(frozen=True)
class Region:
    """A part of an image, which the recipe takes for the image. This class is all of it. Fields hold JSON's values."""

    counter: ClassVar[str] = ""  # The field of a name pattern that numbers an image's regions.

    def __str__(self) -> str:
        """What follows the image's path in a message."""
        return self.suffix

    @property
    def suffix(self) -> str:
        """What follows the image's name in the stored form."""
        return "#" + _COMPACT.encode(list(vars(self).values()))[1:-1] if vars(self) else ""

    @classmethod
    def find(cls, images: Any, wanted: Any) -> Iterable[tuple[int, Region, Label | None]]:
        """For a Reader and the option's value: each region after its image's index, with its label. Image by image."""
        return ((index, cls(), images.labels and images.labels[index]) for index in range(len(images.names)))

    def window(self, size: Size) -> tuple[int, int, int, int]:
        """Left, top, right and bottom in an image of this size. Raises ImageError if that has no such part."""
        return 0, 0, *size

    def size_in(self, size: Size) -> Size:
        left, top, right, bottom = self.window(size)
        return right - left, bottom - top

    def outline(self, size: Size) -> BoxXYWH:
        """What a box warp takes for the box."""
        return *self.window(size)[:2], *self.size_in(size)


WHOLE = Region()


class Sample(NamedTuple):
    image: str  # Its name in the source.
    label: Label | None = None
    size: Size | None = None  # Of the whole image, where it is known.
    region: Region = WHOLE
    tile: int | None = None  # Of the region, if the recipe cuts tiles.

    @property
    def name(self) -> str:
        """The stored form: `cat.jpg`, `cat.jpg#3` for a tile, and `cat.jpg#10,20,30,40` for a region's fields."""
        name = self.image + self.region.suffix
        return name if self.tile is None else f"{name}#{self.tile}"

    def geometry(self, steps: Sequence[Step]) -> Geometry:
        """From the whole image to the tensor."""
        assert self.size
        tile = self.tile or 0
        if self.region == WHOLE or (steps and isinstance(steps[0], Function)):  # Its size on record is its tensor's.
            return geometry_of(steps, *self.size, tile)
        if warp := box_warp_of(steps):
            start = warp._map(Geometry(*self.size), self.region.outline(self.size))
            return geometry_of(steps[1:], *self.size, tile, start)
        at = geometry_of(steps, *self.region.size_in(self.size), tile)
        left, top, _, _ = self.region.window(self.size)
        return replace(at, offset_x=at.offset_x - left * at.scale_x, offset_y=at.offset_y - top * at.scale_y)


class Sampling(NamedTuple):
    """How a job cuts its images into samples, which is all that it takes to read their names."""

    kind: type[Region] = Region
    tiled: bool = False

    def sample(self, name: str, label: Label | None = None, size: Size | None = None) -> Sample:
        tile = None
        if self.tiled:
            name, _, number = name.rpartition("#")
            tile = int(number) if number.isdecimal() else 0
        if self.kind is Region:
            return Sample(name, label, size, WHOLE, tile)
        name, _, values = name.rpartition("#")
        return Sample(name, label, size, self.kind(*json.loads(f"[{values}]")), tile)


def region_option(options: Mapping[str, Any]) -> tuple[type[Region], Any]:
    """The kind of region that a source's options ask for, and that option's value."""
    key = next(filter(options.__contains__, REGIONS), None)
    return (Region, None) if key is None else (_resolved(REGIONS[key]), options[key])


_resolved = functools.cache(pkgutil.resolve_name)
