"""A result folder joined to its inputs: checked to be complete, and read sample by sample on threads."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.score import ResultOptions
from fastbin._score.image_scores import ImageScores
from fastbin._score.inputs import Inputs
from fastbin._score.metrics import MetricTable
from fastbin._score.model_output import ModelOutput
from fastbin._sources.sample import Sample
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile
from fastbin._system.machine import usable_cpus
from fastbin._system.threads import in_order

__all__ = ["ModelOutput", "Predictions"]

_R = TypeVar("_R")
# More threads only queue for the interpreter, and each holds a file's worth of memory.
_DEFAULT_THREADS = 8
_BYTES_PER_TASK = 1 << 20
_FILES_PER_TASK = 64
_OUTPUTS_SHOWN = 12


class Predictions:
    """What a metric reads. `batches` are the input files that have results. `dtypes` were stated by `flag`."""

    #: Set it before a metric reads these. The metric then leaves `image_scores`.
    wants_image_scores = False
    image_scores: ImageScores | None = None
    #: The metric's first key on what has been read, where that is cheap to tell.
    so_far: float | None = None

    def __init__(
        self,
        folder: ResultFolder,
        inputs: Inputs,
        options: ResultOptions,
        dtypes: Mapping[int, str] | None = None,
        flag: str = "--dtype",
    ) -> None:
        self.folder = folder
        self.inputs = inputs
        self.options = options
        self.dtypes = dtypes or {}
        self.dtype = next(iter(self.dtypes.values()), None)
        self.flag = flag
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
                f"run the model on the rest, or use --partial to use only the existing results{batched}",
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

    def input_files(self) -> Iterator[PathLike | None]:
        """What this call reads, and no output may replace."""
        options = self.options
        yield from (*(options.labels or ()), options.classes, options.onnx)
        folder = self.folder
        yield from (folder.file(stem, output) for stem, outputs in folder.names.items() for output in outputs)
        if record := self.inputs.record:
            yield from record.manifest.source.inputs
            yield from (record.path / name for name in record.names)

    def report(self, **metrics: Any) -> MetricTable:
        return {**metrics, "images": self.images, "part": "; ".join(self.parts) or None}

    def only_output(self, largest: bool = False) -> ModelOutput:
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
        named = {number: f"{spec.name}, " if (spec := self.folder.spec(number)) else "" for number in numbers}
        shown = [f"{number} ({named[number]}{size:,} bytes)" for number, size in sizes.items()]
        found = ", ".join(shown if len(shown) <= _OUTPUTS_SHOWN else ["...", *shown[-_OUTPUTS_SHOWN:]])
        raise RefusedError(f"{self.folder.path} has the outputs {found}", "choose one with --output N")

    def map(self, work: Callable[[TensorFile], _R]) -> Iterator[tuple[TensorFile, _R]]:
        """Each batch with what `work` made of it, in order. Only a few are under way at a time."""
        done = 0
        for pairs in self._worked(work):
            yield from pairs
            done += sum(len(batch.samples) for batch, _ in pairs)
            if self.options.progress:
                self.options.progress(done, self.images)

    def _worked(self, work: Callable[[TensorFile], _R]) -> Iterator[list[tuple[TensorFile, _R]]]:
        first = self.stems[self.batches[0].name]
        step = files_per_task(sum(self.folder.size(first, output) for output in self.folder.outputs))
        tasks = (self.batches[start : start + step] for start in range(0, len(self.batches), step))
        return in_order(lambda task: [(batch, work(batch)) for batch in task], tasks, self.threads)


def files_per_task(file_bytes: int) -> int:
    return max(1, min(_BYTES_PER_TASK // (file_bytes + 1), _FILES_PER_TASK))


def _others(items: Sequence[object]) -> str:
    return f" (and {len(items) - 1:,} more)" if len(items) > 1 else ""
