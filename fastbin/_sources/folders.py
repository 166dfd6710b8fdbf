"""Images in a folder, or in a tree of class folders, on the disk or in an archive."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fastbin._base.errors import RefusedError
from fastbin._base.suffixes import IMAGE_FOLDER_SUFFIXES
from fastbin._sources import webdataset
from fastbin._sources.disk import Folder
from fastbin._sources.places import Place
from fastbin._sources.reader import Reader
from fastbin._sources.sample import Label
from fastbin._sources.source import ARCHIVE_SUFFIXES, Source, form_of, split_archive


def place_at(path: str) -> Place:
    """A folder, an archive, or ARCHIVE/inner/folder."""
    if os.path.isdir(path) or (parts := split_archive(path)) is None:
        return Folder(path)
    from fastbin._sources.archives import ArchiveFolder

    return ArchiveFolder(*parts)


def _reader(source: Source, place: Place, names: list[str], seen: int) -> Reader:
    if not names:
        raise RefusedError(f"{source.path} holds no images", "give the folder that has the image files")
    kind = source.kind if isinstance(place, Folder) else "archive"
    reader = place.reader(replace(source, kind=kind, path=place.real_path), names)
    reader.passed_over = seen - len(names)
    return reader


def flat(source: Source) -> Reader:
    """The images directly in the folder."""
    place = Folder(source.path, classes=False)
    folders, files = place.children("")
    names = list(filter(place.is_image, files))
    if folders and not names:
        example = place.describe(folders[0])
        raise RefusedError(f"{source.path} holds folders but no images", f"give one of those, such as {example}")
    reader = _reader(source, place, names, len(files))
    if folders:
        reader.notes.append(f"{len(folders)} folder(s) inside {source.path}, such as {folders[0]}, were not read")
    return reader


def tree(source: Source) -> Reader:
    """All images under the folder. If none lies at the top, its folders are classes, numbered by name."""
    place = place_at(source.path)
    classes, files = place.children("")
    loose = list(filter(place.is_image, files))
    names = list(loose)
    empty = []
    labels: list[Label] = []
    for label, folder in enumerate(classes):
        found = place.files_under(folder)
        images = list(filter(place.is_image, found))
        names += images
        labels += [label] * len(images)
        files += found
        empty += [] if images else [folder]
    others = sorted(set(files).difference(names)) if len(names) < len(files) else []
    packed = next((name for name in others if name.lower().endswith((".parquet", *ARCHIVE_SUFFIXES))), None)
    if not names:
        return _without_image_files(source, place, others, packed)
    options = {key: value for key, value in source.options.items() if key != "cls_files"}  # Found anew each time.
    reader = _reader(replace(source, kind="tree", options=options), place, names, len(files))
    if packed:
        reader.notes.append(f"{place.describe(packed)} was not opened; if it holds the images, give it as the source")
    if "labels" not in source.options and webdataset.add_labels(reader, place, others):
        return reader
    if not loose:
        reader.labels = labels
        reader.classes = classes
    if "labels" in source.options:
        return reader
    if loose and labels:
        reader.notes.append(f"{loose[0]} is outside the class folders, so the images have no labels")
    elif not loose and "classes" not in source.options:
        filled = {name.partition("/")[0] for name in others if not os.path.basename(name).startswith(".")}
        stray = [folder for folder in empty if folder in filled and folder < classes[int(labels[-1])]]
        reader.label_problem = rank_problem({name: rank for rank, name in enumerate(classes)}) or _stray(place, stray)
        reader.label_problem = reader.label_problem or _unknown_order(source, classes)
        reader.notes += filter(None, [reader.label_problem, *_label_notes(place, classes, empty)])
    return reader


def rank_problem(ranks: Mapping[str, int]) -> str:
    """Why class folders with these ranks have two numberings, if they do. ImageNetV2 means the numbers."""
    if not all(name.isascii() and name.isdecimal() for name in ranks):
        return ""
    for name, rank in ranks.items():
        if int(name) != rank:
            return (
                f"the class folder {name} may mean the label {int(name)}, or {rank}, its sort position. Add --classes "
                f"FILE. For the numbers, make it by `seq 0 {max(map(int, ranks))} > FILE`, and for ImageFolder's "
                "order by `LC_ALL=C ls FOLDER > FILE`"
            )
    return ""


def _unknown_order(source: Source, classes: list[str]) -> str:
    """Names in a DOS code page stay bytes, which do not sort as the folders did."""
    unusual = [os.fsencode(name) for name in classes if not name.isascii()]
    if len(unusual) < 2 or all(name.decode(errors="ignore").encode() == name for name in unusual):
        return ""
    if not (archive := split_archive(source.path)) or form_of(archive[0]) != "zip":
        return ""
    return (
        f"the class folders in {source.path} are named in an unknown encoding, so their order is unknown. "
        "Pack them again with UTF-8 names, or add --labels FILE"
    )


def _stray(place: Place, folders: list[str]) -> str:
    if not folders:
        return ""
    return (
        f"{place.describe(folders[0])} holds files but no images, so it may not be a class, and later labels depend "
        "on that. Move it out of the source, or add --classes FILE with one class on each line"
    )


def _label_notes(place: Place, classes: list[str], empty: list[str]) -> Iterator[str]:
    if empty:
        yield f"the class folder {empty[0]} holds no images, but keeps its label"
    if len(classes) == 1:
        yield (
            f"{place.describe(classes[0])} is the only class folder, so every label is 0; "
            "give that folder as the source, or the true labels with --labels FILE"
        )


def _without_image_files(source: Source, place: Place, files: list[str], packed: str | None) -> Reader:
    """The images may lie in files of another kind."""
    from fastbin._sources import cifar, parquet

    if isinstance(place, Folder) and any(name.lower().endswith(".parquet") for name in files):
        return parquet.parquet(source)
    unpacked_or_tar = os.path.exists(source.path) and form_of(source.path) != "zip"
    if unpacked_or_tar and (kind := cifar.kind_among(source.path, files)):
        return cifar.cifar(replace(source, kind=kind))
    if packed and isinstance(place, Folder):
        advice = f"give one of its archives as the source, such as {place.describe(packed)}"
    elif packed:
        advice = f"take {packed} out of it, as files of that kind are not read inside an archive"
    else:
        advice = "give the folder that has the image files"
    raise RefusedError(f"{source.path} holds no images", advice)


def image_folder(source: Source) -> Reader:
    """Classes, files and order as `torchvision.datasets.ImageFolder` finds them."""
    place = Folder(source.path, everything=True)
    classes, files = place.children("")
    if not classes:
        raise RefusedError(f"{source.path} holds no class folders", "give the folder with one folder per person")
    names: list[str] = []
    labels: list[Label] = []
    seen = len(files)
    for label, folder in enumerate(classes):
        found = place.files_under(folder)
        images = [name for name in found if name.lower().endswith(IMAGE_FOLDER_SUFFIXES)]
        if not images:
            raise RefusedError(
                f"{place.describe(folder)} counts as a class but holds no images, which ImageFolder refuses too",
                "move it out of the source",
            )
        names += images
        labels += [label] * len(images)
        seen += len(found)
    reader = _reader(source, place, names, seen)
    reader.labels = labels
    return reader
