"""Where image files lie: a folder on the disk, or one in an archive. Names in a place are relative to it."""

import abc
import os
import re
from collections.abc import Iterable

from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._sources.reader import Reader
from fastbin._sources.source import Source

OTHER_SUFFIXES = (".json", ".txt", ".xml", ".csv", ".db", ".ini", ".bin", ".npy", ".info", ".ds_store", ".cls")
SIGNATURE_BYTES = 12
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|.{8}WEBP|BM.{4}\0{4}", re.DOTALL)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_hidden(folder: str) -> bool:
    return folder.startswith(".") or folder in ("__MACOSX", "@eaDir", "__pycache__", "lost+found")


def holds_only_tensors(names: Iterable[str]) -> bool:
    return all(name.endswith((".fastbin", ".bin", ".npy")) for name in names)


class Place(abc.ABC):
    path: str  # For messages.
    real_path: str  # For the manifest.

    @abc.abstractmethod
    def is_file(self, name: str) -> bool: ...

    @abc.abstractmethod
    def is_folder(self, name: str) -> bool: ...

    @abc.abstractmethod
    def names_in(self, folder: str) -> Iterable[str]:
        """Of files and folders, in any order; none if there is no such folder."""

    @abc.abstractmethod
    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """The folders that may hold a dataset's images, and the files. Both are sorted."""

    @abc.abstractmethod
    def head(self, name: str) -> bytes:
        """A file's first SIGNATURE_BYTES, as far as they can be read."""

    @abc.abstractmethod
    def reader(self, source: Source, names: list[str]) -> Reader: ...

    def is_image(self, name: str) -> bool:
        """By suffix, so that a damaged image is reported; by content where the suffix says nothing."""
        base = name.rpartition("/")[2].lower()
        if base.endswith(IMAGE_SUFFIXES):
            return not base.startswith("._")
        return not (base.endswith(OTHER_SUFFIXES) or base.startswith(".")) and bool(_SIGNATURE.match(self.head(name)))

    def files_under(self, top: str) -> list[str]:
        """In ImageFolder's order: by folder, then by name."""
        found = []
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            folders, files = self.children(folder)
            found.append((folder, files))
            waiting += [f"{folder}/{name}" for name in folders]
        return [f"{folder}/{name}" for folder, files in sorted(found) for name in files]

    def describe(self, name: str) -> str:
        return os.path.join(self.path, name)
