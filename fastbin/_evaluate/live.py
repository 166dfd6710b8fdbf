"""Results that are never stored: the models run while the metrics read."""

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from fastbin._evaluate.lockstep import Lockstep
from fastbin._infer.feeds import Feeds
from fastbin._infer.given import inputs_given, record_of
from fastbin._infer.loop import outputs_of
from fastbin._infer.runners import Runner
from fastbin._options.score import ResultOptions
from fastbin._score.inputs import Inputs
from fastbin._score.predictions import Predictions, files_per_task
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile
from fastbin._system.threads import in_order

_R = TypeVar("_R")
_FILES_PER_STEP = 16  # More would leave the metric so far well behind.
_KEPT_BYTES = 256 << 20
_BYTES_UNDER_WAY = 512 << 20


class _FileOutputs(list[list[np.ndarray]]):
    """One input file's outputs, for each model."""


class FedModel(NamedTuple):
    runner: Runner
    feeds: Feeds


class BadImageError(Exception):
    """A file that the readers count on has turned out to have a bad image."""


class LiveOutputs:
    """What the models give for one source. `number` is its place among the sources."""

    def __init__(
        self,
        tensors: OnDemandFolder,
        models: Sequence[FedModel],
        lockstep: Lockstep,
        number: int,
        on_images: Callable[[int], None],
    ) -> None:
        self.models = models
        self._tensors = tensors
        self._lockstep = lockstep
        self._number = number
        self._on_images = on_images
        fed = models[0].feeds.names
        good = set(tensors.checked_names(None, False))
        self._places = [place for place, name in enumerate(fed) if name in good]
        self.names = [fed[place] for place in self._places]
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._counted = np.zeros(len(self.names), bool)
        self._cursor: Generator[_FileOutputs, None, None] | None = None
        self._next = 0
        # A metric looks at some files before it goes through all. Those are kept, so that each runs once.
        self._kept: dict[str, _FileOutputs] = {}
        self._kept_bytes = 0
        self._last: _FileOutputs | None = None
        # A file is here for as long as any reader works on its step.
        self._alive = weakref.WeakValueDictionary[str, _FileOutputs]()

    def file(self, name: str) -> _FileOutputs:
        return self._alive.get(name) or self._lockstep.ask(functools.partial(self._look_at, name))

    def steps(self) -> Iterator[dict[str, _FileOutputs]]:
        """All files, a few at a time, at the pace of the slowest reader."""
        step = min(files_per_task(self.file_bytes), _FILES_PER_STEP)
        for start in range(0, len(self.names), step):
            take = functools.partial(self._take_all, self.names[start : start + step])
            yield self._lockstep.ask(take, (self._number, start))

    @functools.cached_property
    def file_bytes(self) -> int:
        return _bytes_of(self.file(self.names[0]))

    def close(self) -> None:
        if self._cursor:
            self._cursor.close()

    def find_bad_images(self) -> None:
        """Among the files that have not run, so that one new start is enough."""
        self.close()
        collections.deque(self._tensors.read([self.names[at] for at in np.flatnonzero(~self._counted)]), maxlen=0)

    def _look_at(self, name: str) -> _FileOutputs:
        outputs = self._last = self._take(name)
        if name not in self._kept and (not self._kept or self._kept_bytes + _bytes_of(outputs) <= _KEPT_BYTES):
            self._kept[name] = outputs
            # Its whole batch stays in memory with it, but that is most often kept too.
            self._kept_bytes += _bytes_of(outputs)
        return outputs

    def _take_all(self, names: Sequence[str]) -> dict[str, _FileOutputs]:
        return {name: self._take(name) for name in names}

    def _take(self, name: str) -> _FileOutputs:
        if known := self._alive.get(name):
            return known
        index = self._indices[name]
        if not self._cursor or index != self._next:
            self.close()
            self._cursor = self._run_from(index)
        outputs = self._alive[name] = next(self._cursor)
        self._next = index + 1
        if not self._counted[index]:
            self._counted[index] = True
            self._on_images(len(self._tensors.catalog.members(self._tensors.numbers[name])))
        return outputs

    def _run_from(self, start: int) -> Generator[_FileOutputs, None, None]:
        with contextlib.ExitStack() as stack:
            runs = (outputs_of(*model, self._places[start:]) for model in self.models)
            columns = [
                (pair for each in run for pair in zip(each.batch.files, each.shares, strict=True))
                for run in map(stack.enter_context, map(contextlib.closing, runs))
            ]
            for name in self.names[start:]:
                outputs = _FileOutputs()
                for column in columns:
                    file, arrays = next(column, (None, []))
                    if not file or file.name != name:
                        if name in self._tensors.checked_names(None, False):
                            collections.deque(column, maxlen=0)  # Later batches have finished, and an error follows.
                        raise BadImageError
                    outputs.append(list(map(_as_stored, arrays)))
                yield outputs


def _as_stored(array: np.ndarray) -> np.ndarray:
    """Several readers share it, and a user's function is among them."""
    array = np.asarray(array, order="C").view()
    array.flags.writeable = False
    return array


def _bytes_of(outputs: _FileOutputs) -> int:
    return sum(array.nbytes for arrays in outputs for array in arrays)


class LiveResults(ResultFolder):
    """One model's outputs, for one reader. Each input file's name is its stem."""

    probed_files = 1

    def __init__(self, source: LiveOutputs, side: int) -> None:
        self.source = source
        self._side = side
        self._runner, self._feeds = source.models[side]
        self.outputs = list(range(len(self._arrays(source.names[0]))))  # A function has none before it has run.
        self.path = Path(str(self._runner))
        self.record = record_of(self._runner, self._feeds)
        self.names = dict.fromkeys(source.names, dict.fromkeys(self.outputs, ""))
        self.inputs = None
        self._stated = {}

    def _arrays(self, stem: str) -> list[np.ndarray]:
        return self.source.file(stem)[self._side]

    def file(self, stem: str, output: int) -> Path:
        """Messages name this."""
        return Path(f"output {output} of {self._runner}")

    def size(self, stem: str, output: int) -> int:
        return self._arrays(stem)[output].nbytes

    def stems_of(self, inputs: list[str]) -> list[str]:
        return inputs

    def second_inputs(self) -> dict[str, list[str]]:
        return inputs_given(self._feeds, [], None)

    def is_verified(self, stem: str, output: int) -> bool:
        return True

    def known_dtype(self, stem: str, output: int) -> str:
        return self._arrays(stem)[output].dtype.name

    def read(self, stem: str, output: int, dtype: str = "uint8", slots: int | None = None) -> np.ndarray:
        return self._arrays(stem)[output]


class LivePredictions(Predictions):
    folder: LiveResults

    def __init__(self, source: LiveOutputs, side: int, inputs: Inputs, options: ResultOptions) -> None:
        super().__init__(LiveResults(source, side), inputs, options)
        self.threads = max(1, min(self.threads, _BYTES_UNDER_WAY // (2 * source.file_bytes + 1)))

    def _worked(self, work: Callable[[TensorFile], _R]) -> Iterator[list[tuple[TensorFile, _R]]]:
        batches = {batch.name: batch for batch in self.batches}

        def work_on(step: dict[str, _FileOutputs]) -> list[tuple[TensorFile, _R]]:
            return [(batches[name], work(batches[name])) for name in step if name in batches]

        return in_order(work_on, self.folder.source.steps(), self.threads)
