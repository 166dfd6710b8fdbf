"""The options of `score` and `compare`. Those of one metric are in its own file."""

from argparse import ArgumentTypeError
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._options.record import Options, ValueKind, option
from fastbin._options.source import COLUMN
from fastbin._options.values import (
    CALLBACK,
    COUNT,
    FILE,
    INTEGER,
    OFFSET,
    SWITCH,
    Progress,
    items,
    number,
    parsed,
)

_DTYPES = ("float32", "float16", "float64", "int32", "int64", "int8", "uint8", "int16", "uint16")


def _dtypes(text: str) -> list[str]:
    if odd := [word for word in text.split(",") if word not in _DTYPES]:
        raise ArgumentTypeError(f"{odd[0]!r} is not one of {', '.join(_DTYPES)}")
    return text.split(",")


def _quantization(text: str) -> tuple[float, float]:
    scale, _, zero_point = text.partition(",")
    if number(scale) <= 0:
        raise ArgumentTypeError(f"the scale {scale} is not above 0")
    return number(scale), number(zero_point or "0")


#: One for all outputs, or one for each.
DTYPE = parsed(_dtypes, "DTYPE")
_QUANTIZATION = parsed(_quantization, "SCALE[,ZERO]")
LABEL_OFFSET_HELP = "added to each label to get its class index"
_PATHS = ValueKind(lambda key, value: [checks.path(key, path) for path in items(value)])


@dataclass(frozen=True, kw_only=True)
class ResultOptions(Options):
    """How results are read, whatever is made of them. The paths are lists, with an entry for each result folder."""

    heading = "Read the results"

    inputs: Any = option(_PATHS, "the tensor folder; not needed after `infer` or `run`", metavar="BINS")
    labels: Any = option(_PATHS, "names and labels, for tensors that fastbin did not make", metavar="FILE")
    image_column: str | int | None = option(COLUMN, "the image column of --labels, by its heading or counted from 1")
    label_column: str | int | None = option(COLUMN, "the label column of --labels, by its heading or counted from 1")
    classes: PathLike | None = option(FILE, "the model's classes in order, to number folders, words or categories")
    onnx: PathLike | None = option(FILE, "the model, which describes results that have no record", metavar="MODEL")
    batch_axis: int | None = option(INTEGER, "the batch axis in results that have no record")
    batch_size: int | None = option(COUNT, "with --labels: images per numbered result file")
    output: int | None = option(INTEGER, "which of the model's outputs, as numbered in the file names")
    partial: bool = option(SWITCH, "skip the inputs and listed names that have no result", default=False)
    allow_zeros: bool = option(SWITCH, "accept another program's scores or features that are all zero", default=False)
    same_inputs: bool = option(SWITCH, "accept results whose tensors were converted again since", default=False)
    workers: int | None = option(COUNT, "threads (default: the CPUs, up to 8)", "-j", "--workers")
    overwrite: bool = option(SWITCH, "replace output files that fastbin did not write", default=False)
    progress: Progress | None = option(CALLBACK)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(ResultOptions):
    dtype: str | Sequence[str] | None = option(DTYPE, "the dtype of .bin results with no record; A,B for two outputs")
    same_model: bool = option(
        SWITCH, "both folders come from the same model, although their commands differ", default=False
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ResultOptions):
    heading = "Compare them"

    dtype_a: str | Sequence[str] | None = option(DTYPE, "the dtype of A's .bin files, if it has no record")
    dtype_b: str | Sequence[str] | None = option(DTYPE, "the dtype of B's .bin files, if it has no record")
    scale_a: float | Sequence[float] | None = option(_QUANTIZATION, "read A's integers as (value - ZERO) * SCALE")
    scale_b: float | Sequence[float] | None = option(_QUANTIZATION, "read B's integers as (value - ZERO) * SCALE")
    label_offset: int | None = option(OFFSET, LABEL_OFFSET_HELP)
    worst: int = option(COUNT, "how many images to list per output (default: 5)", default=5)
    plot: PathLike | None = option(FILE, "plot the distribution over the images", metavar="PNG")
