"""The folder of `fastbin faces` that has each tensor file's labels, as int64, under the same name."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastbin._kernels.files import Files
from fastbin._sources.sample import Label
from fastbin._store.naming import Packing
from fastbin._system.files import opened
from fastbin._system.threads import map_pieces

_DTYPE = np.dtype("<i8")


def write(folder: int, workspace: int, partial: Files, labels: Sequence[Label], counts: np.ndarray) -> None:
    """Under the partial names that the tensors have just given up."""
    partial.write_and_move(workspace, np.array(labels, _DTYPE), counts * _DTYPE.itemsize, folder)


def wrong(folder: Path, names: list[str], labels: Sequence[Label], packing: Packing, held: np.ndarray) -> list[int]:
    """Those of the held files whose labels are not there. They are so small that their content is the check."""
    files = held.nonzero()[0].tolist()
    numbers = np.array(labels, _DTYPE)
    if not files or not folder.is_dir():
        return files

    def among(piece: Sequence[int]) -> list[int]:
        counts = held[list(piece)]
        wanted = numbers[packing.images(np.array(piece), counts)]
        label_files = Files([names[file] for file in piece])
        found = np.zeros_like(wanted)
        label_files.read(descriptor, 0, found)
        read = (label_files.records["start"] >= 0) & (label_files.records["size"] == counts * _DTYPE.itemsize)
        if read.all() and np.array_equal(found, wanted):
            return []
        return list(piece) if len(piece) == 1 else among(piece[: len(piece) // 2]) + among(piece[len(piece) // 2 :])

    with opened(folder) as descriptor:
        return list(itertools.chain(*map_pieces(among, files)))
