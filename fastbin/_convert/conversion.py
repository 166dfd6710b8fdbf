"""One run of a job, from top to bottom: plan, preflight, resume, workers, and the final account."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fastbin import _sinks
from fastbin._base import checks
from fastbin._base.errors import FastbinError, explained, fix_for
from fastbin._convert import preflight, space
from fastbin._convert.job import Job, Report
from fastbin._convert.outcome import Outcome, conclude
from fastbin._convert.ownership import FolderState, claim, folder_state, refuse_foreign
from fastbin._convert.plan import Plan, Selection
from fastbin._convert.resume import inventory_of
from fastbin._convert.timings import Bottleneck, Clipping, clipped_share
from fastbin._convert.workers import make_files
from fastbin._options.convert import WriteOptions
from fastbin._recipe.recipe import function_of, is_tiled, tensor_bytes
from fastbin._store import sharing
from fastbin._store.journal import Journal
from fastbin._store.manifest import Manifest, installed_libraries
from fastbin._system.disks import free_inodes
from fastbin._system.machine import require_linux, usable_cpus

_log = logging.getLogger("fastbin")
_CHECKPOINT_SECONDS = 60
_FIXES = {errno.EACCES: "make the folder writable", errno.EISDIR: "remove the folder of that name"}


class Conversion(NamedTuple):
    """What there is to do."""

    job: Job
    options: WriteOptions
    selection: Selection
    manifest: Manifest
    state: FolderState
    pending: list[int]
    needed_bytes: int
    seconds: float


def prepare(job: Job, options: WriteOptions) -> Conversion:
    """Raises every refusal and writes nothing."""
    began = time.perf_counter()
    require_linux()
    checks.choice("writer", options.writer, ("auto", *_sinks.WRITERS))
    options = replace(options, limit=job.reader.samples_in(options.limit))
    with explaining(job):
        selection = Selection(job, options)
        preflight.check_job(job, selection.samples)
        manifest = Manifest(job.recipe, job.reader.source, job.packing, options.limit, installed_libraries())
        inventory = inventory_of(job)
        state = folder_state(job, manifest, inventory, options.overwrite, selection.neighbours)
        pending = selection.lacking(state.current.held, anew=options.overwrite)
        pending = job.reader.in_reading_order(pending, job.packing.per_file)
        needed = space.needed_bytes(job, pending, selection.images_in(pending), precise=options.dry_run)
        if not options.overwrite:
            refuse_foreign(job, inventory, pending, selection.samples)
        replaced = inventory.places.keys() & map(job.files.__getitem__, pending)
        replaced |= set() if state.same_job else inventory.places.keys() & inventory.history.names
        space.check_space(job, len(pending), selection.images_in(pending), needed, replaced)
    for warning in preflight.warnings_about(job, selection.dropped):
        _log.warning("%s", warning)
    return Conversion(job, options, selection, manifest, state, pending, needed, time.perf_counter() - began)


def execute(run: Conversion) -> Report:
    progress = run.options.progress
    job = run.job
    options = run.options
    selection = run.selection
    began = time.perf_counter()
    writer = _sinks.choose(options.writer, job.folder, tensor_bytes(job.recipe), selection.samples)
    bottleneck = None
    if options.dry_run:
        return _report(run, Outcome(run.pending), writer, bottleneck, began)
    with explaining(job), contextlib.ExitStack() as stack:
        cluster = None
        if options.scheduler:
            from fastbin._convert.cluster import connect

            cluster = stack.enter_context(connect(options.scheduler, job))
        with sharing.exclusive(job.folder):
            removed = claim(job, run.manifest, run.state, options.overwrite, selection.cut)
            workspace = stack.enter_context(sharing.workspace(job.folder, selection.cut))
        journal = stack.enter_context(contextlib.closing(job.journal()))
        stack.enter_context(explaining(job))  # Again, to see a full disk before the workspace is cleared.
        journal.add_all(run.state.current.renewals)
        if selection.cut:  # Another run may have completed that batch in the meantime.
            now = folder_state(
                job, run.manifest, inventory_of(job, journal.began), options.overwrite, selection.neighbours
            )
            pending = selection.lacking(now.current.held, anew=options.overwrite)
            run = run._replace(pending=job.reader.in_reading_order(pending, job.packing.per_file))
        errors: dict[int, str] = {}
        clipping: Clipping = []
        total = selection.images_in(run.pending)
        tick = _ticker(job, errors, journal, workspace, lambda done: progress and progress(min(done, total), total))
        if run.pending and cluster:
            cluster.make_files(
                run.pending, selection.samples, replace(options, progress=None), workspace, errors, tick, clipping
            )
        elif run.pending:
            plan = Plan(job, run.pending, selection.samples)
            workers = options.workers or usable_cpus()
            writer, bottleneck = make_files(plan, workspace, journal, options.writer, workers, errors, tick, clipping)
        # Other machines trust only flushed files, and a shard's neighbours are on other machines.
        if (options.sync or options.shard) and not journal.is_empty:
            journal.flush()
        with sharing.exclusive(job.folder):
            outcome = conclude(job, selection, journal, errors)
        if options.sync:
            journal.seal()
    report = _report(run, outcome._replace(removed=removed + outcome.removed), writer, bottleneck, began)
    return replace(report, clipped_share=clipped_share(clipping))


@contextlib.contextmanager
def explaining(job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        job.reader.check()
        path = os.fspath(error.filename or "")
        path = path if "/" in path else os.path.join(job.output, path)
        cause = error.strerror or error
        fix = _FIXES.get(error.errno or 0, fix_for(error))
        if error.errno == errno.ENOSPC and free_inodes(job.folder) < space.SPARE_INODES:
            cause = "the file system has no inodes left"
            fix = "remove some files there"
        raise FastbinError(f"{path}: {cause}", f"{fix}, then run the same command again to finish the job") from None
    except MemoryError as error:
        raise FastbinError(explained(error)) from None


def _ticker(
    job: Job, errors: dict[int, str], journal: Journal, workspace: Path, progress: Callable[[int], object]
) -> Callable[[int], None]:
    """Shows progress and new errors, and flushes now and then so that a power cut costs minutes, not the run."""
    checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
    reported = 0

    def tick(done: int) -> None:
        nonlocal checkpoint, reported
        for index, reason in list(errors.copy().items())[reported:] if len(errors) > reported else ():
            _log.error("%s: %s", job.reader.describe(index), reason)
            reported += 1
        journal.note_flush()
        if time.monotonic() > checkpoint:
            checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
            sharing.show_life(workspace)
            journal.start_flush()
        progress(done)

    return tick


def _report(run: Conversion, outcome: Outcome, writer: str, bottleneck: Bottleneck | None, began: float) -> Report:
    job = run.job
    selection = run.selection
    images = selection.images_in(selection.files)
    unwritten = selection.images_in(outcome.lacking)
    converted = selection.images_in(set(run.pending).difference(outcome.lacking))
    return Report(
        output=job.output,
        images=images,
        converted=converted,
        kept=images - converted - unwritten,
        unwritten=unwritten,
        failures=outcome.failures,
        files=len(selection.files) - len(outcome.lacking),
        removed=outcome.removed,
        foreign=outcome.foreign,
        passed_over=job.reader.passed_over,
        shape=job.recipe.shape and job.packing.file_shape(job.packing.per_file, job.recipe.shape),
        dtype=job.recipe.dtype,
        writer=writer,
        needed_bytes=run.needed_bytes,
        seconds=run.seconds + time.perf_counter() - began,
        limited_by=bottleneck and bottleneck.stage,
        bytes_per_second=bottleneck.bytes_per_second if bottleneck else 0.0,
        tiled=is_tiled(job.recipe),
        function=step.name if (step := function_of(job.recipe)) else None,
    )
