"""A result folder joined to its inputs: checked to be complete, and read sample by sample on threads."""

import collections
import functools
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.score import ResultOptions
from fastbin._score.inputs import Inputs
from fastbin._score.metrics import MetricTable
from fastbin._sources.sample import Sample
from fastbin._store.result_arrays import PROBED_FILES, guess_dtype, whole_numbers
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile
from fastbin._system.machine import usable_cpus
from fastbin._system.threads import in_order

_R = TypeVar("_R")
# More threads only queue for the interpreter, and each holds a file's worth of memory.
_DEFAULT_THREADS = 8
_BYTES_PER_TASK = 1 << 20
_FILES_PER_TASK = 64


class Predictions:
    """What a metric reads. `batches` are the input files that have results, and `dtype` is the one that was stated."""

    def __init__(self, folder: ResultFolder, inputs: Inputs, options: ResultOptions, dtype: str | None = None) -> None:
        self.folder = folder
        self.inputs = inputs
        self.options = options
        self.dtype = dtype
        self.threads = options.workers or min(usable_cpus(), _DEFAULT_THREADS)
        names = [file.name for file in inputs.files]
        #: By each input file's name: the stem that its results have.
        self.stems = dict(zip(names, folder.stems_of(names), strict=True))
        self.batches = [file for file in inputs.files if self.stems[file.name] in folder.names]
        self._check_complete(inputs.files)
        self.batch_size = max(file.slots for file in inputs.files)
        self.keep(self.stems)

    def keep(self, names: Container[str]) -> None:
        self.batches = [batch for batch in self.batches if batch.name in names]
        self.images = sum(len(batch.samples) for batch in self.batches)
        #: Each reason why this is only a part of the dataset.
        self.parts = [self.inputs.part] if self.inputs.part else []
        if self.images < (total := sum(len(file.samples) for file in self.inputs.files)):
            self.parts.append(f"{self.images:,} of the {total:,} images in {self.inputs.origin} have results")

    def _check_complete(self, expected: list[TensorFile]) -> None:
        folder = self.folder
        origin = self.inputs.origin
        first = folder.outputs[0]
        if extra := sorted(folder.names.keys() - self.stems.values()):
            name = folder.file(extra[0], min(folder.names[extra[0]]))
            fix = "remove the results of other runs" if self.batches else "give the inputs that these results are from"
            raise RefusedError(f"{name}{_others(extra)} belongs to no input in {origin}", fix)
        absent = [batch for batch in expected if self.stems[batch.name] not in folder.names]
        if absent and not self.options.partial:
            batched = ", or give --batch-size if a file holds several images" if origin.is_file() else ""
            raise RefusedError(
                f"{folder.file(self.stems[absent[0].name], first)}, the result of {absent[0].samples[0].name}, "
                f"is missing{_others(absent)}",
                f"run the model on the rest, or use --partial to take only what is there{batched}",
            )
        for output in folder.outputs:
            lacking = [batch for batch in self.batches if output not in folder.names[self.stems[batch.name]]]
            if 2 * len(lacking) > len(self.batches):
                stem = next(stem for stem, outputs in folder.names.items() if output in outputs)
                raise RefusedError(f"{folder.file(stem, output)} is an output that most inputs lack", "remove it")
            if lacking:
                raise RefusedError(
                    f"{folder.file(self.stems[lacking[0].name], output)} is missing{_others(lacking)}",
                    "run the model on its input again",
                )

    @property
    def samples(self) -> list[Sample]:
        return [sample for batch in self.batches for sample in batch.samples]

    def report(self, **metrics: Any) -> MetricTable:
        return {**metrics, "images": self.images, "part": "; ".join(self.parts) or None}

    def only_output(self, largest: bool = False) -> "ModelOutput":
        """The output that was asked for, or the only one, or with `largest` the one that is larger than all others."""
        numbers = self.folder.outputs
        asked = self.options.output
        if asked is None and len(numbers) == 1:
            asked = numbers[0]
        if asked in numbers:
            return ModelOutput(self, asked)
        sizes = {number: ModelOutput(self, number).usual_bytes for number in numbers}
        if asked is None and largest and list(sizes.values()).count(max(sizes.values())) == 1:
            return ModelOutput(self, max(sizes, key=sizes.__getitem__))
        found = ", ".join(f"{number} ({size:,} bytes)" for number, size in sizes.items())
        raise RefusedError(f"{self.folder.path} has the outputs {found}", "choose one with --output N")

    def map(self, work: Callable[[TensorFile], _R]) -> Iterator[tuple[TensorFile, _R]]:
        """Each batch with what `work` made of it, in order. Only a few are under way at a time."""
        first = self.stems[self.batches[0].name]
        size = sum(self.folder.size(first, output) for output in self.folder.outputs)
        step = max(1, min(_BYTES_PER_TASK // (size + 1), _FILES_PER_TASK))
        tasks = (self.batches[start : start + step] for start in range(0, len(self.batches), step))
        done = 0
        for pairs in in_order(lambda task: [(batch, work(batch)) for batch in task], tasks, self.threads):
            yield from pairs
            done += sum(len(batch.samples) for batch, _ in pairs)
            if self.options.progress:
                self.options.progress(done, self.images)


class ModelOutput:
    """One of the model's outputs, across all result files."""

    def __init__(self, results: Predictions, number: int, dtype: str | None = None) -> None:
        self.results = results
        self.number = number
        self._stated = dtype or results.dtype

    def path(self, batch: TensorFile) -> Path:
        return self.results.folder.file(self.results.stems[batch.name], self.number)

    def size(self, batch: TensorFile) -> int:
        return self.results.folder.size(self.results.stems[batch.name], self.number)

    def read(self, batch: TensorFile) -> np.ndarray:
        return self.results.folder.read(self.results.stems[batch.name], self.number, self.dtype)

    def class_numbers(self, batch: TensorFile, count: int) -> np.ndarray:
        values = self.results.folder.read(self.results.stems[batch.name], self.number)
        return whole_numbers(self.path(batch), values, count, self.raw)

    def paths(self) -> Iterator[Path]:
        return map(self.path, self.results.batches)

    @functools.cached_property
    def usual(self) -> TensorFile:
        """A full batch whose file has the commonest size, so that an error blames the odd file."""
        batches = self.results.batches[:PROBED_FILES]
        batches = [batch for batch in batches if len(batch.samples) == self.results.batch_size] or batches
        sizes = list(map(self.size, batches))
        counts = collections.Counter(sizes)
        return batches[sizes.index(max(sizes, key=lambda size: (counts[size], size)))]

    @property
    def usual_bytes(self) -> int:
        return self.size(self.usual)

    @functools.cached_property
    def _known_dtype(self) -> str | None:
        return self.results.folder.known_dtype(self.results.stems[self.usual.name], self.number)

    @property
    def raw(self) -> bool:
        """Whether neither the files nor a record tell their dtype."""
        return self._known_dtype is None

    @functools.cached_property
    def dtype(self) -> str:
        return self._known_dtype or self._stated or guess_dtype(self.paths())

    @functools.cached_property
    def width(self) -> int:
        """The values per image, for an output that has the same size for all."""
        width = self._split(self.usual, self.read(self.usual), self.usual.slots)[0].size
        if not width:
            raise FastbinError(f"{self.path(self.usual)} is empty", "run the model again")
        return width

    def describe(self) -> MetricTable:
        return {"output": self.number, "dtype": self.dtype}

    def slots_in(self, batch: TensorFile) -> int:
        return self.read(batch).size // self.width

    def rows(self, batch: TensorFile, same_size: bool = True, finite: bool = True) -> np.ndarray:
        """A row for each of the batch's images, without the padding. A .npy keeps its other axes."""
        array = self.read(batch)
        slots = batch.slots
        # A tool may pad a short last batch, or drop a padded one's extra rows.
        if same_size or self.results.batch_size > 1:
            slots, rest = divmod(array.size, self.width)
            if rest or slots not in (batch.slots, len(batch.samples), self.results.batch_size):
                raise FastbinError(
                    f"{self.path(batch)} has {array.size:,} values instead of {batch.slots * self.width:,}, going by "
                    f"{self.path(self.usual).name}",
                    "run the model on its input again",
                )
        rows = self._split(batch, array, slots)[: len(batch.samples)]
        if finite and not np.isfinite(rows).all():
            sample = next(one for one, row in zip(batch.samples, rows, strict=True) if not np.isfinite(row).all())
            raise FastbinError(
                f"{self.path(batch)} holds NaN or infinity for {sample.name}, read as {self.dtype}",
                "check the model for an overflow, or give the right --dtype",
            )
        return rows.astype(np.float32, copy=False) if finite and rows.dtype.kind == "f" else rows

    def _split(self, batch: TensorFile, array: np.ndarray, slots: int) -> np.ndarray:
        if array.size % slots:
            raise FastbinError(
                f"{self.path(batch)} has {array.size:,} {self.dtype} values, which {slots} images cannot share",
                "check that the model ran on these inputs",
            )
        if array.ndim > 1 and len(array) == slots:
            return array
        if array.ndim > 1 and len(array) % slots == 0:
            return array.reshape(slots, len(array) // slots, *array.shape[1:])
        return array.reshape(slots, array.size // slots)


def _others(items: Sequence[object]) -> str:
    return f" (and {len(items) - 1:,} more)" if len(items) > 1 else ""
