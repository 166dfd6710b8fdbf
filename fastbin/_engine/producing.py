"""Makes tensor files on this machine: partial files first, then their records, then their names."""

import collections
import contextlib
import itertools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from fastbin._engine.job import Job
from fastbin._engine.loading import Group, Loader
from fastbin._engine.threads import run_tasks
from fastbin._kernels.calls import Files
from fastbin._kernels.records import SAMPLE, TARGET
from fastbin._output import writers
from fastbin._output.folder import make_folder, opened
from fastbin._output.history import spans
from fastbin._output.journal import Journal
from fastbin._recipe.geometry import mapping
from fastbin._recipe.recipe import ITEM_BYTES, tensor_shape
from fastbin._transform import transform_for

# A task is large enough to hide its Python, and small enough for an interrupt to lose little.
_TASK_BYTES = 256 << 20
_TASK_IMAGES = 256
_TASK_IMAGES_IN_MEMORY = 512
# Partial files are spread over subfolders: creating one locks its folder, and ext4 searches a folder entry by entry.
_FILES_PER_SUBFOLDER = 16
_SUBFOLDERS = [f"{number:02x}/" for number in range(256)]


class Production:
    """Converts the given files of a job, whose first `samples` images count. Notes bad ones in `errors`."""

    def __init__(
        self, job: Job, files: list[int], samples: int, method: writers.Method, journal: Journal, errors: dict[int, str]
    ) -> None:
        self._job, self._samples, self._journal = job, samples, journal
        self._per_file = job.packing.per_file
        slots = (np.array(files, np.int64)[:, None] * self._per_file + np.arange(min(self._per_file, samples))).ravel()
        self._todo = slots[slots < samples]
        self._stamps, self._sizes = np.zeros((samples, 3), np.int64), np.zeros((samples, 2), np.int64)
        self._members = np.minimum(samples - np.arange(len(job.files)) * self._per_file, self._per_file)
        self._missing = self._members.copy()
        self._stop = np.zeros(1, np.int64)
        self._counting = threading.Lock()
        self._errors = errors
        self._total, self._done = len(self._todo), 0
        most = _TASK_IMAGES if job.dataset.pixels is None else _TASK_IMAGES_IN_MEMORY
        tensor_bytes = math.prod(job.recipe.shape or [1]) * ITEM_BYTES[job.recipe.dtype]
        self._task_images = max(min(most, _TASK_BYTES // tensor_bytes), 1)
        # Until a batch of unresized images is complete, its file's size is not certain enough to map.
        self._method = method if self._per_file == 1 or job.recipe.shape else method._replace(mapped=False)

    def _spread(self, workspace: Path, workers: int) -> list[str]:
        """Makes the subfolders, and gives each of the job's files its partial name."""
        under_way = min(2 * workers * self._task_images, self._total) // self._per_file
        subfolders = _SUBFOLDERS[: under_way // _FILES_PER_SUBFOLDER + 1]
        for subfolder in subfolders:
            make_folder(workspace / subfolder)
        in_turn = itertools.cycle([subfolder for subfolder in subfolders for _ in range(_FILES_PER_SUBFOLDER)])
        return list(map(operator.add, in_turn, self._job.files))

    def _targets(self) -> np.ndarray:
        targets = np.zeros(min(self._samples, len(self._members) * self._per_file), TARGET)
        files, targets["slot"] = np.divmod(np.arange(len(targets)), self._per_file)
        targets["name"] = self._names.records["name"][files]
        targets["slots"] = self._per_file if self._job.packing.last_batch == "pad" else self._members[files]
        return targets

    def run(self, workspace: Path, workers: int, tick: Callable[[int], None]) -> None:
        job, workers = self._job, min(workers, self._total)
        with contextlib.ExitStack() as stack:
            root = -1 if job.dataset.pixels is not None else stack.enter_context(opened(job.dataset.root))
            self._loader = Loader(job.dataset, transform_for(job.recipe), root, self._stop)
            self._target = stack.enter_context(opened(job.folder))
            self._label_target = stack.enter_context(opened(job.label_folder)) if job.label_folder else None
            self._partial_names = self._spread(workspace, workers)
            self._workspace = stack.enter_context(opened(workspace))
            self._names = Files(self._partial_names)
            self._writer = writers.Writer(self._targets(), self._method, self._stop)
            try:
                run_tasks(self._tasks(workers), self._work, workers, self._stop, lambda: tick(self._done))
            except KeyboardInterrupt:
                stack.pop_all()  # A straggler may still use these descriptors; they must not be reused.
                raise
        tick(self._done)

    def _tasks(self, workers: int) -> Iterator[np.ndarray]:
        """Runs of samples. They shrink so that all workers end together."""
        start, per_file = 0, self._per_file
        while start < self._total:
            count = max(min(self._task_images, (self._total - start) // (2 * workers)), 1)
            slot = int(self._todo[start]) % per_file
            # Whole files where possible, because threads that write to one file wait for each other.
            count = count // per_file * per_file if slot == 0 and count >= per_file else min(count, per_file - slot)
            yield self._todo[start : start + count]
            start += count

    def _work(self, indices: np.ndarray) -> None:
        todo, written = indices.tolist(), Group()
        self._stamps[indices] = self._loader.load(todo, lambda group: self._write(group, written), self._errors)
        failed = [index for index in todo if index in self._errors] if self._errors else []
        handled = indices if len(written.indices) == len(todo) else np.array(written.indices, np.int64)
        self._sizes[handled] = np.array(written.sizes).reshape(-1, 2)
        files, counts = _runs((np.union1d(handled, failed) if failed else handled) // self._per_file)
        with self._counting:
            self._done += len(failed)
            self._missing[files] -= counts
            files = files[self._missing[files] == 0]
        if self._errors or (self._per_file > 1 and self._job.recipe.shape is None):
            files = files[[self._keep_if_whole(file) for file in files.tolist()]]
        if len(files):
            self._commit(files)

    def _write(self, group: Group, written: Group) -> None:
        """Adds the indices and sizes of what it wrote, which is all unless the run stops, to `written`."""
        row_bytes = 3 * max(group.canvases)[0] * ITEM_BYTES[self._job.recipe.dtype]
        done = 0
        for head, count in self._headers(group):
            samples = group.rows.buffer_info()[0] + done * SAMPLE.itemsize
            reached, error = self._writer.write(samples, count, self._workspace, head, row_bytes)
            done += reached
            if error:
                name = self._job.files[group.indices[done] // self._per_file]
                raise OSError(error, os.strerror(error), os.path.join(self._job.output, name))
            if reached < count:
                break
        written.indices += group.indices[:done]
        written.sizes += group.sizes[: 2 * done]
        with self._counting:
            self._done += done

    def _headers(self, group: Group) -> Iterator[tuple[bytes, int]]:
        """Each header, with the number of samples in a row whose files begin with it."""
        recipe, packing = self._job.recipe, self._job.packing
        if not writers.header_bytes(packing.format):
            yield b"", len(group.indices)
            return
        members = self._members[np.array(group.indices) // self._per_file].tolist()
        for (size, count), run in itertools.groupby(zip(group.canvases, members, strict=True)):
            shape = packing.file_shape(count, tensor_shape(recipe, *size))
            yield writers.header(packing.format, shape, recipe.dtype), len(list(run))

    def _keep_if_whole(self, file: int) -> bool:
        members = self._job.packing.members(file, self._samples)
        if self._job.recipe.shape is None and len(members) > 1:
            self._note_odd_sizes([index for index in members if index not in self._errors])
        if not any(index in self._errors for index in members):
            return True
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._partial_names[file], dir_fd=self._workspace)
        return False

    def _note_odd_sizes(self, members: list[int]) -> None:
        if not members or (self._sizes[members] == self._sizes[members[0]]).all():
            return
        sizes = [mapping(self._job.recipe.steps, *size).size for size in self._sizes[members].tolist()]
        usual = collections.Counter(sizes).most_common(1)[0][0]
        example = self._job.dataset.names[members[sizes.index(usual)]]
        for index, size in zip(members, sizes, strict=True):
            if size != usual:
                self._errors[index] = (
                    f"it is {size[0]}x{size[1]}, but {example} in the same batch is {usual[0]}x{usual[1]}; "
                    "give the images one size, or use a batch size of 1"
                )

    def _commit(self, files: np.ndarray) -> None:
        dataset, folder, counts = self._job.dataset, self._workspace, self._members[files]
        names = [self._job.files[file] for file in files.tolist()]
        indices = spans(files * self._per_file, counts)
        members = indices.tolist()
        labels = [dataset.labels[index] for index in members] if dataset.labels else []
        partial = Files([self._partial_names[file] for file in files.tolist()])
        status = partial.stat(folder)
        partial.raise_first_error()
        self._journal.add(
            names=names,
            bytes=status["size"].tolist(),
            mtimes=status["mtime"].tolist(),
            counts=counts.tolist(),
            sources=[dataset.names[index] for index in members],
            labels=labels,
            stamps=self._stamps[indices].ravel().tolist(),
            sizes=self._sizes[indices].ravel().tolist(),
        )
        partial.move(folder, self._target)
        if self._label_target is not None:
            status["size"], status["start"] = 8 * counts, 8 * (counts.cumsum() - counts)
            partial.write_and_move(folder, np.array(labels, "<i8"), self._label_target)


def _runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of a sorted array, and how often each occurs."""
    counts = np.bincount(ordered - ordered[0]) if len(ordered) else ordered
    present = counts.nonzero()[0]
    return present + ordered[:1], counts[present]
