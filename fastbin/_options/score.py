"""The options of `score` and `compare`. Those of one metric are in its own file."""

from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._options.record import Options, ValueKind, option
from fastbin._options.values import (
    CALLBACK,
    COUNT,
    FILE,
    INTEGER,
    OFFSET,
    SWITCH,
    Progress,
    choice,
    items,
)

DTYPE = choice("float32", "float16", "float64", "int32", "int64", "int8", "uint8")
_PATHS = ValueKind(lambda key, value: [checks.path(key, path) for path in items(value)])


@dataclass(frozen=True, kw_only=True)
class ResultOptions(Options):
    """How results are read, whatever is made of them. The paths are lists, with an entry for each result folder."""

    heading = "Read the results"

    inputs: Any = option(_PATHS, "the tensor folder; not needed after `infer` or `run`", metavar="BINS")
    labels: Any = option(_PATHS, "names and labels, for tensors that fastbin did not make", metavar="FILE")
    batch_size: int | None = option(COUNT, "with --labels: images per numbered result file")
    output: int | None = option(INTEGER, "which of the model's outputs, as numbered in the file names")
    partial: bool = option(SWITCH, "leave out the inputs that have no result", default=False)
    workers: int | None = option(COUNT, "threads (default: the CPUs, up to 8)", "-j", "--workers")
    overwrite: bool = option(SWITCH, "replace output files that are not fastbin's", default=False)
    progress: Progress | None = option(CALLBACK)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(ResultOptions):
    dtype: str | None = option(DTYPE, "of .bin results that have no record (default: told from their content)")


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ResultOptions):
    heading = "Compare them"

    dtype_a: str | None = option(DTYPE, "of A's .bin files, if it has no record (default: by size and content)")
    dtype_b: str | None = option(DTYPE, "of B's, likewise")
    label_offset: int | None = option(OFFSET, "added to each label (default: 1 with 1,001 scores, else 0)")
    worst: int = option(COUNT, "how many images to list per output (default: 5)", default=5)
    plot: PathLike | None = option(FILE, "draw the distribution over the images", metavar="PNG")
