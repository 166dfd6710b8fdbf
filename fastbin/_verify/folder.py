"""Checks a tensor folder against the reference."""

import contextlib
import functools
import io
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image

from fastbin._base.errors import SHORTAGES, FastbinError, ImageError
from fastbin._base.user_code import check_code
from fastbin._loading.function import function_input
from fastbin._recipe.recipe import function_of
from fastbin._sources import open_source
from fastbin._sources.regions import RegionReader, as_samples
from fastbin._sources.sample import WHOLE, Region
from fastbin._steps.geometry import walk
from fastbin._store.naming import file_names, tensor_names
from fastbin._store.recorded import RecordedFolder
from fastbin._system.machine import affordable_threads
from fastbin._system.memory import memory_budget
from fastbin._system.threads import in_order
from fastbin._verify.differences import describe
from fastbin._verify.findings import Findings, spread
from fastbin._verify.reference import called, open_image, reference
from fastbin._verify.side_files import check_side_files

# The reference's peak for each pixel of the image and of the largest picture on its way to the tensor.
_BYTES_PER_SOURCE_PIXEL = 16
_BYTES_PER_PIXEL = 96


def verify(
    record: RecordedFolder, images: str | None, sample: int | None, workers: int, progress: Callable[[int, int], None]
) -> Findings:
    check = _Check(record, images)
    reader = check.reader
    limit = check.limit
    cut = limit and isinstance(reader, RegionReader) and len(np.unique(reader.places[:limit]))
    findings = Findings(limit=cut or limit)
    for folder in filter(None, (check.folder, check.labels)):
        there = set(tensor_names(folder))
        for name in check.names[: check.expected]:
            if name not in there:
                findings.add("missing", folder / name, "its image failed, or its run or shard has not finished")
        for name in sorted(there.difference(check.names)):
            findings.add("extra", folder / name, "it is not this job's, but will be read as input; move it")
    files = [file for file, name in enumerate(check.names) if os.path.lexists(check.folder / name)]
    chosen = reader.in_reading_order(spread(files, sample), record.packing.per_file)
    findings.unsampled = len(files) - len(chosen)
    torch.set_num_threads(1)
    problems = in_order(check.problem, chosen, affordable_threads(workers))
    for done, (file, problem) in enumerate(zip(chosen, problems, strict=True), 1):
        findings.note(problem and (problem[0], check.folder / check.names[file], problem[1]))
        progress(done, len(chosen))
    for file in sorted(set(files).difference(chosen)):
        if size_problem := check.size_problem(file):
            findings.add("wrong size", check.folder / check.names[file], size_problem)
    check_side_files(record, check.reader, check.names, findings)
    return findings


def _raise_if_short(error: Exception) -> None:
    """A lack of memory or descriptors says nothing about a tensor. torch and OpenCV tell of it only in words."""
    if isinstance(error, MemoryError) or re.search("can't allocate memory|Insufficient memory", str(error)):
        raise MemoryError from None
    if isinstance(error, OSError) and error.errno in SHORTAGES:
        raise error


class _Check:
    def __init__(self, record: RecordedFolder, images: str | None) -> None:
        self._record = record
        self.folder = record.path
        manifest = record.manifest
        self._recipe = manifest.recipe
        self._packing = manifest.packing
        self._images = open_source(manifest.source.found_again(images))
        self.reader = as_samples(self._images, self._recipe)
        self._function = function_of(self._recipe)
        self._tiles_of = functools.lru_cache(maxsize=2)(self._reference)
        self._decoded_once = functools.lru_cache(maxsize=2)(self._decoded)
        if self._function:
            check_code(self._function.name, self._function.code)
        self.names = file_names(self.reader, self._packing)
        self.limit = manifest.limit if manifest.limit and manifest.limit < len(self.reader.names) else None
        self.expected = self._packing.file_count(self.limit or len(self.reader.names))
        relative = self._packing.label_folder
        self.labels = Path(os.path.normpath(self.folder / relative)) if relative else None

    def _members(self, file: int) -> range:
        return self._packing.members(
            file, self.limit if self.limit and file < self.expected else len(self.reader.names)
        )

    def _tensor(self, index: int) -> np.ndarray:
        if not isinstance(self.reader, RegionReader):
            return self._reference(index)
        sample = self.reader.sample(index)
        tensor = self._tiles_of(int(self.reader.places[index]), sample.region)
        if sample.tile is None:
            return tensor
        last = index + 1 == len(self.reader.names) or not self.reader.sample(index + 1).tile
        if sample.tile >= len(tensor) or last != (sample.tile + 1 == len(tensor)):
            raise ValueError(f"it has {len(tensor)} tiles, unlike the listing")
        return tensor[sample.tile]

    def _reference(self, index: int, region: Region = WHOLE) -> np.ndarray:
        if self._function and self._function.takes == "path" and region == WHOLE:
            with function_input(self._images, index, "path") as path:
                return called(self._recipe, path)
        return reference(self._recipe, (self._decoded if region == WHOLE else self._decoded_once)(index), region)

    def _decoded(self, index: int) -> Image.Image:
        with self._images.open(index) as file:
            return open_image(file, self._recipe.decoder)

    def _memory(self, file: int) -> int:
        """What the reference needs for the file's most demanding image, going by their headers."""
        most = 0
        for index in self._members(file):
            with contextlib.suppress(ImageError):  # The comparison reports it.
                width, height = self.reader.image_size(index, self._recipe.decoder)
                if not width * height:  # Only OpenCV can tell its size, so it goes alone.
                    return memory_budget().total
                sizes = [math.prod(at.size) for _, at in walk(self._recipe.steps, width, height)]
                largest = max(sizes or [width * height])
                most = max(most, _BYTES_PER_SOURCE_PIXEL * width * height + _BYTES_PER_PIXEL * largest)
        return most

    def _header(self, members: int, shape: tuple[int, ...]) -> bytes:
        header = io.BytesIO()
        if self._packing.format == "npy":
            like = np.broadcast_to(np.zeros((), self._recipe.dtype), self._packing.file_shape(members, shape))
            np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(like))
        return header.getvalue()

    def size_problem(self, file: int, shape: tuple[int, ...] | None = None) -> str | None:
        members = len(self._members(file))
        shape = shape or self._recipe.shape
        if shape is None:  # Without the reference's tensor, the recorded shape has to do.
            try:
                shape = self._record.shape(self.names[file])[self._packing.has_batch_axis :]
            except (KeyError, FastbinError):
                return "its size is not the recorded one"
        tensor_bytes = int(np.prod(shape)) * np.dtype(self._recipe.dtype).itemsize
        wanted = len(self._header(members, shape)) + self._packing.slots(members) * tensor_bytes
        path = self.folder / self.names[file]
        size = path.stat().st_size if path.is_file() else 0
        return None if size == wanted else f"{size:,} bytes instead of {wanted:,}"

    def problem(self, file: int) -> tuple[str, str] | None:
        try:
            with memory_budget().holding(self._memory(file)), open(self.folder / self.names[file], "rb") as content:
                return self._tensor_problem(file, content) or self._label_problem(file)
        except OSError as error:
            _raise_if_short(error)
            return "unreadable", str(error.strerror)

    def _tensor_problem(self, file: int, content: IO[bytes]) -> tuple[str, str] | None:
        members = self._members(file)
        wanted = np.zeros(0)
        for slot in range(self._packing.slots(len(members))):
            if slot >= len(members):
                wanted = np.zeros_like(wanted)
            else:
                try:
                    wanted = self._tensor(members[slot])
                except Exception as error:  # Whatever the libraries raise on a bad image.
                    _raise_if_short(error)
                    return ("differs", f"the reference fails on {self.reader.describe(members[slot])} ({error})")
            if size_problem := self.size_problem(file, wanted.shape):
                return "wrong size", size_problem
            if slot == 0 and content.read(len(header := self._header(len(members), wanted.shape))) != header:
                return "differs", "its .npy header is not the expected one"
            found = content.read(wanted.nbytes)
            if found != wanted.tobytes():
                where = f"image {slot} of the batch: " if self._packing.batch_size else ""
                return "differs", where + describe(wanted, found, "the reference")
        return None

    def _label_problem(self, file: int) -> tuple[str, str] | None:
        if self.labels is None or not (path := self.labels / self.names[file]).exists():
            return None
        members = self._members(file)
        wanted = torch.tensor((self.reader.labels or [])[members.start : members.stop]).numpy().tobytes()
        return None if path.read_bytes() == wanted else ("differs", f"its labels in {path} are wrong")
