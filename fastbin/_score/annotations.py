"""Annotated objects in COCO's form, checked as far as scoring relies on them."""

import collections
import contextlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_ANNOTATION_BYTES
from fastbin._base.text import read_text
from fastbin._score.inputs import stem_of
from fastbin._sources import Source
from fastbin._sources.datasets import coco_table
from fastbin._sources.finding import name_key
from fastbin._sources.sample import Sample
from fastbin._sources.source import dataset_form
from fastbin._sources.yolo import split_holding

CocoEntry = dict[str, Any]
_FORMS = "give a COCO file such as instances_val2017.json, a YOLO dataset's data.yaml or labels, or VOC's XML folder"
_BACKGROUNDS = ("background", "bg", "none", "n/a")


class Annotations:
    """`source` is that of the scored images, which tells a dataset's split.

    Ids may be words, and the evaluation takes small numbers. So entries have ids of their own, in the same order, and
    `written_ids` leads back to the file's.
    """

    def __init__(self, path: Path, source: Source | None = None) -> None:
        self.path = path
        table = _dataset(path, source)
        self.form = table["form"] if table else "coco"
        #: Whether the order of the categories is the dataset's own.
        self.has_order = not table or table["classes"] != "names" or len(table["categories"]) < 2
        try:
            self._index(table or _parsed(path))
        except RefusedError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise RefusedError(f"{path}: {cause}", _FORMS) from None

    def _index(self, table: CocoEntry) -> None:
        category_ids = self._index_categories(table["categories"])
        image_ids = self._index_images(table["images"])
        self.keypoints = 0
        for number, one in enumerate(table["annotations"], 1):
            image_id = image_ids.get(_id(one["image_id"]))
            category_id = category_ids.get(_id(one["category_id"]))
            box = _box(number, one["bbox"])
            if image_id is None or category_id is None:  # pycocotools skips these too.
                continue
            entry: CocoEntry = {"id": number, "image_id": image_id, "category_id": category_id, "bbox": box}
            entry["area"] = _number(one, "area", f"annotation {number}", box[2] * box[3])
            entry["iscrowd"] = int(_number(one, "iscrowd", f"annotation {number}") != 0)
            entry |= {key: one[key] for key in ("segmentation", "keypoints", "num_keypoints") if one.get(key)}
            if _number(one, "difficult", f"annotation {number}"):
                entry["difficult"] = True
            self.keypoints = max(self.keypoints, len(entry.get("keypoints", ())) // 3)
            self._objects[image_id].append(entry)
        every = [one for objects in self._objects.values() for one in objects]
        for one in every if self.keypoints else ():
            keypoints = one.setdefault("keypoints", [0] * 3 * self.keypoints)
            one.setdefault("num_keypoints", sum(visible > 0 for visible in keypoints[2::3]))
        self.have_masks = any("segmentation" in one for one in every)
        self.used_categories = {one["category_id"] for one in every}
        names = {category["id"]: category["name"] for category in self.categories}
        parents = {str(one.get("supercategory")) for one in table["categories"] if _id(one["id"]) != 0}
        #: Whether category 0 is there only as the others' parent or as the background, so that a model may lack it.
        self.has_placeholder = (
            self.form == "coco"
            and 0 in names.keys() - self.used_categories
            and (
                names[0] in parents or names[0].strip("_").lower() in _BACKGROUNDS or max(names) in self.used_categories
            )
        )

    def _index_categories(self, listed: list[CocoEntry]) -> dict[int | str, int]:
        keys = _distinct_ids(listed, "categories")
        numbered = all(isinstance(key, int) and 0 <= key < 1 << 53 for key in keys)
        ids = {key: int(key) for key in keys} if numbered else _ranks(keys)
        self._written_categories = {ids[key]: one["id"] for key, one in zip(keys, listed, strict=True)}
        self.categories: list[CocoEntry] = [
            {"id": ids[key], "name": str(one.get("name") or one["id"])} for key, one in zip(keys, listed, strict=True)
        ]
        return ids

    def _index_images(self, listed: list[CocoEntry]) -> dict[int | str, int]:
        keys = _distinct_ids(listed, "images")
        ids = _ranks(keys)
        self._written_images = {ids[key]: one["id"] for key, one in zip(keys, listed, strict=True)}
        self._objects: dict[int, list[CocoEntry]] = {number: [] for number in ids.values()}
        self.images: list[CocoEntry] = []
        self._by_stem: dict[str, list[CocoEntry]] = collections.defaultdict(list)
        self._by_name: dict[str, list[CocoEntry]] = collections.defaultdict(list)
        for key, one in zip(keys, listed, strict=True):
            name = str(one.get("file_name") or one.get("coco_url") or one["file_name"]).replace("\\", "/")
            image: CocoEntry = {side: int(_number(one, side, f"image {key}")) for side in ("width", "height")}
            image |= {"id": ids[key], "file_name": name}
            self.images.append(image)
            self._by_stem[name_key(stem_of(name))].append(image)
            self._by_name[name_key(name)].append(image)
        return ids

    def __len__(self) -> int:
        return len(self._objects)

    def objects(self, image: CocoEntry) -> list[CocoEntry]:
        return self._objects[image["id"]]

    def written_ids(self, entry: CocoEntry) -> CocoEntry:
        """A detection with the ids of the file."""
        image_id = self._written_images[entry["image_id"]]
        return entry | {"image_id": image_id, "category_id": self._written_categories[entry["category_id"]]}

    def image_of(self, sample: Sample) -> CocoEntry:
        found = self._by_stem.get(name_key(stem_of(sample.name)), [])
        if len(found) > 1:
            name = name_key(sample.name)
            parts = name.split("/")
            endings = ("/".join(parts[start:]) for start in range(len(parts)))
            exact = next((self._by_name[ending] for ending in endings if ending in self._by_name), [])
            found = exact or [image for image in found if name_key(image["file_name"]).endswith("/" + name)] or found
        if len(found) != 1:
            raise RefusedError(
                f"{self.path} has {len(found) or 'no'} images named {sample.name}",
                "give the annotations of these images, and --inputs if the results are numbered",
            )
        size = found[0]["width"], found[0]["height"]
        if min(size) <= 0:
            if not sample.size:
                raise RefusedError(f"{self.path} gives no size for {sample.name}", "give the tensors with --inputs")
            found[0]["width"], found[0]["height"] = sample.size
        elif sample.size and sample.size != size:
            raise RefusedError(
                f"{sample.name} was {sample.size[0]}x{sample.size[1]} when it was converted, and {self.path} says "
                f"{size[0]}x{size[1]}",
                "convert the images that were annotated",
            )
        return found[0]


def corners_of(objects: list[CocoEntry]) -> np.ndarray:
    boxes = np.array([one["bbox"] for one in objects], float).reshape(-1, 4)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _dataset(path: Path, source: Source | None) -> Any:
    """The table of a YOLO or VOC dataset, or None for any other path."""
    form = dataset_form(str(path))
    split = None
    if form and source:
        is_source = Path(source.path).resolve() == path.resolve()
        split = source.options.get("split") if is_source else None
        if form == "yolo" and not is_source:
            split = split_holding(path, source.images)
    return coco_table(path, split)


def _parsed(path: Path) -> Any:
    if path.is_dir():
        raise RefusedError(f"{path} holds neither YOLO's label files nor VOC's XML files", _FORMS)
    text = read_text(path, MAX_ANNOTATION_BYTES)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"{path}: not valid JSON ({error})", "download or save the file again") from None
    if not isinstance(table, dict):
        raise RefusedError(f"{path} has no images, categories and annotations", _FORMS)
    return table


def _id(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return int(text) if (text := str(value)).isdecimal() else text


def _distinct_ids(listed: list[CocoEntry], kind: str) -> list[int | str]:
    keys = [_id(one["id"]) for one in listed]
    if not keys:
        raise ValueError(f"it lists no {kind}")
    ((key, count),) = collections.Counter(keys).most_common(1)
    if count > 1:
        raise ValueError(f"two {kind} have the id {key}")
    return keys


def _ranks(keys: Sequence[int | str]) -> dict[int | str, int]:
    return {key: rank for rank, key in enumerate(sorted(keys, key=lambda key: (isinstance(key, str), key)), 1)}


def _number(entry: CocoEntry, key: str, owner: str, default: float = 0) -> float:
    value: Any = entry.get(key)
    if value in (None, ""):
        return default
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(number := float({"true": 1, "false": 0}.get(str(value).lower(), value))):
            return number
    raise ValueError(f"the {key} of {owner} is not a number")


def _box(number: int, values: Any) -> list[float]:
    with contextlib.suppress(TypeError, ValueError):
        if len(box := [float(value) for value in values]) == 4 and math.isfinite(sum(box)):
            return box
    raise ValueError(f"the bbox of annotation {number} is not four finite numbers")
