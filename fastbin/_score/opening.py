"""Opens a result folder with what the user says about it, and refuses what its record or its bytes contradict."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._options.infer import RunnerOptions
from fastbin._options.score import ResultOptions
from fastbin._options.values import items
from fastbin._score.inputs import Inputs, inputs_of
from fastbin._score.metrics import Metric
from fastbin._score.model_output import ModelOutput
from fastbin._score.predictions import Predictions
from fastbin._score.provenance import require_current, require_one_model
from fastbin._store.result_arrays import is_raw
from fastbin._store.result_record import TensorSpec
from fastbin._store.results import ResultFolder

__all__ = ["joined", "open_predictions", "require_one_model"]


def open_predictions(
    path: Path, inputs: Path | None, labels: Path | None, options: ResultOptions, kind: type[Metric] | None = None
) -> Predictions:
    folder = ResultFolder(path)
    labelling = options if not kind or kind.numbers_labels else replace(options, classes=None)
    described = inputs_of([folder], inputs, labels, labelling, bool(kind and kind.text_labels))
    return joined(folder, described, options, getattr(options, "dtype", None))


def joined(
    folder: ResultFolder,
    inputs: Inputs,
    options: ResultOptions,
    dtype: str | Sequence[str] | None,
    flag: str = "--dtype",
    compared: bool = False,
) -> Predictions:
    """A folder that is `compared` with another may have a recipe and a model of its own."""
    results = Predictions(folder, inputs, options, _stated_dtypes(folder, items(dtype or []), flag), flag)
    require_current(results, any_recipe=compared)
    recorded = folder.record.outputs if folder.record else []
    axes = {spec.batch_axis for spec in recorded} - {None}
    if options.batch_axis is not None and axes and options.batch_axis not in axes:
        raise RefusedError(f"{folder.path} records a different batch axis", "leave out --batch-axis")
    if options.onnx and not recorded:
        _take_model(results)
    elif options.onnx and not compared:
        known = {(spec.name, spec.dtype) for spec in recorded}
        if not any((spec.name, spec.dtype) in known for spec in _model_outputs(results)):
            raise RefusedError(
                f"{folder.path} records outputs that differ from those of {options.onnx}", "leave out --onnx"
            )
    return results


def _stated_dtypes(folder: ResultFolder, dtypes: list[str], flag: str) -> dict[int, str]:
    """By the output's number. A single one is for all outputs whose dtype is unknown."""
    if not dtypes:
        return {}
    if len(dtypes) not in (1, len(folder.outputs)):
        raise RefusedError(
            f"{flag} names {len(dtypes)} dtypes, and {folder.path} has {len(folder.outputs)} output(s)",
            "give one for all, or one for each",
        )
    stated = dict(zip(folder.outputs, dtypes * len(folder.outputs), strict=False))
    known = {}
    for number in folder.outputs:
        stem = next(stem for stem, outputs in folder.names.items() if number in outputs)
        if folder.file(stem, number).suffix.lower() != ".txt" and (dtype := folder.known_dtype(stem, number)):
            known[number] = folder.file(stem, number), dtype
    wrong = [number for number, (_, dtype) in known.items() if dtype != stated[number]]
    if wrong and (len(dtypes) > 1 or len(wrong) == len(folder.outputs)):
        file, dtype = known[wrong[0]]
        raise RefusedError(f"{file} is recorded as {dtype}, and {flag} says {stated[wrong[0]]}", f"leave out {flag}")
    return stated


def _model_outputs(results: Predictions) -> list[TensorSpec]:
    from fastbin._infer.runners import open_runner

    with contextlib.closing(open_runner(results.options.onnx, RunnerOptions())) as runner:
        shapes = {}
        if runner.inputs and runner.inputs[0].shape:
            first = runner.inputs[0]
            given: tuple[int | None, ...] = results.batches[0].shape if results.inputs.record else (results.batch_size,)
            given = given if len(given) == len(first.shape) else (results.batch_size, *[None] * len(first.shape))
            pairs = zip(first.shape, given, strict=False)
            shapes[first.name] = tuple(own if isinstance(own, int) else size for own, size in pairs)
        runner.prepare(shapes)
        return list(runner.outputs)


def _take_model(results: Predictions) -> None:
    """A device's compiler may change an output's dtype, so the flag overrides the model, and the bytes must fit."""
    folder = results.folder
    model = results.options.onnx
    specs = _model_outputs(results)
    folder.state(specs, model)
    for number, dtype in results.dtypes.items():
        spec = folder.spec(number)
        # A single dtype is not meant for a detector's class numbers.
        if spec and (len({*results.dtypes.values()}) > 1 or len(specs) == 1 or not spec.dtype.startswith("int")):
            specs[specs.index(spec)] = spec._replace(dtype=dtype)
    folder.state(specs, model)
    for output in (ModelOutput(results, number) for number in folder.outputs):
        if output.spec and is_raw(output.path(output.usual)) and not _fits(output, output.spec):
            raise RefusedError(
                f"{output.path(output.usual)} has {output.usual_bytes:,} bytes, which do not read as {output.spec} "
                f"of {model}",
                f"give the model that these results are from, or {results.flag} if the device gave another dtype, "
                "such as float16",
            )


def _fits(output: ModelOutput, spec: TensorSpec) -> bool:
    others = [size for axis, size in enumerate(spec.shape) if axis != (spec.batch_axis or 0)]
    sample_bytes = math.prod(size for size in others if isinstance(size, int)) * np.dtype(spec.dtype).itemsize
    counts = (output.usual.slots, len(output.usual.samples))
    if sample_bytes and all(output.usual_bytes % (count * sample_bytes) for count in counts):
        return False
    fixed = all(isinstance(size, int) for size in others)
    unverified = spec.dtype == "float32" and not output.stated and not fixed
    return not unverified or output.results.folder.readings(output.number) != ["float16"]
