"""Decides whether a folder may be a job's, and makes it so."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastbin._base.columns import positions
from fastbin._base.errors import RefusedError
from fastbin._convert.job import Job
from fastbin._convert.recheck import tensors_agree
from fastbin._convert.resume import Current, current_files, inventory_of
from fastbin._store import label_files, sharing, side_notes
from fastbin._store.inventory import Inventory
from fastbin._store.manifest import DamagedManifestError, Manifest, read_manifest, write_manifest
from fastbin._store.naming import tensor_names
from fastbin._store.recorded import listing_notes
from fastbin._system.files import is_stream, make_folder
from fastbin._system.guard import OutputFile


class FolderState(NamedTuple):
    """What a folder is to a job."""

    earlier: Manifest | None
    same_job: bool
    current: Current


def folder_state(
    job: Job, manifest: Manifest, inventory: Inventory, overwrite: bool, unread: np.ndarray
) -> FolderState:
    """Refuses a folder with another job's tensors, unless they are to be overwritten."""
    protect = bool(inventory.names) and not overwrite
    try:
        earlier = read_manifest(job.folder)
    except DamagedManifestError:
        if protect:
            raise
        earlier = None
    if earlier is None:
        if protect and (left := set(inventory.recorded()).difference(job.files)):
            raise RefusedError(
                f"{job.output} has lost its manifest, and holds {len(left):,} tensor(s) of a different job, such as "
                f"{min(left)}",
                "Choose another folder, or add --overwrite to replace them",
            )
        return FolderState(None, False, Current.nothing(job))
    differences = earlier.differences(manifest)
    moved = _place(earlier) != _place(manifest)
    if not differences and not (moved and overwrite):
        current = current_files(job, inventory, np.ones_like(unread) if overwrite else None if moved else unread)
        if current.same_images or not moved:
            return FolderState(earlier, True, current)
    if moved:
        differences.insert(0, f"the source was {_place(earlier)} and is now {_place(manifest)}")
    if protect:
        raise RefusedError(
            f"{job.output} holds the tensors of a different job: {'; '.join(differences)}",
            "Choose another folder, or add --overwrite to replace them",
        )
    return FolderState(earlier, False, Current.nothing(job))


def _place(manifest: Manifest) -> str:
    return " ".join(filter(None, (manifest.source.path, manifest.source.detail)))


def claim(job: Job, manifest: Manifest, state: FolderState, overwrite: bool, cut: int) -> int:
    """Call it while the folder is held exclusively. Returns how many tensors of another job it removed."""
    others = sharing.sweep(job.folder)
    removed = 0
    try:
        earlier = read_manifest(job.folder)
    except DamagedManifestError:
        earlier = None
    same_job = state.same_job
    if earlier != state.earlier:  # Another run has come since the folder was looked at.
        same_job = earlier is not None and not earlier.differences(manifest) and _place(earlier) == _place(manifest)
    if same_job and others and set(others) != {cut}:
        raise RefusedError(
            f"another run is writing to {job.output} with a different --limit, and the two would give one batch "
            "different images",
            "wait for it, or use a limit that is a multiple of the batch size",
        )
    if earlier and same_job:
        limit = earlier.limit and manifest.limit and max(earlier.limit, manifest.limit)
        manifest = replace(manifest, limit=limit, notes=earlier.notes)
    elif others and earlier:
        raise RefusedError(f"a different job is writing to {job.output}", "wait for it, or choose another folder")
    elif not others:
        removed = _clear(job, manifest, earlier, overwrite)
        if removed:  # Another tool's results may still be those of the removed tensors.
            manifest = replace(manifest, notes=manifest.notes | {"overwritten": True})
    describe(job, manifest, earlier, state.current.held)
    if job.label_folder:
        make_folder(job.label_folder)
    return removed


def _clear(job: Job, manifest: Manifest, earlier: Manifest | None, overwrite: bool) -> int:
    inventory = inventory_of(job)
    # Asked again, because another job may have come since.
    folder_state(job, manifest, inventory, overwrite, np.ones(len(job.files), bool))
    recorded = inventory.recorded()
    replaced = set(job.files).intersection(recorded)
    ours, altered = split_by_owner(inventory, [name for name in recorded if name not in replaced])
    if altered:
        raise RefusedError(
            f"{os.path.join(job.output, altered[0])} was changed after fastbin wrote it, so it is not deleted, "
            "but it would be read as input",
            f"move it out of the folder ({len(altered):,} such file(s))",
        )
    remove_tensors(job, [*ours, *replaced])
    inventory.history.erase()
    for sidecar in job.sidecars if earlier else ():
        if not is_stream(sidecar.path):  # It describes the other job, and an interrupt would leave it so.
            sidecar.path.resolve().unlink(missing_ok=True)
    return len(ours) + len(replaced)


def describe(job: Job, manifest: Manifest, earlier: Manifest | None, held: np.ndarray) -> None:
    if (manifest := described(job, manifest, held)) != earlier:
        # A sync can wait seconds for other files' data, so it is kept for replacing a manifest.
        write_manifest(job.folder, manifest, sync=earlier is not None)


def described(job: Job, manifest: Manifest, held: np.ndarray) -> Manifest:
    """With notes on all that the whole folder holds, so that readers can tell what it lacks."""
    samples = min(len(job.reader.names), manifest.limit or len(job.reader.names))
    files = np.arange(job.packing.file_count(samples))
    counts = held.copy()
    counts[files] = np.maximum(counts[files], job.packing.member_counts(files, samples))
    names = job.reader.names
    if counts.sum() < len(names):
        names = [names[index] for index in job.packing.images(np.arange(len(counts)), counts).tolist()]
    sides = side_notes.renewed(manifest, job.folder, job.output, job.sidecars)
    classes = {"classes": len(job.reader.classes)} if job.reader.classes else {}
    kept = {"overwritten": True} if manifest.notes.get("overwritten") else {}
    return replace(manifest, notes=listing_notes(names, job.packing) | classes | kept | {"side_files": sides})


def split_by_owner(inventory: Inventory, recorded: list[str]) -> tuple[list[str], list[str]]:
    """Those that are as fastbin wrote them, and those that something has changed since."""
    ours = inventory.are_ours(positions(recorded, inventory.places)).tolist()
    pairs = list(zip(recorded, ours, strict=True))
    return [name for name, own in pairs if own], [name for name, own in pairs if not own]


def remove_tensors(job: Job, names: list[str]) -> None:
    for name in names:
        # The label first: only the tensor's record shows that both are fastbin's.
        for place in filter(None, (job.label_folder, job.folder)):
            (place / name).unlink(missing_ok=True)


def refuse_foreign(job: Job, inventory: Inventory, pending: list[int], samples: int) -> None:
    """A file that no record shows to be fastbin's is replaced only if it holds nothing but the job's own bytes."""
    places = positions([job.files[file] for file in pending], inventory.places)
    unrecorded = [
        file for file, at in zip(pending, places.tolist(), strict=True) if at >= 0 and inventory.records[at] < 0
    ]
    unrecorded = [file for file in unrecorded if (job.folder / job.files[file]).is_file()]
    counts = job.packing.member_counts(np.array(unrecorded, np.int64), samples).tolist()
    checked = zip(unrecorded, tensors_agree(job, unrecorded, counts, damaged=True) if unrecorded else (), strict=True)
    foreign = next((job.folder / job.files[file] for file, agrees in checked if not agrees), None)
    if job.label_folder and not foreign:
        known = set(inventory.history.names)
        there = set(tensor_names(job.label_folder)) - known
        held = np.zeros(len(job.files), np.int64)
        files = np.array([file for file in pending if job.files[file] in there], np.int64)
        held[files] = job.packing.member_counts(files, samples)
        wrong = label_files.wrong(job.label_folder, job.files, job.reader.labels or [], job.packing, held)
        paths = (job.label_folder / job.files[file] for file in wrong)
        foreign = next((path for path in paths if not OutputFile(path, "labels").is_own()), None)
    if foreign:
        raise RefusedError(
            f"{foreign} was not written by fastbin, and differs from the file that would replace it",
            "choose another folder, or add --overwrite to replace such files",
        )
