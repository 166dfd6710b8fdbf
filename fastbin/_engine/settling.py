"""Ends a run: judges by what is on the disk now, removes what is stale, and writes the sidecars."""

import itertools
import logging
from typing import NamedTuple

from fastbin._engine.claiming import remove_tensors
from fastbin._engine.job import Failure, Job
from fastbin._engine.loading import check_source
from fastbin._engine.selection import Selection
from fastbin._engine.survey import Current, Survey
from fastbin._output import folder
from fastbin._output.durable import write_atomically
from fastbin._output.journal import Journal
from fastbin._output.naming import tensor_names
from fastbin._output.sidecars import Contents

_log = logging.getLogger("fastbin")


class Outcome(NamedTuple):
    lacking: list[int]
    failures: tuple[Failure, ...] = ()
    foreign: tuple[str, ...] = ()
    removed: int = 0


def settle(job: Job, selection: Selection, journal: Journal, errors: dict[int, str], sync: bool) -> Outcome:
    """Call it while the folder is held exclusively."""
    check_source(job.dataset)
    survey = Survey.of(job.folder)
    current = survey.current(job)
    if len(current.relabelled):
        journal.restate(survey.with_new_labels(job, current.relabelled))
    lacking, failures = _failures(job, selection.lacking(current.held), errors)
    current.held[lacking] = 0

    wanted = set(job.files).difference(job.files[file] for file in lacking)
    stale = sorted(survey.own.keys() - wanted)
    if selection.is_whole_job:
        remove_tensors(job, stale)
    else:
        # A shard leaves the rest of the job to its neighbours; past a limit, nobody will come.
        unchecked = set() if selection.is_shard else wanted.difference(itertools.compress(job.files, current.held))
        if left := sorted({*stale, *(unchecked & survey.on_disk.keys())}):
            _warn_about(job, left, "stale; a run without --limit and --shard mends that")
    foreign = sorted(survey.on_disk.keys() - wanted - survey.own.keys())
    if job.label_folder:
        others = set(tensor_names(job.label_folder)) - wanted - survey.own.keys()
        foreign += [f"{job.packing.label_folder}/{name}" for name in sorted(others)]
    if foreign:
        _warn_about(
            job,
            foreign,
            "not as fastbin wrote them for this job, and left alone; move them, or they will be read as input",
        )

    _write_sidecars(job, selection, current, sync)
    if not len(current.relabelled) and len(folder.sweep(job.folder)) == 1:
        journal.close()
        survey.history.compact(list(survey.own.values()))
    return Outcome(lacking, tuple(failures), tuple(foreign), len(stale) if selection.is_whole_job else 0)


def _failures(job: Job, lacking: list[int], errors: dict[int, str]) -> tuple[list[int], list[Failure]]:
    """The files that are not right, and a reason for every one."""
    per_file = job.packing.per_file
    failed_files = {index // per_file for index in errors}
    failures = [Failure(job.dataset.describe(index), errors[index]) for index in sorted(errors)]
    for file in sorted(set(lacking) - failed_files):
        reason = f"it, or {job.files[file]}, changed during the run; run the same command again"
        failures.append(Failure(job.dataset.describe(file * per_file), reason))
        _log.error("%s: %s", *failures[-1])
    return sorted(failed_files.union(lacking)), failures


def _warn_about(job: Job, names: list[str], state: str) -> None:
    listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    _log.warning("%d tensor file(s) in %s (%s) are %s", len(names), job.output, listed, state)


def _write_sidecars(job: Job, selection: Selection, current: Current, sync: bool) -> None:
    present = current.held.nonzero()[0]
    reached = int(present[-1] * job.packing.per_file + current.held[present[-1]]) if len(present) else 0
    extent = max(selection.samples, reached)
    contents = Contents(
        job.output, job.recipe, job.packing, job.dataset, job.files, current.held, current.sizes, extent
    )
    for sidecar in job.sidecars:
        write_atomically(sidecar.path, sidecar.content(contents), sync)
