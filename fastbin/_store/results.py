"""A folder of results, for reading: as `infer` and `run` recorded it, or as another tool left it."""

import math
import os
import zlib
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._store import result_names
from fastbin._store.recorded import find_record
from fastbin._store.result_arrays import array_of, is_raw
from fastbin._store.result_record import Finished, ResultRecord, TensorSpec, read_result_record


class ResultFolder:
    """`names` has the result files that are there, by their input's stem and then by the output's number."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise RefusedError(f"{path} is not a folder", "give the folder that holds the result files")
        self.path = path
        self._mark = ""
        self._entries: dict[str, Finished] = {}
        self.record = read_result_record(path)
        if not self.record:
            self.path, self.names, self._mark = result_names.find_results(path)
            self.record = read_result_record(self.path)
        if self.record:
            self.names = self._recorded_names(self.record)
        if not self.names:
            raise result_names.no_results(path)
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
                    f"{inputs[owners[stem]]} and {inputs[index]} both lead to {self.file(stem, self.outputs[0])}, "
                    "so one result is lost",
                    "convert with --names index, and run the model again",
                )
        return stems

    def spec(self, output: int) -> TensorSpec | None:
        """The model's own word on an output."""
        return self.record.outputs[output] if self.record and output < len(self.record.outputs) else None

    def known_dtype(self, stem: str, output: int) -> str | None:
        """None for a raw file that nothing describes."""
        if not is_raw(self.file(stem, output)):
            return str(self.read(stem, output).dtype)
        spec = self.spec(output)
        return spec.dtype if spec else None

    def read(self, stem: str, output: int, dtype: str = "uint8") -> np.ndarray:
        """The file's numbers, flat unless their shape is known. `dtype` counts only where none is known."""
        path = self.file(stem, output)
        content = path.read_bytes()
        spec = self.spec(output)
        shape = None
        if entry := self._entries.get(stem):
            name = self.names[stem][output]
            digest = entry.digests.get(name)
            if len(content) != entry.results[name] or (digest is not None and zlib.crc32(content) != digest):
                raise FastbinError(
                    f"{path} is not as the model's run left it", "run the same command again, which makes it anew"
                )
            dtype, shape = entry.arrays.get(name, (spec.dtype if spec else dtype, None))
        array = array_of(path, content, dtype)
        if shape is not None:
            return array.reshape(shape)
        return _shaped(array, spec) if spec and is_raw(path) else array


def _shaped(flat: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """With the model's shape, if the count of values settles the one axis that can vary."""
    axes = [-1 if at == spec.batch_axis or not isinstance(size, int) else size for at, size in enumerate(spec.shape)]
    fixed = abs(math.prod(axes))
    fits = fixed and (flat.size % fixed == 0 if -1 in axes else flat.size == fixed)
    return flat.reshape(axes) if fits and axes.count(-1) < 2 else flat
