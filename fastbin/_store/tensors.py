"""A folder of tensor files, whoever made them: fastbin, another program, or nobody yet."""

import abc
import hashlib
import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._sources.regions import sampling_of
from fastbin._sources.sample import Sample
from fastbin._store.history import History
from fastbin._store.manifest import Manifest


class TensorFile(NamedTuple):
    name: str
    samples: list[Sample]
    #: The number of slots first, which are the samples and the padding after them.
    shape: tuple[int, ...]
    dtype: str

    @property
    def slots(self) -> int:
        return self.shape[0]


class TensorFolder(abc.ABC):
    path: Path
    names: list[str]  # Of the files, in the order in which a model gets them.
    manifest: Manifest | None = None

    @abc.abstractmethod
    def file(self, name: str) -> TensorFile: ...

    @abc.abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[np.ndarray | None]:
        """Each file's tensors, with the slots first. None for one that has a bad image."""

    @abc.abstractmethod
    def fingerprint(self, name: str) -> str:
        """Result folders store it. With `changed_since`, it tells whether a file is the one that they were made of."""

    def changed_since(self, history: History) -> set[str]:
        """The files whose images are not those of a journal, where the fingerprint cannot show that."""
        return set()

    def checked_names(self, limit: int | None, partial: bool) -> list[str]:
        """The first files, for a model to run. Refuses a folder that it would misread."""
        return self.names[:limit]

    def whole_job(self) -> Collection[str] | None:
        """Every file that its job has, if that is known."""
        return None

    def journal_lines(self, names: Sequence[str]) -> Iterable[dict[str, Any]]:
        return ()


class JobFolder(TensorFolder):
    """The tensors that a recipe makes of a source, whether they are stored or not."""

    manifest: Manifest
    holds_results = False

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self.recipe = manifest.recipe
        self.packing = manifest.packing
        self.sampling = sampling_of(manifest.source, manifest.recipe)

    @abc.abstractmethod
    def shortfall(self) -> str | None:
        """How the files fall short of the job, if they do."""


def fingerprint(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).hexdigest()


def read_file(path: Path, file: TensorFile, start: int) -> np.ndarray:
    """Not mapped: a file that is cut or lost under a mapping would kill the process."""
    data = np.fromfile(path, file.dtype, offset=start)
    if data.size != math.prod(file.shape):  # NumPy takes a read error for the file's end.
        raise FastbinError(f"{path} changed during the run, or cannot be read", "fix that and run the same command")
    return data.reshape(file.shape)
