"""One of a model's outputs across all result files: its dtype, its shape, and each sample's share."""

from __future__ import annotations

import collections
import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import show_shape
from fastbin._score.metrics import MetricTable
from fastbin._store.result_arrays import whole_numbers
from fastbin._store.result_dtypes import only_dtype
from fastbin._store.tensors import TensorFile

_AGAIN = "run the model on its input again"


class ModelOutput:
    """`results` are the Predictions that it is a part of."""

    def __init__(self, results: Any, number: int, dtype: str | None = None) -> None:
        self.results = results
        self.number = number
        self.spec = results.folder.spec(number)
        self.name = self.spec.name if self.spec else None
        #: The dtype that the user gave.
        self.stated = dtype or results.dtypes.get(number)
        recorded = self.spec.batch_axis if self.spec else None
        #: As it was recorded or stated.
        self.batch_axis = results.options.batch_axis if recorded is None else recorded
        self._conditions: list[Callable[[str, int], bool]] = []
        self._sample_shape: Sequence[int] | None = None

    def narrowed(self, fits: Callable[[str, int], bool]) -> ModelOutput:
        """With only those readings of raw bytes that fit, given their dtype and their number of values per sample."""
        other = self._copy()
        other._conditions = [*self._conditions, fits]
        return other

    def with_shape(self, sample_shape: Sequence[int], batch_axis: int | None = None) -> ModelOutput:
        """With a sample's shape, in which one axis may be -1, for files that do not have their own."""
        other = self._copy()
        other._sample_shape = sample_shape
        other.batch_axis = self.batch_axis if batch_axis is None else batch_axis
        return other

    def _copy(self) -> ModelOutput:
        other = copy.copy(self)
        for cached in ("readings", "dtype", "_usual_row"):
            vars(other).pop(cached, None)
        return other

    def path(self, batch: TensorFile) -> Path:
        return self.results.folder.file(self.results.stems[batch.name], self.number)

    def size(self, batch: TensorFile) -> int:
        return self.results.folder.size(self.results.stems[batch.name], self.number)

    def read(self, batch: TensorFile) -> np.ndarray:
        return self.results.folder.read(self.results.stems[batch.name], self.number, self.dtype, batch.slots)

    def class_numbers(self, batch: TensorFile, count: int) -> np.ndarray:
        values = self.results.folder.read(self.results.stems[batch.name], self.number)
        return whole_numbers(self.path(batch), values, count, self.raw)

    def paths(self) -> Iterator[Path]:
        return map(self.path, self.results.batches)

    @functools.cached_property
    def usual(self) -> TensorFile:
        """A full batch whose file has the commonest size, so that an error blames the odd file."""
        batches = self.results.batches[: self.results.folder.probed_files]
        batches = [batch for batch in batches if len(batch.samples) == self.results.batch_size] or batches
        sizes = list(map(self.size, batches))
        counts = collections.Counter(sizes)
        return batches[sizes.index(max(sizes, key=lambda size: (size > 0, counts[size], size)))]

    @property
    def usual_bytes(self) -> int:
        return self.size(self.usual)

    @functools.cached_property
    def _known_dtype(self) -> str | None:
        return self.results.folder.known_dtype(self.results.stems[self.usual.name], self.number)

    @property
    def raw(self) -> bool:
        """Whether neither the files, nor a record, nor the model tell their dtype."""
        return self._known_dtype is None

    @functools.cached_property
    def readings(self) -> list[str]:
        """Each dtype that is not ruled out."""
        if dtype := self._known_dtype or self.stated:
            return [dtype]

        def fits(dtype: str) -> bool:
            count, rest = divmod(self.usual_bytes, np.dtype(dtype).itemsize * self.usual.slots)
            return not rest and all(condition(dtype, count) for condition in self._conditions)

        return self.results.folder.readings(self.number, fits)

    @functools.cached_property
    def dtype(self) -> str:
        return only_dtype(self.readings, self.path(self.usual), self.results.flag)

    @functools.cached_property
    def _usual_row(self) -> tuple[tuple[int, ...], bool]:
        """A sample's shape, and whether that is more than a count."""
        batch = self.usual
        array = self.read(batch)
        slots = batch.slots
        if array.ndim > 1 and array.shape[(self.batch_axis or 0) % array.ndim] == len(batch.samples):
            slots = len(batch.samples)  # The tool has dropped the padding.
        shaped = array.ndim > 1 or bool(self.spec and len(self.spec.shape) < 2)
        return self._split(batch, array, slots).shape[1:], shaped

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of a usual sample, without the batch's axis. None if nothing tells it."""
        return None if self.raw or not self._usual_row[1] else self._usual_row[0]

    @property
    def batch_axis_unknown(self) -> bool:
        """Whether a file holds several images, and neither a record, a flag nor its shape shows on which axis."""
        slots = self.usual.slots
        return slots > 1 and self.batch_axis is None and (self.shape is None or slots in self.shape)

    @property
    def width(self) -> int:
        """The values per image, for an output that has the same size for all."""
        if not (width := math.prod(self._usual_row[0])):
            raise FastbinError(f"{self.path(self.usual)} is empty", "run the model again")
        return width

    def describe(self) -> MetricTable:
        return {"output": self.number, "dtype": self.dtype}

    def slots_in(self, batch: TensorFile) -> int:
        return self.read(batch).size // self.width

    def rows(self, batch: TensorFile, same_size: bool = True, finite: bool = True, nonzero: bool = False) -> np.ndarray:
        """A row for each of the batch's images, without the padding, and with the other axes if they are known.

        `nonzero` says that zeros alone are no answer of a model, but what a power cut leaves.
        """
        array = self.read(batch)
        slots = batch.slots
        # A tool may pad a short last batch, or drop a padded one's extra rows.
        if same_size or (self.results.batch_size > 1 and not self._holds(array, slots)):
            slots, rest = divmod(array.size, self.width)
            if rest or slots not in (batch.slots, len(batch.samples), self.results.batch_size):
                raise FastbinError(
                    f"{self.path(batch)} has {array.size:,} values instead of {batch.slots * self.width:,}, going by "
                    f"{self.path(self.usual).name}",
                    _AGAIN,
                )
        rows = self._split(batch, array, slots)[: len(batch.samples)]
        if finite and not np.isfinite(rows).all():
            sample = next(one for one, row in zip(batch.samples, rows, strict=True) if not np.isfinite(row).all())
            raise FastbinError(
                f"{self.path(batch)} holds NaN or infinity for {sample.name}, read as {self.dtype}",
                "check the model for an overflow" + f", or give the right {self.results.flag}" * self.raw,
            )
        if nonzero and not all(row.any() for row in rows):
            self.refuse_zeros(batch, [not row.any() for row in rows].index(True))
        return rows.astype(np.float32) if finite and rows.dtype == np.float16 else rows

    def refuse_zeros(self, batch: TensorFile, slot: int) -> None:
        results = self.results
        if not (results.options.allow_zeros or results.folder.is_verified(results.stems[batch.name], self.number)):
            raise FastbinError(
                f"{self.path(batch)} holds only zeros for {batch.samples[slot].name}, as after a power failure",
                f"{_AGAIN}, or add --allow-zeros if the model gave those",
            )

    def _holds(self, array: np.ndarray, slots: int) -> bool:
        """Whether its own shape shows that many samples, whatever their size."""
        return array.ndim > 1 and array.shape[(self.batch_axis or 0) % array.ndim] == slots

    def _split(self, batch: TensorFile, array: np.ndarray, slots: int) -> np.ndarray:
        if array.size % slots:
            raise FastbinError(
                f"{self.path(batch)} has {array.size:,} {self.dtype} values, which {slots} images cannot share",
                "check that the model ran on these inputs",
            )
        if array.ndim < 2:
            return self._split_flat(batch, array, slots)
        axis = self._axis_in(batch, array.shape, slots)
        if (share := array.shape[axis] // slots) != 1:
            array = array.reshape(*array.shape[:axis], slots, share, *array.shape[axis + 1 :])
        return np.moveaxis(array, axis, 0) if axis else array

    def _split_flat(self, batch: TensorFile, array: np.ndarray, slots: int) -> np.ndarray:
        axis = self.batch_axis or 0
        shape = list(self._sample_shape or ())
        rank = len(shape) + 1
        if shape and -rank <= axis < rank and array.size and array.size % (math.prod(shape) * slots) == 0:
            shape.insert(axis % rank, slots)
            if -1 in shape or math.prod(shape) == array.size:
                return np.moveaxis(array.reshape(shape), axis, 0)
        if axis and slots > 1:
            raise RefusedError(
                f"{self.path(batch)} has its batch on axis {axis}, and nothing gives the sizes of its other axes",
                "give the model with --onnx, or run it on one image to a file",
            )
        return array.reshape(slots, array.size // slots)

    def _axis_in(self, batch: TensorFile, shape: tuple[int, ...], slots: int) -> int:
        """The recorded or stated axis. Else the first, unless only another has the batch's length."""
        axis = self.batch_axis
        if axis is None:
            exact = [at for at, size in enumerate(shape) if size == slots]
            if slots == 1 or not exact or not exact[0]:
                axis = 0
            elif len(exact) == 1 and (shape[0] % slots or exact[0] < len(shape) - 1):
                axis = exact[0]
        if axis is None or not -len(shape) <= axis < len(shape) or shape[axis] % slots:
            axes = " or ".join(f"--batch-axis {at}" for at, size in enumerate(shape) if not size % slots)
            raise RefusedError(
                f"{self.path(batch)} is {show_shape(shape)}, which does not show the axis of its {slots} images",
                f"give {axes}" if axes and not self.spec else "check that the model ran on these inputs",
            )
        return axis % len(shape)
