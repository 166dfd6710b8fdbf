"""Checks on the values of recipes and options. Each names the key and what it accepts."""

import difflib
import math
import numbers
import os
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

from fastbin._base.errors import RefusedError

MAX_SIDE = 32768
PathLike = str | os.PathLike[str]


class UnknownError(RefusedError):
    """A word that this release does not know. In a file that fastbin wrote, it comes from a later one."""


class WrongTypeError(RefusedError, TypeError):
    """An argument of the API that is of the wrong type."""


def expect(key: str, value: object, fits: bool, wanted: str) -> None:
    if not fits:
        raise WrongTypeError(f"{key} is {reprlib.repr(value)}", f"it must be {wanted}")


def path(key: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    expect(key, value, isinstance(text, str), "a path, as a str or a Path")
    if "\0" in str(text):
        raise RefusedError(f"{key} contains a NUL character, which is not allowed in a path", "correct it")
    return str(text)


def flag(key: str, value: object) -> bool:
    """A word such as "no" would count as true."""
    expect(key, value, not isinstance(value, str), "True or False")
    return bool(value)


def callback(key: str, value: Any) -> Any:
    expect(key, value, value is None or callable(value), "a function that takes the number done and the total")
    return value


def choice(key: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        kind = UnknownError if isinstance(value, str) else RefusedError
        raise kind(f"{key} is {value!r}", f"the choices are: {', '.join(choices)}")
    return value


def unknown_key(key: str, valid: Collection[str]) -> tuple[str, str]:
    """An error's cause and fix."""
    near = difflib.get_close_matches(key, valid, n=1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    return f"unknown key {key!r}{hint}", f"the keys are: {', '.join(valid)}"


def known_keys(keys: Iterable[str], valid: Collection[str]) -> None:
    for key in keys:
        if key not in valid:
            raise UnknownError(*unknown_key(key, valid))


def count(key: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise RefusedError(f"{key} is {value!r}", "it must be a whole number of 1 or more")
    return value


def length(key: str, value: object, least: int = 1, most: int = MAX_SIDE) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        found = "is missing" if value is None else f"is {value!r}"
        raise RefusedError(f"{key} {found}", f"it must be a whole number from {least} to {most}")
    return int(value)


def per_channel(key: str, value: object) -> tuple[float, ...]:
    """Three finite numbers, from one or three."""
    items: list = list(value) if isinstance(value, list | tuple) else [value]
    if len(items) not in (1, 3) or not all(_is_finite(item) for item in items):
        raise RefusedError(f"{key} is {value!r}", "it must be a finite number, or a list of three")
    return tuple(float(item) for item in items) * (3 // len(items))


def _is_finite(item: object) -> bool:
    try:
        return isinstance(item, numbers.Real) and not isinstance(item, bool) and math.isfinite(item)
    except OverflowError:
        return False
