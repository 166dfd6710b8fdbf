"""A job as a tensor folder that is never stored."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.errors import FastbinError, ImageError
from fastbin._convert.job import Job
from fastbin._options.convert import WorkOptions
from fastbin._serving.cache import TensorCache
from fastbin._serving.catalog import Catalog
from fastbin._store.changes import Evidence, changed
from fastbin._store.history import History
from fastbin._store.manifest import Manifest
from fastbin._store.naming import header_bytes
from fastbin._store.tensors import TensorFile, TensorFolder, fingerprint
from fastbin._system.files import write_atomically
from fastbin._system.machine import usable_cpus


class OnDemandFolder(TensorFolder):
    """`names` are in the order in which the source is read."""

    manifest: Manifest

    def __init__(self, job: Job, options: WorkOptions) -> None:
        self.job = job
        self.catalog = Catalog(job, options.limit)
        self.workers = options.workers or usable_cpus()
        self.path = Path()
        self.manifest = self.catalog.manifest()
        files = job.reader.in_reading_order(list(self.catalog.selection.files), job.packing.per_file)
        #: Each file's number in the job.
        self.numbers = {job.files[file]: file for file in files}
        self.names = list(self.numbers)
        #: Of the values that `read` has quantised.
        self.clipped_share: float | None = None

    def file(self, name: str) -> TensorFile:
        number = self.numbers[name]
        shape = self.catalog.shape(number)
        return TensorFile(name, self.catalog.samples(number), shape, self.job.recipe.dtype)

    def checked_names(self, limit: int | None, partial: bool) -> list[str]:
        """Without the files whose shape a bad image leaves open."""
        for number in self.numbers.values():
            self.catalog.shape(number)
        names = [name for name, number in self.numbers.items() if not self.catalog.is_bad(number)]
        if not names:
            raise FastbinError("no image can be converted", "fix those named above")
        return names[:limit]

    def read(self, names: Sequence[str]) -> Iterator[np.ndarray | None]:
        files = [self.numbers[name] for name in names]
        start = header_bytes(self.job.packing.format)
        with contextlib.closing(TensorCache(self.catalog, self.workers)) as cache:
            for turn, file in enumerate(files, 1):
                try:
                    content = cache.open(file, files[turn : turn + cache.ahead])
                except ImageError:  # The catalog has named the image.
                    yield None
                    continue
                cache.release(file)
                yield content[start:].view(self.job.recipe.dtype).reshape(self.catalog.shape(file))
            self.clipped_share = cache.clipped_share()

    def fingerprint(self, name: str) -> str:
        reader = self.job.reader
        members = self.catalog.members(self.numbers[name])
        samples = slice(members.start, members.stop)
        return fingerprint(reader.names[samples], reader.labels and reader.labels[samples])

    def changed_since(self, history: History) -> set[str]:
        counts = history.files["counts"]
        known = {
            self.numbers[name]: record
            for name, record in history.latest().items()
            if name in self.numbers and counts[record] == len(self.catalog.members(self.numbers[name]))
        }
        if not known:
            return set(self.names)
        files = np.array(list(known))
        records = np.array(list(known.values()))
        then = Evidence.recorded(history, history.images_of(records))
        now = Evidence.present(self.job.reader, self.job.packing.images(files, counts[records]))
        same = known.keys() - files.repeat(counts[records])[changed(then, now)].tolist()
        return {name for name, number in self.numbers.items() if number not in same}

    def whole_job(self) -> Collection[str]:
        return {name for number, name in enumerate(self.job.files) if not self.catalog.is_bad(number)}

    def journal_lines(self, names: Sequence[str]) -> Iterable[dict[str, Any]]:
        return [self.catalog.table([self.numbers[name] for name in names])]

    def write_side_files(self, names: Sequence[str]) -> None:
        if self.job.sidecars:
            contents = self.catalog.contents([self.numbers[name] for name in names], self.job.output)
            for sidecar in self.job.sidecars:
                write_atomically(sidecar.path, sidecar.content(contents))
