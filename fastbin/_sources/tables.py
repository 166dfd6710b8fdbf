"""Reads a table of images by one rule: the image column is the one whose entries name existing images."""

import array
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._sources.finding import Lookup
from fastbin._sources.places import has_image_suffix
from fastbin._sources.rows import (
    ENTRY,
    SEPARATORS,
    Layout,
    blocks_of,
    cells_of,
    column_number,
    lines_of,
    tidied,
    whole_number,
)

_L = TypeVar("_L", bound=Lookup)
_EXAMPLES = 40  # Lines from the top, and as many from all over.
_MOST_COLUMNS = 64
_EXAMPLE_CHARACTERS = 8192
_RIVAL_SHARE = 0.8
_PATH = re.compile(r"\S*[./_]\S*")
_IMAGE_HEADING = re.compile(r"(?i)image|img|file|name|path|photo|pic|^id$|图|文件")


@dataclass
class Table(Generic[_L]):
    path: str
    layout: Layout
    lookup: _L  # The one that found the images.
    examples: list[str]  # Some of the entries.
    heading: str = ""  # The line above the first row.
    entries: list[str] = field(default_factory=list)
    rests: list[str] = field(default_factory=list)  # Each row with ENTRY in place of its entry.
    lines: "array.array[int]" = field(default_factory=lambda: array.array("i"))

    def cells(self, rest: str) -> tuple[list[str], int]:
        """And the entry's place among them."""
        cells = cells_of(rest, self.layout.separator_in(rest))
        return cells, next((place for place, cell in enumerate(cells) if ENTRY in cell), 0)

    def headings(self) -> list[str]:
        return cells_of(self.heading.removeprefix("#"), self.layout.separator_in(self.rests[0]))

    def where(self, rest: str) -> str:
        return f"{self.path}, line {self.lines[self.rests.index(rest)]}"


class _Fit(NamedTuple):
    layout: Layout
    files: list[str]  # That the example lines name.
    whole: int  # How many of them were found with no prefix left out.
    cuts_path: bool

    @property
    def rank(self) -> tuple[int, ...]:
        # "0 /old/a.jpg" has a column before its path, but "/old/my files/a.jpg" has none.
        column = -self.layout.column if self.whole or self.cuts_path else self.layout.column
        return len(set(self.files)), self.whole, not self.cuts_path, column


def read_table(path: str, lookups: Sequence[_L], column: str | None, notes: list[str], none_found: str) -> Table[_L]:
    """`none_found` ends the refusal for a table whose images none of the lookups finds."""
    text = read_text(path, MAX_LIST_BYTES)
    examples = _examples(text)
    if not examples:
        raise RefusedError(f"{path} is empty", "give a list with lines such as: dog/1.jpg 7")
    found = _best_fit(path, examples, lookups, column) or _any_fit(text, lookups, column)
    if found is None:
        words = (word for line in examples for word in _words(line))
        example = next(filter(has_image_suffix, words), examples[-1][:60])
        raise RefusedError(f"{path}: none of its entries, such as {example!r}, names an image {none_found}")
    layout, lookup = found
    table = Table(path, layout, lookup, [layout.split(line)[0] for line in examples])
    if column is None:
        _check_one_image_column(table, examples)
    _read_rows(table, text, notes)
    return table


def _words(line: str) -> list[str]:
    return re.split(r"[\s,;|\"]+", line)


def _examples(text: str) -> list[str]:
    lines = [line for _, line in itertools.islice(lines_of(text), 2 * _EXAMPLES + 1)]
    if len(lines) > 2 * _EXAMPLES:
        starts = {text.rfind("\n", 0, len(text) * step // _EXAMPLES) + 1 for step in range(1, _EXAMPLES + 1)}
        lines[_EXAMPLES:] = [tidied(text[at : at + _EXAMPLE_CHARACTERS].partition("\n")[0]) for at in sorted(starts)]
    return [line[:_EXAMPLE_CHARACTERS] for line in lines if line]


def _layouts(path: str, lines: list[str], wanted: str | None, suffixed: bool) -> Iterator[Layout]:
    named = False
    for separator in ("\n", *SEPARATORS):
        rows = [cells_of(line, separator) for line in lines]
        columns = range(min(max(map(len, rows)), _MOST_COLUMNS))
        chosen = columns if wanted is None else {column_number(wanted, cells) for cells in rows[:_EXAMPLES]}
        if wanted is not None and wanted.isdecimal():
            chosen = {int(wanted) - 1}
        for column in sorted(set(columns).intersection(chosen)):
            named = True
            if column or not suffixed or separator == "\n" or wanted:
                yield Layout("" if suffixed and not column else separator, column, suffixed)
    if not named:
        raise RefusedError(f"{path} has no column {wanted!r}", "give --image-column a heading, or a number from 1")


def _best_fit(path: str, lines: list[str], lookups: Sequence[_L], wanted: str | None) -> tuple[Layout, _L] | None:
    """Entries with a suffix come first, because a label or an index may happen to be an image's stem."""
    naming_files = sum(any(has_image_suffix(word) and "://" not in word for word in _words(line)) for line in lines)
    for suffixed in (True, False) if wanted or 2 * naming_files <= len(lines) else (True,):
        layouts = list(_layouts(path, lines, wanted, suffixed))
        choices = []
        for lookup in lookups:
            fits = sorted((_fit(each, lines, lookup) for each in layouts), key=lambda fit: fit.rank, reverse=True)
            choices += [(fits, lookup)] if fits[0].files else []
        if choices:
            fits, lookup = next((each for each in choices if each[0][0].whole), choices[0])
            for rival in () if suffixed or wanted else fits[1:]:
                other = rival.layout.column != fits[0].layout.column and rival.files != fits[0].files
                if other and rival.rank[0] >= _RIVAL_SHARE * fits[0].rank[0]:
                    raise _two_columns(path, fits[0].layout.column, rival.layout.column)
            return fits[0].layout, lookup
    return None


def _split(layout: Layout, lookup: Lookup, line: str) -> tuple[str, str]:
    entry, rest = layout.split(line)
    if "." in rest and not layout.column and has_image_suffix(rest) and lookup.has(line):  # As "a.jpg copy.jpg".
        return line, ENTRY
    return entry, rest


def _fit(layout: Layout, lines: list[str], lookup: Lookup) -> _Fit:
    files = []
    whole = 0
    cuts_path = False
    for line in lines:
        entry, rest = _split(layout, lookup, line)
        if entry and (has_image_suffix(entry) or not layout.suffixed) and (match := lookup.match(entry)).names:
            files.append(match.names[0])
            whole += match.whole
            cuts_path |= layout.separator == " " and bool(re.match(rf"[^{ENTRY}]*[/\\]", rest))
    return _Fit(layout, files, whole, cuts_path)


def _any_fit(text: str, lookups: Sequence[_L], wanted: str | None) -> tuple[Layout, _L] | None:
    """For a long list of which few images are there."""
    layout = Layout("", 0, True)
    for lookup in lookups if wanted in (None, "1") else ():
        entries = (layout.split(line)[0] for _, line in lines_of(text) if "." in line)
        if any(lookup.has(entry) for entry in entries if has_image_suffix(entry)):
            return layout, lookup
    return None


def _two_columns(path: str, *columns: int) -> RefusedError:
    first, second = sorted(columns)
    return RefusedError(
        f"{path}: columns {first + 1} and {second + 1} both name images", "choose one with --image-column"
    )


def _check_one_image_column(table: Table, lines: list[str]) -> None:
    for line in lines:
        entry, rest = _split(table.layout, table.lookup, line)
        cells, place = table.cells(rest)
        for column, cell in enumerate(cells):
            other = table.lookup.match(cell).names if has_image_suffix(cell) and has_image_suffix(entry) else []
            if other and other != table.lookup.match(entry).names and not line.startswith("#"):
                raise _two_columns(table.path, place, column)


def _read_rows(table: Table, text: str, notes: list[str]) -> None:
    above: list[str] = []
    shared = functools.cache(str)  # Rows with one label share their rest.
    for first, block in blocks_of(text):
        if rows := table.layout.split_plain(block):
            table.entries += [entry for entry, _ in rows]
            table.rests += [shared(ENTRY + rest) for _, rest in rows]
            table.lines.extend(range(first, first + len(rows)))
        else:
            _read_lines(table, lines_of(block, first), above, shared, notes)
    if not table.entries:
        raise RefusedError(f"{table.path} has only comments", "give a list with lines such as: dog/1.jpg 7")


def _read_lines(
    table: Table, lines: Iterator[tuple[int, str]], above: list[str], shared: Callable[[str], str], notes: list[str]
) -> None:
    path = table.path
    entries = table.entries
    for number, line in lines:
        entry, rest = _split(table.layout, table.lookup, line)
        if line[0] == "#" and not table.lookup.has(entry):
            if has_image_suffix(entry):
                notes.append(f"{path}, line {number}: read {line[:40]!r} as a comment")
        elif has_image_suffix(entry) or (line not in above and _is_row(table, entry, rest)):
            entries.append(entry)
            table.rests.append(shared(rest))
            table.lines.append(number)
        elif not entries:
            above[:] = [*above[-_EXAMPLES:], line]
            table.heading = line
            if len(above) <= _EXAMPLES:
                notes.append(f"{path}, line {number}: read {line[:40]!r} as a heading")
        elif line not in above:  # Joined files repeat their headings.
            raise RefusedError(
                f"{path}, line {number}: {line[:60]!r} names no image in column {table.layout.column + 1}",
                "correct or remove the line",
            )


def _is_row(table: Table, entry: str, rest: str) -> bool:
    """A row whose name is mistyped, or whose image is gone, must keep its place and fail as a missing image."""
    if not entry or entry.startswith("sep="):  # Excel's first line.
        return False
    if not table.layout.suffixed and " " not in entry and table.entries:
        return True
    if table.lookup.match(entry).names:
        return True
    cells, place = table.cells(rest)
    if table.layout.suffixed:
        return bool(_PATH.fullmatch(entry)) and place + 1 < len(cells) and whole_number(cells[place + 1]) is not None
    if " " in entry or re.search(r"[0-9/]", entry):
        return " " not in entry
    return not _IMAGE_HEADING.search(entry) and all(whole_number(c) is not None for c in cells if ENTRY not in c)
