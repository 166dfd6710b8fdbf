"""Fixed noise inputs and PyTorch's outputs for them: what the written file is held against."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fastbin._base.errors import RefusedError, error_text
from fastbin._base.text import show_shape
from fastbin.export._plan import DYNAMIC_BATCHES, ExportPlan, Input

# Noise at one scale averages out in a deep network, which then gives every position the same score.
NOISE_CELLS = (1, 8, 32)
# What the second probe adds to an open height and width. Networks often need multiples of 32.
SIDE_CHANGES = (32, 64)


@dataclass(frozen=True)
class Probe:
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    #: For each output that an argmax gave: a row of class scores for each of its values.
    scores: dict[str, np.ndarray]


class _ArgmaxWatcher(torch.overrides.TorchFunctionMode):
    """Notes what each argmax chose from."""

    def __init__(self) -> None:
        self.choices: list[tuple[torch.Tensor, torch.Tensor, int]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = kwargs or {}
        result = function(*args, **keywords)
        name = getattr(function, "__name__", "")
        axis = args[1] if len(args) > 1 else keywords.get("dim", keywords.get("axis"))
        if name in ("argmax", "max") and args and isinstance(axis, int):
            self.choices.append((result if name == "argmax" else result[1], args[0], axis))
        return result

    def scores_behind(self, output: np.ndarray) -> np.ndarray | None:
        for chosen, scores, axis in reversed(self.choices):
            if np.array_equal(chosen.numpy().ravel(), output.ravel()):
                return scores.movedim(axis, -1).reshape(output.size, -1).float().numpy()
        return None


def make_probes(plan: ExportPlan) -> list[Probe]:
    """Dynamic axes get a second probe of other sizes, to expose a size baked in by the trace."""
    count = 2 if any(one.dynamic_axes for one in plan.inputs) else 1
    return [_run(plan, [_shape(one, index) for one in plan.inputs]) for index in range(count)]


def _shape(model_input: Input, probe: int) -> tuple[int, ...]:
    shape = list(model_input.shape)
    if model_input.batch_axis:
        shape[0] = DYNAMIC_BATCHES[probe]
    if model_input.open_sides and probe:
        shape[-2:] = (side + change for side, change in zip(shape[-2:], SIDE_CHANGES, strict=True))
    return tuple(shape)


def _values(model_input: Input, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if model_input.is_mask:
        # Ones, then zeros as padding has: valid as a mask and as indices.
        mask = np.ones(shape, model_input.dtype)
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
        return mask
    noise = np.zeros(shape, np.float32)
    for cell in NOISE_CELLS:
        cells = [np.arange(size) // (cell if axis >= 2 else 1) for axis, size in enumerate(shape)]
        coarse = random.standard_normal([index[-1] + 1 for index in cells], np.float32)
        noise += coarse[np.ix_(*cells)]
    noise /= len(NOISE_CELLS) ** 0.5
    if model_input.dtype in ("uint8", "int8"):
        lowest = np.iinfo(model_input.dtype).min
        return ((128 + 50 * noise).clip(0, 255) + lowest).astype(model_input.dtype)
    return (noise * model_input.spread).astype(model_input.dtype)


def _run(plan: ExportPlan, shapes: list[tuple[int, ...]]) -> Probe:
    random = np.random.default_rng(0)
    inputs = list(zip(plan.inputs, shapes, strict=True))
    try:
        values = [_values(one, shape, random) for one, shape in inputs]
        with torch.no_grad(), _ArgmaxWatcher() as watcher:
            # Copies, because a model may change its inputs in place.
            tensors = [tensor.detach().numpy() for tensor in flatten(plan.model(*map(torch.tensor, values)))]
    except (Exception, SystemExit) as error:  # The model may be the user's code.
        given = " and ".join(f"a {one.dtype} input of {show_shape(shape)}" for one, shape in inputs)
        out_of_memory = isinstance(error, MemoryError) or "allocate memory" in str(error)
        advice = "Give a smaller batch or size" if out_of_memory else "Give --input_shape for each input that it takes"
        if not out_of_memory and plan.inputs[0].dtype != "float32":
            advice += ". If the device converts the tensors first, as AIPP does, leave out --preset and --recipe"
        raise RefusedError(f"the model does not run on {given} ({error_text(error)}). {advice}") from error
    if not tensors:
        raise RefusedError("the model returns no tensor", "Make it return a tensor, or a tuple or dict of them")
    numbered = tuple(f"output{number}" for number in range(1, len(tensors) + 1))
    names = plan.output_names or (numbered if len(tensors) > 1 else ("output",))
    if len(names) != len(tensors):
        raise RefusedError(
            f"--output_names gives {len(names)} names and the model returns {len(tensors)}", "Give one for each"
        )
    input_names = [one.name for one in plan.inputs]
    if len({*input_names, *names}) < len(input_names) + len(names):
        raise RefusedError(f"a name occurs twice in {[*input_names, *names]}", "Give each its own")
    outputs = dict(zip(names, tensors, strict=True))
    for name, tensor in outputs.items():
        if not np.isfinite(tensor).all():
            raise RefusedError(
                f"output {name!r} holds NaN or infinity in PyTorch",
                "The weights are damaged or the training diverged: give another checkpoint",
            )
    scores = {name: rows for name, tensor in outputs.items() if (rows := watcher.scores_behind(tensor)) is not None}
    return Probe(dict(zip(input_names, values, strict=True)), outputs, scores)


def output_axes(plan: ExportPlan, probes: Sequence[Probe]) -> dict[str, dict[int, str]]:
    """Each output's axes that follow the batch, as the two probes show them. One that joins rows has its own name."""
    small, large = DYNAMIC_BATCHES
    found: dict[str, dict[int, str]] = {name: {} for name in probes[0].outputs}
    for name, axes in found.items() if plan.batch_axis else ():
        for axis, sizes in enumerate(zip(*(probe.outputs[name].shape for probe in probes), strict=False)):
            if sizes == DYNAMIC_BATCHES:
                axes[axis] = str(plan.batch_axis)
            elif sizes[0] * large == sizes[1] * small:
                axes[axis] = f"{name}_rows"
    return found


def flatten(value: object) -> Iterator[torch.Tensor]:
    """The tensors of a nested result, in the order in which the exporter makes them outputs."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from flatten(item)
