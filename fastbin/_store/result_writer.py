"""Writes a result folder: the results, the record of the inputs that gave them, and which of those are finished."""

import contextlib
import math
import os
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._store import sharing
from fastbin._store.history import History
from fastbin._store.journal import Journal, line_of
from fastbin._store.manifest import HIDDEN, DamagedManifestError, read_manifest, write_manifest
from fastbin._store.recorded import RESULTS_FILE
from fastbin._store.result_names import result_name
from fastbin._store.result_record import Finished, ResultRecord, file_digest, finished_inputs, read_result_record
from fastbin._store.tensors import TensorFolder
from fastbin._system.files import FILE_MODE, existing_parent, make_folder, write_atomically


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, FILE_MODE)


class ResultWriter:
    """Raises every refusal when it is made, and writes nothing until `open`.

    `record` says what makes the results. `fingerprints` has one for each file of `inputs` that this run is given.
    """

    def __init__(
        self, folder: Path, record: ResultRecord, inputs: TensorFolder, fingerprints: Mapping[str, str], overwrite: bool
    ) -> None:
        if not (parent := existing_parent(folder)).is_dir() or not os.access(parent, os.W_OK | os.X_OK):
            raise RefusedError(f"{folder} cannot be made a folder that you may write to", "give another path")
        manifest = inputs.manifest
        if manifest:  # The side files belong with the tensors.
            manifest = replace(manifest, notes={key: v for key, v in manifest.notes.items() if key != "side_files"})
        self.folder = folder
        self._record = record
        self._inputs = inputs
        self._manifest = manifest
        self._fingerprints = fingerprints
        self._overwrite = overwrite
        self._hidden = folder / HIDDEN
        self._journal = Journal(folder)
        self._log = self._hidden / "finished" / f"{time.time_ns():020}-{os.urandom(4).hex()}.jsonl"
        self._changed = set() if overwrite else inputs.changed_since(History(folder))
        self._finished = self._assess()
        #: The inputs that need no run.
        self.kept = set() if overwrite else set(filter(self._is_current, fingerprints))

    def _assess(self, busy: bool = False) -> dict[str, Finished]:
        earlier = read_result_record(self.folder)
        if not earlier and (self._hidden / "manifest.json").exists():
            raise RefusedError(f"{self.folder} holds input tensors, and results would pass for more", "give another")
        finished = earlier.finished if earlier else {}
        if self._overwrite:
            return finished
        if not earlier and (other := min(self.folder.glob("*.bin"), default=None)):
            raise RefusedError(
                f"{self.folder} already holds .bin files, such as {other.name}", "give another folder, or --overwrite"
            )
        if (finished or busy) and (differences := self._differences(earlier.runner if earlier else {}, finished)):
            raise RefusedError(
                f"{self.folder} holds the results of a different run: {'; '.join(differences)}",
                "Choose another folder, or add --overwrite to replace them",
            )
        return finished

    def _differences(self, runner: dict[str, Any], finished: dict[str, Finished]) -> list[str]:
        found = [
            f"the {key} was {runner.get(key) or 'not set'} and is now {self._record.runner.get(key) or 'not set'}"
            for key in runner | self._record.runner
            if runner.get(key) != self._record.runner.get(key)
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
        return found or [f"its input {name} was another" for name in changed][:1]

    def _has_same_input(self, entry: Finished) -> bool:
        return entry.fingerprint == self._fingerprints[entry.name] and entry.name not in self._changed

    def _is_current(self, name: str) -> bool:
        entry = self._finished.get(name)
        try:
            return (
                entry is not None
                and self._has_same_input(entry)
                and all(os.stat(self.folder / result).st_size == size for result, size in entry.results.items())
                and all(file_digest(self.folder / result) == digest for result, digest in entry.digests.items())
            )
        except OSError:
            return False

    def kept_since(self) -> float:
        """When the oldest of the kept results was written."""
        paths = (self.folder / result for name in self.kept for result in self._finished[name].results)
        return min((path.stat().st_ctime for path in paths), default=math.inf)

    @contextlib.contextmanager
    def open(self, alone: bool = False) -> Iterator[None]:
        """Removes results that are out of date, and those of inputs that have left the job."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._journal.close)
            with sharing.exclusive(self.folder):
                self._claim(self._inputs.whole_job(), alone)
                # Partial files lie there, and it shows others that this run is alive.
                self.workspace = stack.enter_context(sharing.workspace(self.folder, 0))
            yield

    def _claim(self, whole_job: Collection[str] | None, alone: bool) -> None:
        others = sharing.sweep(self.folder)
        self._finished = self._assess(busy=bool(others))  # Again, because another run may have come since.
        stale = {
            name
            for name in self._finished
            if self._overwrite
            or (name in self._fingerprints and name not in self.kept and not self._is_current(name))
            or (whole_job is not None and name not in whole_job)
        }
        if others and (alone or stale):
            raise RefusedError(f"another run is writing to {self.folder}", "wait for it, or choose another folder")
        make_folder(self._log.parent)
        if stale or not (self._finished or others):
            self._forget(stale)
        write_atomically(self._hidden / RESULTS_FILE, self._record.marker())
        if self._manifest:
            write_manifest(self.folder, self._manifest, sync=False)
        else:
            (self._hidden / "manifest.json").unlink(missing_ok=True)

    def _forget(self, names: Collection[str]) -> None:
        for entry in map(self._finished.pop, names):
            for result in (*entry.results, *entry.others):
                (self.folder / result).unlink(missing_ok=True)
        history = History(self.folder)
        logs = list(self._log.parent.glob("*.jsonl"))
        rows = [row for name, row in history.latest().items() if name in self._finished]
        self.add(list(self._finished.values()), history.tables_of(np.array(rows, np.int64)))
        history.erase()
        for path in logs:
            path.unlink(missing_ok=True)

    def write(self, name: str, outputs: Sequence[np.ndarray]) -> Finished:
        """One input's results, under ais_bench's names. They count once `add` has recorded them."""
        entry = Finished(name, self._fingerprints[name], {})
        for number, array in enumerate(outputs):
            result = result_name(name, number)
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            with open(self.workspace / "partial", "wb", opener=_open_private) as file:
                file.write(content)
            os.replace(self.workspace / "partial", self.folder / result)
            entry.results[result] = array.nbytes
            entry.digests[result] = zlib.crc32(content)
            entry.arrays[result] = array.dtype.name, list(array.shape)
        return entry

    def adopt(self, name: str, results: Iterable[str], others: list[str]) -> Finished:
        """As `write`, for files that a command made and that have been moved into the folder."""
        entry = Finished(name, self._fingerprints[name], {}, others)
        for result in results:
            entry.results[result] = (self.folder / result).stat().st_size
            entry.digests[result] = file_digest(self.folder / result)
        return entry

    def add(self, entries: list[Finished], tables: Iterable[dict[str, Any]]) -> None:
        """Call it once the results are in the folder. `tables` are their inputs' journal lines."""
        self._journal.add_all(list(tables))
        if entries:
            with open(self._log, "ab", opener=_open_private) as log:
                log.write(b"".join(line_of(vars(entry)) for entry in entries))
        self._finished.update((entry.name, entry) for entry in entries)

    def owners(self) -> dict[str, str]:
        """The input of each recorded result."""
        return {result: entry.name for entry in self._finished.values() for result in entry.results}

    def strangers(self) -> int:
        """How many `.bin` files in the folder come from no recorded input."""
        known = {result for entry in finished_inputs(self.folder) for result in entry.results}
        return sum(path.name not in known for path in self.folder.glob("*.bin"))
