"""Makes a catalog's tensors in arrays that the caller owns, on threads."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from time import perf_counter

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._convert.timings import clipped_share
from fastbin._kernels.prepared import PreparedImages
from fastbin._loading.loader import Load
from fastbin._loading.loaders import loader_of
from fastbin._loading.stream import images_per_task
from fastbin._recipe.recipe import spec_of
from fastbin._serving.catalog import CHANGED, Catalog
from fastbin._sinks.memory import MemorySink
from fastbin._steps.spec import Size
from fastbin._system.machine import affordable_threads
from fastbin._system.threads import Pool


class Renderer:
    """Tells the catalog what it learns of each image, and which are bad."""

    def __init__(self, catalog: Catalog, workers: int) -> None:
        job = catalog.job
        self.workers = affordable_threads(workers)
        count = catalog.selection.samples
        self.per_task = max(min(job.reader.per_task(images_per_task(job.recipe)), count // self.workers), 1)
        self.stopped = threading.Event()
        self._catalog = catalog
        self._pool = Pool(self.workers)
        self._loader = loader_of(job.reader, job.recipe, self.stopped.is_set)
        self._clipping: dict[int, tuple[int, int]] = {}  # By a group's first image, so that none counts twice.
        self._lock = threading.Lock()
        self._reading_seconds = self._loading_seconds = 0.0

    def start(self, indices: Sequence[int], slots: np.ndarray) -> list[Future[None]]:
        """The tensor of each of these images goes into the next of the slots."""
        parts = (
            slice(first, min(first + self.per_task, len(indices))) for first in range(0, len(indices), self.per_task)
        )
        return [self._pool.submit(self._make, indices[part], slots[part]) for part in parts]

    def clipped_share(self) -> float | None:
        """Of the quantised values that have been made."""
        return clipped_share(self._clipping.copy().values())

    def slowest_stage(self) -> str:
        return "reading" if 2 * self._reading_seconds > self._loading_seconds else "decoding"

    def close(self) -> None:
        self.stopped.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _make(self, indices: Sequence[int], slots: np.ndarray) -> None:
        catalog = self._catalog
        recipe = catalog.job.recipe

        def checked(size: Size) -> np.ndarray:
            # The kernel would write past the end if the image had grown since its header was read.
            if spec_of(recipe).nbytes(size) != slots[0].nbytes:
                raise ImageError(CHANGED)
            return slots

        def consume(samples: PreparedImages) -> None:
            sink.put(samples)
            if recipe.scale is not None:
                self._clipping[indices[samples.positions()[0]]] = samples.clipping()

        began = perf_counter()
        sink = MemorySink(checked)
        load = Load(indices, 0, consume, {})
        try:
            self._loader.load(load)
        except ImageError as error:
            load.errors.update({index: str(error) for index in indices if index not in load.errors})
        for index, reason in load.errors.items():
            catalog.fail(index, reason)
        good = [index for index in indices if index not in load.errors]
        if good and not self.stopped.is_set():
            kept = np.isin(indices, good) if load.errors else slice(None)
            catalog.note(good, np.concatenate(load.stamps)[kept], np.array(load.sizes).reshape(-1, 2))
            catalog.digests[good] = np.concatenate(load.digests)[kept]
        with self._lock:
            self._reading_seconds += load.reading_seconds
            self._loading_seconds += perf_counter() - began
