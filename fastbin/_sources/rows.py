"""Reads a text table whose rows begin with an image's name, as people and spreadsheets save it."""

import csv
import os
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from fastbin._errors import RefusedError
from fastbin._sources.folders import IMAGE_SUFFIXES
from fastbin._text import read_text

_SUFFIX = "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES)
# The name ends at its suffix, so it may hold spaces and commas without quotes.
_NAME_THEN_REST = re.compile(rf"(.*?(?:{_SUFFIX}))(\s*[,;|].*|\s.*)?", re.IGNORECASE)
_PLAIN_ROW = re.compile(r"([\w/-]+\.(?:jpg|JPEG|png))(?=,|$)")
_PATH = re.compile(r"\S*[./_]\S*")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060"))
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(?:[.,]0{0,2}|\.[0-9]{0,30})?(?:[eE][+]?0?[0-9])?")


class Row(NamedTuple):
    line: int
    name: str
    cells: list[str]


def whole_number(cell: str) -> int | None:
    """Also as spreadsheets write one: 7.0, 7E+00, or '7 to keep it text."""
    if cell.isascii() and cell.isdigit() and len(cell) < 19:
        return int(cell)
    cell = unicodedata.normalize("NFKC", cell).removeprefix("'")
    if not _NUMBER.fullmatch(cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if number == int(number) else None


def read_rows(path: str, exists: Callable[[str], bool], notes: list[str], cells_wanted: int) -> list[Row]:
    """The rows after any title or header, with up to `cells_wanted` cells beside the name."""
    rows: list[Row] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line = line.strip() if line.isascii() else _encodable(line.translate(_INVISIBLE).strip())
        if not line.strip(",;|\t \"'"):
            continue
        name, cells = _split(line, exists, cells_wanted)
        names_image = name.lower().endswith(IMAGE_SUFFIXES)
        if line.startswith("#") and not exists(name):
            if names_image:
                notes.append(f"{path}, line {number}: took {line[:40]!r} for a comment")
            continue
        name = as_on_disk(name, exists)
        # A row with a mistyped name must keep its place, and fail as a missing image.
        if names_image or exists(name) or (_PATH.fullmatch(name) and cells and whole_number(cells[0]) is not None):
            rows.append(Row(number, name, cells))
        elif rows:
            raise RefusedError(
                f"{path}, line {number}: {line[:60]!r} does not begin with an image's file name; "
                "correct or remove the line"
            )
        else:
            notes.append(f"{path}, line {number}: took {line[:40]!r} for a heading")
    if not rows:
        raise RefusedError(f"{path}: no line begins with an image's file name, as in: dog/1.jpg 7")
    return rows


def _split(line: str, exists: Callable[[str], bool], wanted: int) -> tuple[str, list[str]]:
    if plain := _PLAIN_ROW.match(line):  # Spares the long rows of a clean file the patterns below.
        return plain[1], _cells(line[plain.end(1) :], wanted)
    line = line.lstrip(",;\t ")
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"(.*)', line) or re.fullmatch(r"'([^']*)'([\s,;].*|)", line):
        name, rest = quoted[1].replace('""', '"').strip(), quoted[2]
        if not rest and not name.lower().endswith(IMAGE_SUFFIXES) and not exists(name):
            return _split(name, exists, wanted)  # A whole row saved as one cell.
    elif line.lower().endswith(IMAGE_SUFFIXES) and exists(line):
        return line, []
    elif match := _NAME_THEN_REST.fullmatch(line):
        name, rest = match[1], match[2] or ""
    elif not exists(line) and (match := re.fullmatch(r"(.*?)(\s*[,;\t].*|\s+\S+)", line)):
        name, rest = match[1], match[2]
    else:
        return line, []
    return name, _cells(rest, wanted)


def _cells(rest: str, wanted: int) -> list[str]:
    stripped = rest.lstrip()
    if stripped[:1] in (",", ";", "|"):
        separator, rest = stripped[0], stripped[1:]
    elif rest.lstrip(" ").startswith("\t"):
        separator, rest = "\t", stripped
    else:
        separator, rest = " ", " ".join(rest.split())
    if '"' in rest:
        cells = next(csv.reader([rest[:4096].strip()], delimiter=separator, skipinitialspace=True))
    else:
        cells = rest.split(separator, wanted)
    cells = [cell.strip() for cell in cells[:wanted]]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _encodable(text: str) -> str:
    """Under a locale that lacks its characters, text stands for its UTF-8 bytes."""
    try:
        os.fsencode(text)
    except UnicodeError:
        return os.fsdecode(text.encode("utf-8", "surrogateescape"))
    return text


def as_on_disk(name: str, exists: Callable[[str], bool]) -> str:
    """A list from another system may spell a name in its code page, its Unicode form or with backslashes."""
    if name.isascii() and "\\" not in name and name == name.strip():
        return name
    spellings = [name, *(unicodedata.normalize(form, name.strip()) for form in ("NFC", "NFD", "NFKC"))]
    spellings += [os.fsencode(_encodable(name)).decode(page, "replace") for page in ("gb18030", "cp1252")]
    spellings += [spelling.replace("\\", "/") for spelling in spellings]
    return next(filter(exists, map(_encodable, spellings)), _encodable(name))


def exists_in(*folders: str) -> Callable[[str], bool]:
    return lambda name: any(os.path.isfile(os.path.join(folder, name)) for folder in folders)
