"""Where a dataset is. This is what the manifest keeps, so that the dataset can be listed again."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.source import SourceOptions
from fastbin._sources.sample import REGIONS

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
# The keys that `Source.options` may have. A resume compares labels and paths image by image, so they may change.
_DECIDING = ("image_column", "split", "include", "sample", "seed", "masks_of")
OPTIONS = (*_DECIDING, "label_column", "labels", "classes", "paths", "cls_files")
_FORMS = {
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "lzma": rb"\xfd7zXZ\0",
    "tar": rb".{257}ustar[\0 ]",
    "parquet": rb"PAR1\x15",
    "foreign": rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
}
_CIFAR_ARCHIVE = re.compile(r"cifar-(100?)-(python|binary)\.t")


@dataclass(frozen=True)
class Source:
    kind: str
    path: str
    detail: str = ""  # The folder of a list's images, VeRi's order file, or CIFAR's split.
    options: dict[str, Any] = field(default_factory=dict)  # What else decides the images and their labels.

    @classmethod
    def at(cls, path: PathLike | Iterable[PathLike], chosen: SourceOptions | None = None) -> Source:
        """The kind of source that `path` is, with the options that were given."""
        keys = (each.name for each in fields(SourceOptions))
        options = {key: value for key in keys if (value := getattr(chosen, key, None)) is not None}
        if "sample" in options:
            options.setdefault("seed", 0)
        images = options.pop("images", None)
        folder = images or ""
        if not isinstance(path, str | os.PathLike):
            checks.expect("source", path, isinstance(path, Iterable) and not isinstance(path, bytes), "a path, or many")
            paths = [os.path.abspath(os.path.join(folder, checks.path("an entry of source", each))) for each in path]
            return cls("paths", "/", options=options | {"paths": paths})
        path = checks.path("source", path)
        source = cls(_kind_of(path), path, folder, options)
        if images is not None and not source.is_listed:
            raise RefusedError(
                f"{path} holds its images itself", "--images works only with a list file or an annotation file"
            )
        return source

    @property
    def is_listed(self) -> bool:
        """Whether its images lie apart from it."""
        return self.kind in ("list", "annotations")

    @property
    def images(self) -> str:
        return self.detail if self.is_listed else self.path

    @property
    def inputs(self) -> list[str]:
        """The files and folders that it reads."""
        files = (str(self.options.get(key)) for key in ("labels", "classes", "boxes"))
        return [self.path, self.detail, *filter(os.path.isabs, files)]

    @property
    def numbers_folders(self) -> bool:
        """Whether its labels are only the ranks of its folders."""
        labelled = self.options.keys() & {"labels", "classes", "cls_files"}
        return self.kind in ("tree", "image-folder", "archive") and not labelled

    def deciding_options(self) -> dict[str, Any]:
        """Those that make another job when they change."""
        return {key: value for key, value in self.options.items() if key in _DECIDING or key in REGIONS}

    def relative(self) -> Source:
        """With a list of paths counted from the folder that they share, so that a stored job can follow a move."""
        if self.kind != "paths":
            return self
        if not (paths := self.options["paths"]):
            raise RefusedError("the list of paths is empty", "give at least one image")
        folder = os.path.commonpath(list(set(map(os.path.dirname, paths))))
        if not os.path.isdir(folder):
            raise RefusedError(f"{folder}: no such folder", "check the paths")
        names = [path[len(folder) :].lstrip("/") for path in paths]
        return replace(self, path=os.path.realpath(folder), options=self.options | {"paths": names})

    def found_again(self, images: str | None = None) -> Source:
        """With its images in a new place, if they have moved."""
        if images is not None:
            return replace(self, detail=images) if self.is_listed else replace(self, path=images)
        if not (os.path.exists(self.images) or split_archive(self.images)):
            raise RefusedError(f"the source {self.images} is no longer there", "give its new location with --images")
        return self


def form_of(path: str) -> str | None:
    """What kind of archive or table a regular file is, by its beginning or else by its name."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            head = file.read(512)
    except OSError as error:
        raise RefusedError(f"{path}: {error.strerror}", "check the path and its permissions") from None
    by_content = next((form for form, start in _FORMS.items() if re.match(start, head, re.DOTALL)), None)
    suffix = path.lower().rpartition(".")[2]
    return by_content or (suffix if suffix in ("zip", "tar", "parquet") else None)


def split_archive(path: str) -> tuple[str, str] | None:
    """The archive and the folder in it, of ARCHIVE or ARCHIVE/inner/folder."""
    file = path
    while file and not os.path.exists(file):
        file = os.path.dirname(file) if file != os.path.dirname(file) else ""
    return None if form_of(file) in (None, "parquet") else (file, path[len(file) :].strip("/"))


def dataset_form(path: str, alone: bool = False) -> str | None:
    """Whose annotations these are, "yolo" or "voc". With `alone`, a folder must hold nothing else."""
    if not os.path.isdir(path):
        return "yolo" if path.lower().endswith((".yaml", ".yml")) else None
    in_labels = "labels" in os.path.abspath(path).split("/")[-2:]
    if not alone and os.path.isdir(inner := os.path.join(path, "Annotations")):
        return dataset_form(inner)
    suffixes = set()
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        for entry in (each for each in entries if each.name[0] != "."):
            suffix = entry.name.lower().rpartition(".")[2]
            if entry.is_dir():
                suffix = "txt" if in_labels and dataset_form(entry.path, alone) == "yolo" else "/"
            if alone and suffix not in ("xml", "txt", "cache", "db", "ini", "json"):
                return None
            suffixes.add(suffix)
    return "voc" if "xml" in suffixes else "yolo" if "txt" in suffixes and (in_labels or not alone) else None


def _kind_of(path: str) -> str:
    if os.path.exists(path) and dataset_form(path, alone=True):
        return "annotations"
    if os.path.isdir(path):
        return "tree"
    if path.lower().endswith((".xlsx", ".xls", ".ods")) and os.path.isfile(path):
        raise RefusedError(f"{path} is a spreadsheet", "save it as CSV")
    if split_archive(path):
        cifar = _CIFAR_ARCHIVE.match(os.path.basename(path))
        return f"cifar{cifar[1]}" if cifar else "archive"
    if not os.path.exists(path):
        raise RefusedError(f"{path}: no such file or folder", "check the path")
    return "parquet" if form_of(path) else "annotations" if path.lower().endswith(".json") else "list"
