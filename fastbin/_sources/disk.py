"""A folder on the disk, as a place."""

import operator
import os

from fastbin._base.errors import RefusedError
from fastbin._sources import places
from fastbin._sources.files import FileReader
from fastbin._sources.reader import Reader
from fastbin._sources.source import Source

_NAME = operator.attrgetter("name")


class Folder(places.Place):
    """With `everything`, hidden folders count too. With `classes`, a broken link is refused, as it may be one."""

    def __init__(self, path: str, everything: bool = False, classes: bool = True) -> None:
        self.path = path
        self.real_path = os.path.realpath(path)
        self._everything = everything
        self._classes = classes
        self._links: dict[str, str] = {}  # Each linked folder that was met, and where it leads.

    def is_file(self, name: str) -> bool:
        return os.path.isfile(self.describe(name))

    def is_folder(self, name: str) -> bool:
        return os.path.isdir(self.describe(name))

    def names_in(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.describe(folder))
        except (OSError, ValueError):
            return []

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        folders = []
        files = []
        for entry in _entries(self.describe(folder) if folder else self.path):
            if not _is_folder(entry):
                if self._classes and entry.is_symlink():
                    _check_link(entry)
                files.append(entry.name)
            elif self._everything or not _holds_no_images(entry):
                if self._classes and entry.is_symlink():
                    self._follow(entry, folder)
                folders.append(entry.name)
        return folders, files

    def _follow(self, link: os.DirEntry[str], folder: str) -> None:
        real = os.path.realpath(link)
        parts = folder.split("/")
        above = (self._links.get("/".join(parts[: depth + 1])) for depth in range(len(parts)))
        if real == self.real_path or real in above:
            raise RefusedError(
                f"{link.path} links back to a folder above it, so the images never end", "remove the link"
            )
        self._links[os.path.join(folder, link.name)] = real

    def head(self, name: str) -> bytes:
        try:
            if self.is_file(name):  # Opening a pipe would hang.
                with open(self.describe(name), "rb") as file:
                    return file.read(places.SIGNATURE_BYTES)
        except OSError:
            pass
        return b""

    def reader(self, source: Source, names: list[str]) -> Reader:
        return FileReader(source, self.real_path, names)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=_NAME)
    except OSError as error:
        raise RefusedError(f"{folder}: {error.strerror}", "give a folder of images that you can read") from None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _holds_no_images(entry: os.DirEntry[str]) -> bool:
    """A hidden or system folder, or fastbin's own output."""
    if places.is_hidden(entry.name):
        return True
    ours = os.path.isdir(os.path.join(entry.path, ".fastbin"))
    return ours and places.holds_only_tensors(map(_NAME, _entries(entry.path)))


def _check_link(entry: os.DirEntry[str]) -> None:
    """A broken link may be a class on a disk that is gone. Skipping it would shift the labels."""
    if not entry.name.lower().endswith(places.IMAGE_SUFFIXES + places.OTHER_SUFFIXES) and not os.path.exists(entry):
        raise RefusedError(f"{entry.path} is a broken link", "restore its target, or remove it")
