"""Counts what each file has received. A whole one gets its record, and then its name."""

import collections
import contextlib
import os
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastbin._base.columns import spans
from fastbin._convert.plan import Plan
from fastbin._kernels.files import Files
from fastbin._kernels.prepared import PreparedImages
from fastbin._kernels.records import PAGE
from fastbin._loading.loader import Load
from fastbin._sinks.sink import Receipt
from fastbin._store import label_files
from fastbin._store.journal import Journal

_CACHED_LABEL_BYTES = 64 << 20  # Each label file takes a page. Past this, they leave the page cache.


class Folders(NamedTuple):
    """Descriptors."""

    workspace: int
    tensors: int
    labels: int | None


@dataclass
class Written:
    """The samples of one load that a sink took."""

    positions: list[int] = field(default_factory=list)
    extents: list[tuple[int, int]] = field(default_factory=list)  # The bytes of a row and of the tensor.
    receipt: Receipt = field(default_factory=lambda: Receipt([], []))

    def add(self, samples: PreparedImages, receipt: Receipt) -> None:
        taken = len(receipt.digests)
        self.positions += samples.positions()[:taken]
        self.extents += [each.extent for each in samples.placements[:taken]]
        self.receipt.digests.extend(receipt.digests)
        self.receipt.writes.extend(receipt.writes)


class Committer:
    def __init__(
        self, plan: Plan, partial_names: list[str], folders: Folders, journal: Journal, errors: dict[int, str]
    ) -> None:
        self._plan = plan
        self._partial_names = partial_names
        self._folders = folders
        self._journal = journal
        self._errors = errors
        self._job = plan.job
        images = len(plan.indices)
        self._stamps = np.zeros((images, 3), np.int64)
        self._sizes, self._extents = np.zeros((2, images, 2), np.int64)
        self._source_digests, self._digests = np.zeros((2, images), np.int64)
        self._missing = plan.counts.copy()
        self._counting = threading.Lock()
        self._may_differ = self._job.packing.per_file > 1 and self._job.recipe.shape is None

    def enter(self, load: Load, written: Written) -> None:
        """Waits for the writes, and commits each file that they complete."""
        for write in written.receipt.writes:
            write.result()
        stamps = np.concatenate(load.stamps)
        positions = np.array(written.positions, np.int64)
        read = slice(load.first, load.first + len(stamps))
        self._stamps[read] = stamps
        self._source_digests[read] = np.concatenate(load.digests)
        self._sizes[positions] = np.array(load.sizes[: 2 * len(positions)]).reshape(-1, 2)
        self._extents[positions] = np.array(written.extents).reshape(-1, 2)
        self._digests[positions] = written.receipt.digests
        if self._errors:
            failed = [at for at, index in enumerate(load.indices, load.first) if index in self._errors]
            positions = np.union1d(positions, np.array(failed, np.int64))
        files, counts = _runs(self._plan.files[positions])
        with self._counting:
            self._missing[files] -= counts
            files = files[self._missing[files] == 0]
        if self._errors or self._may_differ:
            files = files[[self._keep_if_whole(file) for file in files.tolist()]]
        if len(files):
            self._commit(files)

    def _keep_if_whole(self, file: int) -> bool:
        start = int(self._plan.starts[file])
        count = int(self._plan.counts[file])
        indices = self._plan.indices[start : start + count].tolist()
        if self._may_differ:
            self._note_odd_sizes([at for at, index in enumerate(indices, start) if index not in self._errors])
        if not any(index in self._errors for index in indices):
            return True
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._partial_names[file], dir_fd=self._folders.workspace)
        return False

    def _note_odd_sizes(self, positions: list[int]) -> None:
        if not positions or (self._sizes[positions] == self._sizes[positions[0]]).all():
            return
        indices = self._plan.indices[positions].tolist()
        samples = map(self._job.reader.sample, indices, self._sizes[positions].tolist())
        sizes = [sample.geometry(self._job.recipe.steps).size for sample in samples]
        usual = collections.Counter(sizes).most_common(1)[0][0]
        example = self._job.reader.names[indices[sizes.index(usual)]]
        for index, size in zip(indices, sizes, strict=True):
            if size != usual:
                self._errors[index] = (
                    f"it is {size[0]}x{size[1]}, but {example} in the same batch is {usual[0]}x{usual[1]}; "
                    "give the images one size, or use a batch size of 1"
                )

    def _commit(self, files: np.ndarray) -> None:
        plan = self._plan
        reader = self._job.reader
        folders = self._folders
        starts = plan.starts[files]
        counts = plan.counts[files]
        positions = spans(starts, counts)
        names = [plan.names[file] for file in files.tolist()]
        indices = plan.indices[positions].tolist()
        labels = [reader.labels[index] for index in indices] if reader.labels else []
        partial = Files([self._partial_names[file] for file in files.tolist()])
        final = Files(names)
        status = partial.stat(folders.workspace)
        partial.raise_first_error()
        numbers = {
            "bytes": status["size"],
            "mtimes": status["mtime"],
            "counts": counts,
            "row_bytes": self._extents[starts, 0],
            "tensor_bytes": self._extents[starts, 1],
            "stamps": self._stamps[positions],
            "sizes": self._sizes[positions],
            "source_digests": self._source_digests[positions],
            "digests": self._digests[positions],
        }
        texts = {"names": names, "sources": [reader.names[index] for index in indices], "labels": labels}
        line = self._journal.add(texts | {key: column.ravel().tolist() for key, column in numbers.items()})
        partial.move(folders.workspace, folders.tensors)
        self._journal.add_ctimes(line, final.stat(folders.tensors)["ctime"].tolist())
        if folders.labels is not None:
            label_files.write(folders.labels, folders.workspace, partial, labels, counts)
            if int(files[0]) * PAGE > _CACHED_LABEL_BYTES:
                final.evict(folders.labels)


def _runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of a sorted array, and how often each occurs."""
    counts = np.bincount(ordered - ordered[0]) if len(ordered) else ordered
    present = counts.nonzero()[0]
    return present + ordered[:1], counts[present]
