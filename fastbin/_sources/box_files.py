"""The boxes in a COCO annotation file, or in a detector's results in COCO's format."""

import json
import math
from typing import Any, NamedTuple

from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text

ImageKey = int | str
_FARTHEST = 1e9
_FORMAT = 'each needs "image_id", "category_id" and "bbox": [x, y, width, height]'


class BoxEntry(NamedTuple):
    image: ImageKey
    category: int | str
    box: tuple[float, ...]
    score: float | None  # None for an annotation.
    posed: bool  # Whether it is one object with an area and a labelled keypoint.


class ImageEntry(NamedTuple):
    key: ImageKey
    name: str
    size: tuple[int, int]  # Zeros if the file does not say.


class BoxFile(NamedTuple):
    boxes: list[BoxEntry]
    images: list[ImageEntry] | None = None  # A detector's results list none.
    categories: tuple[tuple[int | str, str], ...] = ()  # Ids and names.


def read_box_file(path: str, with_boxes: bool = True) -> BoxFile:
    try:
        table = json.loads(read_text(path), object_hook=_compact)
    except RefusedError:
        raise
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"{path}: not valid JSON ({error})", "fetch or save the file again") from None
    if isinstance(table, list):
        return BoxFile([box._replace(score=1) if box.score is None else box for box in _checked(path, table)])
    try:
        images = [_image(number, each) for number, each in enumerate(table["images"])]
        categories = tuple((key_of(each["id"]), str(each.get("name"))) for each in table.get("categories") or ())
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
    sides = table.get("width"), table.get("height")
    known = all(type(side) in (int, float) and 0 < side < _FARTHEST for side in sides)
    size = (int(table["width"]), int(table["height"])) if known else (0, 0)
    return ImageEntry(key_of(table.get("id", f"no id {number}")), str(table.get("file_name") or ""), size)


def _compact(table: dict[str, Any]) -> Any:
    """Called while parsing, which keeps the polygons out of memory. A bad box becomes the text of its fault."""
    if "bbox" not in table and ("image_id" not in table or "file_name" in table):
        return table
    key = "bbox"
    try:
        box = tuple(map(_number, table[key]))
        if len(box) != 4:
            raise ValueError
        image = key_of(table[key := "image_id"])
        category = key_of(table[key := "category_id"])
        score = None if table.get(key := "score") is None else _number(table[key])
        labelled = any(_number(each) > 0 for each in (table.get(key := "keypoints") or ())[2::3])
        posed = labelled and not _number(table.get(key := "iscrowd") or 0) and _number(table.get(key := "area", 1)) > 0
    except (LookupError, TypeError, ValueError, OverflowError):
        return f'has no usable "{key}"'
    return BoxEntry(image, category, box, score, posed)


def _number(value: Any) -> float:
    if not math.fabs(number := float(value)) < _FARTHEST**2:
        raise ValueError
    return int(number) if number.is_integer() else number


def _checked(path: str, entries: list[Any]) -> list[BoxEntry]:
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, BoxEntry):
            fault = entry if isinstance(entry, str) and entry.startswith("has no usable") else "is not a box"
            raise RefusedError(f"{path}: entry {number:,} {fault}", _FORMAT)
    return entries
