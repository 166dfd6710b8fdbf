"""Tells damaged results from good ones: by their digests, and by their look where a digest proves nothing."""

import collections
import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from fastbin._store.history import History
from fastbin._store.result_names import stems_of
from fastbin._store.result_record import Finished, file_digest

_BLOCK = 4096
_FEW_SIZES = 2  # With more short sizes than these, the model's output varies in size.
_Result = tuple[Finished, str]


def is_as_recorded(folder: Path, entry: Finished, result: str) -> bool:
    path = folder / result
    try:
        if os.stat(path).st_size != entry.results[result]:
            return False
        return result not in entry.digests or file_digest(path) == entry.digests[result]
    except OSError:
        return False


def suspects(folder: Path, entries: Iterable[Finished], history: History) -> dict[str, str]:
    """The inputs with a result that looks empty, cut or zeroed, each with that result.

    A command may have left a file so, and format 1 has no digests. What fastbin wrote and digested is never suspect.
    """
    input_bytes = dict(zip(history.names, history.files["bytes"].tolist(), strict=True))
    groups: dict[tuple[str, int], list[_Result]] = {}  # One output, for inputs of one size.
    for entry in entries:
        first, last = stems_of(entry.name)
        for result in entry.results.keys() - entry.arrays.keys():
            output = result.replace(last if last in result else first, "", 1)
            groups.setdefault((output, input_bytes.get(entry.name, 0)), []).append((entry, result))
    found: list[_Result] = []
    for (output, _), group in groups.items():
        if output.lower().endswith(".npy"):
            found += [each for each in group if is_cut_npy(folder / each[1])]
        elif output.lower().endswith(".bin"):
            found += _short(group)
        found += _zeroed(folder, [each for each in group if each[1] not in each[0].digests])
    return {entry.name: result for entry, result in found}


def is_cut_npy(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            if not npy.MAGIC_PREFIX.startswith(file.read(len(npy.MAGIC_PREFIX)).rstrip(b"\0")):
                return False
            file.seek(0)
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            wanted = 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
            return os.stat(path).st_size < file.tell() + wanted
    except ValueError:
        return True
    except OSError:  # The record finds a missing one.
        return False


def _short(group: list[_Result]) -> list[_Result]:
    """Raw files that fall short of the size which at least half of them have."""
    sizes = collections.Counter(entry.results[result] for entry, result in group)
    usual = max(sizes)
    if not usual:  # One of several outputs may always be empty.
        return [(entry, result) for entry, result in group if not any(entry.results.values())]
    if 2 * sizes[usual] < len(group) - sizes[0] or len(sizes.keys() - {0, usual}) > _FEW_SIZES:
        return []
    return [(entry, result) for entry, result in group if entry.results[result] < usual]


def _zeroed(folder: Path, group: list[_Result]) -> list[_Result]:
    """A power cut leaves zeros in whole files, or in some of their blocks. A sparse output always has such blocks."""
    wholly: list[_Result] = []
    partly: list[_Result] = []
    for entry, result in group:
        try:
            content = np.fromfile(folder / result, np.uint8)
        except OSError:
            continue
        if len(content) and not (used := np.maximum.reduceat(content, range(0, len(content), _BLOCK))).all():
            (partly if used.any() else wholly).append((entry, result))
    return wholly + (partly if 2 * len(partly) <= len(group) else [])
