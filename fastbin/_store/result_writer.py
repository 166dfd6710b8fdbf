"""Writes a result folder: the results, the record of the inputs that gave them, and which of those are finished."""

import contextlib
import functools
import itertools
import os
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._store import damage, sharing
from fastbin._store.history import History
from fastbin._store.journal import Journal, line_of
from fastbin._store.manifest import HIDDEN, DamagedManifestError, read_manifest, write_manifest
from fastbin._store.recorded import RESULTS_FILE
from fastbin._store.result_guard import ResultGuard
from fastbin._store.result_names import result_name
from fastbin._store.result_record import Finished, ResultRecord, file_digest, finished_inputs, read_result_record
from fastbin._store.tensors import TensorFolder
from fastbin._system.files import FILE_MODE, existing_parent, make_folder, write_atomically


@functools.cache
def _dtype_name(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out in Python each time.


class ResultWriter:
    """Raises every refusal when it is made, and writes nothing until `open`.

    `record` says what makes the results. `fingerprints` has one for each file of `inputs` that this run is given.
    `reads` are the files that the call reads, such as the model. No result ever replaces one of them.
    """

    def __init__(
        self,
        folder: Path,
        record: ResultRecord,
        inputs: TensorFolder,
        fingerprints: Mapping[str, str],
        overwrite: bool,
        reads: Iterable[PathLike] = (),
    ) -> None:
        if not (parent := existing_parent(folder)).is_dir() or not os.access(parent, os.W_OK | os.X_OK):
            raise RefusedError(f"{folder} cannot be created as a writable folder", "give another path")
        manifest = inputs.manifest
        if manifest:  # The side files belong with the tensors.
            manifest = replace(manifest, notes={key: v for key, v in manifest.notes.items() if key != "side_files"})
        self.folder = folder
        self.record = record
        self._inputs = inputs
        self._manifest = manifest
        self._fingerprints = fingerprints
        self._overwrite = overwrite
        self._hidden = folder / HIDDEN
        self._start_files()
        self._log_descriptor: int | None = None
        self._saved: object = None
        self._waiting: dict[str, str] = {}  # Where each result lies until `add`.
        self._numbers = itertools.count()
        self._guard = ResultGuard(folder, overwrite, reads, manifest.source.inputs if manifest else ())
        self._assess()
        history = History(folder)
        self._changed = set() if overwrite else inputs.changed_since(history)
        self._check_differences()
        self._suspects = {} if overwrite else damage.suspects(folder, self.finished.values(), history)
        #: The inputs that need no run.
        self.kept = set() if overwrite else set(filter(self._is_current, fingerprints))

    def _assess(self) -> None:
        earlier = read_result_record(self.folder)
        if not earlier and (self._hidden / "manifest.json").exists():
            raise RefusedError(
                f"{self.folder} holds input tensors, and results there would be mistaken for inputs", "give another"
            )
        if not earlier and not self._overwrite and (other := min(self.folder.glob("*.bin"), default=None)):
            raise RefusedError(
                f"{self.folder} already holds .bin files, such as {other.name}", "give another folder, or --overwrite"
            )
        self._earlier = earlier or ResultRecord({})
        #: The recorded inputs, by name.
        self.finished = self._earlier.finished

    def _check_differences(self, busy: bool = False) -> None:
        if self._overwrite or not (self.finished or busy):
            return
        if differences := self._differences(self._earlier.runner, self.finished):
            raise RefusedError(
                f"{self.folder} holds the results of a different run: {'; '.join(differences)}",
                "Choose another folder, or add --overwrite to replace them",
            )

    def _differences(self, runner: dict[str, Any], finished: dict[str, Finished]) -> list[str]:
        found = [
            f"the {key} was {runner.get(key) or 'not set'} and is now {self.record.runner.get(key) or 'not set'}"
            for key in runner | self.record.runner
            if runner.get(key) != self.record.runner.get(key)
        ]
        try:
            old = read_manifest(self.folder)
            new = self._manifest
        except DamagedManifestError:
            return [*found, "their record is damaged"]
        if old and new:
            found += old.differences(new)
            if old.source == new.source:  # Then inputs that have changed are simply run again.
                return found
            if old.notes.get("listing") != new.notes.get("listing"):
                return [*found, f"the source was {old.source.path} and is now {new.source.path}"]
        elif old or new:
            return [*found, "only one of the two has inputs that fastbin wrote"]
        changed = (name for name in self._fingerprints if name in finished and not self._has_same_input(finished[name]))
        return found or [f"its input {name} was different" for name in changed][:1]

    def _has_same_input(self, entry: Finished) -> bool:
        return entry.fingerprint == self._fingerprints[entry.name] and entry.name not in self._changed

    def _is_current(self, name: str) -> bool:
        entry = self.finished.get(name)
        if entry is None or name in self._suspects or not self._has_same_input(entry):
            return False
        return all(damage.is_as_recorded(self.folder, entry, result) for result in entry.results)

    @contextlib.contextmanager
    def open(self, alone: bool = False) -> Iterator[None]:
        """Removes results that are out of date, and those of inputs that have left the job. Flushes at the end."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._journal.close)
            stack.callback(self._close_log)
            with sharing.exclusive(self.folder):
                self._claim(self._inputs.whole_job(), alone)
                # Partial files lie there, and it shows others that this run is alive.
                self.workspace = stack.enter_context(sharing.workspace(self.folder, 0))
            yield
            self.save_record()
        self._journal.sync()  # Even with nothing new, as the run that wrote the kept results may have been killed.

    def save_record(self) -> None:
        """Stores what the run has learnt of `record.outputs` and `record.named_files`. `add` does that too."""
        if (state := (list(self.record.outputs), self.record.named_files)) != self._saved:
            write_atomically(self._hidden / RESULTS_FILE, self.record.marker())
            self._saved = state

    def _claim(self, whole_job: Collection[str] | None, alone: bool) -> None:
        others = sharing.sweep(self.folder)
        self._assess()  # Again, because another run may have come since.
        self._check_differences(busy=bool(others))
        stale = {
            name
            for name in self.finished
            if self._overwrite
            or (name in self._fingerprints and name not in self.kept and not self._is_current(name))
            or (whole_job is not None and name not in whole_job)
        }
        if others:  # A run records its results just before they appear.
            stale = {name for name in stale if all((self.folder / r).exists() for r in self.finished[name].results)}
        if others and (alone or stale):
            raise RefusedError(f"another run is writing to {self.folder}", "wait for it, or choose another folder")
        make_folder(self._log.parent)
        if stale or not (self.finished or others):
            self.forget(stale)
        if self.finished:  # What was recorded of them holds until this run knows better.
            self.record.outputs = self.record.outputs or self._earlier.outputs
            self.record.named_files = self._earlier.named_files
        self.save_record()
        if self._manifest:
            write_manifest(self.folder, self._manifest, sync=False)
        else:
            (self._hidden / "manifest.json").unlink(missing_ok=True)

    def forget(self, names: Collection[str]) -> None:
        """Removes these inputs' results. No other run may be under way."""
        self._guard.remove([self.finished[name] for name in names])
        for name in names:
            del self.finished[name]
        history = History(self.folder)
        logs = list(self._log.parent.glob("*.jsonl"))
        self._close_log()
        self._journal.close()
        self._start_files()
        rows = [row for name, row in history.latest().items() if name in self.finished]
        self._append(list(self.finished.values()), history.tables_of(np.array(rows, np.int64)))
        history.erase()
        for path in logs:
            path.unlink(missing_ok=True)

    def write(self, name: str, outputs: Sequence[np.ndarray]) -> Finished:
        """One input's results, under ais_bench's names. They appear in the folder with `add`."""
        entry = Finished(name, self._fingerprints[name], {})
        for number, array in enumerate(outputs):
            result = result_name(name, number)
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            partial = self._waiting[result] = f"{self.workspace}/{next(self._numbers)}"
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT, FILE_MODE)
            try:
                self._write_all(descriptor, content, result)
            finally:
                os.close(descriptor)
            entry.results[result] = array.nbytes
            entry.digests[result] = zlib.crc32(content)
            entry.arrays[result] = _dtype_name(array.dtype), list(array.shape)
        return entry

    def adopt(self, name: str, results: Mapping[str, Path], others: Mapping[str, Path]) -> Finished:
        """As `write`, for files that a command left in the workspace. The keys are their names in the folder."""
        entry = Finished(name, self._fingerprints[name], {}, list(others))
        for result, path in results.items():
            entry.results[result] = path.stat().st_size
            entry.digests[result] = file_digest(path)
        self._waiting.update((result, str(path)) for result, path in (*results.items(), *others.items()))
        return entry

    def add(self, entries: list[Finished], tables: Iterable[dict[str, Any]]) -> None:
        """Records the results and then gives them their names. `tables` are their inputs' journal lines."""
        moves = {name: self._waiting.pop(name) for entry in entries for name in (*entry.results, *entry.others)}
        self._guard.check(moves)
        self.save_record()
        self._append(entries, tables)
        for name, partial in moves.items():
            if "/" in name:
                make_folder((self.folder / name).parent)
            os.replace(partial, f"{self.folder}/{name}")

    def _start_files(self) -> None:
        self._journal = Journal(self.folder)
        self._log = self._hidden / "finished" / f"{time.time_ns():020}-{os.urandom(4).hex()}.jsonl"

    def _append(self, entries: list[Finished], tables: Iterable[dict[str, Any]]) -> None:
        self._journal.add_all(list(tables))
        if entries:
            if self._log_descriptor is None:
                self._log_descriptor = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, FILE_MODE)
            lines = b"".join(line_of(vars(entry)) for entry in entries)
            self._write_all(self._log_descriptor, memoryview(lines), f"{HIDDEN}/finished")
        self.finished.update((entry.name, entry) for entry in entries)

    def _write_all(self, descriptor: int, content: memoryview, name: str) -> None:
        try:
            while content:
                content = content[os.write(descriptor, content) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder / name)) from None

    def _close_log(self) -> None:
        if self._log_descriptor is not None:
            os.close(self._log_descriptor)
            self._log_descriptor = None

    def strangers(self) -> int:
        """How many `.bin` files in the folder come from no recorded input."""
        names = {name for name in os.listdir(self.folder) if name.endswith(".bin")}
        names.difference_update(*(entry.results for entry in self.finished.values()))
        if names:  # They may be those of a run beside this one.
            names.difference_update(*(entry.results for entry in finished_inputs(self.folder)))
        return len(names)
