"""The ways in which a person could read a plain text file of classes. None of them looks at the labels."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fastbin._sources.rows import cells_of, tidied, whole_number

_CLASS = r"labels?|class(?:es)?|cls|category|categories|synset|wnid|类别|标签"
_NUMBER_HEADING = re.compile(
    rf"(?i)(?:(?:{_CLASS}|train|target)[ _-]?)?(?:id|idx|index|num|number|no\.?|#|编号|序号|索引)"
)
_NAME_HEADING = re.compile(rf"(?i)(?:(?:{_CLASS}|display|sign)[ _-]?)?(?:names?|名称?)|{_CLASS}|target")
_OTHER_HEADING = re.compile(r"(?i).*(?:count|images|samples|total|width|height|size|数量).*|[rgbn]|red|green|blue")
_TITLE_WORD = re.compile(rf"{_CLASS}|names?|list|species")
_TITLE_CELL = re.compile(r"(?:\w+_)?id|code|folder|description")
_RULE = re.compile(r"[-=*|:+ ]{3,}|//.+|.+[\[(]")  # Under a heading, or from a program's source.
_TOP_LINES = 6  # A heading is looked for in so many.
_MOST_COLUMNS = 64

_Rows = list[tuple[int, list[str]]]


class ClassReading(NamedTuple):
    how: str
    rows: _Rows  # Numbers with their names.
    by_line: bool = False
    unlikely: bool = False  # It counts only if the labels are found in it.


def names_in(text: str) -> list[str]:
    """The text, then what else names its class in a line such as `n01440764 tench, Tinca tinca`."""
    identified = re.fullmatch(r"([A-Za-z]*[0-9]+)[\s:]+(.+)", text)
    rest = identified[2] if identified else text
    parts = (part.strip(" \"'") for part in re.split(r"[\t,;|]", rest))
    return list(dict.fromkeys([text, *(identified.groups() if identified else ()), *filter(None, parts)]))


def line_readings(text: str) -> list[ClassReading]:
    lines = [_tidied(line) for line in text.rstrip().split("\n") if not re.match(r"#+\s+\S|sep=.$", line.strip())]
    filled = list(filter(None, lines))
    for separator in "\t,;|:= ":
        if readings := list(_numbered(filled, separator)):
            # The number may be a part of the name, as in "Boeing 747".
            whole = [each._replace(unlikely=True) for each in _by_line(lines)] if separator in ": " else []
            return readings + [each._replace(rows=[(n, names[:1]) for n, names in each.rows]) for each in whole]
    if len(filled) == 1 and len(cells := re.split(r"\s*[\t,;|]\s*", filled[0])) > 1:
        return [ClassReading("by its position", [(n, [cell.strip("\"'")]) for n, cell in enumerate(cells)], True)]
    return list(_by_line(lines))


def _tidied(line: str) -> str:
    """A single character is a class, as in an alphabet."""
    return line.strip() if len(line.strip()) == 1 else tidied(line)


def _is_heading(cell: str) -> bool:
    return bool(_NUMBER_HEADING.fullmatch(cell) or _NAME_HEADING.fullmatch(cell)) and cell != "#"


def _may_be_remark(line: str) -> bool:
    return len(line) > 1 and (line[0] == "#" or line[-1] == ":" or bool(_RULE.fullmatch(line)))


def _title_words(line: str) -> set[str]:
    words = filter(_TITLE_WORD.fullmatch, re.split(r"[\W_]+", line.lower()))
    return {*words, *filter(_TITLE_CELL.fullmatch, re.split(r"\s*[\t,;|]\s*", line.lower()))}


def _by_line(lines: list[str]) -> Iterator[ClassReading]:
    def reading(how: str, kept: list[str]) -> ClassReading:
        names = (line if len(line) == 1 else line.strip(",;\t ") for line in kept)
        return ClassReading(how, list(enumerate(map(names_in, names))), True)

    top = [re.split(r"\s*[\t,;|]\s*", line.strip("#:\"' ")) for line in lines[:_TOP_LINES]]
    headed = (at for at, cells in enumerate(top) if any(_NAME_HEADING.fullmatch(cell.strip('"')) for cell in cells))
    heading = next(headed, -1)
    body = lines[heading + 1 :]
    # A heading stands first. Further down, or as `target`, the word may as well be a class.
    if heading >= 0 and (any(lines[:heading]) or top[heading] == ["target"] or not any(body)):
        yield reading(f"if {lines[heading]!r} is a class", lines)
    yield reading("by its line", body)
    if not all(body[heading < 0 :]):  # Only a blank first line is plainly a background without a name.
        yield reading("if blank lines do not count", list(filter(None, body)))
    if any(remarks := list(map(_may_be_remark, body))):
        kept = [line for line, remark in zip(body, remarks, strict=True) if not remark]
        yield reading(f"if {body[remarks.index(True)]!r} is not a class", kept)
    if heading < 0 and body[1:] and _title_words(body[0]) - _title_words(body[1]):  # Not as in "class 1", "class 2".
        yield reading(f"if {body[0]!r} is a heading", body[1:])
    if body[1:] and [whole_number(line) is not None for line in body] == [True] + [False] * len(body[1:]):
        yield reading(f"if the {body[0]} at the top is not a class", body[1:])


def _number(cells: list[str], column: int) -> int | None:
    return whole_number(cells[column].rstrip(")")) if len(cells) > max(column, 1) else None


def _numbered(lines: list[str], separator: str) -> Iterator[ClassReading]:
    rows = [cells_of(line, separator) for line in lines]
    headings: list[str] = []
    for at, cells in enumerate(rows[:_TOP_LINES]):
        if any(whole_number(cell) is not None for cell in cells):
            break
        below = rows[at + 1] if separator != " " and at + 1 < len(rows) else []
        above_numbers = len(below) == len(cells) and any(whole_number(cell) is not None for cell in below)
        if len(cells) > 1 and (above_numbers or any(_is_heading(cell.lstrip("#")) for cell in cells)):
            headings = [cell.lstrip("#") or cell for cell in cells]
            rows = rows[at + 1 :]
            break
    widths = set(map(len, rows)) or {0}
    # Names with spaces make rows of many lengths, whose number may come last.
    ragged = separator == " " and len(widths) > 1
    numbers = {}
    for column in (*range(min(max(widths), _MOST_COLUMNS)), *([-1] if ragged else [])):
        found = [_number(cells, column) for cells in rows]
        if 2 * found.count(None) < len(rows):
            numbers[column] = found
    if last := numbers.get(-1):
        distinct = (
            at for at, found in numbers.items() if any(n not in (None, last[row]) for row, n in enumerate(found))
        )
        numbers = {at: numbers[at] for at in (*distinct, -1)}
    titles = {column: headings[column] if headings and column < len(headings) else "" for column in numbers}
    named = [column for column in numbers if _NUMBER_HEADING.fullmatch(titles[column])]
    labelled = [column for column in numbers if re.fullmatch(rf"(?i){_CLASS}|target", titles[column])]
    if len(headings) > len(numbers) and not any(re.match(rf"(?i){_CLASS}", titles[column]) for column in named):
        # Beside a column of labels, a plain `index` may only count the rows.
        named += [column for column in labelled if len(set(numbers[column])) == len(rows)]
    named = named or labelled
    varying = [column for column, found in numbers.items() if len(set(found) - {None}) > 1 or len(rows) == 1]
    others = [x for x in varying if not (_OTHER_HEADING.fullmatch(titles[x]) or _NAME_HEADING.fullmatch(titles[x]))]

    def names(cells: list[str], column: int | None) -> list[str]:
        at = len(cells) if column is None else column % len(cells)
        if separator == " " and len(cells) != len(headings):
            texts = [" ".join(cells[:at]), " ".join(cells[at + 1 :])]
            if len(numbers) > 1:  # As in "sky 128 64 0", where no number has a better claim than the others.
                texts.append(" ".join(cell for cell in cells if whole_number(cell) is None))
        else:
            kept = [place for place in range(len(cells)) if place != at]
            words = [x for x in kept if x not in numbers or _NAME_HEADING.fullmatch(titles[x])]
            texts = [cells[place] for place in words or kept]
        return [name for text in texts if text for name in names_in(text.strip("\"',") or text)] or [""]

    certain = bool(named)
    for column in named or others:
        found = numbers[column]
        stated = [
            (number, names(cells, column)) for number, cells in zip(found, rows, strict=True) if number is not None
        ]
        if len(stated) > 1 and len({each[0] for _, each in stated}) == 1:  # As in "class 1", "class 2".
            return
        where = repr(titles[column]) if titles[column] else "last" if column < 0 else column + 1
        yield ClassReading(f"by the column {where}", stated)
        values = sorted(number for number, _ in stated)
        counts_up = values[0] in (0, 1) and values == list(range(values[0], values[0] + len(values)))
        certain |= counts_up or (not headings and (column == 0 or max(widths) == 2))
    if numbers and not certain and (others or separator != " "):
        yield ClassReading("by its line", [(at, names(cells, None)) for at, cells in enumerate(rows)], True)
