"""Whatever runs a model. To add one, write its file and name it in RUNNERS."""

import abc
import os
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastbin._base import checks
from fastbin._base.errors import missing_extra
from fastbin._options.infer import RunnerOptions
from fastbin._store.result_record import TensorSpec

# By the suffix of a model's file. Any other file is taken for ONNX. Imported when used.
RUNNERS = {
    ".onnx": "fastbin._infer.runners.onnxruntime:OnnxRunner",
    ".om": "fastbin._infer.runners.ascend:AscendRunner",
}
_FUNCTION_RUNNER = "fastbin._infer.runners.function:FunctionRunner"


#: Each input's whole shape by its name. None is an axis that varies by file.
InputShapes = Mapping[str, tuple[int | None, ...]]
#: A batch: each input's tensor by its name, with the samples on axis 0.
InputTensors = Mapping[str, np.ndarray]


class Runner(abc.ABC):
    """Opens its model when it is made. It refuses one that it cannot run then, or in `prepare`."""

    #: Empty for a function, which takes whatever it is given.
    inputs: list[TensorSpec]
    #: Final after `prepare`. A function's are empty until its first batch has run.
    outputs: list[TensorSpec]
    #: All that decides the results but the inputs. A result folder records it, so its keys are stored words.
    identity: dict[str, Any]
    #: What runs the model. It is recorded for the reader, and never compared.
    runtime: Mapping[str, Any] = {}
    #: What the model's file says about itself.
    metadata: Mapping[str, str] = {}
    #: False if `identity` cannot tell this model from another. Then no earlier result may be kept.
    identified = True
    #: How many threads may be in `run` at once.
    concurrency = 1
    #: The size of one sample's results. `prepare` measures it if inner tensors are among them.
    sample_bytes: int | None = None

    def __init__(self, model: Any, options: RunnerOptions) -> None:
        self.model = model
        self.options = options

    def __str__(self) -> str:
        return str(self.model)

    def prepare(  # noqa: B027  (some have nothing to prepare)
        self, shapes: InputShapes, example: Callable[[], InputTensors | None] | None = None
    ) -> None:
        """Call it once, before `run`. `example` gives a real batch, for a trial run. That may fail as `run` does."""

    @abc.abstractmethod
    def run(self, batch: InputTensors) -> list[np.ndarray]:
        """The outputs in order. They are the caller's to keep, and share no memory with the batch."""

    def close(self) -> None:  # noqa: B027  (most have nothing to close)
        """Any thread that is still in `run` on a device gets an error."""


def open_runner(model: Any, options: RunnerOptions) -> Runner:
    if callable(model):
        return pkgutil.resolve_name(_FUNCTION_RUNNER)(model, options)
    path = checks.path("model", model)
    try:
        kind = pkgutil.resolve_name(RUNNERS.get(os.path.splitext(path)[1].lower(), RUNNERS[".onnx"]))
    except ImportError as error:
        raise missing_extra("infer", error) from error
    return kind(path, options)
