"""Compares a tensor folder with its job: which files are right as they are."""

from typing import NamedTuple

import numpy as np

from fastbin._base.columns import objects, positions
from fastbin._convert.job import Job
from fastbin._convert.recheck import tensors_agree
from fastbin._kernels.files import stat_all
from fastbin._store import label_files
from fastbin._store.changes import Evidence, changed
from fastbin._store.inventory import Inventory


class Current(NamedTuple):
    """The job's files that are right. A batch that `--limit` cut short counts, with its fewer members."""

    held: np.ndarray  # Per file, how many images it holds; 0 unless it is right.
    sizes: np.ndarray  # Per image, its width and height, if a right file holds it.
    renewals: list[dict]  # Journal lines for right files whose times or labels are no longer the recorded ones.
    same_images: bool  # Whether the source has every recorded image, unchanged and in its place.

    @classmethod
    def nothing(cls, job: Job) -> "Current":
        return cls(np.zeros(len(job.files), np.int64), np.zeros((len(job.reader.names), 2), np.int64), [], False)


def inventory_of(job: Job, running_since: int | None = None) -> Inventory:
    return Inventory(job.folder, stat_all, running_since)


def current_files(job: Job, inventory: Inventory, unread: np.ndarray | None = None) -> Current:
    """Where times have changed, the digests decide. Files marked `unread` are not read, and so are not right."""
    held, sizes, _, _ = nothing = Current.nothing(job)
    if not (inventory.records >= 0).any():
        return nothing
    history = inventory.history
    packing = job.packing
    reader = job.reader
    places = positions(job.files, inventory.places)
    records = np.where(places >= 0, inventory.records[places], -1)
    counts = history.files["counts"][records]
    fitting = (records >= 0) & (counts <= packing.member_counts(np.arange(len(held)), len(reader.names)))
    files = fitting.nonzero()[0]
    places = places[files]
    records = records[files]
    counts = counts[files]
    wanted = True if unread is None else ~unread[files]
    readable = inventory.has_digest(places) & wanted

    # By image: each one's index in the source, its row in the history, and its entry in `files`.
    images = packing.images(files, counts)
    rows = history.images_of(records)
    owners = np.arange(len(files)).repeat(counts)
    sizes[images] = history.images["sizes"][rows]
    then = Evidence.recorded(history, rows)
    now = Evidence.present(reader, images)
    labels = objects(reader.labels or [None] * len(reader.names))[images]
    stale = changed(then, now, readable[owners])
    restamped = (then.stamps != now.stamps).any(axis=1)
    # The first release's records have no digests, so only making a file's tensors again can verify it.
    sure = inventory.stamped[places] & history.trusted[records]
    sure[owners[restamped & ~inventory.has_digest(places)[owners]]] = False
    remade = ~sure & ~inventory.has_digest(places) & inventory.sized[places] & wanted
    remade[owners[then.names != now.names]] = False
    if remade.any():
        remade[remade] = list(tensors_agree(job, files[remade].tolist(), counts[remade].tolist()))
        stale[remade[owners]] = False
    same_images = len(files) == (inventory.records >= 0).sum() and not stale.any()
    # A label is no part of a lone image's tensor, so a new one needs only a new record.
    relabelled = history.images["labels"][rows] != labels
    if packing.batch_size is not None:
        stale |= relabelled

    right = inventory.sized[places]
    right[owners[stale]] = False
    unverified = right & ~sure
    right[unverified & ~remade] = False
    right[unverified & readable] = inventory.digests_agree(places[unverified & readable])
    held[files[right]] = counts[right]
    if job.label_folder:
        held[label_files.wrong(job.label_folder, job.files, reader.labels or [], packing, held)] = 0

    unverified[owners[restamped | relabelled]] = True
    renewed = unverified & right
    history.images["stamps"][rows] = now.stamps
    history.images["labels"][rows] = labels
    for column in ("mtime", "ctime"):
        history.files[f"{column}s"][records] = inventory.status[column][places]
    return Current(held, sizes, list(history.tables_of(records[renewed])), bool(same_images))
