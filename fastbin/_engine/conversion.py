"""One run of a job, from the refusals to the report."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fastbin._engine import space
from fastbin._engine.claiming import claim, earlier_job
from fastbin._engine.job import Job, Options, Progress, Report
from fastbin._engine.loading import check_source
from fastbin._engine.producing import Production
from fastbin._engine.refusals import check_job, warnings_about
from fastbin._engine.resources import usable_cpus
from fastbin._engine.selection import Selection
from fastbin._engine.settling import Outcome, settle
from fastbin._engine.survey import Current, Survey
from fastbin._errors import FastbinError
from fastbin._output import folder, writers
from fastbin._output.durable import Flush
from fastbin._output.journal import Journal
from fastbin._output.manifest import Manifest, installed_libraries

_log = logging.getLogger("fastbin")
_CHECKPOINT_SECONDS = 60
_FIXES = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some of your quota",
    errno.EFBIG: "raise the file size limit (ulimit -f) or use smaller batches",
    errno.EROFS: "make the folder writable",
    errno.EACCES: "make the folder writable",
    errno.EMFILE: "raise the limit on open files (ulimit -n) or use fewer workers",
    errno.EISDIR: "remove the folder of that name",
}


@contextlib.contextmanager
def _explaining(job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        check_source(job.dataset)
        path = os.fspath(error.filename or "")
        path = path if "/" in path else os.path.join(job.output, path)
        fix = _FIXES.get(error.errno or 0, "mend that")
        raise FastbinError(
            f"{path}: {error.strerror or error}; {fix}, then run the same command again to finish the job"
        ) from None
    except MemoryError:
        raise FastbinError("out of memory; run again with fewer --workers or a lower FASTBIN_MEMORY_MB") from None


class Conversion:
    """Creating one raises every refusal and writes nothing."""

    def __init__(self, job: Job, options: Options) -> None:
        self._started = time.perf_counter()
        self._job, self._options, self._selection = job, options, Selection(job, options)
        self._manifest = Manifest(job.recipe, job.dataset.source, job.packing, options.limit, installed_libraries())
        with _explaining(job):
            check_job(job, self._selection.samples)
            self._assess()
        self._method = writers.choose(options.writer, job.folder)
        for warning in warnings_about(job):
            _log.warning("%s", warning)
        if self._selection.dropped:
            _log.warning("the last %d image(s) fill no batch and are dropped, as asked", self._selection.dropped)
        self._assessing = time.perf_counter() - self._started

    def _assess(self) -> None:
        job, options, survey = self._job, self._options, Survey.of(self._job.folder)
        _, same_job = earlier_job(job, self._manifest, protect=bool(survey.on_disk) and not options.overwrite)
        current = survey.current(job) if same_job else Current.nothing(job)
        self._pending = self._selection.lacking(current.held, anew=options.overwrite)
        self._images = self._selection.images_in(self._pending)
        self._needed = space.needed_bytes(job, self._pending, self._images, precise=options.dry_run)
        replaced = survey.on_disk.keys() & map(job.files.__getitem__, self._pending)
        space.check_space(job, self._images, self._needed, replaced if same_job else replaced | survey.own.keys())

    def run(self, progress: Progress | None = None) -> Report:
        job, options = self._job, self._options
        self._started = time.perf_counter()
        if options.dry_run:
            return self._report(Outcome(self._pending), 0)
        with _explaining(job), contextlib.ExitStack() as stack:
            cluster = None
            if options.scheduler:
                from fastbin._engine.cluster import connect

                cluster = stack.enter_context(connect(options.scheduler, job))
            with folder.exclusive(job.folder):
                removed = claim(job, self._manifest, options.overwrite, self._selection.cut)
                workspace = stack.enter_context(folder.workspace(job.folder, self._selection.cut))
            if self._selection.cut:
                self._assess()  # Another run may have completed that batch in the meantime.
            journal = stack.enter_context(contextlib.closing(Journal(job.folder)))
            errors: dict[int, str] = {}
            tick = _ticker(job, errors, journal, workspace, lambda done: progress and progress(done, self._images))
            if self._pending and cluster:
                cluster.produce(self._pending, self._selection.samples, options, workspace, errors, tick)
            elif self._pending:
                production = Production(job, self._pending, self._selection.samples, self._method, journal, errors)
                production.run(workspace, options.workers or usable_cpus(), tick)
            # Other machines trust only flushed files, and a shard's neighbours are on other machines.
            if options.sync or options.shard:
                journal.flush()
            with folder.exclusive(job.folder):
                outcome = settle(job, self._selection, journal, errors, options.sync)
            if options.sync:
                Flush(job.folder).wait()
        return self._report(outcome, removed)

    def _report(self, outcome: Outcome, removed: int) -> Report:
        job, selection = self._job, self._selection
        images, unwritten = selection.images_in(selection.files), selection.images_in(outcome.lacking)
        converted = selection.images_in(set(self._pending).difference(outcome.lacking))
        return Report(
            output=job.output,
            images=images,
            converted=converted,
            kept=images - converted - unwritten,
            unwritten=unwritten,
            failures=outcome.failures,
            files=len(selection.files) - len(outcome.lacking),
            removed=removed + outcome.removed,
            foreign=outcome.foreign,
            passed_over=job.dataset.passed_over,
            shape=job.recipe.shape and job.packing.file_shape(job.packing.per_file, job.recipe.shape),
            dtype=job.recipe.dtype,
            writer="mmap" if self._method.mapped else "write",
            needed_bytes=self._needed,
            seconds=self._assessing + time.perf_counter() - self._started,
        )


def _ticker(
    job: Job, errors: dict[int, str], journal: Journal, workspace: Path, progress: Callable[[int], object]
) -> Callable[[int], None]:
    """Shows progress and new errors, and flushes now and then so that a power cut costs minutes, not the run."""
    checkpoint, reported = time.monotonic() + _CHECKPOINT_SECONDS, 0

    def tick(done: int) -> None:
        nonlocal checkpoint, reported
        for index, reason in list(errors.copy().items())[reported:] if len(errors) > reported else ():
            _log.error("%s: %s", job.dataset.describe(index), reason)
            reported += 1
        journal.note_flush()
        if time.monotonic() > checkpoint:
            checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
            folder.show_life(workspace)
            journal.start_flush()
        progress(done)

    return tick
