"""Ends a run: judges by what is on the disk now, removes what is stale, and writes the side files."""

import itertools
import logging
import os
from typing import NamedTuple

from fastbin._convert.job import Failure, Job
from fastbin._convert.ownership import describe, remove_tensors, split_by_owner
from fastbin._convert.plan import Selection
from fastbin._convert.resume import current_files, inventory_of
from fastbin._store import sharing, side_notes
from fastbin._store.consumers import mode_warnings
from fastbin._store.journal import Journal
from fastbin._store.manifest import read_manifest
from fastbin._store.naming import tensor_names
from fastbin._store.sidecars import Contents

_log = logging.getLogger("fastbin")


class Outcome(NamedTuple):
    lacking: list[int]
    failures: tuple[Failure, ...] = ()
    foreign: tuple[str, ...] = ()
    removed: int = 0


def conclude(job: Job, selection: Selection, journal: Journal, errors: dict[int, str]) -> Outcome:
    """Call it while the folder is held exclusively."""
    job.reader.check()
    inventory = inventory_of(job, journal.began)
    current = current_files(job, inventory, selection.neighbours)
    journal.add_all(current.renewals)
    lacking, failures = _failures(job, selection.lacking(current.held), errors)
    current.held[lacking] = 0

    # Whatever is neither right nor a neighbouring shard's to make right would be misread.
    unwanted = inventory.places.keys() - itertools.compress(job.files, (current.held > 0) | selection.neighbours)
    recorded = sorted(name for name in unwanted if inventory.records[inventory.places[name]] >= 0)
    stale, altered = split_by_owner(inventory, recorded)
    remove_tensors(job, stale)
    for name in altered:
        reason = "it was changed after fastbin wrote it, and is outdated, but would be read as input; move it away"
        failures.append(Failure(os.path.join(job.output, name), reason))
        _log.error("%s: %s", *failures[-1])
    foreign = sorted(unwanted.difference(recorded))
    if job.label_folder:
        others = set(tensor_names(job.label_folder)) - inventory.places.keys() - set(job.files)
        foreign += [f"{job.packing.label_folder}/{name}" for name in sorted(others)]
    _warn(job, foreign)

    if manifest := read_manifest(job.folder):
        describe(job, manifest, manifest, current.held)
    contents = Contents(
        job.output, job.recipe, job.packing, job.reader, job.files, current.held, current.sizes, selection.samples
    )
    for sidecar in job.sidecars:
        sidecar.write(contents)
    written = {sidecar.path.resolve() for sidecar in job.sidecars}
    for path, note in side_notes.noted(manifest, job.folder) if manifest else ():
        if path not in written and os.access(path, os.R_OK) and (problem := side_notes.staleness(path, note, contents)):
            _log.warning("%s is left from an earlier run: %s, or delete it", path, problem)
    if not current.renewals and len(sharing.sweep(job.folder)) == 1:
        journal.close()
        inventory.history.compact(inventory.records[inventory.records >= 0])
    return Outcome(lacking, tuple(failures), tuple(foreign), len(stale))


def _failures(job: Job, lacking: list[int], errors: dict[int, str]) -> tuple[list[int], list[Failure]]:
    """The files that are not right, and a reason for every one."""
    per_file = job.packing.per_file
    failed_files = {index // per_file for index in errors}
    failures = [Failure(job.reader.describe(index), errors[index]) for index in sorted(errors)]
    for file in sorted(set(lacking) - failed_files):
        reason = f"it, or {job.files[file]}, changed during the run; run the same command again"
        failures.append(Failure(job.reader.describe(file * per_file), reason))
        _log.error("%s: %s", *failures[-1])
    return sorted(failed_files.union(lacking)), failures


def _warn(job: Job, foreign: list[str]) -> None:
    if foreign:
        _log.warning(
            "%d tensor file(s) in %s (%s) were not written by fastbin; move them, or they will be read as input",
            *(len(foreign), job.output, ", ".join(foreign[:3]) + (", ..." if len(foreign) > 3 else "")),
        )
    for warning in mode_warnings(job.folder, job.files):
        _log.warning("%s", warning)
