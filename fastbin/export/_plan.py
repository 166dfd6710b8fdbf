"""What to export: a loaded network and the interface that its ONNX file must have."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_BATCH
from fastbin._base.text import show_shape
from fastbin._recipe.recipe import Recipe
from fastbin._steps.spec import Size
from fastbin.export._compare import Outputs, compare_tensors

# The checks run the network on such an input, which takes many times its size.
MAX_INPUT_BYTES = 1 << 30
# The second exposes a batch size that the trace baked in.
DYNAMIC_BATCHES = (1, 3)


@dataclass(frozen=True)
class Input:
    name: str
    #: With the batch axis first. A dynamic batch has the size to give ATC.
    shape: tuple[int, ...]
    dtype: str = "float32"
    #: The name of the dynamic batch axis, or None for a fixed batch.
    batch_axis: str | None = None
    #: Whether the last two axes are dynamic.
    open_sides: bool = False
    #: The spread of the noise that the checks feed in, near that of real inputs.
    spread: float = 1.0

    def __post_init__(self) -> None:
        batch = max(DYNAMIC_BATCHES) if self.batch_axis else self.shape[0]
        size = batch * math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize
        if self.shape[0] > MAX_BATCH or size > MAX_INPUT_BYTES:
            raise RefusedError(
                f"an input of {show_shape(self.shape)} exceeds the limit of {MAX_INPUT_BYTES >> 30} GiB or "
                f"{MAX_BATCH:,} samples",
                "Give a smaller batch or size",
            )

    @property
    def dynamic_axes(self) -> dict[int, str]:
        sides = {len(self.shape) - 2: "height", len(self.shape) - 1: "width"} if self.open_sides else {}
        return ({0: self.batch_axis} if self.batch_axis else {}) | sides

    @property
    def axes(self) -> list[int | str]:
        return [self.dynamic_axes.get(index, size) for index, size in enumerate(self.shape)]

    @property
    def is_mask(self) -> bool:
        """Or indices: no image has these types."""
        return self.dtype in ("bool", "int32", "int64")


@dataclass(frozen=True)
class Feeding:
    """How the model's tensors are written."""

    command: tuple[str, ...]
    #: The input that is told where the image lies in its tensor. The command writes it too.
    mask: Input | None = None
    #: The width and the height that the command pads to.
    padded_to: Size | None = None
    notes: tuple[str, ...] = ()
    #: Whether the command takes another recipe than the one that the file stores.
    other_recipe: bool = False


@dataclass(frozen=True, kw_only=True)
class ExportPlan:
    model: torch.nn.Module
    #: The model's positional arguments. All have the first's batch axis.
    inputs: tuple[Input, ...]
    #: None numbers the outputs: `output`, or `output1`, `output2`...
    output_names: tuple[str, ...] | None
    #: None takes the lowest that works.
    opset: int | None
    compare: Callable[[Outputs, Outputs], str] = compare_tensors
    feeding: Feeding
    #: What makes the first input's tensors, where that is known. The file stores it.
    recipe: Recipe | None = None
    #: What the user should know about how the model was built.
    notes: tuple[str, ...] = ()

    @property
    def batch_axis(self) -> str | None:
        return self.inputs[0].batch_axis
