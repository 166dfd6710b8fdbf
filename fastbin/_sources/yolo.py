"""A YOLO dataset, by its data.yaml or its labels folder. Each image has a text file with one object on each line."""

import contextlib
import glob
import os
from typing import Any, NamedTuple

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.limits import MAX_LIST_BYTES, MAX_RECIPE_BYTES
from fastbin._base.text import read_text
from fastbin._sources.class_files import rows_of, yaml_table
from fastbin._sources.folders import place_at
from fastbin._sources.places import Place, has_image_suffix
from fastbin._sources.rows import lines_of, split_cells, whole_number
from fastbin._sources.source import Source

_SPLITS = ("train", "val", "valid", "validation", "test", "minival")
_SLACK = 0.01  # Ultralytics lets a fraction pass the image's edge by this much.
_MOST_CLASSES = 100_000
_LINE = "write lines such as `0 0.5 0.5 0.2 0.1`: the class, then centre and size as fractions of the image"


class YoloImages(NamedTuple):
    place: Place
    names: list[str]
    label_files: list[str]  # An image without objects needs none.


def yolo_images(path: str, split: str | None, images: str | None) -> YoloImages:
    if os.path.isdir(path):
        labels = _labels_folder(path, split)
        home = _swapped(labels, "labels", "images")
        place, names = _images_under(path, images or (home if os.path.isdir(home) else labels))
        return YoloImages(place, names, [os.path.join(labels, _label_name(name)) for name in names])
    parts = _parts(path, _settings(path), split)
    if len(parts) == 1 and not os.path.isfile(parts[0]):
        home = parts[0]
        place, names = _images_under(path, images or home)
    else:
        paths = sorted({each for part in parts for each in _paths_in(path, part)})
        home = os.path.commonpath(list(set(map(os.path.dirname, paths))))
        place = place_at(images or home)
        names = [each[len(home) :].lstrip("/") for each in paths]
    label_files = [_swapped(os.path.join(home, _label_name(name)), "images", "labels") for name in names]
    return YoloImages(place, names, label_files)


def text_files(path: str, split: str | None, images: str | None) -> list[str]:
    """The lists and label files that belong to the split."""
    lists = [] if os.path.isdir(path) else _parts(path, _settings(path), split)
    return lists + yolo_images(path, split, images).label_files


def split_holding(path: str | os.PathLike[str], folder: str) -> str | None:
    """The split of a data.yaml, or of a labels folder, whose images are those in `folder`."""
    path = os.fspath(path)
    settings = {} if os.path.isdir(path) else _settings(path)
    for split in sorted(_SPLITS, key=lambda name: not name.startswith("val")):
        if settings.get(split):
            homes = _parts(path, settings, split)
        else:
            homes = [_swapped(os.path.abspath(os.path.join(path, split)), "labels", "images")]
        if os.path.realpath(folder) in map(os.path.realpath, homes):
            return split
    return None


def _settings(path: str) -> dict[str, Any]:
    return yaml_table(path, read_text(path, MAX_RECIPE_BYTES))


def _chosen(path: str, there: list[str], split: str | None) -> str:
    split = split or next((name for name in there if name.startswith("val")), there[0] if len(there) == 1 else None)
    if split not in there:
        fix = "choose one with --split, or give its labels folder" if there else "give a YOLO dataset's data.yaml"
        raise RefusedError(f"{path} holds the splits {', '.join(there) or '(none)'}", fix)
    return split


def _labels_folder(path: str, split: str | None) -> str:
    there = sorted(name for name in os.listdir(path) if os.path.isdir(os.path.join(path, name)))
    has_splits = split or any(name.startswith(_SPLITS) for name in there)
    return os.path.abspath(os.path.join(path, _chosen(path, there, split)) if has_splits else path)


def _parts(path: str, settings: dict[str, Any], split: str | None) -> list[str]:
    """A split's folders and list files. `path:` often names another machine's folder, and Roboflow adds `../`."""
    entries = settings[_chosen(path, [name for name in _SPLITS if settings.get(name)], split)]
    here = os.path.dirname(os.path.abspath(path))
    root = str(settings.get("path") or "").replace("\\", "/")
    parts = []
    for entry in entries if isinstance(entries, list) else [entries]:
        entry = str(entry).replace("\\", "/")
        tops = (os.path.join(here, root), here, root)
        tried = [os.path.abspath(os.path.join(top, end)) for top in tops for end in (entry, entry.removeprefix("../"))]
        parts.append(next(filter(os.path.exists, tried), tried[0]))
    return parts


def _images_under(path: str, folder: str) -> tuple[Place, list[str]]:
    place = place_at(folder)
    folders, files = place.children("") if place.is_folder("") else ([], [])
    files += [name for each in folders for name in place.files_under(each)]
    if not (names := sorted(filter(place.is_image, files))):
        fix = "YOLO keeps those of labels/val in images/val; put them there, or correct the paths in data.yaml"
        raise RefusedError(f"{path}: there are no images in {folder}", fix)
    return place, names


def _paths_in(path: str, part: str) -> list[str]:
    if not os.path.isfile(part):
        return [os.path.join(part, name) for name in _images_under(path, part)[1]]
    lines = (line.replace("\\", "/") for _, line in lines_of(read_text(part, MAX_LIST_BYTES)))
    if not (paths := [os.path.normpath(os.path.join(os.path.dirname(part), x)) for x in lines if x[0] != "#"]):
        raise RefusedError(f"{part} is empty", "list the images in it, one on each line")
    return paths


def _swapped(path: str, old: str, new: str) -> str:
    before, found, after = f"{path}/".rpartition(f"/{old}/")
    return f"{before}/{new}/{after}".rstrip("/") if found else path


def _label_name(image: str) -> str:
    return (image.rpartition(".")[0] if has_image_suffix(image) else image) + ".txt"


def _settings_above(labels: str) -> tuple[str, dict[str, Any]]:
    """The data.yaml that names a labels folder's images, if there is one. Several must agree."""
    found: list[tuple[str, dict[str, Any]]] = []
    for up in ("", "..", "../..", "../../.."):
        for path in sorted(glob.glob(glob.escape(os.path.normpath(os.path.join(labels, up))) + "/*.y*ml")):
            with contextlib.suppress(RefusedError):  # Any other program's settings may lie there.
                if split_holding(path, _swapped(labels, "labels", "images")):
                    found.append((path, _settings(path)))
    for path, settings in found[1:]:
        if any(settings.get(key) != found[0][1].get(key) for key in ("names", "kpt_shape")):
            raise RefusedError(f"{found[0][0]} and {path} both describe {labels}", "give one of them instead")
    return found[0] if found else (labels, {})


def _class_names(path: str, settings: dict[str, Any]) -> list[str] | None:
    if "names" not in settings:
        count = whole_number(str(settings.get("nc")))
        return list(map(str, range(count))) if count and count <= _MOST_CLASSES else None
    classes = dict(rows_of(path, settings))
    if sorted(classes) != list(range(len(classes))):
        raise RefusedError(
            f"{path}: the classes under `names` are not numbered 0 to {len(classes) - 1}", "correct them"
        )
    return [classes[number][0] for number in range(len(classes))]


def coco_table(path: str, split: str | None, images: str | None) -> dict[str, Any]:
    place, names, label_files = yolo_images(path, split, images)
    if not any(map(os.path.isfile, label_files)):
        cause = f"{path}: no image has a label file, such as {label_files[0]} for {place.describe(names[0])}"
        raise RefusedError(cause, "give a split that has labels")
    described, settings = (
        _settings_above(_labels_folder(path, split)) if os.path.isdir(path) else (path, _settings(path))
    )
    classes = _class_names(described, settings)
    shape = _keypoint_shape(described, settings)
    rows = [_rows(file, len(classes) if classes else _MOST_CLASSES, shape) for file in label_files]
    if not settings and _may_be_keypoints([values for each in rows for _, values in each]):
        raise RefusedError(f"{path} may hold polygons or keypoints", "give its data.yaml, with kpt_shape for keypoints")
    reader = place.reader(Source("annotations", path), names)
    entries: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for index in range(len(names)):
        try:
            width, height = reader.decoded_size(index, "opencv")  # YOLO's tools follow the EXIF orientation.
        except ImageError as error:
            raise RefusedError(f"{reader.describe(index)}: {error.cause}", error.fix) from None
        entries.append({"id": index + 1, "file_name": names[index], "width": width, "height": height})
        for label, values in rows[index]:
            ids = {"id": len(objects) + 1, "image_id": index + 1, "category_id": label, "iscrowd": 0}
            objects.append(ids | _object(values, width, height, shape))
    found = classes or map(str, range(max((each["category_id"] for each in objects), default=0) + 1))
    categories = [{"id": number, "name": name} for number, name in enumerate(found)]
    stated = "stated" if classes else "numbers"
    return {"images": entries, "categories": categories, "annotations": objects, "classes": stated}


def _keypoint_shape(path: str, settings: dict[str, Any]) -> tuple[int, int] | None:
    match settings.get("kpt_shape"):
        case None:
            return None
        case [str(count), "2" | "3" as values] if count.isdecimal():
            return int(count), int(values)
    raise RefusedError(f"{path}: kpt_shape is not a count and then 2 or 3", "write it as: kpt_shape: [17, 3]")


def _rows(file: str, classes: int, shape: tuple[int, int] | None) -> list[tuple[int, tuple[float, ...]]]:
    """Repeated lines count once, as in Ultralytics."""
    rows = []
    for number, line in lines_of(read_text(file, MAX_LIST_BYTES) if os.path.lexists(file) else ""):
        if line[0] == "#":
            continue
        where = f"{file}, line {number}"
        first, *cells = split_cells(line) if "." in line else line.replace(",", ".").split()
        try:
            values = tuple(map(float, cells))
        except ValueError:
            raise RefusedError(f"{where}: {line[:60]!r} is not all numbers", _LINE) from None
        if (label := whole_number(first.removesuffix(".000"))) is None or not 0 <= label < classes:
            raise RefusedError(f"{where}: {first!r} is not one of the dataset's classes", "correct it, or `names`")
        if len(values) != 4 + shape[0] * shape[1] if shape else len(values) < 4 or len(values) % 2:
            fix = "follow kpt_shape" if shape else f"{_LINE}. Keypoints need a data.yaml with kpt_shape"
            raise RefusedError(f"{where} has {len(values) + 1} numbers", fix)
        fractions = values[:4] if shape else values
        if not all(-_SLACK <= value <= 1 + _SLACK for value in fractions):
            raise RefusedError(f"{where}: {line[:60]!r} has a value outside 0 to 1", _LINE)
        rows.append((label, values))
    return list(dict.fromkeys(rows))


def _may_be_keypoints(rows: list[tuple[float, ...]]) -> bool:
    """Whether each line can be read as a box and equally many points in it. A point at 0, 0 is not labelled."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) == 4:
        return False
    axes = [(row[axis], row[2 + axis] / 2, row[4 + axis :: 2]) for row in rows for axis in (0, 1)]
    return all(
        half - _SLACK <= centre <= 1 + _SLACK - half and all(not x or abs(x - centre) <= half + _SLACK for x in points)
        for centre, half, points in axes
    )


def _object(values: tuple[float, ...], width: int, height: int, shape: tuple[int, int] | None) -> dict[str, Any]:
    if len(values) > 4 and not shape:
        points = [(x * width, y * height) for x, y in zip(values[::2], values[1::2], strict=True)]
        xs, ys = zip(*points, strict=True)
        area = abs(sum(x * ys[at - 1] - xs[at - 1] * y for at, (x, y) in enumerate(points))) / 2
        box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        return {"bbox": box, "area": area, "segmentation": [[value for point in points for value in point]]}
    x, y, across, down = values[:4]
    box = [(x - across / 2) * width, (y - down / 2) * height, across * width, down * height]
    found: dict[str, Any] = {"bbox": box, "area": box[2] * box[3]}
    if shape:
        found["keypoints"] = []
        for at in range(4, len(values), shape[1]):
            x, y = values[at : at + 2]
            visible = values[at + 2] if shape[1] == 3 else 2 * (x >= 0 and y >= 0)
            found["keypoints"] += [x * width, y * height, visible]
        found["num_keypoints"] = sum(visible > 0 for visible in found["keypoints"][2::3])
    return found
