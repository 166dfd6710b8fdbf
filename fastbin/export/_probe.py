"""A fixed noise input and PyTorch's outputs for it: what the written file is held against."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from fastbin._errors import RefusedError
from fastbin.export._describe import error_text, shape_text
from fastbin.export._plan import ExportPlan

# Noise at one scale averages out in a deep network, which then gives every position the same score.
NOISE_CELLS = (1, 8, 32)


@dataclass(frozen=True)
class Probe:
    input: np.ndarray
    outputs: dict[str, np.ndarray]


def make_probes(plan: ExportPlan) -> list[Probe]:
    """The first probe is traced. A dynamic batch gets a second, to expose a size baked in by the trace."""
    batches = (1, 3) if plan.batch_axis else plan.input_shape[:1]
    return [_run(plan, _noise(plan, (batch, *plan.input_shape[1:]))) for batch in batches]


def _noise(plan: ExportPlan, shape: tuple[int, ...]) -> np.ndarray:
    random = np.random.default_rng(0)
    noise = np.zeros(shape, np.float32)
    for cell in NOISE_CELLS:
        cells = [np.arange(size) // (cell if axis >= 2 else 1) for axis, size in enumerate(shape)]
        coarse = random.standard_normal([index[-1] + 1 for index in cells], np.float32)
        noise += coarse[np.ix_(*cells)]
    noise /= len(NOISE_CELLS) ** 0.5
    if plan.input_dtype == "uint8":
        return (128 + 50 * noise).clip(0, 255).astype(np.uint8)
    return (noise * plan.input_spread).astype(plan.input_dtype)


def _run(plan: ExportPlan, noise: np.ndarray) -> Probe:
    try:
        with torch.no_grad():
            # A copy, because a model may change its input in place.
            tensors = [tensor.detach().numpy() for tensor in _flatten(plan.model(torch.tensor(noise)))]
    except Exception as error:  # The model may be the user's code.
        raise RefusedError(
            f"the model does not run on a {noise.dtype} input of {shape_text(noise.shape)} "
            f"({error_text(error)}). Give the input shape that it was made for"
        ) from error
    if not tensors:
        raise RefusedError("the model returns no tensor. Make it return a tensor, or a tuple or dict of them")
    numbered = tuple(f"output{number}" for number in range(1, len(tensors) + 1))
    names = plan.output_names or (numbered if len(tensors) > 1 else ("output",))
    if len(names) != len(tensors):
        raise RefusedError(
            f"--output_names gives {len(names)} names and the model returns {len(tensors)}. Give one for each"
        )
    if len({plan.input_name, *names}) <= len(names):
        raise RefusedError(f"a name comes twice in {[plan.input_name, *names]}. Give each its own")
    outputs = dict(zip(names, tensors, strict=True))
    for name, tensor in outputs.items():
        if not np.isfinite(tensor).all():
            raise RefusedError(
                f"output {name!r} holds NaN or infinity in PyTorch. The weights are damaged or the training "
                "diverged: give another checkpoint"
            )
    return Probe(noise, outputs)


def _flatten(value: object) -> Iterator[torch.Tensor]:
    """The tensors of a nested result, in the order in which the exporter makes them outputs."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _flatten(item)
