"""The options of `infer` and `run`."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._options.convert import JobOptions, WorkOptions
from fastbin._options.geometry import GEOMETRY_KINDS
from fastbin._options.record import ValueKind, option
from fastbin._options.runtime import RuntimeOptions
from fastbin._options.values import (
    CALLBACK,
    COUNT,
    SIZE,
    SWITCH,
    Progress,
    items,
)

#: A model's file, or a function from a batch to its outputs.
Model = PathLike | Callable[..., Any]
COMMAND_EXAMPLE = "-- python -m ais_bench --model m.om --input {inputs} --output {outputs}"


def _read_constant(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as pixel_mask=1")
    return name, value


def _check_constants(key: str, value: Any) -> dict[str, str]:
    """As text, which is what a result folder records."""
    pairs = isinstance(value, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value)
    checks.expect(key, value, pairs or isinstance(value, Mapping), 'a dict such as {"pixel_mask": 1}')
    return {str(name): ",".join(map(str, items(numbers))) for name, numbers in dict(value).items()}


def _read_geometry(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if not name or kind not in GEOMETRY_KINDS:
        raise ArgumentTypeError(f"{text!r} is not NAME=KIND, with one of the kinds {', '.join(GEOMETRY_KINDS)}")
    return name, kind


def _check_geometry(key: str, value: Any) -> dict[str, str]:
    pairs = isinstance(value, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value)
    checks.expect(key, value, pairs or isinstance(value, Mapping), 'a dict such as {"image_shape": "image-size"}')
    return {str(name): checks.choice(key, kind, GEOMETRY_KINDS) for name, kind in dict(value).items()}


def _check_command(key: str, value: Any) -> list[str]:
    checks.expect(key, value, isinstance(value, list | tuple), "a list of the program and its arguments")
    return [str(word) if isinstance(word, int | float) else checks.path(key, word) for word in value]


MODEL = ValueKind(lambda key, value: value if callable(value) else checks.path(key, value))
_GEOMETRY = ValueKind(_check_geometry, type=_read_geometry, action="append", metavar="NAME=KIND")
_CONSTANTS = ValueKind(_check_constants, type=_read_constant, action="append", metavar="NAME=VALUE")


@dataclass(frozen=True, kw_only=True)
class RunnerOptions(RuntimeOptions):
    """What both commands tell a runner."""

    heading = "Run the model"

    constant: Mapping[str, Any] | None = option(
        _CONSTANTS, "fill this input with a number, or its last axis with A,B,C; may be repeated"
    )
    geometry_input: Mapping[str, str] | None = option(
        _GEOMETRY, f"fill this input from each image's geometry: {', '.join(GEOMETRY_KINDS)}; may be repeated"
    )
    allow_other_recipe: bool = option(SWITCH, "accept tensors whose recipe differs from the model's", default=False)
    overwrite: bool = option(SWITCH, "remove the recorded results, and run all files again", default=False)


@dataclass(frozen=True, kw_only=True)
class InferOptions(RunnerOptions):
    batch_size: int | None = option(
        COUNT, "fix a dynamic batch axis and join files to fill it (default: run each file alone)", "--batch_size"
    )
    limit: int | None = option(COUNT, "run only the first N files")
    partial: bool = option(SWITCH, "accept an unfinished conversion, such as one shard", default=False)
    progress: Progress | None = option(CALLBACK)


@dataclass(frozen=True, kw_only=True)
class OnDemandOptions(RunnerOptions, JobOptions, WorkOptions):
    """For a model whose tensors are made as it needs them."""

    pad_to_model: bool = option(SWITCH, "pad the tensors to the model's fixed height and width", default=False)
    model_batch: int | None = option(COUNT, "the model's batch size, if several files are joined into a batch")


@dataclass(frozen=True, kw_only=True)
class RunOptions(OnDemandOptions):
    model: Model | None = option(
        MODEL, "run this .onnx or .om file, with no tensor files", "--om", "--onnx", dest="onnx", metavar="MODEL"
    )
    command: Sequence[Any] | None = option(ValueKind(_check_command))
    max_disk: int | None = option(SIZE, "space for a command's tensors (default: 4G, or half of what is free)")
    same_model: bool = option(
        SWITCH, "keep the results although a file that the command names has changed", default=False
    )
    chunks_on_disk: bool = option(SWITCH, "keep a command's tensors in RESULTS, not in shared memory", default=False)
