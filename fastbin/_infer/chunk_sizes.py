"""How a command's files are divided into chunks, and whether those lie in memory."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_bytes
from fastbin._options.infer import RunOptions
from fastbin._serving.catalog import Catalog
from fastbin._store import sharing
from fastbin._store.manifest import HIDDEN
from fastbin._system.disks import free_bytes, is_memory
from fastbin._system.memory import memory_budget

_USUAL_BUDGET = 4 * 10**9
_LEAST_IN_MEMORY = 10**9  # Chunks that are cut smaller than half of this would load the model too often.
_FIRST_BYTES = 500 * 10**6
_QUICK_SECONDS = 2
_QUICK_CALLS = 10  # Beyond so many, starting even a quick command costs more than larger chunks do.
_BLOCK = 4096
# What a chunk takes beside its tensors: its folders and its manifest, and for each image a part of the journal.
_BYTES_PER_CHUNK = 16 * _BLOCK
_BYTES_PER_IMAGE = 1024


class ChunkSizes:
    """A chunk has whole model batches and at most half the budget. `files` are all that the command may be given."""

    def __init__(self, catalog: Catalog, files: list[int], folder: Path, options: RunOptions) -> None:
        per_file = catalog.job.packing.per_file
        if options.model_batch and options.model_batch % per_file:
            raise RefusedError(
                f"files of {per_file} images cannot fill a batch of {options.model_batch}", "change --batch-size"
            )
        self._catalog = catalog
        self.files_per_batch = (options.model_batch or per_file) // per_file
        sizes = [self._bytes(batch) for batch in self._batches(files)]
        least = 2 * (max(sizes, default=0) + _BYTES_PER_CHUNK)
        budget = min(options.max_disk or _USUAL_BUDGET, 0 if options.chunks_on_disk else _memory_room())
        enough = min(options.max_disk or _USUAL_BUDGET, 2 * (sum(sizes) + _BYTES_PER_CHUNK), _LEAST_IN_MEMORY)
        self.in_memory = budget >= max(enough, least)
        if not self.in_memory:
            free = free_bytes(folder) + _left_by_killed_runs(folder)
            budget = int(min(options.max_disk, 0.9 * free) if options.max_disk else min(_USUAL_BUDGET, free / 2))
            if sizes and least > budget:
                megabytes = math.ceil(least / 1e6)
                fix = f"use --max-disk {megabytes}M or more" if least < 0.9 * free else "free some space"
                raise RefusedError(
                    f"two chunks of one batch each need {megabytes:,} MB, but only {show_bytes(budget)} can be used "
                    f"in {folder}",
                    f"{fix}, or use smaller batches",
                )
        self._room = budget // 2 - _BYTES_PER_CHUNK
        self._first_room = min(self._room, max(_FIRST_BYTES, sum(sizes) // _QUICK_CALLS))

    def chunks(self, files: list[int], longest_call: Callable[[], float]) -> Iterator[list[int]]:
        """They stay small while the command is quick, since fresh memory would then cost more than its calls do."""
        chunk: list[int] = []
        used = 0
        for batch in self._batches(files):
            size = self._bytes(batch)
            room = self._room if longest_call() > _QUICK_SECONDS else self._first_room
            if chunk and used + size > room:
                yield chunk
                chunk = []
                used = 0
            chunk += batch
            used += size
        if chunk:
            yield chunk

    def _batches(self, files: list[int]) -> list[list[int]]:
        return [files[start : start + self.files_per_batch] for start in range(0, len(files), self.files_per_batch)]

    def _bytes(self, batch: list[int]) -> int:
        record = self._catalog.job.packing.per_file * _BYTES_PER_IMAGE
        return sum(-(-self._catalog.file_bytes(file) // _BLOCK) * _BLOCK + record for file in batch)


def _memory_room() -> int:
    """It leaves a quarter of the budget for tensors on their way, and half of the shared memory to the command."""
    place = sharing.SHARED_MEMORY
    if not os.access(place, os.W_OK | os.X_OK) or not is_memory(place):
        return 0
    return int(min(0.75 * memory_budget().total, free_bytes(place) / 2))


def _left_by_killed_runs(folder: Path) -> int:
    total = 0
    for run in (*(folder / HIDDEN).glob("run_*"), folder / HIDDEN / "portions"):
        for inner, _, names in os.walk(run):
            with contextlib.suppress(OSError):
                total += sum(512 * os.lstat(os.path.join(inner, name)).st_blocks for name in names)
    return total
