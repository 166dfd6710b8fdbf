"""`run -- COMMAND`: one chunk is made while the command reads the one before."""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import show_bytes
from fastbin._convert.conversion import explaining
from fastbin._convert.plan import Plan
from fastbin._convert.timings import Clipping, clipped_share
from fastbin._convert.workers import make_files
from fastbin._infer.command import Command
from fastbin._infer.report import RunReport
from fastbin._options.infer import RunOptions
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store import gather
from fastbin._store.history import History
from fastbin._store.manifest import HIDDEN, write_manifest
from fastbin._store.recorded import listing_notes
from fastbin._store.result_names import results_of
from fastbin._store.result_record import ResultRecord
from fastbin._store.result_writer import ResultWriter
from fastbin._system.disks import free_bytes
from fastbin._system.files import make_folder

_log = logging.getLogger("fastbin")
_USUAL_BUDGET = 4 * 10**9
_BLOCK = 4096
# What a chunk takes beside its tensors: its folders and its manifest, and for each image a part of the journal.
_BYTES_PER_CHUNK = 16 * _BLOCK
_BYTES_PER_IMAGE = 1024


def inputs_folder(results: Path) -> str:
    """Where a command finds its chunk."""
    return os.path.abspath(results / HIDDEN / "portions" / "inputs")


def run_chunks(tensors: OnDemandFolder, command: Command, folder: Path, options: RunOptions) -> RunReport:
    fingerprints = {name: tensors.fingerprint(name) for name in tensors.names}
    results = ResultWriter(folder, ResultRecord({"command": str(command)}), tensors, fingerprints, options.overwrite)
    pending = [file for name, file in tensors.numbers.items() if name not in results.kept]
    chunks = list(_chunks(tensors, folder, pending, options))
    tensors.catalog.warn()
    with explaining(tensors.job), contextlib.ExitStack() as stack:
        stack.enter_context(results.open(alone=True))
        line = _Line(tensors, command, results, lambda done: options.progress and options.progress(done, len(pending)))
        stack.callback(line.clear)
        line.clear()  # What a killed run left.
        for files in chunks:
            names = line.make(files)
            line.collect()
            line.start(files, names)
        line.collect()
    return RunReport(
        output=str(folder),
        files=len(tensors.names),
        kept=len(results.kept),
        run=line.done,
        strangers=results.strangers(),
        clipped_share=clipped_share(line.clipping),
    )


def _chunks(tensors: OnDemandFolder, folder: Path, pending: list[int], options: RunOptions) -> Iterator[list[int]]:
    """Each has whole model batches and half the budget. Files count in full, even where they will have holes."""
    per_file = tensors.job.packing.per_file
    catalog = tensors.catalog
    free = free_bytes(folder)
    if options.model_batch and options.model_batch % per_file:
        raise RefusedError(
            f"files of {per_file} images cannot fill a batch of {options.model_batch}", "change --batch-size"
        )
    per_batch = (options.model_batch or per_file) // per_file
    free += sum(path.lstat().st_blocks * 512 for path in tensors.job.folder.parent.rglob("*"))  # A killed run's.
    budget = int(min(options.max_disk, 0.9 * free) if options.max_disk else min(_USUAL_BUDGET, free / 2))
    batches = [pending[start : start + per_batch] for start in range(0, len(pending), per_batch)]
    sizes = [
        sum(-(-catalog.file_bytes(file) // _BLOCK) * _BLOCK + per_file * _BYTES_PER_IMAGE for file in batch)
        for batch in batches
    ]
    room = budget // 2 - _BYTES_PER_CHUNK
    if sizes and max(sizes) > room:
        least = math.ceil(2 * (max(sizes) + _BYTES_PER_CHUNK) / 1e6)
        fix = f"use --max-disk {least}M or more" if least * 1e6 < 0.9 * free else "free some space"
        raise RefusedError(
            f"two chunks of one batch each need {least:,} MB, but only {show_bytes(budget)} can be used in {folder}",
            f"{fix}, or use smaller batches",
        )
    chunk: list[int] = []
    used = 0
    for batch, size in zip(batches, sizes, strict=True):
        if used + size > room:
            yield chunk
            chunk = []
            used = 0
        chunk += batch
        used += size
    if chunk:
        yield chunk


class _Line:
    """Takes chunks from `making` to `inputs`, and their results from `outputs` to the result folder."""

    def __init__(
        self, tensors: OnDemandFolder, command: Command, results: ResultWriter, progress: Callable[[int], object]
    ) -> None:
        self._tensors = tensors
        self._command = command
        self._results = results
        self._progress = progress
        self._inputs = tensors.job.folder
        self._outputs = self._inputs.with_name("outputs")
        self._job = replace(tensors.job, output=str(self._inputs.with_name("making")))
        self._manifest = tensors.manifest
        self.done = 0
        self._owners = {result: entry.name for entry in results.finished.values() for result in entry.results}
        self._running: list[str] = []
        self._failure: Exception | None = None
        self.clipping: Clipping = []

    def clear(self) -> None:
        self._command.stop()
        for _ in range(5):  # A worker that was slow to stop may add a file.
            shutil.rmtree(self._inputs.parent, ignore_errors=True)

    def make(self, files: list[int]) -> list[str]:
        """A tensor folder like any other. Returns the names of the files that had no bad image."""
        job = self._job
        catalog = self._tensors.catalog
        errors = dict[int, str]()
        workspace = job.folder / HIDDEN / "partial"
        for folder in (job.folder.parent, job.folder, workspace.parent, workspace, workspace.with_name("journal")):
            make_folder(folder)
        with contextlib.closing(job.journal()) as journal:
            plan = Plan(job, files, catalog.selection.samples)
            make_files(plan, workspace, journal, "auto", self._tensors.workers, errors, self._tick, self.clipping)
        shutil.rmtree(workspace)
        for index, reason in sorted(errors.items()):
            catalog.fail(index, reason)
        good = [file for file in sorted(files) if (job.folder / job.files[file]).exists()]
        images = [job.reader.names[index] for file in good for index in catalog.members(file)]
        write_manifest(job.folder, replace(self._manifest, notes=listing_notes(images, job.packing)), sync=False)
        return [job.files[file] for file in good]

    def _tick(self, done: int) -> None:
        """Saves finished results at once. A failure waits, as the workers still use the chunk's folders."""
        if self._running and self._command.has_ended():
            try:
                self.collect()
            except (FastbinError, OSError) as error:
                self._failure = error

    def start(self, files: list[int], names: list[str]) -> None:
        if not names:
            shutil.rmtree(self._job.folder)
            return
        self._job.folder.rename(self._inputs)
        make_folder(self._outputs)
        self._tensors.write_side_files([self._job.files[file] for file in files])
        self._running = names
        self._command.start(self._inputs, self._outputs)

    def collect(self) -> None:
        """Waits for the command, keeps its results, and deletes its chunk."""
        if self._failure:
            raise self._failure
        names = self._running
        self._running = []
        if not names:
            return
        again = "finished chunks are kept, so fix that and run the same command again"
        if failure := self._command.wait():
            raise FastbinError(f"{failure} on the chunk from {names[0]} to {names[-1]}", again)
        paths = gather.written(self._outputs)
        found = results_of(names, paths)
        if lacking := [name for name in names if name not in found]:
            wrote = f"{len(paths):,} file(s), such as {paths[0].relative_to(self._outputs)}," if paths else "nothing"
            raise FastbinError(
                f"the command left {len(lacking):,} input(s), first {lacking[0]}, without a result named after it "
                f"(it wrote {wrote} to {{outputs}})",
                again,
            )
        folder = self._results.folder
        history = History(self._inputs)
        others = sorted(set(paths).difference(*found.values()))
        moved = gather.result_paths(found, self._owners)
        kept = gather.other_paths(others, self._outputs, folder, names[0])
        entries = [self._results.adopt(name, moved[name], kept if name == names[0] else {}) for name in names]
        self._results.add(entries, history.tables_of(np.arange(len(history.names))))
        for each in (self._inputs, self._outputs):
            shutil.rmtree(each)
        self.done += len(names)
        self._progress(self.done)
