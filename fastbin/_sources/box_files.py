"""The boxes in a COCO annotation file, or in a detector's results in COCO's format."""

import json
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text
from fastbin._sources.datasets import coco_table
from fastbin._sources.source import Source
from fastbin._steps.box_warp import BoxXYWH

ImageKey = int | str
_FARTHEST = 1e12
_FORMAT = 'each needs "image_id", "category_id" and "bbox": [x, y, width, height]'


class BoxEntry(NamedTuple):
    image: ImageKey
    category: int | str
    box: BoxXYWH
    score: float | None  # None for an annotation.
    posed: bool  # Whether it is one object with an area and a labelled keypoint.


class ImageEntry(NamedTuple):
    key: ImageKey
    name: str
    size: tuple[int, int]  # Zeros if the file does not say.


class BoxFile(NamedTuple):
    boxes: list[BoxEntry]
    images: list[ImageEntry] | None = None  # A detector's results list none.
    categories: Mapping[int | str, dict[str, Any]] = MappingProxyType({})  # By id.


class _Fault(str):
    pass


def annotations_of(source: Source, with_boxes: bool) -> BoxFile:
    """Its images are in the order of the source's reader."""
    if table := coco_table(source.path, source.options.get("split"), source.detail):
        table |= {"annotations": list(map(_compact, table["annotations"]))}
        return _box_file(source.path, table, with_boxes)
    return read_box_file(source.path, with_boxes)


def read_box_file(path: str, with_boxes: bool = True) -> BoxFile:
    text = read_text(path)
    try:
        table = json.loads(text, object_hook=_compact)
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"{path}: not valid JSON ({error})", "download or save the file again") from None
    return _box_file(path, table, with_boxes)


def _box_file(path: str, table: Any, with_boxes: bool) -> BoxFile:
    if isinstance(table, list):
        return BoxFile([box._replace(score=1) if box.score is None else box for box in _checked(path, table)])
    try:
        images = [_image(number, each) for number, each in enumerate(table["images"])]
        categories = {key_of(each["id"]): each for each in table.get("categories") or ()}
        entries = list(table.get("annotations") or ()) if with_boxes else []
    except (LookupError, TypeError, AttributeError):
        raise RefusedError(
            f"{path} is neither a COCO annotation file nor a list of boxes", "give one of these"
        ) from None
    if len({image.key for image in images}) < len(images):
        raise RefusedError(f'{path}: two images have the same "id"', "give each image its own")
    return BoxFile([box._replace(score=None) for box in _checked(path, entries)], images, categories)


def key_of(value: Any) -> int | str:
    """Tools write an id as 7, 7.0 or "007"."""
    if isinstance(value, str):
        return int(value) if value.isascii() and value.isdecimal() and len(value) < 30 else value
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise TypeError


def _image(number: int, table: dict[str, Any]) -> ImageEntry:
    sides: Any = table.get("width"), table.get("height")
    known = all(type(side) in (int, float) and 0 < side < _FARTHEST for side in sides)
    size = (int(table["width"]), int(table["height"])) if known else (0, 0)
    return ImageEntry(key_of(table.get("id", f"no id {number}")), str(table.get("file_name") or ""), size)


def _compact(table: dict[str, Any]) -> Any:
    """Called while parsing, which keeps the polygons out of memory. A bad box becomes the text of its fault."""
    if "bbox" not in table and ("image_id" not in table or "file_name" in table):
        return table
    values = []
    for key, (read, default) in _KEYS.items():
        try:
            values.append(read(default if table.get(key) is None else table[key]))
        except (LookupError, TypeError, ValueError, OverflowError):
            return _Fault(f'has no usable "{key}"')
    image, category, box, score, labelled, crowd, area = values
    return BoxEntry(image, category, box, score, labelled and not crowd and area > 0)


def _box(values: Any) -> BoxXYWH:
    x, y, width, height = map(_number, values if isinstance(values, list | tuple) else ())
    return x, y, width, height


def _number(value: Any) -> float:
    if not math.fabs(number := float(value)) < _FARTHEST:
        raise ValueError
    return int(number) if number.is_integer() else number


# How each key of an entry is read, and what stands in for it if it is missing.
_KEYS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "image_id": (key_of, None),
    "category_id": (key_of, None),
    "bbox": (_box, None),
    "score": (lambda value: None if value is None else _number(value), None),
    "keypoints": (lambda values: max(values[2::3], default=0) > 0, ()),
    "iscrowd": (float, 0),
    "area": (float, 1),
}


def _checked(path: str, entries: list[Any]) -> list[BoxEntry]:
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, BoxEntry):
            fault = entry if isinstance(entry, _Fault) else "is not a box"
            raise RefusedError(f"{path}: entry {number:,} {fault}", _FORMAT)
    return entries
