"""A box in an image as a sample, and which boxes a source's options ask for."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastbin._base.errors import ImageError, RefusedError
from fastbin._options.regions import BOX_WORDS
from fastbin._sources.box_files import BoxEntry, BoxFile, ImageKey, annotations_of, key_of, read_box_file
from fastbin._sources.labels import images_named
from fastbin._sources.reader import Reader
from fastbin._sources.sample import Label, Region
from fastbin._sources.source import Source
from fastbin._sources.views import View
from fastbin._steps.box_warp import BoxXYWH
from fastbin._steps.spec import Size

_NOISE = 1e-6  # 10.1 + 19.9 must not reach into pixel 30.
_COCO_PREFIX = re.compile("^COCO_[a-z]+[0-9]{4}_")
_REMOVE = "remove it from the file of boxes, or correct it"
_Targets = dict[ImageKey, tuple[int, Size]]  # Each image's place in the whole source, and the size on record.


@dataclass(frozen=True)
class BoxRegion(Region):
    number: int  # Among its image's boxes, from 0.
    x: float
    y: float
    width: float
    height: float
    image_width: int = 0  # Of the image that it was drawn on, if that is on record.
    image_height: int = 0
    score: float | None = None  # A detector's.

    counter = "box"

    def __str__(self) -> str:
        return f", box {self.number} [{self.x:g}, {self.y:g}, {self.width:g}, {self.height:g}]"

    @classmethod
    def find(cls, images: Reader, wanted: str) -> Iterator[tuple[int, Region, Label | None]]:
        whole, places = _unchosen(images)
        boxes, targets = _read(whole, wanted)
        by_place = collections.defaultdict(list)
        strays = [entry.image for entry in boxes if entry.image not in targets]
        for entry in boxes:
            if entry.image in targets:
                by_place[targets[entry.image][0]].append(entry)
        if strays:
            cause = f"{len(strays):,} box(es) have an image_id that {whole.source.path} lacks, such as {strays[0]!r}"
            if not by_place:
                raise RefusedError(cause, "give as the source the annotation file that has these ids")
            images.notes.append(f"{cause}; they are skipped")
        for index, place in enumerate(places):
            for number, entry in enumerate(by_place.pop(place, ())):
                yield index, cls(number, *entry.box, *targets[entry.image][1], entry.score), entry.category

    def window(self, size: Size) -> tuple[int, int, int, int]:
        """Every pixel of the image that the box touches."""
        if self.image_width and size != (self.image_width, self.image_height):
            turned = size == (self.image_height, self.image_width)
            raise ImageError(
                f"the image is {size[0]}x{size[1]}, but its boxes are for {self.image_width}x{self.image_height}",
                "choose a decoder that treats its EXIF orientation as the annotations do, such as pillow or pillow-exif"
                if turned
                else "give the images that were annotated, or correct the size in the annotation file",
            )
        if self.width <= 0 or self.height <= 0:
            raise ImageError("the box is empty", _REMOVE)
        left, top = (math.floor(start + _NOISE) for start in (self.x, self.y))
        right = min(max(math.ceil(self.x + self.width - _NOISE), left + 1), size[0])
        bottom = min(max(math.ceil(self.y + self.height - _NOISE), top + 1), size[1])
        if right <= max(left, 0) or bottom <= max(top, 0):
            raise ImageError(f"the box is outside the {size[0]}x{size[1]} image", _REMOVE)
        return max(left, 0), max(top, 0), right, bottom

    def outline(self, size: Size) -> BoxXYWH:
        """HRNet cuts an annotated box to the centres of the image's pixels, and takes a detector's as it is."""
        self.window(size)
        if self.score is not None:
            return self.x, self.y, self.width, self.height
        left = max(self.x, 0)
        top = max(self.y, 0)
        right = min(size[0] - 1, left + max(self.width - 1, 0))
        bottom = min(size[1] - 1, top + max(self.height - 1, 0))
        return left, top, max(right - left, 0), max(bottom - top, 0)


def _unchosen(images: Reader) -> tuple[Reader, list[int]]:
    """The source before `--include` and `--sample`, and each chosen image's place in it."""
    places = np.arange(len(images.names))
    while isinstance(images, View):
        places = images.places[places]
        images = images.inner
    return images, places.tolist()


def _read(images: Reader, wanted: str) -> tuple[list[BoxEntry], _Targets]:
    source = images.source
    annotated = source.kind == "annotations"
    if source.options.keys() & {"labels", "classes", "label_column"}:
        raise RefusedError("a box's label is its category", "leave out --labels, --label-column and --classes")
    if wanted in BOX_WORDS and not annotated:
        raise RefusedError(
            f"--boxes {wanted} reads annotations, and {source.path} holds only images",
            "give the annotation file as the source, and the images' folder with --images",
        )
    path = source.path if wanted in BOX_WORDS else wanted
    file = annotations_of(source, with_boxes=True) if wanted in BOX_WORDS else read_box_file(path)
    if annotated and (wanted in BOX_WORDS or file.images is None):
        listed = file if wanted in BOX_WORDS else annotations_of(source, with_boxes=False)
        file = listed._replace(boxes=file.boxes)
        if len(listed.images or ()) != len(images.names):
            raise RefusedError(f"{source.path} changed while it was read", "run the same command again")
        targets = {image.key: (place, image.size) for place, image in enumerate(listed.images or ())}
    else:
        targets = _by_name(images, file, path)
    return _chosen(file, path, wanted == "keypoints", source.options), targets


def category_names(source: Source) -> dict[Label, str]:
    """By id, for a source of boxes. A detector's results use those of the source's annotations."""
    wanted = source.options["boxes"]
    categories = {} if wanted in BOX_WORDS else read_box_file(wanted, with_boxes=False).categories
    if not categories and source.kind == "annotations":
        categories = annotations_of(source, with_boxes=False).categories
    return {key: str(each["name"]) for key, each in categories.items() if "name" in each}


def _by_name(images: Reader, file: BoxFile, path: str) -> _Targets:
    """Where the source has no ids, an image's name or its stem stands for one."""
    places = collections.defaultdict(set)
    for place, name in enumerate(images.names):
        base = name.rpartition("/")[2]
        stem = base.rpartition(".")[0] or base
        for spelling in (name, base, stem, _COCO_PREFIX.sub("", stem)):
            places[key_of(spelling)].add(place)
    listed = {image.key: image for image in file.images or ()}
    entries = {key: image.name for key, image in listed.items()} or {box.image: str(box.image) for box in file.boxes}
    entries = {key: entry.replace("\\", "/") for key, entry in entries.items()}
    # Other folders may have images of the same names.
    paths = dict.fromkeys(entry for entry in entries.values() if "/" in entry)
    meant = images_named(path, paths, images.names, images.source.images) if paths else {}
    targets: _Targets = {}
    for key in dict.fromkeys(box.image for box in file.boxes if box.image in entries):
        entry = entries[key]
        found = sorted(places.get(key_of(meant.get(entry, "") if "/" in entry else entry), ()))
        found = [place for place in found if images.names[place] == meant.get(entry)][:1] or found
        if len(found) > 1:
            raise RefusedError(
                f"{path}: the image {entry} may be {images.describe(found[0])} or {images.describe(found[1])}",
                "give only one of their folders as the source, or the annotation file that has these ids",
            )
        if found:
            targets[key] = found[0], listed[key].size if listed else (0, 0)
    return targets


def _chosen(file: BoxFile, path: str, posed: bool, options: dict) -> list[BoxEntry]:
    boxes = [entry for entry in file.boxes if entry.posed or not posed]
    if not boxes:
        fix = "give a file such as person_keypoints_val2017.json" if posed else "give a file that has some"
        raise RefusedError(f"{path} has no {'object with a labelled keypoint' if posed else 'boxes'}", fix)
    if all(max(entry.box) < 2 for entry in boxes) and any(0 < side < 1 for entry in boxes for side in entry.box[2:]):
        raise RefusedError(f"{path}: the boxes are fractions of their images", "write x, y, width and height in pixels")
    if "box_category" in options:
        present = {entry.category for entry in boxes}
        categories = set()
        for word in options["box_category"]:
            named = {key for key, each in file.categories.items() if each.get("name") == word} or {key_of(word)}
            if not named & present.union(file.categories):
                some = ", ".join(map(str, sorted(present, key=str)[:8]))
                raise RefusedError(f"{path} has no category {word}", f"give --box-category an id, such as {some}")
            categories |= named
        boxes = [entry for entry in boxes if entry.category in categories]
    if "box_score" in options:
        if file.boxes[0].score is None:
            raise RefusedError(f"{path} holds annotations, which have no score", "leave out --box-score")
        boxes = [entry for entry in boxes if (entry.score or 0) >= options["box_score"]]
    return boxes
