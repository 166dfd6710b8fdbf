"""What a job's files would be, and their record, told from the images' headers and without making them."""

import logging
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastbin._base.columns import objects
from fastbin._base.errors import ImageError
from fastbin._convert import preflight
from fastbin._convert.job import Failure, Job
from fastbin._convert.ownership import described
from fastbin._convert.plan import Selection
from fastbin._loading.loaders import recorded_size
from fastbin._options.convert import WriteOptions
from fastbin._recipe.recipe import spec_of, tensor_bytes
from fastbin._sources.sample import Sample
from fastbin._steps.geometry import fixed_size
from fastbin._steps.spec import Size
from fastbin._store.changes import Evidence, changed
from fastbin._store.manifest import Manifest, installed_libraries
from fastbin._store.naming import header_bytes
from fastbin._store.sidecars import Contents
from fastbin._system.machine import require_linux

_log = logging.getLogger("fastbin")
CHANGED = "it changed while it was in use; run the same command again"


class Catalog:
    """An image is looked at when it first matters, and must then stay as it was. Used from many threads."""

    def __init__(self, job: Job, limit: int | None) -> None:
        limit = job.reader.samples_in(limit)
        self.job = job
        self._limit = limit
        self.selection = Selection(job, WriteOptions(limit=limit))
        require_linux()
        preflight.check_job(job, self.selection.samples)
        self.errors: dict[int, str] = {}  # By image.
        self._spec = spec_of(job.recipe)
        self._fixed = fixed_size(job.recipe.steps)
        self._tensor_bytes = tensor_bytes(job.recipe)
        self._shape = job.recipe.shape
        self._sizes = np.zeros((len(job.reader.names), 2), np.int64)
        self._stamps = np.zeros((len(job.reader.names), 3), np.int64)
        #: Of the content of each image that has been loaded.
        self.digests = np.zeros(len(job.reader.names), np.int64)
        self._lock = threading.Lock()

    def warn(self) -> None:
        for warning in preflight.warnings_about(self.job, self.selection.dropped):
            _log.warning("%s", warning)

    def members(self, file: int) -> range:
        return self.job.packing.members(file, self.selection.samples)

    def is_bad(self, file: int) -> bool:
        """As far as is known."""
        return bool(self.errors) and any(index in self.errors for index in self.members(file))

    def fail(self, index: int, reason: str) -> None:
        with self._lock:
            if index not in self.errors:
                self.errors[index] = reason
                _log.error("%s: %s", self.job.reader.describe(index), reason)

    def failures(self) -> tuple[Failure, ...]:
        return tuple(Failure(self.job.reader.describe(at), why) for at, why in sorted(self.errors.items()))

    def note(self, indices: Sequence[int], stamps: np.ndarray, sizes: np.ndarray) -> None:
        """Keeps what is seen of images first, and fails those that are later seen to be different."""
        with self._lock:
            new = self._sizes[indices, 0] == 0
            self._stamps[np.array(indices)[new]] = stamps[new]
            self._sizes[np.array(indices)[new]] = sizes[new]
            same = (self._stamps[indices, :2] == stamps[:, :2]) & (self._sizes[indices] == sizes)
        for place in (~same.all(axis=1)).nonzero()[0]:
            self.fail(indices[place], CHANGED)

    def check_unchanged(self, file: int) -> None:
        """Raises ImageError unless the images of a file that has been made are still as they were."""
        indices = np.array(self.members(file))
        names = objects([self.job.reader.names[index] for index in indices.tolist()])
        then = Evidence(names, self._stamps[indices], self.digests[indices].__getitem__)
        now = Evidence(names, self.job.reader.stamps(indices.tolist()), lambda at: self._present_digests(indices[at]))
        for index in indices[changed(then, now)].tolist():
            self.fail(index, CHANGED)
        if self.is_bad(file):
            raise ImageError(CHANGED)

    def _present_digests(self, indices: np.ndarray) -> np.ndarray:
        return self.job.reader.digests(indices.tolist())

    def measure(self, indices: Iterable[int]) -> None:
        unknown = [index for index in indices if not self._sizes[index, 0] and index not in self.errors]
        if not unknown:
            return
        stamps = self.job.reader.stamps(unknown)
        sizes = np.zeros((len(unknown), 2), np.int64)
        for place, index in enumerate(unknown):
            try:
                size = recorded_size(self.job.reader, self.job.recipe, index)
                self.job.reader.sample(index, size).geometry(self.job.recipe.steps)
                sizes[place] = size
            except ImageError as error:
                self.fail(index, str(error))
        if (good := sizes[:, 0] > 0).any():
            self.note(np.array(unknown)[good].tolist(), stamps[good], sizes[good])

    def _tensor_size(self, file: int) -> Size:
        """Where the image decides it, a bad one gets a single pixel. Its file never opens."""
        index = self.members(file).start
        self.measure([index])
        size = self._sizes[index].tolist()
        return self.job.reader.sample(index, size).geometry(self.job.recipe.steps).size if size[0] else (1, 1)

    def samples(self, file: int) -> list[Sample]:
        """With the sizes that are known so far."""
        sizes = self._sizes[self.members(file)].tolist()
        return [
            self.job.reader.sample(at, size if size[0] else None)
            for at, size in zip(self.members(file), sizes, strict=True)
        ]

    def shape(self, file: int) -> tuple[int, ...]:
        """With the number of slots first, even if the job has no batches."""
        slots = self.job.packing.slots(len(self.members(file)))
        return (slots, *(self._shape or self._spec.shape(self._tensor_size(file))))

    def file_bytes(self, file: int) -> int:
        slots = self.job.packing.slots(len(self.members(file)))
        each = self._tensor_bytes or self._spec.nbytes(self._tensor_size(file))
        return header_bytes(self.job.packing.format) + slots * each

    def table(self, files: Sequence[int], mtime: int = 0) -> dict[str, Any]:
        """A journal line without the tensors' digests. It has bad files too, so that readers reach them and fail."""
        reader = self.job.reader
        indices = [index for file in files for index in self.members(file)]
        self.measure(indices)
        return {
            "names": [self.job.files[file] for file in files],
            "bytes": [self.file_bytes(file) for file in files],
            "mtimes": [mtime] * len(files),
            "counts": [len(self.members(file)) for file in files],
            "sources": [reader.names[index] for index in indices],
            "labels": [reader.labels[index] for index in indices] if reader.labels else [],
            "stamps": self._stamps[indices].ravel().tolist(),
            "source_digests": self.digests[indices].tolist(),
            "sizes": np.where(self._sizes[indices], self._sizes[indices], self._fixed or 1).ravel().tolist(),
        }

    def contents(self, files: Sequence[int], folder: str) -> Contents:
        """For side files, of a folder with those of these files that are not known to be bad."""
        job = self.job
        kinds = {sidecar.kind for sidecar in self.job.sidecars}
        if "geometry" in kinds or ("info" in kinds and not self._fixed):
            self.measure(index for file in files for index in self.members(file))
        held = np.zeros(len(job.files), np.int64)
        good = np.array([f for f in files if not self.is_bad(f)], np.int64)
        held[good] = job.packing.member_counts(good, self.selection.samples)
        return Contents(
            folder, job.recipe, job.packing, job.reader, job.files, held, self._sizes, self.selection.samples
        )

    def manifest(self) -> Manifest:
        job = self.job
        bare = Manifest(job.recipe, job.reader.source, job.packing, self._limit, installed_libraries())
        return described(job, bare, np.zeros(len(job.files), np.int64))
