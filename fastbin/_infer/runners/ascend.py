"""An .om model on Ascend devices, through ais_bench in one process for each."""

import contextlib
import importlib.util
import math
import os
import queue
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._infer.runners import InputShapes, InputTensors, Runner
from fastbin._infer.runners.ascend_process import PYTHON_FIX, DeviceProcess
from fastbin._infer.runners.batch_axes import TrialBatch, declared_axes, noise_batch, stated_axes, tried_axes
from fastbin._options.infer import RunnerOptions
from fastbin._options.values import items
from fastbin._store.result_record import TensorSpec, file_digest

# ACL's numbers for them.
_DTYPES = {0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16", 8: "uint32"}
_DTYPES |= {9: "int64", 10: "uint64", 11: "float64", 12: "bool"}
_BATCH_SECONDS = 60
_LOADING_FACTOR = 5


def _find_python(given: Any) -> str:
    if given:
        return os.path.expanduser(given)
    if importlib.util.find_spec("ais_bench"):
        return sys.executable
    if not (python := shutil.which("python3")):
        raise RefusedError("fastbin's Python has no ais_bench, and there is no python3 on PATH", PYTHON_FIX)
    return python


class AscendRunner(Runner):
    def __init__(self, model: str, options: RunnerOptions) -> None:
        super().__init__(model, options)
        options.refuse_unused("an .om model", "device", "python", "device_timeout", "batch_axis")
        if not os.path.isfile(model):
            raise RefusedError(f"{model} is not a file", "give the path of the .om model that atc wrote")
        devices = items(options.device or 0)
        python = _find_python(options.python)
        self.concurrency = len(devices)
        self.identity = {"model's CRC-32": f"{file_digest(Path(model)):08x}", "provider": "ais_bench"}
        self._seconds = options.device_timeout or _BATCH_SECONDS
        self._idle: queue.SimpleQueue[DeviceProcess] = queue.SimpleQueue()
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(contextlib.closing(DeviceProcess(python, model, at))) for at in devices]
            described = [worker.answer(self._seconds * _LOADING_FACTOR) for worker in workers][0]  # noqa: RUF015
            self.inputs = [self._spec(value) for value in described["inputs"]]
            self.outputs = [self._spec(value) for value in described["outputs"]]
            self._stated = stated_axes(self, options)
            for worker in workers:
                worker.share(self.inputs + self.outputs)
                self._idle.put(worker)
            self._workers = stack.pop_all()
        self.runtime = {"provider": "ais_bench", "version": described["version"], "options": {"device": devices}}
        if self._stated:
            self.identity["list of batch axes"] = self._stated

    def _spec(self, value: dict[str, Any]) -> TensorSpec:
        name = value["name"]
        shape = tuple(value["shape"])
        if value["datatype"] not in _DTYPES:
            raise RefusedError(
                f"{name!r} of {self} has ACL's data type {value['datatype']}", "give a model with only numeric tensors"
            )
        if min(shape, default=1) < 1:
            raise RefusedError(
                f"{name!r} of {self} has the dynamic shape {show_shape([max(size, 0) or None for size in shape])}",
                "Give atc a fixed --input_shape, or run ais_bench itself with `fastbin run ... -- COMMAND`",
            )
        dtype = _DTYPES[value["datatype"]]
        if dtype == "uint8" and shape[3:] == (3,) and 2 * value["size"] == math.prod(shape):
            shape = (shape[0], shape[1] * 3 // 2, shape[2], 1)  # Half the bytes of RGB: AIPP takes NV12 or NV21.
        return TensorSpec(name, dtype, shape)

    def prepare(self, shapes: InputShapes, example: Callable[[], InputTensors | None] | None = None) -> None:
        constants = self.options.constant or ()
        slots: Any = next((spec.shape[0] for spec in self.inputs if spec.shape and spec.name not in constants), 1)
        declared = declared_axes([spec.shape for spec in self.outputs], slots)
        axes = [self._stated.get(spec.name, axis) for spec, axis in zip(self.outputs, declared, strict=True)]
        if None in axes and (tensors := (example and example()) or noise_batch(self.inputs, {})):
            trial = TrialBatch.of(tensors, constants).distinct(slots)
            tried = tried_axes(self.run, trial, self.run(trial.tensors), resizable=False)
            axes = [found if axis is None else axis for axis, found in zip(axes, tried, strict=True)]
        self.outputs = [spec._replace(batch_axis=axis) for spec, axis in zip(self.outputs, axes, strict=True)]

    def run(self, batch: InputTensors) -> list[np.ndarray]:
        worker = self._idle.get()
        try:
            return worker.run([batch[spec.name] for spec in self.inputs], self._seconds)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._workers.close()
