"""The options of `export`. Its flags keep the underscores of the ModelZoo's scripts."""

from argparse import ArgumentTypeError
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.record import Options, ValueKind, option
from fastbin._options.values import (
    COUNT,
    FILE,
    SHAPE,
    SWITCH,
    TEXT,
    items,
    parsed,
    shape,
)

_INPUT_DTYPES = ("float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool")


def _read_truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ArgumentTypeError(f"{text!r} is neither True nor False")
    return text.lower() in ("true", "1")


def _read_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise ArgumentTypeError("a name cannot be empty")
    return names


def _read_dtypes(text: str) -> list[str]:
    if unknown := [name for name in _read_names(text) if name not in _INPUT_DTYPES]:
        raise ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(_INPUT_DTYPES)}")
    return _read_names(text)


def _check_shapes(key: str, value: Any) -> list[tuple[int, ...]]:
    """One input's shape, or a list of them."""
    several = all(isinstance(each, Iterable) for each in items(value))
    return [SHAPE.check(key, each) for each in (items(value) if several else [value])]


_PATH = ValueKind(lambda key, value: Path(checks.path(key, value)), metavar="FILE")
_TRUTH = ValueKind(checks.flag, type=_read_truth, nargs="?", const=True, metavar="True|False")
_NAMES = parsed(_read_names, "A,B")
_DTYPES = parsed(_read_dtypes, "A,B")
_SHAPES = ValueKind(_check_shapes, type=shape, action="append", metavar="N,C,H,W")


@dataclass(frozen=True, kw_only=True)
class WeightOptions(Options):
    heading = "Load the model"

    weight_path: PathLike | None = option(_PATH, "the checkpoint: a PyTorch file or .safetensors", "--weight_path")
    state_dict: str | None = option(TEXT, "which weights, if the checkpoint has several", "--state_dict", metavar="KEY")
    transform_input: bool | None = option(
        _TRUTH, "googlenet and inception_v3: whether the network first rescales its input", "--transform_input"
    )
    cfg_path: PathLike | None = option(_PATH, "retinamask: its YAML file (default: the ModelZoo's)", "--cfg_path")


@dataclass(frozen=True, kw_only=True)
class InterfaceOptions(Options):
    heading = "Describe its inputs and outputs (the ModelZoo's four models take only the first two)"

    batch_size: int | None = option(COUNT, "if dynamic, the one in the printed commands (default: 1)", "--batch_size")
    input_size: int | None = option(COUNT, "retinamask's side (default: 1344), or the size of --preset", "--input_size")
    input_shape: Sequence[Any] | None = option(_SHAPES, "once for each input", "--input_shape")
    preset: str | None = option(TEXT, "take the input's shape and dtype from this preset")
    recipe: PathLike | None = option(FILE, "take the shape and dtype from this recipe file")
    model: PathLike | None = option(
        FILE, "take the shape and dtype from this model's preprocessing", metavar="NAME_OR_FOLDER"
    )
    input_name: Sequence[str] | None = option(_NAMES, "default: input, or input1,input2,...", "--input_name")
    input_dtype: Sequence[str] | None = option(_DTYPES, "default: float32", "--input_dtype")
    output_names: Sequence[str] | None = option(_NAMES, "default: output, or output1,output2,...", "--output_names")
    opset: int | None = option(COUNT, "the ONNX opset (default: the lowest that works, from 13 up)")
    dynamic_batch: bool = option(SWITCH, "make the batch axis dynamic", "--dynamic_batch", default=False)


@dataclass(frozen=True, kw_only=True)
class OnnxFileOptions(Options):
    heading = "Write the file"

    save_path: PathLike | None = option(_PATH, "default: ./MODEL.onnx", "--save_path")
    overwrite: bool = option(SWITCH, "replace a file that fastbin did not export", default=False)
    simplify: bool = option(_TRUTH, "run onnxsim (default: True)", default=True)
    soc_version: str = option(
        TEXT, "the chip in the printed atc command (default: Ascend310P3)", "--soc_version", default="Ascend310P3"
    )


@dataclass(frozen=True, kw_only=True)
class ExportOptions(WeightOptions, InterfaceOptions, OnnxFileOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        given = [f"--{key}" for key in ("preset", "recipe", "model") if getattr(self, key) is not None]
        if len(given) > 1:
            raise RefusedError(f"{given[1]} is not allowed with {given[0]}", "give one of them")
