"""Tells whether a command gives the same answer twice, allowing for a device's noise.

An answer is the content of some results, by their names. Nothing says what a raw file holds, so each type is tried.
"""

import contextlib
import io
import math
import re
from collections.abc import Callable, Mapping

import numpy as np

Answer = Mapping[str, bytes]
_ROUNDING = 4e-3  # A few steps of float16.
_NOISE_FACTOR = 4
_FLOATS = ("float32", "float16", "float64")
_NUMBER = re.compile(rb"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def first_difference(stored: Answer, repeat: Callable[[], Answer]) -> str | None:
    """The name of a result that `repeat` gives differently. It is called again only to measure the noise."""
    first = repeat()
    if odd := stored.keys() ^ first.keys():
        return min(odd)
    unequal = [name for name in sorted(stored) if not _is_rounded(name, stored[name], first[name])]
    second = repeat() if unequal else {}
    for name in unequal:
        noises = {kind: _distance(name, first[name], second.get(name, b""), kind) for kind in (*_FLOATS, "i1", "u1")}
        # A wrong type makes noise look large, so the smallest is the device's.
        kind = min(noises, key=noises.__getitem__)
        if math.isinf(noises[kind]) or _distance(name, stored[name], first[name], kind) > _NOISE_FACTOR * noises[kind]:
            return name
    return None


def _is_rounded(name: str, old: bytes, new: bytes) -> bool:
    if old == new:
        return True
    # Read as a wider type, half of the values would hide in the low bits of the others. So float64 is left out.
    pairs = list(filter(None, (_pair(name, old, new, kind) for kind in _FLOATS[:2])))
    # Whole numbers, such as classes, are not rounded. Read as float32, integers are subnormal.
    if any(((np.round(pair) == pair) | (np.abs(pair) < 1e-38)).all() for pair in pairs):
        return False
    return any((np.abs(a - b) <= _ROUNDING * (np.abs(a) + np.median(np.abs(a)))).all() for a, b in pairs)


def _distance(name: str, old: bytes, new: bytes, kind: str) -> float:
    if not (pair := _pair(name, old, new, kind)):
        return math.inf
    scale = np.abs(pair).max()
    a, b = (each / (scale or 1) for each in pair)
    return float(np.linalg.norm(a - b) / (np.linalg.norm(a) + np.linalg.norm(b) or 1))


def _pair(name: str, old: bytes, new: bytes, kind: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The finite values of both, if the two can be compared."""
    with contextlib.suppress(ValueError, TypeError, EOFError), np.errstate(all="ignore"):
        (a, our_words), (b, their_words) = (_values(name, content, kind) for content in (old, new))
        finite = np.isfinite(a)
        if our_words == their_words and finite.any() and np.array_equal(finite, np.isfinite(b)):
            return a[finite].astype(np.float64), b[finite].astype(np.float64)
    return None


def _values(name: str, content: bytes, kind: str) -> tuple[np.ndarray, bytes]:
    """Its numbers and, for text, the words around them."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return np.lib.format.read_array(io.BytesIO(content)), b""
    if re.search(rb"[\0-\x08]", content) or (name.lower().endswith(".bin") and not content.isascii()):
        return np.frombuffer(content, kind), b""
    return np.array(list(map(float, _NUMBER.findall(content)))), b"".join(_NUMBER.sub(b"", content).split())
