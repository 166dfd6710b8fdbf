"""Reads and decodes samples in groups that one kernel call can take."""

from __future__ import annotations

import errno
import io
import os
import resource
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cv2
import numpy as np

from fastbin._decode import check_pixels, decode, decode_plain, header_size, plain_kinds
from fastbin._engine.resources import memory_budget
from fastbin._errors import FastbinError, ImageError
from fastbin._kernels import calls
from fastbin._kernels.records import SAMPLE, UNUSUAL
from fastbin._recipe.geometry import Size
from fastbin._sources.dataset import Dataset
from fastbin._transform import Transform

_T = TypeVar("_T")
_Read = tuple[int, Any, tuple[int, ...]]  # A sample's index, its content if that was read, and its FILE record.
_READ_BYTES = 2 << 20
_GROUP_PIXELS = 2 << 20  # Smaller groups would stay in the cache, but lose as much again to the GIL.
_LARGE_PIXELS = 1 << 20  # From here on, an image is decoded alone and within the memory budget.
_BYTES_PER_PIXEL = 14  # The peak of the Pillow route: its image, the RGB copy, and two copies for NumPy.


@dataclass
class Group:
    """Decoded samples. Their pixels are valid only while the consumer runs."""

    indices: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # Width and height of each source.
    canvases: list[Size] = field(default_factory=list)
    # SAMPLE records whose `out` is the index. Not NumPy's, whose calls are slow with cold caches.
    rows: array[int] = field(default_factory=lambda: array("q"))
    owners: list[object] = field(default_factory=list)
    pixels: int = 0

    def samples(self) -> np.ndarray:
        return np.frombuffer(self.rows, SAMPLE)


Consumer = Callable[[Group], None]


class Loader:
    def __init__(self, dataset: Dataset, transform: Transform, root: int, stop: np.ndarray) -> None:
        self._dataset, self._transform, self._root, self._stop = dataset, transform, root, stop.data
        self._decoder = transform.recipe.decoder
        self._plain_kinds = plain_kinds(self._decoder)
        self._budget = memory_budget()
        self._from_disk = False

    def load(self, indices: Sequence[int], consume: Consumer, errors: dict[int, str]) -> np.ndarray:
        """Feeds the samples to `consume` in order, or notes their errors. Returns each one's stamp."""
        if self._dataset.pixels is not None:
            self._from_memory(self._dataset.pixels, indices, consume)
            return np.tile(self._dataset.stamp, (len(indices), 1))
        names = self._dataset.names
        files = calls.Files([names[index] for index in indices])
        buffer, address = calls.thread_buffer("read", _READ_BYTES)
        end, blocks_before = 0, _blocks_read()
        if self._from_disk:  # Then the disk can fetch all these files while the first ones are decoded.
            files.request(self._root, _READ_BYTES)
        while end < len(indices) and not self._stop[0]:
            first, end = end, files.read(self._root, end, address, _READ_BYTES)
            read = list(zip(indices[first:end], files.records[first:end].tolist(), strict=True))
            for run, together in self._runs(read, buffer):
                if self._stop[0]:
                    break
                # Decoding empties the caches, so all other Python is kept out of that loop.
                decoded = decode_plain([content for _, content, _ in run], self._decoder) if together else [None]
                self._consume_run(run, decoded, consume, errors)
                del decoded
        self._from_disk = _blocks_read() > blocks_before
        return stamps_of(files.records)

    def _runs(self, read: list[tuple[int, tuple[int, ...]]], buffer: np.ndarray) -> Iterator[tuple[list[_Read], bool]]:
        """Small plain files in runs to be decoded together, and each other file alone."""
        run: list[_Read] = []
        pixels = 0
        for index, file in read:
            _, error, size, _, _, start, kind, width, height = file
            content = buffer[start : start + size] if start >= 0 else None
            together = not error and kind in self._plain_kinds and width * height <= _LARGE_PIXELS
            if run and (not together or pixels + width * height > _GROUP_PIXELS):
                yield run, True
                run, pixels = [], 0
            if together:
                run.append((index, content, file))
                pixels += width * height
            else:
                yield [(index, content, file)], False
        if run:
            yield run, True

    def _consume_run(
        self, run: list[_Read], decoded: Sequence[np.ndarray | None], consume: Consumer, errors: dict[int, str]
    ) -> None:
        group = Group()
        for (index, content, file), pixels in zip(run, decoded, strict=True):
            if pixels is None or group.pixels > _GROUP_PIXELS:
                group = _handed_over(group, consume)
            try:
                if pixels is None:
                    self._load_with_care(index, content, file, consume)
                else:
                    self._add(group, index, pixels, True)
            except ImageError as failure:
                errors[index] = str(failure)
        _handed_over(group, consume)

    def _add(self, group: Group, index: int, pixels: np.ndarray, bgr: bool) -> None:
        row, canvas, owners = self._transform.prepare(pixels, bgr)
        group.rows.extend((*row, index))
        group.indices.append(index)
        group.sizes += pixels.shape[1::-1]
        group.canvases.append(canvas)
        group.owners.append(owners)
        group.pixels += row[2] * row[3]

    def _load_with_care(self, index: int, content: np.ndarray | None, file: tuple[int, ...], consume: Consumer) -> None:
        """For large, unusual and bad files: the header first, then the pixels if the budget has room."""
        _, error, size, _, _, _, kind, width, height = file
        if error:
            raise self._unreadable(error)
        if content is None:
            width, height = self._read_alone(index, lambda opened: header_size(opened, self._decoder))
        elif kind == UNUSUAL:
            width, height = header_size(io.BytesIO(content.data), self._decoder)
        with self._budget.holding(size + check_pixels(width, height) * _BYTES_PER_PIXEL):
            if self._stop[0]:
                return
            if content is None:
                content = np.frombuffer(self._read_alone(index, lambda opened: opened.read()), np.uint8)
                kind = calls.probe(content)[0]
            group = Group()
            self._add(group, index, *decode(content, kind, self._decoder))
            _handed_over(group, consume)

    def _read_alone(self, index: int, read: Callable[[io.BufferedReader], _T]) -> _T:
        try:
            with open(os.open(self._dataset.names[index], os.O_RDONLY, dir_fd=self._root), "rb") as file:
                return read(file)
        except OSError as error:
            raise self._unreadable(error.errno or errno.EIO) from None

    def _unreadable(self, number: int) -> FastbinError:
        check_source(self._dataset)
        if number == errno.EISDIR:
            return ImageError("not a regular file; remove it")
        if number == errno.ENOENT:
            return ImageError("the file is missing, or is a broken link; restore it or remove the entry")
        return ImageError(f"the file cannot be read ({os.strerror(number)}); mend that or remove it")

    def _from_memory(self, planes: np.ndarray, indices: Sequence[int], consume: Consumer) -> None:
        count, (_, _, height, width) = len(indices), planes.shape
        chosen_indices = np.array(indices)
        chosen = planes[chosen_indices].reshape(count, 3, -1)
        pixels = cv2.merge([chosen[:, channel] for channel in range(3)]).reshape(count, height, width, 3)
        group = Group()
        if self._transform.describes_in_place(width, height):
            row, canvas, owners = self._transform.prepare(pixels[0], False)
            group = Group(
                list(indices), [width, height] * count, [canvas] * count, array("q", (*row, 0)) * count, [owners]
            )
            samples = group.samples()
            samples["pixels"] += np.arange(count) * pixels[0].nbytes
            samples["out"] = chosen_indices
        else:
            for index, image in zip(indices, pixels, strict=True):
                self._add(group, index, image, False)
        consume(group)


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


def _handed_over(group: Group, consume: Consumer) -> Group:
    if group.indices:
        consume(group)
        group.owners.clear()
    return Group()


def stamps_of(files: np.ndarray) -> np.ndarray:
    """What shows that a source has changed. The ctime also catches files swapped with their times kept."""
    stamps = np.stack([files["size"], files["mtime"], files["ctime"]], axis=1)
    stamps[files["error"] != 0] = -1
    return stamps


def check_source(dataset: Dataset) -> None:
    """A source that is gone as a whole, or unmounted, must not count as so many deleted images."""
    if dataset.pixels is not None:
        return
    try:
        with os.scandir(dataset.root) as entries:
            if next(entries, None):
                return
    except PermissionError:
        return
    except OSError:
        pass
    raise FastbinError(f"the source {dataset.root} has vanished; bring it back and run the same command again")
