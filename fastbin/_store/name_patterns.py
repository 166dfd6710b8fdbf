"""File names from a pattern such as `input_{index:05d}`. It is Python's format string, with plain fields only."""

import os
import re
import string
from collections.abc import Iterable, Iterator

from fastbin._base import checks
from fastbin._base.columns import objects
from fastbin._base.errors import RefusedError
from fastbin._sources import Reader
from fastbin._sources.regions import RegionReader
from fastbin._steps.tiles import TILE_FIELDS

COUNTERS = ("index", "number")  # From 0 and from 1.
_TEXTS = ("stem", "name", "folder", "path")
_EXAMPLE = "write it like input_{index:05d} or {folder}_{stem}"


def fields_of(pattern: str) -> set[str]:
    """Refuses what is no pattern."""
    try:
        parts = [part[1:] for part in string.Formatter().parse(pattern) if part[1] is not None]
    except ValueError as error:
        raise RefusedError(f"the name pattern {pattern!r} cannot be read ({error})", _EXAMPLE) from None
    if not parts or re.search("[/\0]", pattern):
        raise RefusedError(f"the name pattern {pattern!r} needs a field, and can hold no slash", _EXAMPLE)
    for field, form, conversion in parts:
        checks.choice(f"a field of {pattern!r}", field, (*COUNTERS, *_TEXTS, *TILE_FIELDS, "box"))
        if conversion or not re.fullmatch("s?" if field in _TEXTS else "(0[0-9]{1,2})?d?", form or ""):
            raise RefusedError(f"the name pattern {pattern!r} can only pad numbers with zeros", _EXAMPLE)
    return {str(part[0]) for part in parts}


def names_from(pattern: str, reader: Reader, count: int) -> Iterator[str]:
    """Without a suffix, for `count` files."""
    fields = sorted(fields_of(pattern))
    supplied = reader.name_fields(fields)
    columns = [supplied[field] if field in supplied else _column(field, reader, count) for field in fields]
    return (pattern.format_map(dict(zip(fields, row, strict=True))) for row in zip(*columns, strict=True))


def _column(field: str, reader: Reader, count: int) -> Iterable[int | str]:
    if field in COUNTERS:
        return range(count) if field == "index" else range(1, count + 1)
    if isinstance(reader, RegionReader) and field in _TEXTS:  # A sample's own name also says where its region is.
        return objects(list(_column(field, reader.inner, count)))[reader.places]
    if field == "box":
        raise RefusedError("{box} is a field of boxes", "add --boxes, or take it out of --names")
    if field == "folder":
        folders = (os.path.dirname(os.path.normpath(reader.describe(index))) for index in range(len(reader.names)))
        return map(os.path.basename, folders)
    if field == "name":
        return (name.rpartition("/")[2] for name in reader.names)
    if field in _TEXTS:
        return stems(reader.names, field == "path")
    raise RefusedError(f"{{{field}}} is a field of tiles, and this recipe makes none", "take it out of --names")


def stems(paths: list[str], with_folders: bool) -> Iterator[str]:
    bases = _joined(paths) if with_folders else (path.rpartition("/")[2] for path in paths)
    return (base.rpartition(".")[0] or base for base in bases)


def _joined(paths: list[str]) -> Iterator[str]:
    absolute = [os.path.dirname(os.path.normpath(path)) for path in paths if os.path.isabs(path)]
    shared = os.path.commonpath(absolute) if absolute else "/"
    for path in paths:
        relative = os.path.relpath(path, shared) if os.path.isabs(path) else path
        *folders, name = relative.split("/")
        name = name if "." in name else f"{name}."  # So that a dot in a folder is not taken for the suffix.
        yield "_".join([*(folder for folder in folders if folder not in ("", ".", "..")), name])
