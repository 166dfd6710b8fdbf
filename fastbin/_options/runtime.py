"""The options that say where a model runs, and which of its tensors are kept."""

from argparse import ArgumentTypeError
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.record import Options, ValueKind, option
from fastbin._options.values import COUNT, FILE, SWITCH, TEXT, items, parsed


def _read_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as device_id=1")
    return key, value


def _is_table(value: Any) -> bool:
    """A dict, or the pairs that a repeated flag gives."""
    pairs = isinstance(value, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value)
    return pairs or isinstance(value, Mapping)


def _check_settings(key: str, value: Any) -> dict[str, str]:
    checks.expect(key, value, _is_table(value), 'a dict such as {"device_id": 1}')
    return {str(name): str(int(each) if isinstance(each, bool) else each) for name, each in dict(value).items()}


def _read_axis(text: str) -> tuple[str, int]:
    name, _, axis = text.rpartition("=")
    if not axis.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not an axis such as 1, or OUTPUT=AXIS such as logits=1")
    return name, int(axis)


def _check_axes(key: str, value: Any) -> dict[str, int]:
    """The empty name stands for every output that is not named."""
    table = dict(value) if _is_table(value) else {"": value}
    return {str(name): checks.length(key, axis, 0, 63) for name, axis in table.items()}


def _read_devices(text: str) -> tuple[int, ...]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() for word in words) or len(set(map(int, words))) < len(words):
        raise ArgumentTypeError(f"{text!r} is not a list of different device numbers, such as 0,1")
    return tuple(map(int, words))


def _check_names(key: str, value: Any) -> tuple[str, ...]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else items(value)
    checks.expect(key, value, all(isinstance(name, str) for name in names), '"all" or a list of names')
    if not names or not all(names):
        raise RefusedError(f"{key} has an empty name", "give all, or tensors' names separated by commas")
    return tuple(names)


_SETTINGS = ValueKind(_check_settings, type=_read_setting, action="append", metavar="KEY=VALUE")
_AXES = ValueKind(_check_axes, type=_read_axis, action="append", metavar="[OUTPUT=]N")
_NAMES = ValueKind(_check_names, metavar="all|A,B")


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(Options):
    heading = "Choose the device and the outputs"

    provider: str | None = option(TEXT, "ONNX: cpu (default), qnn, cann, openvino, cuda, ...")
    provider_option: Mapping[str, Any] | None = option(_SETTINGS, "ONNX: a setting of the provider; may be repeated")
    allow_cpu_fallback: bool = option(SWITCH, "ONNX: run the nodes that the provider lacks on the CPU", default=False)
    outputs: str | Sequence[str] | None = option(_NAMES, "ONNX: store these tensors, including intermediate ones")
    device: int | str | Sequence[int] | None = option(parsed(_read_devices, "0,1"), "Ascend: the devices (default: 0)")
    python: PathLike | None = option(FILE, "Ascend: the Python that has ais_bench", metavar="PATH")
    device_timeout: int | None = option(COUNT, "Ascend: the longest wait for a batch (default: 60)", metavar="SECONDS")
    batch_axis: int | Mapping[str, int] | None = option(_AXES, "an output's batch axis, if fastbin cannot detect it")

    def refuse_unused(self, model: str, *used: str) -> None:
        """Refuses any of these options that is given but is not `used` by this kind of model."""
        for each in fields(RuntimeOptions):
            if each.name not in used and getattr(self, each.name):
                raise RefusedError(f"--{each.name.replace('_', '-')} does not apply to {model}", "leave it out")
