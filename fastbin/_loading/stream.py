"""Ordered batches from the threads, with no disk at all."""

import collections
import functools
import math
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, ImageError
from fastbin._loading.loader import Load
from fastbin._loading.loaders import loader_of
from fastbin._recipe.recipe import Recipe, spec_of, tensor_bytes
from fastbin._sinks.memory import MemorySink
from fastbin._sources import Reader
from fastbin._sources.sample import Sampling
from fastbin._steps.function import Function
from fastbin._steps.spec import ITEM_BYTES
from fastbin._steps.step import Geometry, Step
from fastbin._system.machine import affordable_threads
from fastbin._system.threads import Pool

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
    """`tensors` has one row for each of `names`. `labels` is None if the source has none.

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

    indices: range
    sink: MemorySink
    errors: dict[int, str]
    loads: list[Load]
    tasks: list[Future[None]]


def batches(reader: Reader, recipe: Recipe, batch_size: int, workers: int) -> Iterator[Batch]:
    count = len(reader.names)
    shape = recipe.shape
    workers = affordable_threads(workers)
    process = os.getpid()
    per_task = max(min(reader.per_task(images_per_task(recipe)), count // workers), 1)
    per_block = max(per_task // batch_size, 1) * batch_size
    ahead = max(math.ceil(2 * workers * per_task / per_block), 2)
    recycler = Recycler(recipe.dtype, ahead)
    stop = threading.Event()
    pool = Pool(workers)
    loader = loader_of(reader, recipe, stop.is_set)

    def submit(first: int) -> _Block:
        indices = range(first, min(first + per_block, count))
        errors = dict[int, str]()
        if shape:
            sink = MemorySink(recycler.array((len(indices), *shape)), first)
        else:
            sink = MemorySink(lambda size: np.empty((1, *spec_of(recipe).shape(size)), recipe.dtype), first)
        parts = (indices[start : start + per_task] for start in range(0, len(indices), per_task))
        loads = [Load(part, part[0], sink.put, errors) for part in parts]
        return _Block(indices, sink, errors, loads, [pool.submit(loader.load, load) for load in loads])

    def collect(block: _Block) -> Iterator[Batch]:
        for task in block.tasks:
            task.result()
        sizes = [side for load in block.loads for side in load.sizes]
        for start in block.indices[::batch_size]:
            end = start + batch_size
            first = block.indices.start
            if block.errors and (bad := min(block.errors)) < end:
                raise ImageError(f"{reader.describe(bad)}: {block.errors[bad]}")
            assert isinstance(block.sink.array, np.ndarray)
            labels = reader.labels[start:end] if reader.labels else None
            batch = Batch(block.sink.array[start - first : end - first], reader.names[start:end], labels)
            batch._steps = recipe.steps
            batch._sizes = sizes[2 * (start - first) : 2 * (end - first)]
            batch._sampling = reader.sampling
            yield batch
            if os.getpid() != process:
                raise FastbinError(
                    "this stream's threads stayed behind at the fork", "call fastbin.stream in the child"
                )

    try:
        waiting: collections.deque[_Block] = collections.deque()
        for first in range(0, count, per_block):
            waiting.append(submit(first))
            if len(waiting) > ahead:
                yield from collect(waiting.popleft())
        while waiting:
            yield from collect(waiting.popleft())
    finally:
        if os.getpid() == process:
            stop.set()
            # The garbage collector may end an abandoned stream on one of its own threads, which cannot wait for itself.
            pool.shutdown(wait=not threading.current_thread().name.startswith("fastbin"), cancel_futures=True)
