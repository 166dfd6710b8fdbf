"""A folder in a zip or tar file, as a place: the names and the order that unpacking would give."""

import collections
import os
import posixpath

from fastbin._base.errors import ImageError, RefusedError
from fastbin._sources import places
from fastbin._sources.members import Archive, MemberReader, Zip
from fastbin._sources.reader import Reader
from fastbin._sources.source import Source, form_of

_MOST_LINKS = 40  # In a row, as in Linux.


class ArchiveFolder(places.Place):
    def __init__(self, path: str, inner: str) -> None:
        self.real_path = os.path.join(os.path.realpath(path), inner).rstrip("/")
        self._archive = _opened(path)
        self._repeated = list[str]()
        self._files: dict[str, int] = {}  # Each one's row in the archive's table; -1 for a broken link.
        self._folders: dict[str, set[str]] = collections.defaultdict(set, {"": set()})
        self._top = ""
        self.path = path
        self._index()
        self._top = self._chosen(inner)
        self.path = os.path.join(path, self._top).rstrip("/")

    def _index(self) -> None:
        links: dict[str, str] = {}
        for written, row, link in self._archive.list():
            name = _cleaned(written)
            if not name:
                continue
            if row is None:
                self._folders[name]
            else:
                self._repeated += [name] if name in self._files and not link else []
                self._files[name] = row
            links.pop(name, None)
            if link:
                links[name] = link
            while name:
                name, _, base = name.rpartition("/")
                if base in self._folders[name]:
                    break
                self._folders[name].add(base)
        for name in links:
            target = name
            for _ in range(_MOST_LINKS):
                if target in links:  # A hard link's target starts with a slash.
                    target = posixpath.normpath(posixpath.join(posixpath.dirname(target), links[target])).lstrip("/")
            self._files[name] = -1 if target in links else self._files.get(target, -1)
        self._folders = dict(self._folders)

    def _chosen(self, inner: str) -> str:
        """A single top folder is seen through, and may be left out of `inner`."""
        folders, files = self._children("")
        single = folders[0] if len(folders) == 1 and not any(map(self.is_image, files)) else ""
        for top in (_cleaned(inner), _cleaned(f"{single}/{inner}")) if inner else (single,):
            if top in self._folders:
                return top
            if top in self._files:
                raise RefusedError(f"{self.describe(inner)} is a file in an archive", "unpack that file, and give it")
        there = ", ".join(self._children(single)[0][:5]) or single or "none"
        raise RefusedError(f"{self.path} has no folder {inner}", f"give one that it has ({there})")

    def _full(self, name: str) -> str:
        name = posixpath.normpath(posixpath.join(self._top, name))
        return "" if name == "." else name

    def is_file(self, name: str) -> bool:
        return self._files.get(self._full(name), -1) >= 0

    def is_folder(self, name: str) -> bool:
        return self._full(name) in self._folders

    def names_in(self, folder: str) -> set[str]:
        return self._folders.get(self._full(folder), set())

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        folders, files = self._children(folder)
        for name in files:
            known = name.startswith(".") or name.lower().endswith(places.IMAGE_SUFFIXES + places.OTHER_SUFFIXES)
            if not known and not self.is_file(name := posixpath.join(folder, name)):
                raise RefusedError(f"{self.describe(name)} is a link that may be a class", "unpack the archive")
        return folders, files

    def _children(self, folder: str) -> tuple[list[str], list[str]]:
        folders = []
        files = []
        prefix = posixpath.join(self._full(folder), "")
        for name in sorted(self.names_in(folder)):
            inside = self._folders.get(prefix + name)
            if inside is None:
                files.append(name)
            elif not places.is_hidden(name) and not (".fastbin" in inside and places.holds_only_tensors(inside)):
                folders.append(name)
        return folders, files

    def head(self, name: str) -> bytes:
        try:
            return self._archive.head(self._files[self._full(name)]) if self.is_file(name) else b""
        except (OSError, ImageError):
            return b""

    def reader(self, source: Source, names: list[str]) -> Reader:
        rows = [self._files.get(self._full(name), -1) for name in names]
        reader = MemberReader(source, self._archive.path, names, archive=self._archive, rows=rows, folder=self._top)
        if self._repeated:
            reader.notes.append(f"{self.path} holds {self._repeated[0]} twice; the later one counts, as in unpacking")
        return reader


def _opened(path: str) -> Archive:
    form = form_of(path)
    if form == "foreign":
        raise RefusedError(f"{path} is a 7z, RAR or Zstandard file", "unpack it, or pack the images as zip or tar")
    if form == "zip":
        return Zip(path)
    from fastbin._sources.tars import CompressedTar, Tar

    return Tar(path) if form == "tar" else CompressedTar(path, str(form))


def _cleaned(name: str) -> str:
    """Without what would lead out of the folder, as unzip does it."""
    return "/".join([part for part in name.split("/") if part not in ("", ".", "..")])
