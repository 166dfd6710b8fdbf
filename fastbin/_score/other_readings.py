"""Refuses a low score if the files of another tool can also be read in a way that explains it."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.metrics import Metric
from fastbin._score.predictions import ModelOutput, Predictions

# The gain that chance cannot explain: several standard errors, within these bounds.
_ERRORS = 1.5
_LEAST_GAIN = 0.25
_MOST_GAIN = 0.7


def require_one_reading(metric: Metric, opened: Sequence[Predictions], output: int, found: float) -> None:
    """`found` is the metric's main value for that output. Wrongly read vectors score near chance."""
    key = metric.keys[0]
    needed = found + min(max(_ERRORS / math.sqrt(opened[0].images), _LEAST_GAIN), _MOST_GAIN)
    for usual, other, reread in _other_readings(opened, output) if needed <= 1 else ():
        try:
            value = metric.measure(*reread)[key]
        except FastbinError:  # That rules the reading out.
            continue
        if value >= needed:
            raise RefusedError(
                f"{opened[0].folder.path} can be read in two ways: {key} is {found:.4f} with {usual}, and "
                f"{value:.4f} with {other}",
                "give the flag that is true of the model's output, or the model with --onnx MODEL",
            )


def _other_readings(opened: Sequence[Predictions], number: int) -> Iterator[tuple[str, str, list[Predictions]]]:
    """The flag for what was assumed, the flag for its alternative, and the results as that one reads them."""
    results = opened[0]
    output = ModelOutput(results, number)
    if output.raw and not output.stated and output.readings == ["float32"]:
        for dtype in results.folder.readings(number, strict=True):
            if dtype != "float32":
                reread = [_reread(each, {number: dtype}, each.options.batch_axis) for each in opened]
                yield f"{results.flag} float32", f"{results.flag} {dtype}", reread
    if any(ModelOutput(each, number).batch_axis_unknown for each in opened):
        yield "--batch-axis 0", "--batch-axis 1", [_reread(each, {}, 1) for each in opened]


def _reread(results: Predictions, dtypes: dict[int, str], batch_axis: int | None) -> Predictions:
    other = copy.copy(results)
    other.dtypes = {**results.dtypes, **dtypes}
    other.options = replace(results.options, batch_axis=batch_axis, progress=None)
    other.parts = list(results.parts)
    return other
