"""One run of a job, from the refusals to the report."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fastbin._engine import space
from fastbin._engine.job import Failure, Job, Options, Progress, Report
from fastbin._engine.loading import check_source
from fastbin._engine.producing import Production
from fastbin._engine.refusals import check_job, warnings_about
from fastbin._engine.resources import usable_cpus
from fastbin._engine.survey import Survey, relabelled, tensor_names
from fastbin._errors import FastbinError, RefusedError
from fastbin._output import folder, writers
from fastbin._output.durable import Flush, write_atomically
from fastbin._output.journal import Journal, Record
from fastbin._output.manifest import (
    DamagedManifestError,
    Manifest,
    installed_libraries,
    read_manifest,
    write_manifest,
)
from fastbin._output.sidecars import Contents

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
        if job.dataset.pixels is None:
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
        self._job, self._options = job, options
        self._samples = min(len(job.dataset.names), options.limit or len(job.dataset.names))
        self._whole_job = options.limit is None and options.shard is None
        self._manifest = Manifest(job.recipe, job.dataset.source, job.packing, options.limit, installed_libraries())
        self._removed = 0
        with _explaining(job):
            check_job(job)
            first, step = options.shard or (0, 1)
            self._selected = range(first, job.packing.file_count(self._samples), step)
            self._method = writers.choose(options.writer, job.folder)
            self._assess()
        for warning in warnings_about(job):
            _log.warning("%s", warning)

    def _images_in(self, files: Iterable[int]) -> int:
        per_file = self._job.packing.per_file
        return sum(min(per_file, self._samples - file * per_file) for file in files)

    def _lacking(self, current: dict[int, Record]) -> list[int]:
        per_file = self._job.packing.per_file
        return [
            file
            for file in self._selected
            if file not in current or len(current[file].sources) < min(per_file, self._samples - file * per_file)
        ]

    def _assess(self) -> None:
        job = self._job
        survey = Survey.of(job.folder)
        _, same_job = self._earlier_job(bool(survey.own))
        self._pending = self._lacking(survey.current(job) if same_job and not self._options.overwrite else {})
        self._needed = space.needed_bytes(job, self._pending, self._images_in(self._pending), self._options.dry_run)
        replaced = {job.files[file] for file in self._pending} | (set() if same_job else set(survey.own))
        space.check_space(job, self._needed, [name for name in replaced if name in survey.on_disk])

    def _earlier_job(self, has_tensors: bool) -> tuple[Manifest | None, bool]:
        """The folder's manifest, and whether it is this job's."""
        try:
            earlier = read_manifest(self._job.folder)
        except DamagedManifestError:
            if has_tensors and not self._options.overwrite:
                raise
            return None, False
        differences = earlier.differences(self._manifest) if earlier else []
        if differences and has_tensors and not self._options.overwrite:
            raise RefusedError(
                f"{self._job.output} holds the tensors of a different job: {'; '.join(differences)}. "
                "Choose another folder, or add --overwrite to replace them"
            )
        return earlier, earlier is not None and not differences

    def run(self, progress: Progress | None = None) -> Report:
        job, options = self._job, self._options
        if options.dry_run:
            return self._report(self._pending, (), (), converted=0)
        with _explaining(job), contextlib.ExitStack() as stack:
            cluster = None
            if options.scheduler:
                from fastbin._engine.cluster import connect

                cluster = stack.enter_context(connect(options.scheduler, job))
            with folder.exclusive(job.folder):
                self._claim()
                workspace = stack.enter_context(folder.workspace(job.folder))
            journal = stack.enter_context(contextlib.closing(Journal(job.folder)))
            errors: dict[int, str] = {}
            if self._pending:
                tick = _ticker(journal, workspace, self._images_in(self._pending), progress)
                if cluster:
                    cluster.produce(self._pending, self._samples, options, workspace, errors, tick)
                else:
                    self._produce(journal, workspace, errors, tick)
            # Other machines trust only flushed files, and a shard's neighbours are on other machines.
            if options.sync or options.shard:
                journal.flush()
            with folder.exclusive(job.folder):
                report = self._settle(journal, errors)
            if options.sync:
                Flush(job.folder).wait()
            return report

    def _claim(self) -> None:
        """Makes the folder this job's."""
        job, others = self._job, folder.sweep(self._job.folder)
        earlier, same_job = self._earlier_job(has_tensors=False)
        manifest = self._manifest
        if earlier and same_job:
            both_limited = earlier.limit and manifest.limit
            manifest = replace(manifest, limit=max(earlier.limit or 0, manifest.limit or 0) if both_limited else None)
        elif others:
            raise RefusedError(f"a different job is writing to {job.output}; wait for it, or choose another folder")
        else:
            survey = Survey.of(job.folder)
            self._earlier_job(bool(survey.own))  # It may have arrived since the assessment.
            if earlier or self._options.overwrite:
                self._remove(list(survey.own), earlier.packing.label_folder if earlier else "")
            survey.history.erase()
        if manifest != earlier:
            write_manifest(job.folder, manifest)
        if job.label_folder:
            folder.make_folder(job.label_folder)

    def _remove(self, names: list[str], label_folder: str) -> None:
        for name in names:
            if label_folder and label_folder == self._job.packing.label_folder and self._job.label_folder:
                (self._job.label_folder / name).unlink(missing_ok=True)
            (self._job.folder / name).unlink(missing_ok=True)
        self._removed += len(names)

    def _produce(self, journal: Journal, workspace: Path, errors: dict[int, str], tick: Callable[[int], None]) -> None:
        production = Production(self._job, self._pending, self._samples, self._method, journal)
        reported: set[int] = set()

        def report() -> None:
            errors.update(production.errors.copy())
            for index in sorted(errors.keys() - reported):
                _log.error("%s: %s", self._job.dataset.describe(index), errors[index])
                reported.add(index)
            tick(production.done)

        production.run(workspace, self._options.workers or usable_cpus(), report)
        report()

    def _settle(self, journal: Journal, errors: dict[int, str]) -> Report:
        """Judges by what is on the disk now, removes what is stale and writes the sidecars."""
        job, per_file = self._job, self._job.packing.per_file
        if job.dataset.pixels is None:
            check_source(job.dataset)
        survey = Survey.of(job.folder)
        current = survey.current(job)
        if changed := relabelled(job, current):
            journal.restate(list(changed.values()))
            current |= changed
        failed_files = {index // per_file for index in errors}
        lacking = sorted(failed_files.union(self._lacking(current)))
        failures = [Failure(job.dataset.describe(index), errors[index]) for index in sorted(errors)]
        for file in (file for file in lacking if file not in failed_files):
            reason = f"it, or {job.files[file]}, changed during the run; run the same command again"
            failures.append(Failure(job.dataset.describe(file * per_file), reason))
            _log.error("%s: %s", *failures[-1])
        for file in lacking:
            current.pop(file, None)

        planned = set(job.files)
        stale = [name for name in survey.own if name not in planned]
        stale += [job.files[file] for file in lacking if job.files[file] in survey.own]
        if self._whole_job:
            self._remove(stale, job.packing.label_folder)
        elif stale:
            _log.warning("%s stale; a run without --limit and --shard removes them", _some(job.output, stale))
        unknown = survey.on_disk.keys() - survey.own.keys()
        foreign = sorted(unknown - (planned - {job.files[file] for file in lacking}))
        if job.label_folder:
            foreign += [f"{job.packing.label_folder}/{n}" for n in tensor_names(job.label_folder) if n not in planned]
        if foreign:
            _log.warning(
                "%s not this job's and left alone; move them, or they will be read as input",
                _some(job.output, foreign),
            )

        last = max(current, default=None)
        extent = max(self._samples, 0 if last is None else last * per_file + len(current[last].sources))
        present = [current[file] for file in sorted(current)] if job.sidecars else []
        contents = Contents(job.output, job.recipe, job.packing, job.dataset, present, extent)
        for sidecar in job.sidecars:
            write_atomically(sidecar.path, sidecar.content(contents), self._options.sync)
        if not changed and folder.sweep(job.folder) == 1:
            journal.close()
            survey.history.compact(list(survey.own.values()))
        converted = self._images_in(set(self._pending).difference(lacking))
        return self._report(lacking, failures, foreign, converted)

    def _report(
        self, lacking: list[int], failures: Iterable[Failure], foreign: Iterable[str], converted: int
    ) -> Report:
        job, images, unwritten = self._job, self._images_in(self._selected), self._images_in(lacking)
        if not self._options.dry_run and (
            dropped := self._samples - self._images_in(range(job.packing.file_count(self._samples)))
        ):
            _log.warning("the last %d image(s) fill no batch and were dropped, as asked", dropped)
        return Report(
            output=job.output,
            images=images,
            converted=converted,
            kept=images - converted - unwritten,
            unwritten=unwritten,
            failures=tuple(failures),
            files=len(self._selected) - len(lacking),
            removed=self._removed,
            foreign=tuple(foreign),
            passed_over=job.dataset.passed_over,
            shape=job.recipe.shape and job.packing.file_shape(job.packing.per_file, job.recipe.shape),
            dtype=job.recipe.dtype,
            writer="mmap" if self._method.mapped else "write",
            needed_bytes=self._needed,
            seconds=time.perf_counter() - self._started,
        )


def _some(place: str, names: list[str]) -> str:
    listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return f"{len(names)} tensor file(s) in {place} ({listed}) are"


def _ticker(journal: Journal, workspace: Path, total: int, progress: Progress | None) -> Callable[[int], None]:
    """Shows progress, and flushes now and then so that a power cut costs minutes, not the whole run."""
    checkpoint = time.monotonic() + _CHECKPOINT_SECONDS

    def tick(done: int) -> None:
        nonlocal checkpoint
        journal.note_flush()
        if time.monotonic() > checkpoint:
            checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
            folder.show_life(workspace)
            journal.start_flush()
        if progress:
            progress(done, total)

    return tick
