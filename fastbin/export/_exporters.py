"""torch's two ONNX exporters, and the order in which opsets and exporters are tried."""

import functools
import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from fastbin._base.errors import RefusedError
from fastbin.export._muting import STDOUT, muted
from fastbin.export._plan import ExportPlan
from fastbin.export._probe import Probe, flatten, output_axes

OPSETS = range(7, 24)
FIRST_DEFAULT_OPSET = 13
# Below it, the current exporter writes 18 and tries to convert that down.
FIRST_CURRENT_OPSET = 18
LAST_TORCHSCRIPT_OPSET = 20
CURRENT = "torch.export"
TORCHSCRIPT = "TorchScript"


class Attempt(NamedTuple):
    opset: int
    exporter: str


def check_opset(opset: int | None) -> None:
    if opset is not None and opset not in OPSETS:
        raise RefusedError(f"--opset {opset} cannot be written", f"Give one from {OPSETS[0]} to {OPSETS[-1]}")


def attempts(asked: int | None) -> list[Attempt]:
    """The lowest opset first. Where both exporters write an opset, the current one goes first."""
    found = []
    for opset in [asked] if asked else range(FIRST_DEFAULT_OPSET, OPSETS.stop):
        if opset >= FIRST_CURRENT_OPSET or not has_torchscript():
            found.append(Attempt(opset, CURRENT))
        if opset <= LAST_TORCHSCRIPT_OPSET and has_torchscript():
            found.append(Attempt(opset, TORCHSCRIPT))
    return found


def next_useful_opset(failed: Attempt, error: BaseException | None) -> int:
    """The first opset at which the same exporter may do better. Each try takes as long as an export."""
    if named := re.search(r"(?:added in|try opset) version (\d+)", str(error)):
        return int(named[1])
    if failed.exporter == CURRENT and failed.opset < FIRST_CURRENT_OPSET:
        return failed.opset + 1
    return OPSETS.stop


@functools.cache
def has_torchscript() -> bool:
    """By trial, since torch has deprecated that exporter without saying how it will go."""
    try:
        with _quiet():
            torch.onnx.export(torch.nn.ReLU(), (torch.zeros(1),), io.BytesIO(), dynamo=False)  # type: ignore[arg-type]
    except Exception:
        return False
    return True


def export(plan: ExportPlan, probes: Sequence[Probe], attempt: Attempt, path: Path) -> None:
    # torch.export takes an axis of size 1 for a fixed one, so it gets the larger probe.
    probe = probes[-1 if attempt.exporter == CURRENT else 0]
    write = functools.partial(
        torch.onnx.export,
        args=tuple(map(torch.tensor, probe.inputs.values())),
        f=str(path),
        input_names=list(probe.inputs),
        output_names=list(probe.outputs),
        opset_version=attempt.opset,
    )
    axes = {one.name: one.dynamic_axes for one in plan.inputs}
    with torch.no_grad(), _quiet():
        if attempt.exporter == CURRENT:
            shapes = (tuple(axes.values()),) if any(axes.values()) else None
            write(_Flat(plan.model).eval(), dynamic_shapes=shapes, dynamo=True, external_data=False, verbose=False)
        else:
            write(plan.model, dynamic_axes=axes | output_axes(plan, probes), dynamo=False)


class _Flat(torch.nn.Module):
    """Gives any model one signature, and only tensors as its result."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(flatten(self.model(*inputs)))


@contextmanager
def _quiet() -> Iterator[None]:
    """When an exporter fails it prints the whole graph, in the log or past `sys.stdout` from C++."""
    disabled = logging.root.manager.disable
    with muted(STDOUT), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        # Warnings about the user's own model stay.
        warnings.filterwarnings("ignore", module=r"(torch|torchvision|timm|transformers)(\.|$)")
        logging.disable(logging.ERROR)
        try:
            yield
        finally:
            logging.disable(disabled)
