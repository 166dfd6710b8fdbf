"""Which files a run is responsible for, and which images go into those that it makes."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fastbin._convert.job import Job
from fastbin._options.convert import WriteOptions
from fastbin._recipe.recipe import tensor_bytes

# A task is large enough to hide its Python, and small enough for an interrupt to lose little.
_TASK_BYTES = 128 << 20
_TASK_IMAGES = 256


class Selection:
    """The part of a job that `--limit` and `--shard` select."""

    def __init__(self, job: Job, options: WriteOptions) -> None:
        count = len(job.reader.names)
        first, step = options.shard or (0, 1)
        self._packing = job.packing
        self._per_file = job.packing.per_file
        self.samples = min(count, options.limit or count)
        self.files = range(first, job.packing.file_count(self.samples), step)
        self.cut = self.samples if self.samples < count and self.samples % self._per_file else 0
        self.dropped = self.samples - self.images_in(range(self.files.stop))
        # The files that other shards, perhaps running now, see to.
        self.neighbours = np.arange(len(job.files)) < self.files.stop
        self.neighbours[first::step] = False

    def images_in(self, files: Collection[int]) -> int:
        last, in_last = divmod(self.samples, self._per_file)
        return len(files) * self._per_file - (self._per_file - in_last if last in files else 0)

    def lacking(self, held: np.ndarray, anew: bool = False) -> list[int]:
        """The files to be written. Even `anew` spares a batch that holds more than the limit would give it."""
        files = np.arange(self.files.stop)[self.files.start :: self.files.step]
        wanted = self._packing.member_counts(files, self.samples)
        return files[held[files] <= wanted if anew else held[files] < wanted].tolist()


class Plan:
    """Some files of a job whose first `samples` images count. It is as large as they are, not as the job.

    The files are numbered from 0, and so are their images: those numbers are the positions.
    """

    def __init__(self, job: Job, files: Sequence[int], samples: int) -> None:
        numbers = np.array(files, np.int64)
        self.job = job
        self.samples = samples
        self.names = [job.files[file] for file in files]
        self.counts = job.packing.member_counts(numbers, samples)
        self.starts = self.counts.cumsum() - self.counts
        self.indices = job.packing.images(numbers, self.counts)  # By position, as is what follows.
        self.files = np.arange(len(numbers)).repeat(self.counts)
        self.slot = self.indices % job.packing.per_file
        padded = job.packing.last_batch == "pad"
        self.slots = np.full(len(self.indices), job.packing.per_file) if padded else self.counts[self.files]
        most = job.reader.per_task(_TASK_IMAGES)
        self.task_images = max(min(most, _TASK_BYTES // (tensor_bytes(job.recipe) or 1)), 1)

    def tasks(self, workers: int) -> Iterator[range]:
        """Runs of positions. They shrink so that all workers end together."""
        start = 0
        total = len(self.indices)
        per_file = self.job.packing.per_file
        while start < total:
            count = max(min(self.task_images, (total - start) // (2 * workers)), 1)
            slot = int(self.slot[start])
            # Whole files where possible, because threads that write to one file wait for each other.
            count = count // per_file * per_file if slot == 0 and count >= per_file else min(count, per_file - slot)
            yield range(start, min(start + count, total))
            start += count
