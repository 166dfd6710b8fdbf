"""Reads a file of classes: JSON, YAML, a table with numbers, or one class on each line."""

import collections
import json
import re
from collections.abc import Iterable
from typing import Any

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._sources.class_lines import ClassReading, line_readings, names_in
from fastbin._sources.finding import name_key
from fastbin._sources.rows import whole_number

_BRACKETS = re.compile(r"""\s*(?:\{\s*(?:["']|[0-9]+\s*:)|\[\s*(?:["'{\[]|[0-9]+\s*,))""")
_YAML_NAMES = re.compile(r"(?m)^names *:(?: *\[|.*\n\s*(?:- |#|[0-9]+ *:))")
_KEYS = ("id2label", "names", "label2id", "class_to_idx", "classes", "labels", "label_names")


def read_classes(path: str, words: Iterable[str] = ()) -> dict[int, list[str]]:
    """Each number's names, of which the first is the one to show. The classes in `words` must be among them."""
    classes: dict[int, list[str]] = collections.defaultdict(list)
    for number, names in proven_reading(path, words)[0].rows:
        classes[number] += names
    return dict(classes)


def proven_reading(path: str, words: Iterable[str]) -> tuple[ClassReading, dict[str, int]]:
    """And each word's number. A reading that lacks a word is ruled out, and all the others must agree."""
    words = list(words)
    readings = [(reading, _numbers(reading, words)) for reading in _readings(path)]
    fitting = [each for each in readings if all(each[1].values()) and (words or not each[0].unlikely)]
    if not fitting:
        numbers = max((numbers for _, numbers in readings), key=lambda numbers: sum(map(bool, numbers.values())))
        word = next(word for word in words if not numbers[word])
        raise RefusedError(f"{path} lacks the class {word!r}", "give it one line there, or leave it out with --include")
    reading, numbers = fitting[0]
    for other, others in fitting[1:]:
        if not words:
            numbers, others = (_numbers(each, [names[0] for _, names in other.rows]) for each in (reading, other))
        if differing := [word for word in numbers if numbers[word] and numbers[word] != others[word]]:
            word = differing[0]
            raise RefusedError(
                f"{path}: {word!r} is class {numbers[word][0]} {reading.how}, and {others[word][0]} {other.how}",
                "write the classes with their numbers, under the heading `id,name`",
            )
    for word in words:
        if len(found := numbers[word]) > 1:
            cause = f"{path} gives the class {word!r} both {found[0]} and {found[1]}"
            raise RefusedError(cause, "give it one line there, or leave it out with --include")
    return reading, {word: numbers[word][0] for word in words}


def _key(word: str) -> str:
    number = whole_number(word)
    return name_key(word if number is None else str(number))


def _numbers(reading: ClassReading, words: list[str]) -> dict[str, list[int]]:
    """A class's own name comes before another's synonym."""
    own = collections.defaultdict(set)
    every = collections.defaultdict(set)
    for number, names in reading.rows:
        own[_key(names[0])].add(number)
        for name in names:
            every[_key(name)].add(number)
    return {word: sorted(own.get(_key(word)) or every[_key(word)]) for word in words}


def _readings(path: str) -> list[ClassReading]:
    text = read_text(path, MAX_LIST_BYTES)
    if _BRACKETS.match(text) or path.lower().endswith((".json", ".yaml", ".yml")) or _YAML_NAMES.search(text):
        try:
            table = json.loads(text)
        except (ValueError, RecursionError):
            table = yaml_table(path, text)  # Which also takes a dict or a list as Python prints it.
        rows = [(number, [each for name in names for each in names_in(name)]) for number, names in rows_of(path, table)]
        return [ClassReading("as stated", rows)]
    if not (readings := [reading for reading in line_readings(text) if reading.rows and text.strip()]):
        raise RefusedError(f"{path} holds no classes", "give one class on each line")
    return readings


def yaml_table(path: str, text: str) -> dict[str, Any]:
    """Every value stays text, so that the classes `no` and `007` keep their names."""
    import yaml

    try:
        table = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise RefusedError(f"{path}: not valid YAML or JSON ({cause})", "correct it") from None
    return table if isinstance(table, dict) else {"names": table}


def rows_of(path: str, table: Any) -> list[tuple[int, list[str]]]:
    """Of a list of names, names by number, or numbers by name, which may lie under a usual key."""
    count = None
    if isinstance(table, dict) and (keys := [key for key in _KEYS if isinstance(table.get(key), dict | list)]):
        count = table.get("nc")
        table = table[keys[0]]
    pairs: list[tuple[Any, Any]] = list(enumerate(table)) if isinstance(table, list) else []
    if isinstance(table, dict):
        by_name = all(type(value) is int for value in table.values()) or None in map(whole_number, table)
        pairs = [(value, key) if by_name else (key, value) for key, value in table.items()]
    rows = []
    for place, value in pairs:
        names = value if isinstance(value, list) else [value]
        number = whole_number(place) if isinstance(place, str) else place
        if type(number) is not int or not names or any(isinstance(name, dict | list) for name in names):
            break
        rows.append((number, list(map(str, names))))
    if not rows or len(rows) < len(pairs):
        raise RefusedError(f"{path} is not a table of classes", 'write them as ["cat", "dog"], or as names: [cat, dog]')
    if count and whole_number(str(count)) != len(rows):
        raise RefusedError(f"{path} has {len(rows)} names, but nc is {count}", "correct one of them")
    return rows
