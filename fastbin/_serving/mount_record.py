"""The record that a mount leaves in its folder, so that results can be scored against it after unmounting."""

import contextlib
import os
import shutil
import threading
from pathlib import Path

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._serving.catalog import Catalog
from fastbin._store.changes import Evidence, changed
from fastbin._store.history import History
from fastbin._store.journal import line_of
from fastbin._store.manifest import HIDDEN, read_manifest, write_manifest
from fastbin._system import machine
from fastbin._system.files import FILE_MODE, make_folder, sync_path, write_atomically

JOURNAL_ENDING = "-mount.jsonl"


def holds_only_a_record(place: Path) -> bool:
    """Whether all that is in the folder was left by a mount."""
    try:
        journals = os.listdir(place / HIDDEN / "journal")
        parts = set(os.listdir(place / HIDDEN)) - {"journal", "manifest.json"}
        return os.listdir(place) == [HIDDEN] and not parts and all(name.endswith(JOURNAL_ENDING) for name in journals)
    except OSError:
        return False


class MountRecord:
    """Make it before the mount hides the folder. A file is recorded as it is opened, so even a kill loses none."""

    def __init__(self, catalog: Catalog, mtime: int) -> None:
        self._catalog = catalog
        self._folder = folder = catalog.job.folder
        self._made = not folder.exists()
        self._mtime = mtime
        self._lock = threading.Lock()
        manifest = catalog.manifest()
        self._recorded: set[int] = set()
        with contextlib.suppress(RefusedError):
            if (earlier := read_manifest(folder)) and not earlier.differences(manifest):
                self._recorded = self._unchanged(History(folder))
        journals = folder / HIDDEN / "journal"
        if not self._recorded:
            shutil.rmtree(journals, ignore_errors=True)
        for each in (folder, folder / HIDDEN, journals):
            make_folder(each)
        write_manifest(folder, manifest, sync=True)
        path = journals / f"{self._mtime:020}{JOURNAL_ENDING}"
        self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, FILE_MODE), "ab")  # noqa: SIM115

    def _unchanged(self, history: History) -> set[int]:
        """The files of an earlier mount that keep their lines, and so their times. The other lines are dropped."""
        catalog = self._catalog
        job = catalog.job
        latest = history.latest()
        counts = history.files["counts"]
        known = {
            file: latest[job.files[file]]
            for file in catalog.selection.files
            if job.files[file] in latest and counts[latest[job.files[file]]] == len(catalog.members(file))
        }
        if not known:
            return set()
        files = np.array(list(known))
        records = np.array(list(known.values()))
        rows = history.images_of(records)
        indices = job.packing.images(files, counts[records])
        differs = changed(Evidence.recorded(history, rows), Evidence.present(job.reader, indices))
        differs |= history.images["labels"][rows] != [job.reader.sample(index).label for index in indices.tolist()]
        same = known.keys() - files.repeat(counts[records])[differs].tolist()
        if same:
            lines = map(line_of, history.tables_of(np.array([known[file] for file in same])))
            path = self._folder / HIDDEN / "journal" / f"{self._mtime - 1:020}{JOURNAL_ENDING}"
            write_atomically(path, b"".join(lines), sync=True)
            history.erase()
        return same

    def add(self, file: int) -> None:
        with self._lock:
            if file not in self._recorded:
                origin = {"boot": machine.this_boot(), "clock": machine.nanoseconds_since_boot()}
                self._file.write(line_of(self._catalog.table([file], self._mtime) | origin))
                self._file.flush()
                self._recorded.add(file)

    def close(self) -> None:
        """Call it after unmounting. A mount that served nothing leaves nothing."""
        with self._lock, self._file:
            os.fsync(self._file.fileno())
        with contextlib.suppress(OSError):
            if not self._recorded:
                shutil.rmtree(self._folder / HIDDEN)
                if self._made:
                    self._folder.rmdir()
            for each in (self._folder / HIDDEN / "journal", self._folder / HIDDEN, self._folder):
                sync_path(each)
