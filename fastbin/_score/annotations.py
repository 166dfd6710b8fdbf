"""A COCO annotation file, checked as far as scoring relies on it."""

import collections
import contextlib
import json
import math
from pathlib import Path
from typing import Any

from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text
from fastbin._score.inputs import stem_of
from fastbin._sources.sample import Sample

CocoEntry = dict[str, Any]


class Annotations:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        try:
            table = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RefusedError(f"{path}: not valid JSON ({error})", "fetch or save the file again") from None
        try:
            self._index(table)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise RefusedError(f"{path}: {cause}", "give a COCO file such as instances_val2017.json") from None

    def _index(self, table: CocoEntry) -> None:
        self.categories: list[CocoEntry] = [
            {"id": int(one["id"]), "name": str(one.get("name") or one["id"])} for one in table["categories"]
        ]
        self._images: dict[str, list[CocoEntry]] = collections.defaultdict(list)
        self._objects: dict[int, list[CocoEntry]] = {}
        for one in table["images"]:
            image = {key: int(one[key]) for key in ("id", "width", "height")} | {"file_name": one["file_name"]}
            if image["id"] in self._objects:
                raise ValueError(f"two images have the id {image['id']}")
            self._images[stem_of(one["file_name"])].append(image)
            self._objects[image["id"]] = []
        known = {category["id"] for category in self.categories}
        if not known:
            raise ValueError("it lists no categories")
        for number, one in enumerate(table["annotations"], 1):
            image_id = int(one["image_id"])
            category_id = int(one["category_id"])
            x, y, width, height = _box(number, one["bbox"])
            if image_id in self._objects and category_id in known:  # pycocotools skips the others too.
                entry = {"id": number, "image_id": image_id, "category_id": category_id, "bbox": [x, y, width, height]}
                entry |= {"area": float(one.get("area", width * height)), "iscrowd": int(one.get("iscrowd", 0))}
                if one.get("segmentation"):
                    entry["segmentation"] = one["segmentation"]
                self._objects[image_id].append(entry)
        self.have_masks = any("segmentation" in one for objects in self._objects.values() for one in objects)

    def __len__(self) -> int:
        return len(self._objects)

    def objects(self, image: CocoEntry) -> list[CocoEntry]:
        return self._objects[image["id"]]

    def image_of(self, sample: Sample) -> CocoEntry:
        found = self._images.get(stem_of(sample.name), [])
        if len(found) > 1:
            found = [image for image in found if f"/{sample.name}".endswith("/" + image["file_name"])] or found
        if len(found) != 1:
            raise RefusedError(
                f"{self.path} has {len(found) or 'no'} images named {sample.name}",
                "give the annotations of these images, and --inputs if the results are numbered",
            )
        size = found[0]["width"], found[0]["height"]
        if sample.size and sample.size != size:
            raise RefusedError(
                f"{sample.name} was {sample.size[0]}x{sample.size[1]} when it was converted, and {self.path} says "
                f"{size[0]}x{size[1]}",
                "convert the images that were annotated",
            )
        return found[0]


def _box(number: int, values: Any) -> list[float]:
    with contextlib.suppress(TypeError, ValueError):
        if len(box := [float(value) for value in values]) == 4 and math.isfinite(sum(box)):
            return box
    raise ValueError(f"the bbox of annotation {number} is not four finite numbers")
