"""`run -- COMMAND`: one portion is made while the command reads the one before."""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastbin._engine.effort import Clipping, clipped_share
from fastbin._engine.plan import Plan
from fastbin._engine.run import explaining
from fastbin._engine.workers import make_files
from fastbin._errors import FastbinError, RefusedError
from fastbin._running import gather
from fastbin._running.command import Command
from fastbin._running.results import Finished, Results
from fastbin._running.summary import Summary
from fastbin._running.task import Task
from fastbin._store.history import History
from fastbin._store.manifest import HIDDEN, write_manifest
from fastbin._store.record import listing_notes
from fastbin._system.disks import free_bytes
from fastbin._system.files import make_folder
from fastbin._text import show_bytes

_log = logging.getLogger("fastbin")
_USUAL_BUDGET = 4 * 10**9
_BLOCK = 4096
# What a portion takes beside its tensors: its folders and its manifest, and for each image a part of the journal.
_BYTES_PER_PORTION, _BYTES_PER_IMAGE = 16 * _BLOCK, 1024


def run_portions(task: Task, command: Command, max_disk: int | None) -> Summary:
    job, marks = task.job, task.fingerprints()
    results = task.results({"command": str(command)}, marks)
    pending = [file for file in task.files if job.files[file] not in results.kept]
    portions = list(_portions(task, pending, max_disk))
    task.catalog.warn()
    _warn_of_changes(task, command, results)
    with explaining(job), contextlib.ExitStack() as stack:
        stack.enter_context(results.open(set(job.files), alone=True))
        line = _Line(task, command, results, marks, Summary(str(task.folder), len(task.files), len(results.kept)))
        stack.callback(line.clear)
        line.clear()  # What a killed run left.
        for files in portions:
            names = line.make(files)
            line.collect()
            line.start(files, names)
        line.collect()
        line.summary.clipped_share = clipped_share(line.clipping)
        return task.conclude(line.summary, results)


def _warn_of_changes(task: Task, command: Command, results: Results) -> None:
    """No refusal, since mending a script is how a failed run gets going again."""
    since, ours = results.kept_since(), {os.path.realpath(sidecar.path) for sidecar in task.job.sidecars}
    for path in command.files():
        if os.path.getctime(path) > since and os.path.realpath(path) not in ours:
            _log.warning("%s is newer than the results that are kept; if it would change them, add --overwrite", path)


def _portions(task: Task, pending: list[int], max_disk: int | None) -> Iterator[list[int]]:
    """Each has whole model batches and half the budget. Files count in full, even where they will have holes."""
    per_file, catalog, free = task.job.packing.per_file, task.catalog, free_bytes(task.folder)
    if task.model_batch and task.model_batch % per_file:
        raise RefusedError(f"files of {per_file} images cannot fill a batch of {task.model_batch}; change --batch-size")
    per_batch = (task.model_batch or per_file) // per_file
    free += sum(path.lstat().st_blocks * 512 for path in task.job.folder.parent.rglob("*"))  # A killed run's.
    budget = int(min(max_disk, 0.9 * free) if max_disk else min(_USUAL_BUDGET, free / 2))
    batches = [pending[start : start + per_batch] for start in range(0, len(pending), per_batch)]
    sizes = [
        sum(-(-catalog.file_bytes(file) // _BLOCK) * _BLOCK + per_file * _BYTES_PER_IMAGE for file in batch)
        for batch in batches
    ]
    room = budget // 2 - _BYTES_PER_PORTION
    if sizes and max(sizes) > room:
        least = math.ceil(2 * (max(sizes) + _BYTES_PER_PORTION) / 1e6)
        fix = f"use --max-disk {least}M or more" if least * 1e6 < 0.9 * free else "free some space"
        raise RefusedError(
            f"two portions of one batch each need {least:,} MB, but only {show_bytes(budget)} can be used in "
            f"{task.folder}; {fix}, or use smaller batches"
        )
    portion: list[int] = []
    used = 0
    for batch, size in zip(batches, sizes, strict=True):
        if used + size > room:
            yield portion
            portion, used = [], 0
        portion += batch
        used += size
    if portion:
        yield portion


class _Line:
    """Takes portions from `making` to `inputs`, and their results from `outputs` to the result folder."""

    def __init__(self, task: Task, command: Command, results: Results, marks: dict[str, str], summary: Summary) -> None:
        self._task, self._command, self._results, self._marks, self.summary = task, command, results, marks, summary
        self._inputs = task.job.folder
        self._outputs, making = self._inputs.with_name("outputs"), self._inputs.with_name("making")
        self._job, self._manifest = replace(task.job, output=str(making)), task.catalog.manifest()
        self._owners = results.owners()
        self._running: list[str] = []
        self._failure: Exception | None = None
        self.clipping: Clipping = []

    def clear(self) -> None:
        self._command.stop()
        for _ in range(5):  # A worker that was slow to stop may add a file.
            shutil.rmtree(self._inputs.parent, ignore_errors=True)

    def make(self, files: list[int]) -> list[str]:
        """A tensor folder like any other. Returns the names of the files that had no bad image."""
        job, catalog, errors = self._job, self._task.catalog, dict[int, str]()
        workspace = job.folder / HIDDEN / "partial"
        for folder in (job.folder.parent, job.folder, workspace.parent, workspace, workspace.with_name("journal")):
            make_folder(folder)
        with contextlib.closing(job.journal()) as journal:
            plan = Plan(job, files, catalog.selection.samples)
            make_files(plan, workspace, journal, "auto", self._task.workers, errors, self._tick, self.clipping)
        shutil.rmtree(workspace)
        for index, reason in sorted(errors.items()):
            catalog.fail(index, reason)
        good = [file for file in sorted(files) if (job.folder / job.files[file]).exists()]
        images = [job.reader.names[index] for file in good for index in catalog.members(file)]
        write_manifest(job.folder, replace(self._manifest, notes=listing_notes(images, job.packing)), sync=False)
        return [job.files[file] for file in good]

    def _tick(self, done: int) -> None:
        """Saves finished results at once. A failure waits, as the workers still use the portion's folders."""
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
        self._task.write_side_files(files)
        self._running = names
        self._command.start(self._inputs, self._outputs)

    def collect(self) -> None:
        """Waits for the command, keeps its results, and deletes its portion."""
        if self._failure:
            raise self._failure
        names, self._running = self._running, []
        if not names:
            return
        again = "finished portions are kept, so mend that and run the same command again"
        if failure := self._command.wait():
            raise FastbinError(f"{failure} on the portion from {names[0]} to {names[-1]}; {again}")
        paths = gather.written(self._outputs)
        found = gather.results_of(names, paths)
        if lacking := [name for name in names if name not in found]:
            wrote = f"{len(paths):,} file(s), such as {paths[0].relative_to(self._outputs)}," if paths else "nothing"
            raise FastbinError(
                f"the command left {len(lacking):,} input(s), first {lacking[0]}, without a result named after it "
                f"(it wrote {wrote} to {{outputs}}); {again}"
            )
        folder, history = self._task.folder, History(self._inputs)
        others = sorted(set(paths).difference(*found.values()))
        sizes = gather.move_results(found, folder, self._owners)
        kept = gather.move_others(others, self._outputs, folder, names[0])
        entries = [Finished(name, self._marks[name], sizes[name], kept if name == names[0] else []) for name in names]
        self._results.add(entries, history.tables_of(np.arange(len(history.names))))
        for each in (self._inputs, self._outputs):
            shutil.rmtree(each)
        self.summary.run += len(names)
        self._task.progress(self.summary.run, self.summary.files - self.summary.kept)
