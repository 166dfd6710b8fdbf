"""Which old file belongs to which image, going by names alone."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fastbin._base.text import natural_order
from fastbin._store.foreign import RAW_SUFFIXES, ForeignFolder
from fastbin._store.name_patterns import stems

_MOST_PATTERNS = 24

Keys = dict[str, list[str]]  # For each way to name an image, all the images' names.


class Matched(NamedTuple):
    files: dict[int, str]  # By the image's place.
    pattern: str  # As --names takes it, where that can say it.


class Numbered(NamedTuple):
    files: dict[int, str]  # By the number in the name.
    template: str  # Of a pattern, with %s for the counter's field.


def old_names(folder: Path) -> list[str]:
    return ForeignFolder(folder, suffixes=RAW_SUFFIXES).names


def keys_of(images: Sequence[str], root: str = "") -> Keys:
    folders = (os.path.basename(os.path.dirname(os.path.join(root, image))) for image in images)
    whole = [image.rpartition("/")[2] for image in images]
    plain = list(stems(list(images), with_folders=False))
    return {
        "{stem}": plain,
        "{name}": whole,
        "{path}": list(stems(list(images), with_folders=True)),
        "{folder}_{stem}": [
            f"{folder}_{stem}" if folder else stem for folder, stem in zip(folders, plain, strict=True)
        ],
        "{up to the first dot}": [name.partition(".")[0] for name in whole],
    }


def _base(file: str) -> str:
    return file.rpartition(".")[0]


def _quoted(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def by_name(keys: Keys, files: Sequence[str]) -> Matched:
    """By the way that pairs the most: a key, a key inside a fixed text, or a key among other words."""
    places = {field: _unique(names) for field, names in keys.items()}
    bases = {_base(file): file for file in files}

    def matched(field: str, before: str = "", after: str = "") -> Matched:
        found = {at: bases[base] for key, at in places[field].items() if (base := before + key + after) in bases}
        return Matched(found, _quoted(before) + field + _quoted(after))

    most = min(len(files), *map(len, keys.values()))
    plain = sorted(map(matched, keys), key=lambda way: -len(way.files))
    best = plain[0]
    if len(best.files) < most:
        others = [*(matched(*parts) for parts in _affixes(places, list(bases))), _among_words(places, bases)]
        best = max([best, *(way for way in others if 2 * len(way.files) > most)], key=lambda way: len(way.files))
    taken = set(best.files.values())
    for at, file in (each for way in plain for each in way.files.items()):
        if at not in best.files and file not in taken:
            best.files[at] = file
            taken.add(file)
    return best


def _unique(names: Sequence[str]) -> dict[str, int]:
    counts = collections.Counter(names)
    return {name: at for at, name in enumerate(names) if counts[name] == 1}


def _affixes(places: dict[str, dict[str, int]], bases: list[str]) -> list[tuple[str, str, str]]:
    found = collections.Counter(
        (field, base[:start], base[end:])
        for base in bases[:: len(bases) // 16 + 1]
        for start in range(len(base))
        for end in range(len(base), start, -1)
        for field in places
        if base[start:end] in places[field]
    )
    return sorted(found, key=lambda parts: (-found[parts], len(parts[1] + parts[2])))[:_MOST_PATTERNS]


def _among_words(places: dict[str, dict[str, int]], bases: dict[str, str]) -> Matched:
    """Such as a stem with a label or a size after it."""
    found: dict[int, str] = {}
    for base, file in bases.items():
        cuts = [-1, *(gap.start() for gap in re.finditer(r"[\W_]", base)), len(base)][:32]
        parts = [base[start + 1 : end] for start in cuts for end in cuts if start < end]
        if key := max((part for part in parts if part in places["{stem}"]), key=len, default=None):
            found.setdefault(places["{stem}"][key], file)
    return Matched(found, "{other words}{stem}{other words}")


def by_number(files: Sequence[str]) -> Numbered | None:
    """If most names differ only in one number."""
    groups: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    for file in files:
        for number in re.finditer("[0-9]+", base := _base(file)):
            groups[base[: number.start()], base[number.end() :]][number[0]] = file
    if not groups:
        return None
    (before, after), group = max(groups.items(), key=lambda each: len(each[1]))
    width = min(map(len, group))
    form = f":0{width}d" if any(len(digits) > 1 and digits[0] == "0" for digits in group) else ""
    template = f"{_quoted(before)}\0{form}}}{_quoted(after)}".replace("%", "%%").replace("\0", "{%s")
    return (
        Numbered({int(digits): file for digits, file in group.items()}, template)
        if 2 * len(group) > len(files)
        else None
    )


def between_folders(ours: list[str], theirs: list[str], images: list[str] | None) -> dict[int, str]:
    """The partner of each of fastbin's files, by its place. `images` are theirs, if each file has one."""
    if not (ours and theirs):
        return {}
    own = by_number(ours)
    other = by_number(theirs)
    # The files' own names are keys too, so that x.JPEG.bin finds x.bin.
    keys = {f"file {field}": names for field, names in keys_of(ours).items() if field != "{name}"}
    named = by_name(keys | (keys_of(images) if images else {}), theirs).files
    if not other or len(named) == min(len(ours), len(theirs)):
        return named
    if own and len(own.files) == len(ours) and min(own.files) <= 1:
        first = min(own.files)
        indices = {name: index for index, name in enumerate(ours)}
        places = {number - first: indices[name] for number, name in own.files.items()}
    else:
        places = dict(enumerate(sorted(range(len(ours)), key=(images or ours).__getitem__)))
    start = int(min(other.files) == 1 and max(other.files) == len(ours))
    counted = {places[number - start]: name for number, name in other.files.items() if number - start in places}
    return counted if len(counted) > len(named) else named


def orders(images: Sequence[str]) -> Iterator[list[int]]:
    """The source's order, and then the others that a script may have taken."""
    places = range(len(images))
    found = [list(places), *(sorted(places, key=lambda at: key(images[at])) for key in (str, natural_order))]
    return (order for index, order in enumerate(found) if order not in found[:index])
