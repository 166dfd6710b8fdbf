"""Ordered batches from the threads, with no disk at all."""

import collections
import contextlib
import functools
import itertools
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._loading.loader import Load
from fastbin._loading.loaders import loader_of
from fastbin._options.stream import StreamOptions
from fastbin._recipe.recipe import Recipe, spec_of, tensor_bytes
from fastbin._sinks.memory import MemorySink
from fastbin._sources import Reader
from fastbin._sources.sample import Sampling
from fastbin._steps.function import Function
from fastbin._steps.spec import ITEM_BYTES
from fastbin._steps.step import Geometry, Step
from fastbin._system.machine import affordable_threads, usable_cpus
from fastbin._system.threads import Pool

_T = TypeVar("_T")
_TASK_BYTES = 8 << 20
_TASK_IMAGES = 32


@dataclass(kw_only=True)
class ImageGeometry(Geometry):
    """An image's size, its tensor's, and what takes a point of one to the other: x * scale_x + offset_x."""

    image_width: int
    image_height: int


class _Fields(NamedTuple):
    tensors: np.ndarray
    names: list[str]
    labels: list[int | str] | None


class Batch(_Fields):
    """`tensors` has one row for each of `names`, and then any padding. `labels` is None if the source has none.

    It unpacks into those three. `geometry` is an attribute only.
    """

    _steps: Sequence[Step] = ()
    _sampling = Sampling()
    _sizes: Sequence[int] = ()  # The width and the height of each image.

    @functools.cached_property
    def geometry(self) -> list[ImageGeometry]:
        if any(isinstance(step, Function) for step in self._steps):
            raise FastbinError("only a function itself knows where it puts the image, so its batches have no geometry")
        sizes = list(zip(self._sizes[::2], self._sizes[1::2], strict=True))
        samples = (self._sampling.sample(name, None, size) for name, size in zip(self.names, sizes, strict=True))
        return [
            ImageGeometry(**vars(sample.geometry(self._steps)), image_width=width, image_height=height)
            for sample, (width, height) in zip(samples, sizes, strict=True)
        ]


def images_per_task(recipe: Recipe) -> int:
    return max(min(_TASK_BYTES // (tensor_bytes(recipe) or _TASK_BYTES), _TASK_IMAGES), 1)


class Recycler:
    """Hands out arrays, and reuses one's memory once nothing refers to it: fresh pages cost more than the kernel."""

    def __init__(self, dtype: str, most_spare: int) -> None:
        self._dtype = dtype
        self._spare: collections.deque[np.ndarray] = collections.deque(maxlen=most_spare)

    def array(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * ITEM_BYTES[self._dtype]
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) != size + 64:
            memory = np.empty(size + 64, np.uint8)
        # Through a memoryview, so that every view of the result keeps `owner` alive, not `memory`.
        owner = np.frombuffer(memory.data, self._dtype, math.prod(shape), -memory.ctypes.data % 64)
        weakref.finalize(owner, self._spare.append, memory).atexit = False
        return owner.reshape(shape)


class _Block(NamedTuple):
    """The batches that share one array: several if they are smaller than a task."""

    indices: list[int]
    sink: MemorySink
    errors: dict[int, str]
    loads: list[Load]
    tasks: list[Future[None]]


class _Rows(NamedTuple):
    """Samples that follow each other in the source, and were all loaded."""

    first: int
    tensors: np.ndarray
    sizes: list[int]


def batches(
    reader: Reader, recipe: Recipe, options: StreamOptions, report: Callable[[int, str], None]
) -> Iterator[Batch]:
    """`report` gets the index of a bad sample and the reason. If it returns, later samples take that one's place."""
    size = options.batch_size

    def joined(parts: list[_Rows], padding: int = 0) -> Batch:
        arrays = [part.tensors for part in parts]
        arrays += [np.zeros((padding, *arrays[0].shape[1:]), recipe.dtype)] if padding else []
        spans = [slice(part.first, part.first + len(part.tensors)) for part in parts]
        names = _chained(reader.names[span] for span in spans)
        labels = _chained(reader.labels[span] for span in spans) if reader.labels else None
        batch = Batch(arrays[0] if len(arrays) == 1 else np.concatenate(arrays), names, labels)
        batch._steps = recipe.steps
        batch._sizes = _chained(part.sizes for part in parts)
        batch._sampling = reader.sampling
        return batch

    process = os.getpid()
    parts: list[_Rows] = []
    room = size
    with contextlib.closing(_loaded(reader, recipe, options, report)) as loaded:
        for rows in loaded:
            start = 0
            while start < len(rows.tensors):
                end = min(start + room, len(rows.tensors))
                parts.append(_Rows(rows.first + start, rows.tensors[start:end], rows.sizes[2 * start : 2 * end]))
                room -= end - start
                start = end
                if not room:
                    yield joined(parts)
                    parts = []
                    room = size
                    if os.getpid() != process:
                        raise FastbinError(
                            "this stream's threads do not survive a fork", "call fastbin.stream in the child"
                        )
    if parts and options.last_batch != "drop":
        yield joined(parts, room if options.last_batch == "pad" else 0)


def _chained(lists: Iterable[list[_T]]) -> list[_T]:
    return functools.reduce(operator.iadd, lists, [])


def _selected(reader: Reader, options: StreamOptions) -> np.ndarray:
    """The samples that `convert` would put into this shard's files."""
    count = len(reader.names)
    count = min(count, reader.samples_in(options.limit) or count)
    indices = np.arange(count)
    shard, shards = options.shard or (0, 1)
    most = count + 1  # Larger numbers choose the same, and may not fit NumPy's integers.
    return indices[indices // min(options.batch_size, most) % min(shards, most) == min(shard, count)]


def _loaded(
    reader: Reader, recipe: Recipe, options: StreamOptions, report: Callable[[int, str], None]
) -> Generator[_Rows, None, None]:
    selected = _selected(reader, options)
    shape = recipe.shape
    batch_size = options.batch_size
    workers = affordable_threads(options.workers or usable_cpus())
    process = os.getpid()
    per_task = max(min(reader.per_task(images_per_task(recipe)), len(selected) // workers), 1)
    per_block = max(per_task // batch_size, 1) * batch_size
    ahead = max(math.ceil(2 * workers * per_task / per_block), 2)
    recycler = Recycler(recipe.dtype, ahead)
    stop = threading.Event()
    pool = Pool(workers)
    loader = loader_of(reader, recipe, stop.is_set)

    def submit(indices: list[int]) -> _Block:
        errors = dict[int, str]()
        if shape:
            sink = MemorySink(recycler.array((len(indices), *shape)))
        else:
            sink = MemorySink(lambda size: np.empty((1, *spec_of(recipe).shape(size)), recipe.dtype))
        starts = range(0, len(indices), per_task)
        loads = [Load(indices[start : start + per_task], start, sink.put, errors) for start in starts]
        return _Block(indices, sink, errors, loads, [pool.submit(loader.load, load) for load in loads])

    def collect(block: _Block) -> Iterator[_Rows]:
        for task in block.tasks:
            task.result()
        indices = block.indices
        sizes = _chained(load.sizes for load in block.loads)
        bad = [place for place, index in enumerate(indices) if index in block.errors] if block.errors else []
        cuts = {*range(0, len(indices), batch_size), *bad, *(place + 1 for place in bad), len(indices)}
        skipped = 0
        for start, end in itertools.pairwise(sorted(cuts)):
            if indices[start] in block.errors:
                report(indices[start], block.errors[indices[start]])
                skipped += 1
            else:
                assert isinstance(block.sink.array, np.ndarray)
                own = sizes[2 * (start - skipped) : 2 * (end - skipped)]
                yield _Rows(indices[start], block.sink.array[start:end], own)

    try:
        waiting: collections.deque[_Block] = collections.deque()
        for first in range(0, len(selected), per_block):
            waiting.append(submit(selected[first : first + per_block].tolist()))
            if len(waiting) > ahead:
                yield from collect(waiting.popleft())
        while waiting:
            yield from collect(waiting.popleft())
    finally:
        if os.getpid() == process:
            stop.set()
            # The garbage collector may end an abandoned stream on one of its own threads, which cannot wait for itself.
            pool.shutdown(wait=not threading.current_thread().name.startswith("fastbin"), cancel_futures=True)
