"""Opens a tensor folder as arrays."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fastbin._errors import FastbinError
from fastbin._output.journal import History, Record
from fastbin._output.manifest import Manifest, tensor_folder
from fastbin._output.naming import tensor_names
from fastbin._output.writers import header_bytes
from fastbin._recipe.geometry import mapping
from fastbin._recipe.recipe import Recipe, tensor_shape


def natural_order(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]


def recorded_shape(manifest: Manifest, record: Record) -> tuple[int, ...]:
    shape = tensor_shape(manifest.recipe, *mapping(manifest.recipe.steps, *record.sizes[:2]).size)
    return manifest.packing.file_shape(len(record.sources), shape)


class Output(Mapping[str, np.ndarray]):
    """File name to read-only array, in natural order. Files are mapped when asked for, not loaded."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder, self._manifest = tensor_folder(Path(path))
        names = sorted(tensor_names(self._folder), key=natural_order)
        states = {name: os.lstat(self._folder / name) for name in names}
        on_disk = {name: (state.st_size, state.st_mtime_ns) for name, state in states.items()}
        records = History(self._folder).matching(on_disk, or_latest=True)
        self._records = {name: records[name] for name in names if name in records}

    @property
    def recipe(self) -> Recipe:
        return self._manifest.recipe

    def sources(self, name: str) -> list[str]:
        """The images in a file. A padded batch has fewer than it has rows."""
        return list(self._records[name].sources)

    def labels(self, name: str) -> list[int | str]:
        """The labels of a file's images; empty if the source has none."""
        return list(self._records[name].labels)

    def __getitem__(self, name: str) -> np.ndarray:
        shape, dtype = recorded_shape(self._manifest, self._records[name]), np.dtype(self.recipe.dtype)
        path, start = self._folder / name, header_bytes(self._manifest.packing.format)
        size, wanted = path.stat().st_size, start + math.prod(shape) * dtype.itemsize
        if size != wanted:
            raise FastbinError(f"{path} has {size:,} bytes instead of {wanted:,}; run the conversion again")
        return np.memmap(path, dtype, "r", start, shape)

    def __contains__(self, name: object) -> bool:
        return name in self._records

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)


def open_output(path: str | os.PathLike[str]) -> Output:
    """The tensors that fastbin wrote into a folder."""
    return Output(path)
