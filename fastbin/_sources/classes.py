"""Numbers class folders or words as a file of classes does."""

import collections
import json
import logging
import re
from collections.abc import Iterator, Sequence

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._sources.finding import name_key
from fastbin._sources.rows import LABEL_HEADING, SEPARATORS, cells_of, lines_of, whole_number
from fastbin._sources.sample import Label

_log = logging.getLogger("fastbin")


def number_classes(path: str, labels: Sequence[Label], classes: Sequence[str]) -> list[Label]:
    """Each label's number in the file. `classes` are the names of the labels 0, 1, 2..., if they have any."""
    words = {
        label: classes[label] if isinstance(label, int) and 0 <= label < len(classes) else str(label)
        for label in dict.fromkeys(labels)
    }
    readings = [_numbers_by_key(pairs) for pairs in _readings(path)]
    # The first reading that knows the most classes.
    numbers = max(readings, key=lambda numbers: sum(_key(word) in numbers for word in words.values()))
    chosen = {}
    for label, word in words.items():
        found = sorted(numbers.get(_key(word), ()))
        if len(found) != 1:
            cause = f"gives the class {word!r} both {found[0]} and {found[1]}" if found else f"lacks the class {word!r}"
            raise RefusedError(f"{path} {cause}", "give it one line there, or leave it out with --include")
        chosen[label] = found[0]
    _log.info("%s: %s is class %d", path, words[labels[0]], chosen[labels[0]])  # A title would show.
    return [chosen[label] for label in labels]


def _key(word: str) -> str:
    number = whole_number(word)
    return name_key(word if number is None else str(number))


def _numbers_by_key(pairs: list[tuple[str, int]]) -> dict[str, set[int]]:
    numbers = collections.defaultdict(set)
    for word, number in pairs:
        numbers[_key(word)].add(number)
    return numbers


def _readings(path: str) -> Iterator[list[tuple[str, int]]]:
    """The ways to read a file as classes with their numbers."""
    text = read_text(path, MAX_LIST_BYTES)
    if text.lstrip().startswith(("{", "[")):
        yield _json_classes(path, text)
        return
    lines = [line.strip() for _, line in lines_of(text) if not line.startswith("#")]
    lines = lines[1:] if lines and LABEL_HEADING.fullmatch(lines[0]) else lines
    yield [(line.strip(",;"), number) for number, line in enumerate(lines)]
    numbered = False
    for separator in (*SEPARATORS[:-1], ":", " "):
        rows = [list(filter(None, cells_of(line, separator))) for line in lines]
        for at in (-1, 0):
            numbers = [whole_number(cells[at]) if len(cells) > 1 else None for cells in rows]
            if 2 * numbers.count(None) <= len(rows):  # The others are headings.
                numbered = True
                pairs = [(cells[:-1] if at else cells[1:], n) for cells, n in zip(rows, numbers, strict=True)]
                yield [(word, n) for cells, n in pairs if n is not None for word in {*cells, " ".join(cells)}]
    for part in () if numbered else (0, -1):  # As in "n01440764 tench, Tinca tinca".
        yield [(re.split(r"[\s,;:]+", line, maxsplit=1)[part], number) for number, line in enumerate(lines)]


def _json_classes(path: str, text: str) -> list[tuple[str, int]]:
    """A list of names, names by number, or numbers by name."""
    try:
        table = json.loads(text)
        items = enumerate(table) if isinstance(table, list) else table.get("id2label", table).items()
        pairs = [(value, key) if type(value) is not int or type(key) is int else (key, value) for key, value in items]
        return [(str(w), int(number)) for words, number in pairs for w in (words if type(words) is list else [words])]
    except (ValueError, RecursionError, AttributeError) as error:
        raise RefusedError(f"{path}: not a JSON table of classes ({error})", "give one class on each line") from None
