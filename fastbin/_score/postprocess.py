"""`--postprocess`: a user's function from one sample's outputs to what a metric takes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastbin._base import checks
from fastbin._base.errors import FastbinError, error_text
from fastbin._base.user_code import call, import_object
from fastbin._options.record import ValueKind
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._sources.sample import Sample
from fastbin._steps.step import Geometry
from fastbin._store.tensors import TensorFile

_T = TypeVar("_T")


def _function(key: str, value: Any) -> Any:
    function = import_object(value) if isinstance(value, str) else value
    checks.expect(key, value, callable(function), "a function of a sample's outputs and the sample, or its MODULE:NAME")
    return function


FUNCTION = ValueKind(_function, metavar="MODULE:NAME")


class ScoredSample(Sample):
    """A sample as the function gets it. `geometry` leads from its image to its tensor, where that is recorded."""

    geometry: Geometry | None  # type: ignore[assignment]


class Postprocessor:
    def __init__(
        self, function: Callable[[list[np.ndarray], Any], Any], results: Predictions, nonzero: bool = False
    ) -> None:
        """`nonzero` is as in `ModelOutput.rows`, for all of a sample's outputs together."""
        self._nonzero = nonzero
        self._function = function
        self._results = results
        self._name = getattr(function, "__qualname__", None) or repr(function)
        self._outputs = [ModelOutput(results, number) for number in results.folder.outputs]

    def of(self, batch: TensorFile, read: Callable[[Any, Sample], _T], wanted: str) -> list[_T]:
        """What `read` makes of each sample's answer. It raises ValueError or TypeError for one that is not `wanted`."""
        columns = [output.rows(batch, same_size=False, finite=False) for output in self._outputs]
        for slot, rows in enumerate(zip(*columns, strict=True) if self._nonzero else ()):
            if sum(row.size for row in rows) != 1 and not any(row.any() for row in rows):
                self._outputs[0].refuse_zeros(batch, slot)
        return [self._one(sample, rows, read, wanted) for sample, *rows in zip(batch.samples, *columns, strict=True)]

    def _one(self, sample: Sample, rows: list[np.ndarray], read: Callable[[Any, Sample], _T], wanted: str) -> _T:
        shown = ScoredSample(*sample)
        shown.geometry = self._results.inputs.geometry(sample)
        try:
            answer = call(lambda arrays: self._function(arrays, shown), [row.copy() for row in rows])
        except Exception as error:  # The user's code.
            raise FastbinError(f"{self._name} failed on {sample.name} ({error_text(error)})", "fix it") from error
        try:
            return read(answer, sample)
        except (ValueError, TypeError) as error:
            raise FastbinError(
                f"{self._name} returned an invalid result for {sample.name} ({error})", f"it must return {wanted}"
            ) from None
