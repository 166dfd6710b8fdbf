"""A folder of tensors or of results as arrays, for users."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._base.text import natural_order
from fastbin._recipe.recipe import Recipe
from fastbin._sources.sample import Label, Sample
from fastbin._store.manifest import HIDDEN
from fastbin._store.recorded import RESULTS_FILE, RecordedFolder, open_record
from fastbin._store.results import ResultFolder


class Output(Mapping[str, np.ndarray]):
    """File name to read-only array, in natural order. Files are read when asked for; tensors are mapped."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(checks.path("the folder", path))
        self._results = ResultFolder(self._path) if (self._path / HIDDEN / RESULTS_FILE).exists() else None
        self._tensors = self._results.inputs if self._results else open_record(path)
        #: For each file: its input's name, and as a result also its input's stem and its output's number.
        self._files: dict[str, tuple[str, str, int]] = {}
        if self._results and self._results.record:
            inputs = list(self._results.record.finished)
            for name, stem in zip(inputs, self._results.stems_of(inputs), strict=True):
                self._files |= {
                    file: (name, stem, number) for number, file in self._results.names.get(stem, {}).items()
                }
        else:
            self._files = {name: (name, "", 0) for name in self._recorded().names}
        self._dtypes: dict[int, str] = {}

    def _recorded(self) -> RecordedFolder:
        if self._tensors is None:
            raise RefusedError(f"fastbin did not make the inputs of {self._path}", "it knows only their results")
        return self._tensors

    def _samples(self, name: str) -> list[Sample]:
        return self._recorded().samples(self._files[name][0])

    @property
    def recipe(self) -> Recipe:
        return self._recorded().recipe

    def sources(self, name: str) -> list[str]:
        """The images in a file. A padded batch has fewer than it has rows."""
        return [sample.name for sample in self._samples(name)]

    def labels(self, name: str) -> list[Label]:
        """The labels of a file's images; empty if the source has none."""
        return [sample.label for sample in self._samples(name) if sample.label is not None]

    def __getitem__(self, name: str) -> np.ndarray:
        _, stem, number = self._files[name]
        results = self._results
        if results is None:
            return self._recorded().array(name)
        if number not in self._dtypes:
            known = results.known_dtype(stem, number)
            readings = [known] if known else results.readings(number)
            if len(readings) > 1:
                raise RefusedError(
                    f"a command wrote {results.file(stem, number)}, and its bytes may be {' or '.join(readings)}",
                    "read it with numpy.fromfile and its dtype",
                )
            self._dtypes[number] = readings[0]
        array = results.read(stem, number, self._dtypes[number])
        array.flags.writeable = False
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._files, key=natural_order))

    def __len__(self) -> int:
        return len(self._files)


def open_output(path: PathLike) -> Output:
    """The tensors, or the model's results, that fastbin wrote into a folder."""
    return Output(path)
