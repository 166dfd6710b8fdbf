"""The part of a job that `--limit` and `--shard` select."""

from collections.abc import Collection

import numpy as np

from fastbin._engine.job import Job, Options


class Selection:
    def __init__(self, job: Job, options: Options) -> None:
        count, (first, step) = len(job.dataset.names), options.shard or (0, 1)
        self._per_file = job.packing.per_file
        self.is_whole_job = options.limit is None and options.shard is None
        self.samples = min(count, options.limit or count)
        self.files = range(first, job.packing.file_count(self.samples), step)
        self.cut = self.samples if self.samples < count and self.samples % self._per_file else 0
        self.is_shard = options.shard is not None
        self.dropped = self.samples - self.images_in(range(self.files.stop))

    def images_in(self, files: Collection[int]) -> int:
        last, in_last = divmod(self.samples, self._per_file)
        return len(files) * self._per_file - (self._per_file - in_last if last in files else 0)

    def lacking(self, held: np.ndarray, anew: bool = False) -> list[int]:
        """The files to be written. Even `anew` spares a batch that holds more than the limit would give it."""
        files = np.array(self.files, np.int64)
        wanted = np.minimum(self.samples - files * self._per_file, self._per_file)
        return files[held[files] <= wanted if anew else held[files] < wanted].tolist()
