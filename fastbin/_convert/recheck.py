"""Judges files that no record or mark vouches for, by making what the job would write and comparing."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._convert.job import Job
from fastbin._loading.loader import Load
from fastbin._loading.loaders import loader_of, recorded_size
from fastbin._recipe.recipe import spec_of
from fastbin._sinks.memory import MemorySink
from fastbin._store.naming import header_bytes, npy_header
from fastbin._store.sidecars import Contents, Sidecar
from fastbin._system.machine import usable_cpus
from fastbin._system.threads import in_order


def tensors_agree(job: Job, files: Sequence[int], counts: Sequence[int], damaged: bool = False) -> Iterator[bool]:
    """Whether each file holds its first so many samples. With `damaged`, bytes may be missing or zero."""
    loader = loader_of(job.reader, job.recipe, lambda: False)
    spec = spec_of(job.recipe)

    def tensor(index: int) -> np.ndarray:
        sink = MemorySink(lambda size: np.empty((1, *spec.shape(size)), job.recipe.dtype), index)
        load = Load([index], index, sink.put, {})
        loader.load(load)
        if load.errors or not isinstance(sink.array, np.ndarray):
            raise ImageError(job.reader.describe(index))
        return sink.array[0]

    def pieces(file: int, count: int) -> Iterator[bytes]:
        start = file * job.packing.per_file
        first = tensor(start)
        if header_bytes(job.files[file]):
            yield npy_header(job.packing.file_shape(count, first.shape), job.recipe.dtype)
        yield first.tobytes()
        yield from (tensor(index).tobytes() for index in range(start + 1, start + count))
        yield from itertools.repeat(bytes(first.nbytes), job.packing.slots(count) - count)

    def agrees(task: tuple[int, int]) -> bool:
        with contextlib.suppress(ImageError, OSError), open(job.folder / job.files[task[0]], "rb") as stored:
            return all(_fits(stored.read(len(each)), each, damaged) for each in pieces(*task)) and not stored.read(1)
        return False

    return in_order(agrees, zip(files, counts, strict=True), usable_cpus())


def _fits(found: bytes, wanted: bytes, damaged: bool) -> bool:
    if found == wanted or not damaged:
        return found == wanted
    values = np.frombuffer(found, np.uint8)
    return bool(((values == np.frombuffer(wanted, np.uint8, len(found))) | (values == 0)).all())


def says_nothing_new(job: Job, sidecar: Sidecar) -> bool:
    """Whether every line of the file that is there is one that the whole job would write, so that none is lost."""
    count = len(job.reader.names)
    held = job.packing.member_counts(np.arange(len(job.files)), count)
    sizes = np.zeros((count, 2), np.int64)
    if sidecar.kind == "geometry" or (sidecar.kind == "info" and job.recipe.shape is None):
        for index in range(count):
            try:
                sizes[index] = recorded_size(job.reader, job.recipe, index)
                job.reader.sample(index, sizes[index].tolist()).geometry(job.recipe.steps)
            except ImageError:
                held[index // job.packing.per_file :][:1] = 0
    content = sidecar.content(Contents(job.output, job.recipe, job.packing, job.reader, job.files, held, sizes, count))
    if sidecar.path.stat().st_size > 2 * len(content):
        return False
    ours, theirs = content.splitlines(), sidecar.path.read_bytes().splitlines()
    if sidecar.kind == "info":  # Its lines are numbered among the files that were there.
        ours, theirs = ([re.sub(rb"^[0-9]+ ", b"", line) for line in lines] for lines in (ours, theirs))
    # Bare labels mean something only by their place. The last batch may have been cut by a limit.
    is_start = b"\n".join(ours).startswith(b"\n".join(theirs))
    return is_start or (sidecar.kind != "batch_labels" and set(theirs) <= set(ours))
