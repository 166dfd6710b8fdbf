"""Labels from a table's column, and from a file that is joined by name. Every command reads label files here."""

import collections
import re
from collections.abc import Callable, Collection, Sequence

from fastbin._base.errors import RefusedError
from fastbin._sources.finding import Match, check_split, name_key, two_files
from fastbin._sources.places import has_image_suffix
from fastbin._sources.rows import ENTRY, GROUPED_NUMBER, LABEL_HEADING, column_number, whole_number
from fastbin._sources.sample import Label
from fastbin._sources.tables import Table, read_table

_BOXES = re.compile(r"\S+(?: [-0-9.]+){4}|[0-9]+(?:,[0-9]+){4}")
_BOXES_OF_ONE_CLASS = re.compile(r"([^\W0-9]\S*)(?: [-0-9.]+){4}(?: \1(?: [-0-9.]+){4})*")  # As in Kaggle's ImageNet.
_NO_VALUE = re.compile(r"(?i)nan|n/a|<na>|null|#[a-z/0]+[!?]?|(?-i:NA)")  # As pandas, R and spreadsheets write it.
_OTHER_HEADING = re.compile(r"(?i)width|height|size|split|subset|fold")


def column_labels(table: Table, wanted: str | None, notes: list[str], as_text: bool = False) -> list[Label] | None:
    """Refuses if there is doubt. With `as_text`, each label stays as it is written, such as 007."""
    label_in = _label_rule(table, wanted, as_text)
    texts = {rest: label_in(rest) for rest in dict.fromkeys(table.rests)}
    if not any(texts.values()) and wanted is None:
        return None
    for rest, text in texts.items():
        if not text:
            raise RefusedError(f"{table.where(rest)}: the label is missing", "give every image one label, or none")
        if as_text:  # Under an ASCII locale, a line holds its UTF-8 bytes.
            texts[rest] = text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
        elif boxes := _BOXES_OF_ONE_CLASS.fullmatch(text):
            texts[rest] = boxes[1]
        elif _BOXES.match(text) or (wanted is None and has_image_suffix(text)):
            cause = f"{table.where(rest)}: {text[:40]!r} is not one class"
            raise RefusedError(cause, "give --labels a file with one class for each image")
    if as_text:
        return [texts[rest] for rest in table.rests]
    numbers = {text: whole_number(text) for text in set(texts.values())}
    if None not in numbers.values():
        return [numbers[texts[rest]] or 0 for rest in table.rests]
    if all(_NO_VALUE.fullmatch(text) for text, number in numbers.items() if number is None):
        odd = next(rest for rest, text in texts.items() if numbers[text] is None)
        raise RefusedError(f"{table.where(odd)}: the label is {texts[odd]}", "give every image one label, or none")
    if all(GROUPED_NUMBER.fullmatch(text) for text, number in numbers.items() if number is None):
        odd = next(rest for rest, text in texts.items() if numbers[text] is None)
        cause = f"{table.where(odd)}: {texts[odd]!r} may have decimals or a thousands separator"
        raise RefusedError(cause, "write class numbers with digits only")
    if any(number is not None for number in numbers.values()):
        odd = next(rest for rest, text in texts.items() if numbers[text] is None)
        notes.append(f"{table.where(odd)}: {texts[odd]!r} is not a whole number, so all labels stay text")
    return [texts[rest] for rest in table.rests]


def _label_rule(table: Table, wanted: str | None, as_text: bool) -> Callable[[str], str]:
    """What takes the label from a row. Columns are counted from the image's, as rows may be indented."""
    headings = table.headings()
    first, image = table.cells(table.rests[0])
    if wanted is None:
        named = [column for column, text in enumerate(headings) if LABEL_HEADING.fullmatch(text) and column != image]
        # Empty cells at the end of a row are not counted.
        short = len(first) < len(headings) and table.layout.separator_in(table.rests[0]) != " "
        column = named[0] if len(named) == 1 and len(headings) > 2 and (short or len(first) == len(headings)) else None
    elif (column := column_number(wanted, headings)) in (None, image):
        there = ", ".join(filter(None, headings)) or "it has no headings"
        raise RefusedError(
            f"{table.path} has no label column {wanted!r}", f"give a number from 1, or a heading ({there})"
        )
    counts_rows = image > 0 and _counts_rows(table) and not LABEL_HEADING.fullmatch((headings or [""])[0])
    if wanted is None and len(headings) == len(first) == 2:
        title = headings[1 - image]
        if _OTHER_HEADING.fullmatch(title) or (image and title.lower() in ("id", "index")):
            cause = f"{table.path}: the column {title!r} may not hold labels"
            raise RefusedError(cause, f"if it does, add --label-column {2 - image}")
    # A surplus cell moves the cells after it, and may be a part of the last one.
    exposed = not (wanted or "").isdecimal() and (abs((column or 0) - image) > 1 or column == len(headings) - 1)

    def in_column(rest: str) -> str:
        cells, place = table.cells(rest)
        if exposed and len(cells) - place + image > len(headings):
            cause = f"{table.where(rest)} has more cells than the heading"
            raise RefusedError(cause, "put quotes around a cell that holds the separator, or name every column")
        at = place + (column or 0) - image
        return cells[at] if 0 <= at < len(cells) else ""

    def only_other(rest: str) -> str:
        if as_text and (written := _written_text(table, rest)):
            return written
        cells, place = table.cells(rest)
        others = [cell for at, cell in enumerate(cells) if cell and at != place and not (counts_rows and not at)]
        words = table.layout.separator_in(rest) == " " and all(whole_number(cell) is None for cell in others)
        if len(others) > 1 and not (words and place - counts_rows in (0, len(others))):
            raise RefusedError(
                f"{table.where(rest)}: any of several columns may be the label", "choose one with --label-column"
            )
        if counts_rows and not others:
            raise RefusedError(
                f"{table.path}: column 1 may be labels or row numbers", "if labels, add --label-column 1"
            )
        return " ".join(others)

    return only_other if column is None else in_column


def _written_text(table: Table, rest: str) -> str:
    """After a tab or a space, a text keeps its own spaces, numbers and quotes, unless the quotes enclose it."""
    text = rest.removeprefix(ENTRY).strip()
    plain = rest[0] == ENTRY and table.layout.separator_in(rest) in " \t" and "\t" not in text
    return text if plain and len(table.headings()) <= 2 and not re.fullmatch(r'".+"', text) else ""


def _counts_rows(table: Table) -> bool:
    """Whether the first column is an index: it has no heading, or it counts up from 0 or 1."""
    headings = table.headings()
    firsts = [table.cells(rest)[0][0] for rest in table.rests[:1000]]
    counting = any(firsts == [str(start + row) for row in range(len(firsts))] for start in (0, 1))
    return counting or (bool(headings) and not headings[0] and any(firsts))


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _stem(base: str) -> str:
    return name_key(base.rpartition(".")[0] if has_image_suffix(base) else base)


def _key(name: str) -> tuple[str, ...]:
    *folders, base = _parts(name) or [name]
    return *map(name_key, folders), _stem(base)


def _same(first: str, second: str) -> bool:
    return first == second or name_key(first) == name_key(second)


class _ByName:
    """Finds a source's images by entries that have more of their paths, or less."""

    def __init__(self, names: Sequence[str], root: str) -> None:
        self._root = _parts(root)
        self._whole: dict[tuple[str, ...], list[str]] = collections.defaultdict(list)
        for name in dict.fromkeys(names):
            self._whole[_key(name)].append(name)
        self._longest = max(map(len, self._whole), default=0)
        self._ends: dict[int, dict[tuple[str, ...], list[str]]] = {}

    def _ending_in(self, key: tuple[str, ...]) -> list[str]:
        """The images whose paths are longer. Every class may have its 1.jpg, so all the folders are in the key."""
        if len(key) >= self._longest:
            return []
        if len(key) not in self._ends:
            ends = self._ends[len(key)] = collections.defaultdict(list)
            for whole, names in self._whole.items():
                if len(whole) > len(key):
                    ends[whole[-len(key) :]] += names
        return self._ends[len(key)].get(key, [])

    def match(self, entry: str) -> Match:
        key = _key(entry)
        base = (_parts(entry) or [""])[-1]
        for start in range(len(key)):
            groups = [self._whole.get(key[start:], []), [] if start else self._ending_in(key)]
            same = ([name for name in group if _same(base, (_parts(name) or [name])[-1])] for group in groups)
            if names := next(filter(None, same), None) or groups[0] or groups[1]:
                return Match(sorted(names), not start or self.closeness(entry, names[0]) == len(key) - 1)
        return Match([], False)

    def has(self, entry: str) -> bool:
        return bool(self.match(entry).names)

    def closeness(self, entry: str, name: str) -> int:
        """How many folders agree, also above the source: val/1.jpg is closer to 1.jpg in val than train/1.jpg is."""
        pairs = zip(_parts(entry)[-2::-1], [*self._root, *_parts(name)][-2::-1], strict=False)
        return next((count for count, pair in enumerate(pairs) if not _same(*pair)), len(_parts(entry)) - 1)


def images_named(path: str, entries: Collection[str], images: Sequence[str], root: str) -> dict[str, str]:
    """The image in `root` that each entry means, if any. The entries may also be of other folders beside it."""
    lookup = _ByName(images, root)
    found = {}
    for entry in entries:
        if len(names := lookup.match(entry).names) > 1:
            raise two_files(f"{path}: {entry}", *names[:2])
        if names:
            found[entry] = names[0]
    closeness = {entry: lookup.closeness(entry, name) for entry, name in found.items()}
    above = {entry: closeness[entry] - name.count("/") for entry, name in found.items()}
    most = max(above.values(), default=0)
    first_with: dict[str, str] = {}
    for entry, name in found.items():
        if above[entry] == most or closeness[entry] == len(_parts(entry)) - 1:
            check_split(f"{path}: ", entry, root, name)
            if (other := first_with.setdefault(name, entry)) != entry:
                raise RefusedError(
                    f"{path}: {other} and {entry} may both be {name}",
                    "give as the source the folder that holds both, or remove one of them",
                )
    return {entry: name for name, entry in first_with.items()}


class _AnyImage:
    """For a file that says which images there are. An entry without a suffix must be one of the known stems."""

    def __init__(self, stems: Collection[str]) -> None:
        self._stems = set(map(name_key, stems))

    def match(self, entry: str) -> Match:
        return Match([entry] if self.has(entry) else [], True)

    def has(self, entry: str) -> bool:
        # A cell that holds a separator may be a label and a name.
        named = has_image_suffix(entry) and not re.search(r"^[0-9]+[\s,;|]|[\t,;|]", entry)
        return named or _stem(entry.rpartition("/")[2]) in self._stems


def listed_labels(
    path: str,
    stems: Collection[str],
    notes: list[str],
    image_column: str | None = None,
    label_column: str | None = None,
    as_text: bool = False,
) -> list[tuple[str, Label | None]]:
    """Each row's image and label, in the file's order."""
    none_found = "by its file name; write lines such as: ILSVRC2012_val_00000001.JPEG 65"
    table = read_table(path, [_AnyImage(stems)], image_column, notes, none_found)
    labels: Sequence[Label | None] = column_labels(table, label_column, notes, as_text) or [None] * len(table.entries)
    return list(zip((entry.replace("\\", "/") for entry in table.entries), labels, strict=True))


def labels_by_name(
    path: str,
    images: Sequence[str],
    root: str,
    notes: list[str],
    image_column: str | None = None,
    label_column: str | None = None,
    as_text: bool = False,
) -> list[Label]:
    """The labels of these images, which lie in `root`. The file may name others too."""
    lookup = _ByName(images, root)
    none_found = f"of the source, such as {images[0]}; give a file with a name and a label on each line"
    table = read_table(path, [lookup], image_column, notes, none_found)
    labels = column_labels(table, label_column, notes, as_text)
    if labels is None:
        raise RefusedError(f"{path} holds no labels", "give a file with a name and a label on each line")
    offers: dict[str, list[int]] = collections.defaultdict(list)
    for row, entry in enumerate(table.entries):
        names = lookup.match(entry).names
        if len(names) > 1:
            raise two_files(f"{path}, line {table.lines[row]}: {entry}", *names[:2])
        for name in names:
            offers[name].append(row)
    if lacking := [name for name in images if name not in offers]:
        raise RefusedError(
            f"{path} has no label for {len(lacking):,} image(s), such as {lacking[0]}",
            "add their lines, or leave them out with --include",
        )
    for name, rows in offers.items():
        if len(rows) > 1:
            closeness = {row: lookup.closeness(table.entries[row], name) for row in rows}
            rows.sort(key=closeness.__getitem__, reverse=True)
            for row in rows:
                if closeness[row] == closeness[rows[0]] and labels[row] != labels[rows[0]]:
                    lines = f"lines {table.lines[rows[0]]} and {table.lines[row]}"
                    raise RefusedError(f"{path}, {lines}: {name} has two labels", "remove one of the lines")
        if "/" in (entry := table.entries[rows[0]].replace("\\", "/")):
            check_split(f"{path}, line {table.lines[rows[0]]}: ", entry, root, name)
    return [labels[offers[name][0]] for name in images]
