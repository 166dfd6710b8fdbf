"""Greedy CTC decoding: the alphabet, the best class at each step, and which class is the blank."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text, show_shape


def read_alphabet(given: str) -> list[str]:
    """From a file with a character on each line or all on one, or from the characters themselves."""
    if not os.path.exists(given):
        if given.lower().endswith(".txt") or len(set(given)) < len(given):
            raise RefusedError(
                f"{given} is neither a file nor a list of distinct characters",
                "give --alphabet the model's alphabet file",
            )
        return list(given)
    lines = [line for line in read_text(given).split("\n") if line]
    if not lines:
        raise RefusedError(f"{given} is empty", "write the model's characters into it, one on each line")
    return list(lines[0]) if len(lines) == 1 else [line.strip(" \t") or " " for line in lines]


class BestPath(NamedTuple):
    runs: np.ndarray  # The best class of each step, with repeats merged.
    steps: int
    end_steps: tuple[int, int]  # How many steps have the first class, and the last.
    #: Where the layout is open: the sum of each step's lead over its second class, with the classes last and first.
    leads: tuple[float, float] = (0, 0)

    def text(self, alphabet: Sequence[str], blank: str) -> str:
        shift = blank == "first"
        return "".join(alphabet[each - shift] for each in self.runs.tolist() if 0 <= each - shift < len(alphabet))


def holds_class_numbers(dtype: np.dtype) -> bool:
    """Narrower integers are quantised scores."""
    return dtype.kind in "iu" and dtype.itemsize > 2


def best_path(row: np.ndarray, classes: int, layout: str | None, origin: object) -> BestPath:
    """From one image's scores, or from its class numbers."""
    array = np.atleast_1d(row.squeeze())
    views = {}
    if array.ndim == 1 and holds_class_numbers(array.dtype):
        if array.min() < 0 or array.max() >= classes:
            raise _misfit(f"{origin} holds class numbers from {array.min()} to {array.max()}", classes)
        return _path(array, classes)
    if array.ndim == 1 and array.size and not array.size % classes:
        views = {"tc": array.reshape(-1, classes), "ct": array.reshape(classes, -1).T}
    elif array.ndim == 2:
        views = {name: view for name, view in (("tc", array), ("ct", array.T)) if view.shape[1] == classes}
    fitting = [view for name, view in views.items() if layout in (None, name)]
    if not fitting:
        raise _misfit(f"{origin} has {show_shape(array.shape)} scores per image", classes)
    path = _path(fitting[0].argmax(1), classes)
    return path._replace(leads=(_lead(fitting[0]), _lead(fitting[1]))) if len(fitting) > 1 else path


def _path(best: np.ndarray, classes: int) -> BestPath:
    runs = best[np.append(True, best[1:] != best[:-1])].astype(np.int32)
    return BestPath(runs, len(best), (int(np.sum(best == 0)), int(np.sum(best == classes - 1))))


def _lead(scores: np.ndarray) -> float:
    top = np.partition(scores, -2, axis=1)[:, -2:].astype(np.float64)
    return float((top[:, 1] - top[:, 0]).sum())


def _misfit(found: str, classes: int) -> RefusedError:
    return RefusedError(
        f"{found}, and the alphabet with the blank makes {classes:,} classes",
        "give the model's own alphabet, without the blank; PaddleOCR's needs a last line that holds one space",
    )


def check_layout(paths: Sequence[BestPath], origin: object) -> None:
    """Only in the true layout does each step have one clear winner."""
    usual, other = np.sum([path.leads for path in paths], axis=0)
    if other > usual * (1.2 + 4 / math.sqrt(sum(path.steps for path in paths))):
        raise RefusedError(
            f"nothing records the layout of the scores in {origin}, and they look as if the classes came first",
            "give --layout ct if they do, as in LPRNet, or --layout tc if the time steps come first",
        )


def proven_blank(paths: Sequence[BestPath], alphabet: Sequence[str], labels: Sequence[str]) -> str:
    """A class is no character if it fills many steps, and is read far more often than the labels hold that one."""
    steps = sum(path.steps for path in paths)
    blanks = []
    for end, (name, number) in enumerate((("first", 0), ("last", len(alphabet)))):
        read = sum(int(np.sum(path.runs == number)) for path in paths)
        held = sum(label.count(alphabet[-end]) for label in labels)
        if read > 1.5 * held and 5 * sum(path.end_steps[end] for path in paths) >= steps:
            blanks.append(name)
    if len(blanks) != 1:
        raise RefusedError(
            "the results do not show whether the blank is the model's first class or its last",
            "give --blank first, as for PyTorch and PaddleOCR, or --blank last, as for TensorFlow",
        )
    return blanks[0]
