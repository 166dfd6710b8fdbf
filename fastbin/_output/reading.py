"""Opens a tensor folder as arrays."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fastbin._errors import FastbinError
from fastbin._output.history import History
from fastbin._output.manifest import tensor_folder
from fastbin._output.naming import tensor_names
from fastbin._output.writers import header_bytes
from fastbin._recipe.geometry import mapping
from fastbin._recipe.recipe import Recipe, tensor_shape


def natural_order(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]


class Output(Mapping[str, np.ndarray]):
    """File name to read-only array, in natural order. Files are mapped when asked for, not loaded."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder, self._manifest = tensor_folder(Path(path))
        names = sorted(tensor_names(self._folder), key=natural_order)
        states = [os.lstat(self._folder / name) for name in names]
        sizes, mtimes = (np.array([getattr(state, key) for state in states]) for key in ("st_size", "st_mtime_ns"))
        self._history = History(self._folder)
        on_disk = {name: place for place, name in enumerate(names)}
        # In a copied folder the times match no record.
        records = self._history.latest() | self._history.matching(on_disk, sizes, mtimes)
        self._records = {name: records[name] for name in names if name in records}

    @property
    def recipe(self) -> Recipe:
        return self._manifest.recipe

    def sources(self, name: str) -> list[str]:
        """The images in a file. A padded batch has fewer than it has rows."""
        return self._history.sources[self._images(name)].tolist()

    def labels(self, name: str) -> list[int | str]:
        """The labels of a file's images; empty if the source has none."""
        return [label for label in self._history.labels[self._images(name)] if label is not None]

    def _images(self, name: str) -> np.ndarray:
        return self._history.images_of(np.array([self._records[name]]))

    def __getitem__(self, name: str) -> np.ndarray:
        sizes, dtype = self._history.sizes[self._images(name)], np.dtype(self.recipe.dtype)
        each = tensor_shape(self.recipe, *mapping(self.recipe.steps, *sizes[0].tolist()).size)
        shape = self._manifest.packing.file_shape(len(sizes), each)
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
