"""The lines and cells of a text table, as people and spreadsheets save it."""

import csv
import functools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._sources.finding import encodable

SEPARATORS = ("\t", ",", ";", "|", " ")
ENTRY = "\0"  # Stands for the image's entry in the rest of its line.
LABEL_HEADING = re.compile(
    r"(?i)(labels?|class(es)?|cls|category|target|synset|wnid)([ _-]?(id|idx|index|name))?|类别|标签"
)
_SUFFIX = "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES)
_QUOTED = r'"((?:[^"]|"")*)"'
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060"))
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(?:[.,]0{0,2}|\.[0-9]{0,30})?(?:[eE][+]?0?[0-9])?")
GROUPED_NUMBER = re.compile(r"[1-9][0-9]{0,2}(?:[.,\s][0-9]{3})+")  # 1.000 is one, or a thousand.
_PLAIN_ROW = re.compile(rf"(?am)^([\w/][\w/.-]{{0,4000}}(?i:{_SUFFIX}))((?:[ \t,][\w-]{{1,200}}){{0,20}})$")
_BLOCK_CHARACTERS = 1 << 20
_MOST_CHARACTERS = 1 << 16


def whole_number(cell: str) -> int | None:
    """Also as spreadsheets write one: 7.0, 7E+00, or '7 to keep it text."""
    if cell.isascii() and cell.isdigit() and len(cell) < 19:
        return int(cell)
    cell = unicodedata.normalize("NFKC", cell).removeprefix("'")
    if not _NUMBER.fullmatch(cell) or GROUPED_NUMBER.fullmatch(cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if number == int(number) else None


def column_number(wanted: str, headings: list[str]) -> int | None:
    """From 0, of a column that the user names by its heading or counts from 1."""
    folded = [heading.casefold() for heading in headings]
    if wanted.casefold() in folded:
        return folded.index(wanted.casefold())
    return int(wanted) - 1 if wanted.isdecimal() and 0 < int(wanted) <= _MOST_CHARACTERS else None


def blocks_of(text: str) -> Iterator[tuple[int, str]]:
    """Whole lines, and the first one's number. A list of all lines would be large."""
    start = 0
    number = 1
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) % (len(text) + 1)
        yield number, text[start:end]
        start, number = end + 1, number + text.count("\n", start, end) + 1


def lines_of(text: str, first: int = 1) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, with their numbers."""
    for start, block in blocks_of(text):
        for number, line in enumerate(block.split("\n"), first + start - 1):
            if line := tidied(line):
                yield number, line


def tidied(line: str) -> str:
    line = line[:_MOST_CHARACTERS].rstrip().lstrip(" ")
    if not line.isascii():
        line = encodable(re.sub(r"^[^\S\t]+", "", line.translate(_INVISIBLE)).rstrip())
    if line[:1] not in ",;|\t\"'":
        return line
    if whole := re.fullmatch(_QUOTED, line):  # A row that was saved as one cell.
        line = whole[1].replace('""', '"').strip()
    return line if line.strip(",;|\t \"'") else ""


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    if '"' in line:  # Before Python 3.11, csv takes no NUL.
        row = next(csv.reader([line.replace(ENTRY, "\1")], delimiter=separator, skipinitialspace=True))
        cells = [cell.strip().replace("\1", ENTRY) for cell in row]
    else:
        cells = [cell.strip() for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def split_cells(line: str) -> list[str]:
    """At every separator, for tables whose cells hold none."""
    return list(filter(None, (cell.strip("\"'") for cell in re.split(r"[\s,;|]+", line))))


def separator_at(text: str) -> str:
    """The one that the text begins with."""
    first = text.lstrip()[:1]
    return "\t" if text.lstrip(" ").startswith("\t") else first if first in (",", ";", "|") else " "


@dataclass(frozen=True)
class Layout:
    """Where a line has its entry. One that ends at its suffix may hold separators without quotes."""

    separator: str  # Empty for any, which only the first column can do with.
    column: int
    suffixed: bool

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        stop = {"": r"\s,;|", " ": r"\s"}.get(self.separator) or re.escape(self.separator)
        if not self.column:
            before = r"[,;\t ]*"
        elif self.separator == " ":
            before = rf'\s*(?:(?:"[^"]*"|[^\s"]\S*)\s+){{{self.column}}}'
        else:
            before = rf'(?: *(?:"(?:[^"]|"")*" *|[^{stop}" ][^{stop}]*|)[{stop}]){{{self.column}}} *'
        to_suffix = rf"((?:[^.]*\.)+?(?i:{_SUFFIX.replace(re.escape('.'), '')}))(?=[\s,;|]|$)|" if self.suffixed else ""
        return re.compile(rf"({before})(?:{_QUOTED}|'([^']*)'(?=[\s,;|]|$)|{to_suffix}([^{stop}]*))")

    def split(self, line: str) -> tuple[str, str]:
        """The entry, and the line with ENTRY in its place."""
        if not (match := self._pattern.match(line)):
            return "", line + ENTRY
        entry = match[match.lastindex or 0]
        entry = entry.replace('""', '"') if match.lastindex == 2 else entry
        return entry.strip(), match[1] + ENTRY + line[match.end() :]

    def split_plain(self, block: str) -> list[tuple[str, str]] | None:
        """Each line's entry and what follows it, at once, if all lines are as simple as `dog/1.jpg 7`."""
        rows = _PLAIN_ROW.findall(block) if self.suffixed and not self.column else []
        return rows if len(rows) == block.count("\n") + 1 else None

    def separator_in(self, rest: str) -> str:
        return self.separator if self.column else separator_at(rest.partition(ENTRY)[2])
