"""The programs that `fastbin bench` times. Each takes the first so many images, and repeats them if need be."""

import filecmp
import functools
import itertools
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import cv2
import numpy as np

from fastbin._base.errors import FastbinError, ImageError
from fastbin._bench.floor import FileExtents, run_floor
from fastbin._convert.conversion import execute, prepare
from fastbin._convert.job import Job, Report, fitted
from fastbin._loading.function import function_input
from fastbin._loading.loaders import recorded_size
from fastbin._loading.stream import batches
from fastbin._options.convert import WriteOptions
from fastbin._options.stream import StreamOptions
from fastbin._recipe.recipe import Recipe, function_of, is_tiled, pipeline_of, spec_of, tensor_bytes
from fastbin._sources import Reader
from fastbin._sources.choosing import part_of
from fastbin._sources.reader import Encoded
from fastbin._sources.regions import RegionReader
from fastbin._store.naming import Packing
from fastbin._system.disks import takes_direct_writes
from fastbin._system.flushing import Flush

_BATCH_BYTES = 8 << 20
_BATCH_IMAGES = 32


class Contestants:
    """Each method that is timed gives its seconds. Starting Python and the DataLoader's workers is not timed."""

    def __init__(self, source: Reader, recipe: Recipe, count: int, workers: int, scratch: Path) -> None:
        # Spread over the source, as its classes may differ. One that is read only forwards gives its first.
        order = source.in_reading_order(list(range(len(source.names))))
        step = max(len(order) // count, 1) if source.distances([0]) is None else 1
        self.images = part_of(source, list(itertools.islice(itertools.cycle(order[::step]), count)))
        self.samples, self.recipe = fitted(self.images, recipe, None)
        self._workers = workers
        self._scratch = scratch
        owners = self.samples.places if isinstance(self.samples, RegionReader) else np.arange(count)
        self._firsts = np.searchsorted(owners, np.arange(count + 1)).tolist()
        fixed = None if is_tiled(recipe) else tensor_bytes(self.recipe)
        self._batch = max(min(_BATCH_BYTES // (fixed or _BATCH_BYTES), _BATCH_IMAGES, count // (4 * workers)), 1)
        self._loaders: dict[str, tuple[Any, list[list[int]]]] = {}
        self.report: Report | None = None

    @property
    def batch_bytes(self) -> int:
        return self._batch * self.file_bytes() // len(self.images.names)

    def file_bytes(self) -> int:
        return sum(size for files in self._files for _, size in files)

    @functools.cached_property
    def _files(self) -> list[list[tuple[int, int]]]:
        """For each image's files: the bytes that are no holes, and the size."""

        def sizes(index: int) -> tuple[int, int]:
            try:
                size = recorded_size(self.samples, self.recipe, index)
            except ImageError as error:
                self._refuse(index, error.cause)
            if function_of(self.recipe):
                return (spec_of(self.recipe).nbytes(size),) * 2
            whole = spec_of(self.recipe).nbytes(self.samples.sample(index, size).geometry(self.recipe.steps).size)
            return whole if is_tiled(self.recipe) else pipeline_of(self.recipe).stored_bytes(*size), whole

        return [list(map(sizes, range(*span))) for span in itertools.pairwise(self._firsts)]

    def _refuse(self, index: int, cause: str) -> NoReturn:
        fix = "fix it, or choose other images with --include"
        raise FastbinError(f"{self.samples.describe(index)}: {cause}", fix) from None

    def _timed(self, name: str, work: Callable[[Path], object]) -> float:
        """Until the files in a new folder are durable. The last rival's stay, to be compared."""
        folder = self._scratch / name
        for old in {name, "floor"} | ({"dataloader"} if name == "floor" else set()):
            shutil.rmtree(self._scratch / old, ignore_errors=True)
        folder.mkdir()
        Flush([folder]).wait()
        began = time.perf_counter()
        work(folder)
        return time.perf_counter() - began

    def fastbin_to_disk(self) -> float:
        def convert(folder: Path) -> None:
            job = Job(self.samples, self.recipe, str(folder), Packing(names="index"))
            self.report = execute(prepare(job, WriteOptions(workers=self._workers)))
            if not self.report.ok:
                raise FastbinError("some images cannot be converted", "fix them, or choose others with --include")

        return self._timed("fastbin", convert)

    def fastbin_in_memory(self) -> float:
        options = StreamOptions(batch_size=self._batch, workers=self._workers)
        began = time.perf_counter()
        for _ in batches(self.samples, self.recipe, options, self._refuse):
            pass
        return time.perf_counter() - began

    def floor(self) -> float:
        files = self._files
        direct = takes_direct_writes(self._scratch)

        def decoded(folder: Path, image: int) -> Iterator[FileExtents]:
            for run in self.images.read([image], 1 << 31):
                if isinstance(run, Encoded) and isinstance(content := run.contents[0], np.ndarray):
                    cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
            for number, (stored, size) in enumerate(files[image], self._firsts[image]):
                yield FileExtents(f"{folder}/{number}.bin", [(0, stored)], size)

        def write(folder: Path) -> None:
            run_floor(range(len(files)), functools.partial(decoded, folder), self._workers, direct)
            Flush([folder]).wait()

        return self._timed("floor", write)

    def _rival_tensors(self, image: int) -> np.ndarray:
        """With the tiles, or the one tensor, along the first axis."""
        from fastbin._bench.rival import tensor_of
        from fastbin._verify.reference import called

        if (function := function_of(self.recipe)) and function.takes == "path":
            with function_input(self.images, image, "path") as path:
                return called(self.recipe, path)[None]
        with self.images.open(image) as file:
            tensor = tensor_of(self.recipe, file)
        return tensor if is_tiled(self.recipe) else tensor[None]

    def _epoch(self, name: str, work: Callable[[list[int]], object]) -> Callable[[], None]:
        """Starts the workers, and gives what runs all images through them."""
        from fastbin._bench.rival import data_loader

        count = len(self.images.names)
        plan = [list(range(start, min(start + self._batch, count))) for start in range(0, count, self._batch)]

        def run(these: list[list[int]]) -> None:
            loader, chosen = self._loaders[name]
            chosen[:] = these
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    for _ in loader:
                        pass
            except Exception as error:  # A worker's error, or its death.
                cause = str(error).strip().splitlines()[-1:]
                raise FastbinError(f"the DataLoader failed ({''.join(cause)})", "try fewer --workers") from None

        if name not in self._loaders:
            chosen: list[list[int]] = []
            self._loaders[name] = data_loader(chosen, work, self._workers, persistent=True), chosen
            run([[]] * self._workers)
        return functools.partial(run, plan)

    def dataloader_to_disk(self) -> float:
        def write(images: list[int]) -> None:
            """The workers write the files themselves, so that no tensor crosses processes."""
            for image in images:
                for number, tensor in enumerate(self._rival_tensors(image), self._firsts[image]):
                    tensor.tofile(self._scratch / "dataloader" / f"{number}.bin")

        def write_all(folder: Path) -> None:
            epoch()
            Flush([folder]).wait()

        epoch = self._epoch("disk", write)
        return self._timed("dataloader", write_all)

    def dataloader_in_memory(self) -> float:
        import torch
        from torch.utils.data import default_collate

        def collated(images: list[int]) -> object:
            return images and default_collate([torch.from_numpy(self._rival_tensors(image)) for image in images])

        epoch = self._epoch("memory", collated)
        began = time.perf_counter()
        epoch()
        return time.perf_counter() - began

    def first_difference(self) -> str | None:
        """The first sample whose two files differ. Call it right after both programs have written."""
        for index in range(len(self.samples.names)):
            ours, theirs = (self._scratch / each / f"{index}.bin" for each in ("fastbin", "dataloader"))
            if not theirs.exists() or not filecmp.cmp(ours, theirs, shallow=False):
                return self.samples.describe(index)
        return None

    def close(self) -> None:
        self._loaders.clear()
        for name in os.listdir(self._scratch):
            shutil.rmtree(self._scratch / name, ignore_errors=True)
