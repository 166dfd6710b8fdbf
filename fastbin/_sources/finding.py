"""Finds the file that an entry of a list or of annotations means."""

import collections
import functools
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from fastbin._base.errors import RefusedError
from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._base.text import decode_text
from fastbin._sources.places import Place, has_image_suffix

_ABSOLUTE = re.compile(r"/|[A-Za-z][A-Za-z0-9]*:/")  # Also a drive, or a URL.
_SPLIT_FOLDER = re.compile(r"(?:images?_|imgs?_)?(train|val|test)(?:ing|id|idation)?[0-9]*(?:_?images|_?set)?")
_LONGEST_SUFFIX = max(map(len, IMAGE_SUFFIXES))


class Match(NamedTuple):
    names: list[str]  # Of the files that fit the entry.
    whole: bool  # Whether they needed no prefix to be left out.


class Lookup(Protocol):
    def has(self, entry: str) -> bool:
        """Quickly, of an entry as it is written."""

    def match(self, entry: str) -> Match: ...


def encodable(text: str) -> str:
    """Under a locale that lacks its characters, text stands for its UTF-8 bytes."""
    try:
        os.fsencode(text)
    except UnicodeError:
        return os.fsdecode(text.encode("utf-8", "surrogateescape"))
    return text


def name_key(name: str) -> str:
    """Two names are one if their keys agree: systems store a name in their own Unicode form and encoding."""
    if name.isascii():
        return name
    stored = name.encode("utf-8", "surrogateescape")
    try:
        name = stored.decode()
    except UnicodeError:  # A file's name that is not UTF-8.
        name = decode_text(stored) or name
    return unicodedata.normalize("NFKC", name)


def two_files(entry: str, first: str, second: str) -> RefusedError:
    return RefusedError(f"{entry} fits both {first} and {second}", "write the whole name of one, or remove the other")


def check_split(where: str, entry: str, root: str, name: str) -> None:
    """Splits often number their images alike, so train/1.jpg does not stand for 1.jpg in the folder val."""
    if other := _other_split(_parted(entry)[0], root.rstrip("/"), _parted(name)[0]):
        raise RefusedError(
            f"{where}{entry} belongs to a different split from {os.path.join(root, name)}",
            f"give that split's images, or, if these are the same, remove the folder {other} from the entries",
        )


@functools.lru_cache(maxsize=1024)
def _other_split(written: str, root: str, inner: str) -> str | None:
    for depth, folder in enumerate(written.split("/")[-2::-1], 1):
        if split := _SPLIT_FOLDER.fullmatch(folder.lower()):
            # Folders far above the source say nothing about it.
            near = f"{root}/{inner}".lower().split("/")[-2::-1][: max(depth, inner.count("/") + 1)]
            found = next(filter(None, map(_SPLIT_FOLDER.fullmatch, near)), split)
            return folder if found[1] != split[1] else None
    return None


class Finder:
    """An entry may lack its suffix, be spelt as on another system, or begin with folders that are not here."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._indexes: dict[str, dict[str, list[str]]] = {}
        self._kept_kinds: set[bool] = set()
        self._folders: dict[str, str] = {}

    def has(self, entry: str) -> bool:
        return self.place.is_file(entry)

    def match(self, entry: str) -> Match:
        if self.has(entry):
            return Match([entry], True)
        folder, base = _parted(entry)
        for there, whole in ((self._spelt(folder), True), (self._tail(folder), False)):
            names = [] if there is None else [there + name for name in self._files(there, base)]
            if names := list(filter(self.place.is_file, names)):
                return Match(names, whole)
        return Match([], False)

    def names(self, entries: list[str], examples: Iterable[str], notes: list[str]) -> list[str]:
        """Each entry's file, or what it would be called. Plain entries cost one look at the disk per folder."""
        # Where folders are found as written, one that is not found is missing. It is no prefix.
        self._kept_kinds = {_is_absolute(e) for e in examples if _parted(e)[0] and self.match(e).whole}
        names = entries.copy() if self._are_as_written(entries) else list(map(self._name, entries))
        moved = {old: new for old, new in self._folders.items() if old.count("/") > new.count("/")}
        if moved:
            old, new = next(iter(moved.items()))
            notes.append(f"matched the entries in {old} to the files in {self.place.describe(new)}")
            self._check_distinct(entries, names)
            for old, new in moved.items():
                if os.path.realpath(old) != os.path.realpath(self.place.describe(new)):
                    check_split("", old, os.path.abspath(self.place.path), new)
        return names

    def _are_as_written(self, entries: list[str]) -> bool:
        """What `_name` would find for each of a million plain entries, at once."""
        joined = "\n".join(entries)
        if not joined.isascii() or "\\" in joined or " " in joined:
            return False
        if not all(map(has_image_suffix, {entry[-_LONGEST_SUFFIX:] for entry in entries})):
            return False
        return all(self._folder(each) == each for each in dict.fromkeys(e[: e.rfind("/") + 1] for e in entries))

    def _name(self, entry: str) -> str:
        plain = entry.isascii() and "\\" not in entry and has_image_suffix(entry) and entry[0] != " "
        if plain:
            folder = entry[: entry.rfind("/") + 1]
            there = self._folder(folder)
            return entry if there == folder else there + entry[len(folder) :]
        if self.place.is_file(entry):
            return entry
        folder, base = _parted(entry)
        there = self._folder(folder)
        found = self._files(there, base)
        if len(found) > 1:
            raise two_files(entry, *(self.place.describe(there + name) for name in found[:2]))
        return there + (found[0] if found else base)

    def _folder(self, folder: str) -> str:
        if (there := self._folders.get(folder)) is None:
            absolute = _is_absolute(folder)
            there = self._spelt(folder) if not absolute or absolute in self._kept_kinds else None
            if there is None:
                there = folder if not absolute and absolute in self._kept_kinds else self._tail(folder)
            self._folders[folder] = there
        return there

    def _spelt(self, folder: str) -> str | None:
        """The folder as it is called here. Folders end in a slash, or are empty."""
        if self.place.is_folder(folder):
            return folder
        if folder.isascii():
            return None
        there = "/" if folder.startswith("/") else ""
        for part in filter(None, folder.split("/")):
            found = (name for name in (part, *self._alike(there, part)) if self.place.is_folder(there + name))
            if (name := next(found, None)) is None:
                return None
            there += f"{name}/"
        return there

    def _tail(self, folder: str) -> str:
        """The longest end of it that is a folder here."""
        parts = [part for part in folder.rpartition("../")[2].split("/") if part not in ("", ".")]
        tails = ("/".join(parts[start:]) + "/" for start in range(len(parts)))
        return next(filter(None, map(self._spelt, tails)), "")

    def _files(self, folder: str, base: str) -> list[str]:
        if (base.isascii() and has_image_suffix(base)) or self.place.is_file(folder + base):
            return [base]
        return self._alike(folder, base)

    def _alike(self, folder: str, base: str) -> list[str]:
        plain = unicodedata.normalize("NFKC", base)
        if plain != base and (self.place.is_file(folder + plain) or self.place.is_folder(folder + plain)):
            return [plain]
        if folder not in self._indexes:
            index = self._indexes[folder] = collections.defaultdict(list)
            for name in self.place.names_in(folder):
                if not name.isascii():
                    index[name_key(name)].append(name)
                if has_image_suffix(name):
                    index[name_key(name.rpartition(".")[0])].append(name)
        return sorted(self._indexes[folder].get(name_key(base), ())) if base else []

    def _check_distinct(self, entries: list[str], names: list[str]) -> None:
        first_with: dict[str, str] = {}
        for entry, name in zip(entries, names, strict=True):
            if first_with.setdefault(name, entry) != entry and _parted(first_with[name]) != _parted(entry):
                raise RefusedError(
                    f"{first_with[name]} and {entry} would both be {self.place.describe(name)}",
                    "give the folder that holds both their folders with --images, or remove one of them",
                )


def _parted(entry: str) -> tuple[str, str]:
    folder, slash, base = entry.strip().replace("\\", "/").rpartition("/")
    return folder + slash, base


def _is_absolute(entry: str) -> bool:
    return bool(_ABSOLUTE.match(entry.replace("\\", "/")))
