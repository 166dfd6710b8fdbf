"""What to export: a loaded network and the interface that its ONNX file must have."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from fastbin.export._compare import Outputs, compare_tensors


@dataclass(frozen=True, kw_only=True)
class ExportPlan:
    model: torch.nn.Module
    input_name: str
    #: With the batch axis first. Where that axis is dynamic, its size here is the one to give ATC.
    input_shape: tuple[int, ...]
    input_dtype: str = "float32"
    #: The spread of the noise that the checks feed in, near that of real inputs.
    input_spread: float = 1.0
    #: None numbers the outputs: `output`, or `output1`, `output2`...
    output_names: tuple[str, ...] | None
    opset: int
    #: The name of the dynamic batch axis, or None for a fixed batch.
    batch_axis: str | None
    compare: Callable[[Outputs, Outputs], str] = compare_tensors
    #: The command that writes this model's input tensors.
    input_command: tuple[str, ...]
    #: What the user should know about how the model was built.
    notes: tuple[str, ...] = ()
