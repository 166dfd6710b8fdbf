"""Ordered batches from the threads, with no disk at all."""

import collections
import contextlib
import math
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from fastbin._engine.loading import Group, Loader
from fastbin._engine.threads import leave_signals_to_main_thread
from fastbin._errors import ImageError
from fastbin._kernels import calls
from fastbin._output.folder import opened
from fastbin._recipe.recipe import ITEM_BYTES, Recipe, tensor_shape
from fastbin._sources.dataset import Dataset
from fastbin._transform import transform_for

_TASK_BYTES = 8 << 20
_TASK_IMAGES = 32


class Batch(NamedTuple):
    """`tensors` has one row for each of `names`. `labels` is None if the source has none."""

    tensors: np.ndarray
    names: list[str]
    labels: list[int | str] | None


class _Recycler:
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


def batches(dataset: Dataset, recipe: Recipe, batch_size: int, workers: int) -> Iterator[Batch]:
    count, shape = len(dataset.names), recipe.shape
    sample_bytes = math.prod(shape) * ITEM_BYTES[recipe.dtype] if shape else _TASK_BYTES
    per_task = max(min(_TASK_BYTES // sample_bytes, _TASK_IMAGES, count // workers), 1)
    # A block is the batches that share one array: several if they are smaller than a task.
    per_block = max(per_task // batch_size, 1) * batch_size
    ahead = max(math.ceil(2 * workers * per_task / per_block), 2)
    recycler, stop = _Recycler(recipe.dtype, ahead), np.zeros(1, np.int64)

    def fill(indices: range, first: int, block: list[np.ndarray]) -> dict[int, str]:
        def render(group: Group) -> None:
            if not block:
                block.append(np.empty((1, *tensor_shape(recipe, *group.canvases[0])), recipe.dtype))
            samples = group.samples()
            samples["out"] = block[0].ctypes.data + (samples["out"] - first) * block[0].strides[0]
            calls.render(samples)

        errors: dict[int, str] = {}
        loader.load(indices, render, errors)
        return errors

    def submit(first: int) -> tuple[int, list[np.ndarray], list[Future[dict[int, str]]]]:
        indices = range(first, min(first + per_block, count))
        block = [recycler.array((len(indices), *shape))] if shape else []
        parts = (indices[start : start + per_task] for start in range(0, len(indices), per_task))
        return first, block, [pool.submit(fill, part, first, block) for part in parts]

    def collect(first: int, block: list[np.ndarray], tasks: list[Future[dict[int, str]]]) -> Iterator[Batch]:
        errors = {index: reason for task in tasks for index, reason in task.result().items()}
        for start in range(first, min(first + per_block, count), batch_size):
            end = start + batch_size
            if errors and min(errors) < end:
                raise ImageError(f"{dataset.describe(min(errors))}: {errors[min(errors)]}")
            labels = dataset.labels[start:end] if dataset.labels else None
            yield Batch(block[0][start - first : end - first], dataset.names[start:end], labels)

    with contextlib.ExitStack() as stack:
        loader = Loader(dataset, transform_for(recipe), stack.enter_context(opened(dataset.root)), stop)
        pool = ThreadPoolExecutor(workers, "fastbin", leave_signals_to_main_thread)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(stop.fill, 1)
        waiting: collections.deque = collections.deque()
        for first in range(0, count, per_block):
            waiting.append(submit(first))
            if len(waiting) > ahead:
                yield from collect(*waiting.popleft())
        while waiting:
            yield from collect(*waiting.popleft())
