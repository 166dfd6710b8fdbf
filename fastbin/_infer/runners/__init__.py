"""Whatever runs a model. To add one, write its file and name it in RUNNERS."""

import abc
import os
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbin._base import checks
from fastbin._base.errors import missing_extra
from fastbin._options.infer import RunnerOptions
from fastbin._store.result_record import TensorSpec

# By the suffix of a model's file. Any other file is taken for ONNX. Imported when used.
RUNNERS = {".onnx": "fastbin._infer.runners.onnxruntime:OnnxRunner"}


class Runner(abc.ABC):
    """Opens its model when it is made, and refuses one that it cannot run."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    #: All that decides the results but the inputs. A result folder records it, so its keys are stored words.
    identity: dict[str, Any]

    def __init__(self, model: Any, options: RunnerOptions) -> None:
        self.model = model

    def __str__(self) -> str:
        return str(self.model)

    @abc.abstractmethod
    def run(self, batch: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The outputs in order, for the inputs by name."""

    def close(self) -> None:  # noqa: B027  (most have nothing to close)
        pass


def open_runner(model: Any, options: RunnerOptions) -> Runner:
    path = checks.path("model", model)
    try:
        kind = pkgutil.resolve_name(RUNNERS.get(os.path.splitext(path)[1].lower(), RUNNERS[".onnx"]))
    except ImportError as error:
        raise missing_extra("infer", error) from error
    return kind(path, options)
