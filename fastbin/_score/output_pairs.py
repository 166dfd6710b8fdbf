"""Which results of two folders stand against each other, and how their values become comparable."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.score import CompareOptions
from fastbin._score.inputs import Inputs
from fastbin._score.opening import joined
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile


class OutputPair(NamedTuple):
    a: ModelOutput
    b: ModelOutput
    scales: tuple[Any, Any]  # For each side: the scale and zero point of its integers, or None.

    @property
    def name(self) -> str | None:
        return self.a.name or self.b.name

    @property
    def unscaled(self) -> bool:
        """Whether both sides may be quantised, and are compared as they are stored."""
        return not any(self.scales) and all(_may_be_steps(np.dtype(side.dtype)) for side in (self.a, self.b))

    def rows(self, batch: TensorFile) -> list[np.ndarray]:
        """Each side's real values, with a flat row per image."""
        a, b = (output.rows(batch, same_size=False, finite=False) for output in (self.a, self.b))
        if a.size != b.size:
            raise FastbinError(
                f"{self.a.path(batch)} has {a.size:,} {self.a.dtype} values and {self.b.path(batch)} has {b.size:,} "
                f"{self.b.dtype}",
                "run the model on that input again, or give --dtype-a and --dtype-b",
            )
        if a.ndim == b.ndim > 2 and a.squeeze().shape != b.squeeze().shape:
            raise RefusedError(
                f"{self.a.path(batch)} has the shape {a.shape[1:]} per image, and {self.b.path(batch)} has "
                f"{b.shape[1:]}",
                "compare outputs of one layout, or choose another with --output N",
            )
        sides = [rows.reshape(len(rows), rows.size // len(rows)) for rows in (a, b)]
        return [
            (rows - float(scale[1])) * scale[0] if scale and rows.dtype.kind in "iu" else rows
            for rows, scale in zip(sides, self.scales, strict=True)
        ]


def with_same_batches(folders: Sequence[ResultFolder], inputs: Inputs, options: CompareOptions) -> list[Predictions]:
    # Inputs that neither run has are no difference between the two.
    sides = zip(folders, (options.dtype_a, options.dtype_b), ("--dtype-a", "--dtype-b"), strict=True)
    lenient = replace(options, partial=True)
    both = [joined(folder, inputs, lenient, dtype, flag, compared=True) for folder, dtype, flag in sides]
    common = set()
    for file in inputs.files:
        lacking = [each for each in both if each.stems[file.name] not in each.folder.names]
        if len(lacking) == 1 and not options.partial:
            folder = lacking[0].folder
            raise RefusedError(
                f"{folder.file(lacking[0].stems[file.name], folder.outputs[0])}, the result of "
                f"{file.samples[0].name}, is missing",
                "run the model on the rest, or use --partial to compare only what both have",
            )
        if not lacking:
            common.add(file.name)
    if not common:
        raise RefusedError(
            f"{folders[0].path} and {folders[1].path} have no result in common", "give two runs over the same inputs"
        )
    for results in both:
        results.keep(common)
    return both


def paired_outputs(a: Predictions, b: Predictions, options: CompareOptions) -> tuple[list[OutputPair], list[str]]:
    """In A's order, with the names that only one side has.

    By name if the sides share any, and else by position, as some tools count outputs from 1.
    """
    ours, theirs = ([ModelOutput(side, number) for number in side.folder.outputs] for side in (a, b))
    by_name = {output.name: output for output in theirs if output.name}
    pairs = [(output, by_name[output.name]) for output in ours if output.name in by_name]
    shared = {one.name for one, _ in pairs}
    if not shared and len(ours) == len(theirs):
        pairs = list(zip(ours, theirs, strict=True))
    unpaired = [str(output.name) for output in (*ours, *theirs) if shared and output.name not in shared]
    if (asked := options.output) is not None:
        same_number = [(x, y) for x in ours for y in theirs if x.number == y.number == asked and not shared]
        pairs = [pair for pair in pairs if pair[0].number == asked] or same_number
        unpaired = []
    if not pairs:
        raise RefusedError(
            f"{a.folder.path} has the outputs {_listed(ours)} and {b.folder.path} has {_listed(theirs)}",
            "choose one that both have with --output N, or name them with --onnx MODEL",
        )
    found = [OutputPair(*_with_dtypes(*pair), (options.scale_a, options.scale_b)) for pair in pairs]
    for pair in found:
        _require_real_values(pair)
    return found, unpaired


def _listed(outputs: list[ModelOutput]) -> str:
    return str([output.number for output in outputs]) if len(outputs) < 9 else f"0 to {outputs[-1].number}"


def _with_dtypes(a: ModelOutput, b: ModelOutput) -> tuple[ModelOutput, ModelOutput]:
    """Both have as many values, so the surer side's count narrows the other's readings."""
    sure, other = sorted((a, b), key=lambda side: (side.raw and not side.stated, len(side.readings), -side.usual_bytes))
    if other.raw and not other.stated:
        count = sure.read(other.usual).size // other.usual.slots
        other = other.narrowed(lambda _, found: found == count)
    # A flat file of several images takes its layout from the other side.
    if sure.shape and other.raw and sure.batch_axis and other.batch_axis is None:
        other = other.with_shape(sure.shape, sure.batch_axis)
    return (sure, other) if sure is a else (other, sure)


def _may_be_steps(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def _require_real_values(pair: OutputPair) -> None:
    """Quantised integers count steps. They stand against other numbers only with a scale, or where they agree."""
    dtypes = [np.dtype(output.dtype) for output in (pair.a, pair.b)]
    steps = list(map(_may_be_steps, dtypes))
    unscaled = [side for side in (0, 1) if steps[side] and not pair.scales[side]]
    if not unscaled or (dtypes[0] == dtypes[1] and len(unscaled) == 2):
        return
    side = unscaled[-1]
    if not steps[1 - side] and dtypes[1 - side].kind != "f":  # Class numbers of two widths.
        return
    rows = [np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in pair.rows(pair.a.usual)]
    if rows[0].size and np.sqrt(np.mean(np.square(rows[0] - rows[1]))) > 0.5 + rows[1 - side].std() / 2:
        output = (pair.a, pair.b)[side]
        flag = f"--scale-{'ab'[side]}"
        raise RefusedError(
            f"{output.path(output.usual)} holds {output.dtype} values that are not on the scale of the other side's "
            f"{dtypes[1 - side]}",
            f"give their scale and zero point as {flag} SCALE,ZERO, or {flag} 1 if they are real values",
        )
