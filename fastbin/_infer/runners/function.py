"""A Python function as the model. It takes an array for each input, and returns the outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._infer.runners import InputTensors, Runner
from fastbin._infer.runners.batch_axes import TrialBatch, stated_axes, tried_axes
from fastbin._options.infer import RunnerOptions
from fastbin._store.result_record import TensorSpec

_WANTED = "return an array of numbers, or a tuple or dict of them"


class FunctionRunner(Runner):
    # Its weights may be anywhere, even on a device, so nothing shows that it is the function of an earlier run.
    identified = False

    def __init__(self, model: Callable[..., Any], options: RunnerOptions) -> None:
        super().__init__(model, options)
        options.refuse_unused("a function", "batch_axis")
        self._name = getattr(model, "__qualname__", type(model).__qualname__)
        self.inputs = []
        self.outputs = []
        self.identity = {"model": "a Python function"}

    def __str__(self) -> str:
        return f"the function {self._name}"

    def run(self, batch: InputTensors) -> list[np.ndarray]:
        if not self.outputs:
            return self._first_run(batch)
        found = self._call(batch)
        now = ", ".join(f"{name} {array.dtype}" for name, array in found.items())
        before = ", ".join(f"{spec.name} {spec.dtype}" for spec in self.outputs)
        if now != before:
            raise FastbinError(f"{self} returned {now}, but {before} before", "return the same outputs for every batch")
        return list(found.values())

    def _first_run(self, batch: InputTensors) -> list[np.ndarray]:
        trial = TrialBatch.of(batch, self.options.constant or ())
        trial = trial.distinct(trial.slots)  # Copied now, as the function may write into its arguments.
        found = self._call(batch)
        self.outputs = [TensorSpec(name, each.dtype.name, (None,) * each.ndim) for name, each in found.items()]
        # An output that starts with the batch's size has the batch there, unless another axis has that size too.
        axes: dict[str, int | None] = {
            name: 0
            for name, each in found.items()
            if each.shape[:1] == (trial.slots,) and (trial.slots == 1 or trial.slots not in each.shape[1:])
        }
        axes |= stated_axes(self, self.options)
        if len(axes) < len(found):
            first = list(found.values()) if trial.slots == 1 else self.run(trial.take(range(trial.slots)).tensors)
            axes = dict(zip(found, tried_axes(self.run, trial, first, resizable=False), strict=True)) | axes
        self.outputs = [
            spec._replace(shape=found[spec.name].shape, batch_axis=axes[spec.name]) for spec in self.outputs
        ]
        return list(found.values())

    def _call(self, batch: InputTensors) -> dict[str, np.ndarray]:
        value = self.model(*batch.values())
        if not isinstance(value, Mapping):
            several = isinstance(value, list | tuple) and any(hasattr(each, "shape") and each.shape for each in value)
            parts = value if several else [value]
            value = {"output" if len(parts) == 1 else f"output{at}": each for at, each in enumerate(parts, 1)}
        if not value:
            raise FastbinError(f"{self} returned no outputs", _WANTED)
        return {str(name): self._array(each) for name, each in value.items()}

    def _array(self, value: Any) -> np.ndarray:
        """A copy, since a runtime may use its buffers again."""
        if hasattr(value, "detach"):  # PyTorch's, perhaps on a device. NumPy has no bfloat16.
            value = value.detach().cpu()
            value = (value.float() if str(value.dtype).endswith("bfloat16") else value).numpy()
        array = np.array(value)
        if array.dtype.kind not in "biuf":
            raise FastbinError(f"{self} returned a {type(value).__name__} that is not a numeric array", _WANTED)
        return array.astype(array.dtype.name, copy=False)
