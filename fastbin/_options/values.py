"""The kinds of value that options take: how each is checked as a keyword, and read from a flag's text."""

import math
import numbers
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._options.record import ValueKind

#: Called with the count done and the total.
Progress = Callable[[int, int], None]
_LARGEST = (1 << 31) - 1


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number")


def fraction(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise ArgumentTypeError(f"{text} is not a fraction from 0 to 1; write 76.1 per cent as 0.761")
    return value


def byte_count(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not found or not float(found[1]):
        raise ArgumentTypeError(f"{text!r} is not a size such as 500M or 15G")
    return max(int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")), 1)


def shape(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.replace("x", ",").split(",")]
    if len(sizes) < 2 or not all(size.isdecimal() and int(size) for size in sizes):
        raise ArgumentTypeError(f"{text!r} is not a shape such as 1,3,224,224, with a number for every axis")
    return tuple(map(int, sizes))


def parsed(read: Callable[[str], Any], metavar: str | None) -> ValueKind:
    """A kind whose keyword is right if its text would be right as a flag. Items are joined by commas."""

    def check(key: str, value: Any) -> Any:
        try:
            return read(",".join(map(str, items(value))))
        except ArgumentTypeError as error:
            raise RefusedError(f"{key}: {error}") from None

    return ValueKind(check, type=read, metavar=metavar)


def items(value: Any) -> list[Any]:
    """A lone value counts as a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def choice(*words: str) -> ValueKind:
    return ValueKind(lambda key, value: checks.choice(key, value, words), choices=words)


def _integer(key: str, value: Any) -> int:
    checks.expect(key, value, isinstance(value, numbers.Integral) and not isinstance(value, bool), "a whole number")
    return int(value)


def _text(key: str, value: Any) -> str:
    checks.expect(key, value, isinstance(value, str), "a str")
    return value


COUNT = ValueKind(checks.count, type=positive, metavar="N")
INTEGER = ValueKind(_integer, type=int, metavar="N")
#: One that NumPy's arithmetic can take.
OFFSET = ValueKind(lambda key, value: checks.length(key, value, -_LARGEST, _LARGEST), type=int, metavar="N")
NUMBER = parsed(number, "X")
FRACTION = parsed(fraction, "X")
SIZE = parsed(byte_count, "SIZE")
SHAPE = parsed(shape, None)
SWITCH = ValueKind(checks.flag, action="store_true")
TEXT = ValueKind(_text, metavar="NAME")
FILE = ValueKind(checks.path, metavar="FILE")
FOLDER = ValueKind(checks.path, metavar="DIR")
CALLBACK = ValueKind(checks.callback)
