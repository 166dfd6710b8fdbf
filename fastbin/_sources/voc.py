"""A folder of Pascal VOC's XML files, one for each image."""

import math
import os
import unicodedata
from typing import Any, NamedTuple
from xml.etree import ElementTree

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._sources.finding import Finder, encodable, two_files
from fastbin._sources.folders import place_at
from fastbin._sources.places import Place, has_image_suffix
from fastbin._sources.rows import lines_of, split_cells
from fastbin._sources.source import Source

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


class VocImage(NamedTuple):
    name: str
    width: int  # 0 if the file does not say.
    height: int
    objects: list[tuple[str, list[float], int]]  # Class, box and whether it is difficult.
    official: bool  # Whether it says that it is of the VOC challenge.


def voc_images(path: str, split: str | None, images: str | None) -> tuple[Place | None, list[VocImage]]:
    """And where the images are, if they are there."""
    folder = os.path.abspath(path)
    if os.path.isdir(inner := os.path.join(folder, "Annotations")):
        folder = inner
    files = {name[:-4]: name for name in sorted(os.listdir(folder)) if name[-4:].lower() == ".xml" and name[0] != "."}
    stems = _split(folder, split) if split else list(files)
    if not stems:
        raise RefusedError(f"{path} holds no annotations", "give the folder with VOC's XML files")
    found = [_parsed(os.path.join(folder, files.get(stem, f"{stem}.xml"))) for stem in stems]
    finder = Finder(place_at(images)) if images else _beside(folder, stems, found)
    named = [each._replace(name=_name(stem, each.name, finder)) for stem, each in zip(stems, found, strict=True)]
    first_with: dict[str, str] = {}
    for stem, each in zip(stems, named, strict=True):
        if (other := first_with.setdefault(each.name, stem)) != stem:
            raise RefusedError(f"{path}: {other}.xml and {stem}.xml both describe {each.name}", "remove one of them")
    return (finder.place if finder else None), named


def split_file(folder: str, split: str) -> str:
    return os.path.join(os.path.dirname(folder), "ImageSets", "Main", f"{split}.txt")


def _split(folder: str, split: str) -> list[str]:
    return [split_cells(line)[0] for _, line in lines_of(read_text(split_file(folder, split), MAX_LIST_BYTES))]


def _beside(folder: str, stems: list[str], found: list[VocImage]) -> Finder | None:
    usual = ("../JPEGImages", ".", "../images", f"../../images/{os.path.basename(folder)}", "..")
    entries = [*stems, *(each.name for each in found if each.name)]
    for path in filter(os.path.isdir, (os.path.normpath(os.path.join(folder, each)) for each in usual)):
        finder = Finder(place_at(path))
        if any(finder.match(entry).names for entry in entries):
            return finder
    return None


def _name(stem: str, stated: str, finder: Finder | None) -> str:
    """As in VOC's own tools, the XML file's name decides: <filename> goes stale when files are renamed."""
    names = [name for name in finder.match(stem).names if finder.place.is_image(name)] if finder else []
    if len(names) > 1 and stated not in names:
        raise two_files(f"{stem}.xml", *names[:2])
    if names:
        return stated if stated in names else names[0]
    if finder and stated and (names := finder.match(stated).names):
        return names[0]
    return stem + (os.path.splitext(stated)[1] if has_image_suffix(stated) else ".jpg")


def _parsed(file: str) -> VocImage:
    try:
        root = ElementTree.fromstring(read_text(file, MAX_LIST_BYTES).strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise RefusedError(f"{file}: not valid XML ({error})", "download or save the file again") from None
    if root.tag != "annotation":
        raise RefusedError(f"{file} is not in VOC's format, as it has no <annotation>", "move it out of the folder")

    def number(element: ElementTree.Element, key: str, required: bool = False) -> float:
        text = (element.findtext(key) or "").strip().lower()
        text = {"true": "1", "false": "0", "unspecified": ""}.get(text, text)
        try:
            if math.isfinite(value := float(text if required else text or 0)):
                return value
        except ValueError:
            pass
        raise RefusedError(f"{file}: <{key}> is {text or 'missing'}, which is not a number", "correct it")

    objects: list[tuple[str, list[float], int]] = []
    for each in root.findall("object"):  # Not deeper: a person's <part> has a name and a box too.
        left, top, right, bottom = (number(each, f"bndbox/{key}", True) for key in ("xmin", "ymin", "xmax", "ymax"))
        name = unicodedata.normalize("NFC", each.findtext("name") or "").strip()
        if not name or right < left or bottom < top:
            cause = "a box that ends before it begins" if name else "no <name>"
            raise RefusedError(f"{file}: object {len(objects) + 1} has {cause}", "correct it")
        # VOC counts pixels from 1 and includes both ends. So an IoU of these boxes is VOC's, which adds 1 to each side.
        box = [left - 1, top - 1, right - left + 1, bottom - top + 1]
        objects.append((name, box, int(number(each, "difficult") != 0)))
    stated = encodable((root.findtext("filename") or "").strip().replace("\\", "/").rpartition("/")[2])
    official = (root.findtext("source/database") or "").startswith("The VOC20")
    return VocImage(stated, int(number(root, "size/width")), int(number(root, "size/height")), objects, official)


def coco_table(path: str, split: str | None, images: str | None) -> dict[str, Any]:
    place, found = voc_images(path, split, images)
    names = {name for image in found for name, _, _ in image.objects}
    stated = names == set(VOC_CLASSES) or (names <= set(VOC_CLASSES) and all(image.official for image in found))
    if split and not stated:  # A split that lacks a class must not renumber the others.
        names |= {name for image in voc_images(path, None, images)[1] for name, _, _ in image.objects}
    numbers = {name: number for number, name in enumerate(VOC_CLASSES if stated else sorted(names))}
    entries = []
    objects: list[dict[str, Any]] = []
    for number, image in enumerate(found, 1):
        width, height = (image.width, image.height) if min(image[1:3]) > 0 else _size(path, place, image.name)
        entries.append({"id": number, "file_name": image.name, "width": width, "height": height})
        for name, box, difficult in image.objects:
            ids = {"id": len(objects) + 1, "image_id": number, "category_id": numbers[name]}
            objects.append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0, "difficult": difficult})
    categories = [{"id": number, "name": name} for name, number in numbers.items()]
    return {
        "images": entries,
        "categories": categories,
        "annotations": objects,
        "classes": "stated" if stated else "names",
    }


def _size(path: str, place: Place | None, name: str) -> tuple[int, int]:
    try:
        if place:
            return place.reader(Source("annotations", path), [name]).decoded_size(0, "opencv")
    except ImageError:
        pass
    raise RefusedError(f"{path} gives no size for {name}, and that image cannot be read", "add <size> to its XML file")
