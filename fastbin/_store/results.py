"""A folder of results, for reading: as `infer` and `run` recorded it, or as another tool left it."""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._store import result_names
from fastbin._store.recorded import find_record
from fastbin._store.result_arrays import array_of, is_raw
from fastbin._store.result_dtypes import DTYPES, possible_dtypes
from fastbin._store.result_record import Finished, ResultRecord, TensorSpec, read_result_record
from fastbin._store.second_inputs import read_second_inputs

PROBED_FILES = 64
_PROBED_BYTES = 1 << 14


class ResultFolder:
    """`names` has the result files that are there, by their input's stem and then by the output's number."""

    #: How many files show what an output's usual size is.
    probed_files = PROBED_FILES

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise RefusedError(f"{path} is not a folder", "give the folder that holds the result files")
        self.path = path
        self._mark = ""
        self._entries: dict[str, Finished] = {}
        self._stated: dict[int, TensorSpec] = {}
        self.record = read_result_record(path)
        if not self.record:
            self.path, self.names, self._mark = result_names.find_results(path)
            self.record = read_result_record(self.path)
        if self.record:
            self.names = self._recorded_names(self.record)
        if not self.names:
            raise result_names.no_results(path)
        self._dated = result_names.latest_start(self.path)
        self.outputs = sorted({output for outputs in self.names.values() for output in outputs})
        #: The record of the tensors that gave these results, if one lies with them.
        self.inputs = find_record(path) or (None if self.path == path else find_record(self.path))

    def _recorded_names(self, record: ResultRecord) -> result_names.ResultNames:
        names = {}
        there = set(os.listdir(self.path))
        for entry in record.finished.values():
            outputs = result_names.numbered_outputs(entry.name, entry.results).items()
            if found := {n: name for n, name in outputs if name in there or (self.path / name).exists()}:
                stem = result_names.stems_of(entry.name)[1]
                names[stem] = found
                self._entries[stem] = entry
        return names

    def file(self, stem: str, output: int) -> Path:
        """Where that result is, or should be."""
        if name := self.names.get(stem, {}).get(output):
            return self.path / name
        example = next(iter(next(iter(self.names.values())).values()))
        return self.path / f"{stem}{self._mark}_{output}{example[-4:]}"

    def size(self, stem: str, output: int) -> int:
        return self.file(stem, output).stat().st_size

    def stems_of(self, inputs: list[str]) -> list[str]:
        """Each input file's stem here."""
        firsts, lasts = ([result_names.stems_of(name)[cut] for name in inputs] for cut in (0, 1))
        # Inputs may themselves end in what looks like msame's mark.
        unmarked = [stem.removesuffix(self._mark) for stem in firsts]
        stems = max(firsts, lasts, unmarked, key=lambda stems: len(self.names.keys() & stems))
        owners: dict[str, int] = {}
        for index, stem in enumerate(stems):
            if owners.setdefault(stem, index) != index:
                raise RefusedError(
                    f"{inputs[owners[stem]]} and {inputs[index]} both give {self.file(stem, self.outputs[0])}, "
                    "so one result is lost",
                    "convert with --names index, and run the model again",
                )
        return stems

    def second_inputs(self) -> dict[str, list[str]] | None:
        return read_second_inputs(self.path)

    def written(self, stem: str, output: int) -> int:
        """When at the latest, in nanoseconds. A copy has a new time, but keeps the name of its dated folder."""
        return min(self.file(stem, output).stat().st_mtime_ns, self._dated)

    def is_verified(self, stem: str, output: int) -> bool:
        """Whether it went from the model to its digest in memory. A command may have left its file damaged."""
        return stem in self._entries and self.names[stem][output] in self._entries[stem].arrays

    def state(self, specs: Sequence[TensorSpec], model: object) -> None:
        """Describes results that have no record of their outputs. Some tools count those from 1."""
        if len(specs) == len(self.outputs):
            self._stated = dict(zip(self.outputs, specs, strict=True))
        elif self.outputs[-1] < len(specs):
            self._stated = dict(enumerate(specs))
        else:
            raise RefusedError(
                f"{self.path} has {len(self.outputs)} output(s), and {model} has {len(specs)}",
                "give the model that these results are from",
            )

    def spec(self, output: int) -> TensorSpec | None:
        """The model's own word on an output."""
        recorded = self.record.outputs if self.record else []
        return recorded[output] if output < len(recorded) else self._stated.get(output)

    def readings(self, output: int, fits: Callable[[str], bool] = bool, strict: bool = False) -> list[str]:
        """The dtypes that an output's raw files may hold, going by their bytes and by which of them `fits`."""
        stems = [stem for stem, outputs in self.names.items() if output in outputs]
        stems = sorted(stems)[:: max(1, len(stems) // PROBED_FILES)][:PROBED_FILES]
        sizes = [self.size(stem, output) for stem in stems]
        # By most files, so that one that is cut is blamed and does not decide.
        whole = [each for each in DTYPES if 2 * sum(size % np.dtype(each).itemsize > 0 for size in sizes) <= len(sizes)]
        pieces = (self._probe(stem, output, size) for stem, size in zip(stems, sizes, strict=True))
        return possible_dtypes(pieces, whole, list(filter(fits, whole)), strict)

    def _probe(self, stem: str, output: int, size: int) -> bytes:
        """Pieces from all over the file, as its start may be padding, or one plane that says little."""
        with open(self.file(stem, output), "rb") as file:
            if size <= 4 * _PROBED_BYTES:
                return file.read()
            starts = (size * quarter // 32 * 8 for quarter in range(4))
            return b"".join(os.pread(file.fileno(), _PROBED_BYTES, start) for start in starts)

    def known_dtype(self, stem: str, output: int) -> str | None:
        """None for a raw file that nothing describes."""
        if not is_raw(self.file(stem, output)):
            return str(self.read(stem, output).dtype)
        spec = self.spec(output)
        return spec.dtype if spec else None

    def read(self, stem: str, output: int, dtype: str = "uint8", slots: int | None = None) -> np.ndarray:
        """The file's numbers, flat unless their shape is known. `dtype` and `slots` count only where it is not."""
        path = self.file(stem, output)
        content = path.read_bytes()
        spec = self.spec(output)
        shape = None
        dtype = spec.dtype if spec else dtype
        if entry := self._entries.get(stem):
            name = self.names[stem][output]
            digest = entry.digests.get(name)
            if len(content) != entry.results[name] or (digest is not None and zlib.crc32(content) != digest):
                raise FastbinError(
                    f"{path} was changed after the model's run wrote it",
                    "run the same command again, which writes it again",
                )
            dtype, shape = entry.arrays.get(name, (dtype, None))
        array = array_of(path, content, dtype)
        if shape is not None:
            return array.reshape(shape)
        return _shaped(array, spec, slots) if spec and path.suffix.lower() != ".npy" else array


def _shaped(flat: np.ndarray, spec: TensorSpec, slots: int | None) -> np.ndarray:
    """With the model's shape, if the count of values settles the one axis that can vary."""
    axes = [-1 if at == spec.batch_axis or not isinstance(size, int) else size for at, size in enumerate(spec.shape)]
    if slots and spec.batch_axis is not None and axes.count(-1) == 2:
        axes[spec.batch_axis] = slots
    fixed = abs(math.prod(axes))
    fits = fixed and (flat.size % fixed == 0 if -1 in axes else flat.size == fixed)
    return flat.reshape(axes) if fits and axes.count(-1) < 2 else flat
