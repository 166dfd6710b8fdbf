"""Checks a written ONNX file against its plan and against PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from fastbin._base.text import show_shape
from fastbin._infer.runners.onnxruntime import open_session
from fastbin.export._compare import MismatchError, with_ties_settled
from fastbin.export._plan import ExportPlan
from fastbin.export._probe import Probe, output_axes


def check_interface(path: Path, plan: ExportPlan, opset: int, probes: Sequence[Probe]) -> None:
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    _require("opsets", opsets, [opset])
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    _require("input names", [value.name for value in inputs], [one.name for one in plan.inputs])
    _require("output names", [value.name for value in model.graph.output], list(probes[0].outputs))
    for value, wanted in zip(inputs, plan.inputs, strict=True):
        _require("input axes", _axes(value), wanted.axes)
    for value, wanted_axes in zip(model.graph.output, output_axes(plan, probes).values(), strict=True):
        batched = [axis for axis, name in wanted_axes.items() if name == plan.batch_axis]
        if plan.batch_axis:
            found = [axis for axis, name in enumerate(_axes(value)) if name == plan.batch_axis]
            _require(f"batch axes of {value.name!r}", found, batched)


def check_outputs(path: Path, plan: ExportPlan, probes: Sequence[Probe]) -> str:
    session = open_session(path)
    agreements = []
    for probe in probes:
        size = show_shape(probe.inputs[plan.inputs[0].name].shape)
        actual = dict(zip(probe.outputs, session.run(None, probe.inputs), strict=True))
        for name, tensor in probe.outputs.items():
            _require(
                f"output {name!r} at {size}",
                f"{actual[name].dtype} {show_shape(actual[name].shape)}",
                f"{tensor.dtype} {show_shape(tensor.shape)}",
            )
            if name in probe.scores:
                actual[name] = with_ties_settled(tensor, actual[name], probe.scores[name])
        agreements.append(f"{size}: {plan.compare(probe.outputs, actual)}")
    return "; ".join(agreements)


def _axes(value: onnx.ValueInfoProto) -> list[int | str]:
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


def _require(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise MismatchError(f"{what}: {found} in the file, {wanted} wanted")
