"""`convert --geometry-out`: a model's second input as files, for a tool that takes a folder for each input."""

import contextlib
import functools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fastbin._base.errors import RefusedError
from fastbin._convert.job import Job
from fastbin._infer.geometry import check_geometry, geometry_tensor
from fastbin._store import sharing
from fastbin._store.manifest import HIDDEN
from fastbin._store.naming import npy_header
from fastbin._store.recorded import RecordedFolder, open_record
from fastbin._store.second_inputs import read_second_inputs, write_second_inputs
from fastbin._system.files import existing_parent, replacing, write_atomically
from fastbin._system.flushing import Flush
from fastbin._system.machine import usable_cpus
from fastbin._system.threads import in_order

_RECORD = Path(HIDDEN, "geometry.json")


class GeometryRecord(NamedTuple):
    """The fields are stored words."""

    kind: str
    dtype: str
    tensors: str  # The images' tensor folder, from this one.
    files: list[str]


def read_geometry_record(folder: Path) -> GeometryRecord | None:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        record = GeometryRecord(**json.loads((folder / _RECORD).read_bytes()))
        if all(isinstance(text, str) for text in record[:3]) and not any("/" in name for name in record.files):
            return record
    return None


@dataclass(frozen=True)
class GeometryFolder:
    """It has a file for each of the job's tensor files, under the same name."""

    kind: str
    dtype: str
    path: Path

    def check(self, job: Job) -> None:
        check_geometry(f"--geometry-out {self.kind}", self.kind, self.dtype, job.recipe)
        place = self.path.resolve()
        if place.is_relative_to(job.folder) or job.folder.is_relative_to(place):
            raise RefusedError(f"{self.path} and {job.output} overlap", "give each a folder of its own")
        if os.path.isdir(job.reader.root) and job.reader.labels and place.is_relative_to(job.reader.root):
            raise RefusedError(f"{self.path} is inside the source", "put it elsewhere")
        if not (parent := existing_parent(place)).is_dir() or not os.access(parent, os.W_OK | os.X_OK):
            raise RefusedError(f"{self.path} cannot be created as a writable folder", "give another path")
        record = read_geometry_record(place)
        there = {name for name in (os.listdir(place) if place.exists() else ()) if not name.startswith(".")}
        if foreign := there.difference(record.files if record else ()):
            raise RefusedError(
                f"{self.path / min(foreign)} was not written by --geometry-out", "give a new or an empty folder"
            )
        if there and record and not job.overwrite and record[:3] != self._record(job, [])[:3]:
            raise RefusedError(
                f"{self.path} holds the {record.dtype} {record.kind} of {os.path.normpath(self.path / record.tensors)}",
                "Choose another folder, or add --overwrite to replace it",
            )

    def _record(self, job: Job, files: list[str]) -> GeometryRecord:
        return GeometryRecord(self.kind, self.dtype, os.path.relpath(job.folder, self.path.resolve()), files)

    def write(self, job: Job) -> int:
        """Makes it agree with the tensor folder as that now is. Returns the number of files."""
        with sharing.exclusive(self.path):
            tensors = open_record(job.folder)
            names = tensors.names
            earlier = read_geometry_record(self.path)
            for name in set(earlier.files if earlier else ()).difference(names):
                (self.path / name).unlink(missing_ok=True)
            for partial in (self.path / HIDDEN).glob(".*.partial"):  # Of a run that was killed.
                partial.unlink()
            write_atomically(self.path / _RECORD, json.dumps(self._record(job, names)._asdict()).encode(), sync=True)
            for _ in in_order(functools.partial(self._write_file, tensors), names, usable_cpus()):
                pass
        Flush([self.path]).wait()
        return len(names)

    def _write_file(self, tensors: RecordedFolder, name: str) -> None:
        file = tensors.file(name)
        array = geometry_tensor(self.kind, self.dtype, tensors.recipe, dict(enumerate(file.samples)), file.slots)
        shape = array.shape[not tensors.packing.has_batch_axis :]
        content = (npy_header(shape, self.dtype) if tensors.packing.format == "npy" else b"") + array.tobytes()
        path = self.path / file.name
        if not path.is_file() or path.stat().st_size != len(content) or path.read_bytes() != content:
            with replacing(path, within=self.path / HIDDEN) as partial:
                partial.write_bytes(content)


def geometry_folders(job: Job, asked: Sequence[GeometryFolder]) -> list[GeometryFolder]:
    """Those asked for, and those from earlier runs, which would otherwise fall out of step with the tensors."""
    folders = {each.path.resolve(): each for each in asked}
    if len(folders) < len(asked):
        raise RefusedError("--geometry-out names one folder twice", "give each kind a folder of its own")
    for relative in read_second_inputs(job.folder) or ():
        place = (job.folder / relative).resolve()
        if (record := read_geometry_record(place)) and (place / record.tensors).resolve() == job.folder:
            folders.setdefault(place, GeometryFolder(record.kind, record.dtype, place))
    for each in folders.values():
        each.check(job)
    return list(folders.values())


def note_in_tensors(job: Job, folders: Sequence[GeometryFolder]) -> None:
    """So that `score` knows what another tool's model was given."""
    kinds = {os.path.relpath(each.path.resolve(), job.folder): [each.kind] for each in folders}
    if kinds or read_second_inputs(job.folder):
        write_second_inputs(job.folder, kinds)
