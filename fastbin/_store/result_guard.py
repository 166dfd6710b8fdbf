"""Keeps results from replacing the user's files. The folder's record shows which files are fastbin's."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._store.damage import is_as_recorded
from fastbin._store.result_record import Finished, finished_inputs

_TENSOR_SUFFIXES = (".bin", ".npy")
_ELSEWHERE = "give another folder for the results"


class ResultGuard:
    """`reads` is gone through only if a file is to be replaced or removed. `sources` are the source's own paths."""

    def __init__(self, folder: Path, overwrite: bool, reads: Iterable[PathLike], sources: Sequence[str]) -> None:
        self._folder = folder
        self._overwrite = overwrite
        self._reads = reads
        self._sources = [Path(os.path.realpath(path)) for path in sources if os.path.isabs(path)]

    def check(self, new: Mapping[str, str]) -> None:
        """`new` has the results' names in the folder, each with the path at which it waits."""
        for name, waiting in new.items():
            path = f"{self._folder}/{name}"
            if name.lower().endswith(IMAGE_SUFFIXES):
                self._refuse_in_source(path)
            if not os.path.lexists(path):
                continue
            self._refuse_input(path)
            if os.path.isdir(path):
                raise RefusedError(f"{path} is a folder, where a result belongs", _ELSEWHERE)
            if not (self._overwrite or _is_remnant(path, waiting) or self._is_recorded(name)):
                raise RefusedError(
                    f"{path} already exists, and is not a result that fastbin recorded",
                    f"move it away, {_ELSEWHERE}, or add --overwrite to replace it",
                )

    def remove(self, entries: Sequence[Finished]) -> None:
        """Without `overwrite`, text or a picture that was changed stays: a person may have corrected it."""
        paths = []
        for entry in entries:
            for name in (*entry.results, *entry.others):
                editable = name in entry.results and not name.lower().endswith(_TENSOR_SUFFIXES)
                if self._overwrite or not editable or is_as_recorded(self._folder, entry, name):
                    paths.append(self._folder / name)
        for path in paths:
            self._refuse_input(path)
        for path in paths:
            path.unlink(missing_ok=True)

    def _is_recorded(self, name: str) -> bool:
        """By a run beside this one."""
        entries = finished_inputs(self._folder)
        return any(name in entry.results and is_as_recorded(self._folder, entry, name) for entry in entries)

    def _refuse_in_source(self, path: str) -> None:
        folder = Path(os.path.realpath(os.path.dirname(path)))
        if source := next(filter(folder.is_relative_to, self._sources), None):
            raise RefusedError(f"the picture {path} would become a part of the source {source}", _ELSEWHERE)

    def _refuse_input(self, path: PathLike) -> None:
        if _identity(path) in self._inputs:
            raise RefusedError(f"{path} is an input of this call, and would be lost", _ELSEWHERE)

    @functools.cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        return {found for paths in (self._reads, self._sources) for path in paths if (found := _identity(path))}


def _identity(path: PathLike) -> tuple[int, int] | None:
    try:
        state = os.stat(path)
    except (OSError, ValueError):
        return None
    return state.st_dev, state.st_ino


def _is_remnant(path: str, new: str) -> bool:
    """Whether a file holds only what its new result does, or less: a power cut can lose a record and a file's end."""
    if not os.path.isfile(path) or os.path.getsize(path) > os.path.getsize(new):
        return False
    old = np.fromfile(path, np.uint8)
    return bool(((old == np.fromfile(new, np.uint8, len(old))) | (old == 0)).all())
