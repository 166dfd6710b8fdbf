"""Array helpers that spare a loop in Python over 100,000 files."""

import itertools
from collections.abc import Sequence

import numpy as np


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`count` numbers from each start, in one array."""
    return np.arange(counts.sum()) + (starts - (counts.cumsum() - counts)).repeat(counts)


def objects(items: Sequence[object]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def positions(names: Sequence[str], among: dict[str, int]) -> np.ndarray:
    """Each name's number, or -1."""
    return np.fromiter(map(among.get, names, itertools.repeat(-1)), np.int64, len(names))
