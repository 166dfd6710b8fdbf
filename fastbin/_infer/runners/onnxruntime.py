"""An ONNX model in onnxruntime."""

import mmap
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime

from fastbin._base.errors import RefusedError, error_text
from fastbin._infer.runners import Runner
from fastbin._options.infer import RunnerOptions
from fastbin._store.result_record import TensorSpec, file_digest

# onnxruntime's other names for number types are NumPy's too.
NUMPY_NAMES = {"float": "float32", "double": "float64"}


def open_session(path: str | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The arena grows in powers of two and keeps what it took: gigabytes for RetinaMask.
    options.enable_cpu_mem_arena = False
    # Callers report errors themselves, so only fatal ones are logged.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class OnnxRunner(Runner):
    def __init__(self, model: str, options: RunnerOptions) -> None:
        super().__init__(model, options)
        if not os.path.isfile(model):
            raise RefusedError(f"{model} is not a file", "give the path of the ONNX model")
        try:
            self._session = open_session(model)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise RefusedError(
                f"onnxruntime cannot load {model} ({error_text(error)})", "give an undamaged .onnx file"
            ) from error
        self.inputs = [self._spec(value) for value in self._session.get_inputs()]
        self.outputs = [self._spec(value) for value in self._session.get_outputs()]
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)
        self.identity = {"model's CRC-32": f"{file_digest(Path(model), *_weight_files(Path(model))):08x}"}

    def _spec(self, value: onnxruntime.NodeArg) -> TensorSpec:
        element = value.type.removeprefix("tensor(").removesuffix(")")
        dtype = NUMPY_NAMES.get(element, element)
        if dtype not in np.sctypeDict or np.dtype(dtype).kind not in "biuf":
            raise RefusedError(f"{value.name!r} of {self} is a {value.type}", "give a model of plain number tensors")
        shape = tuple(None if isinstance(axis, int) and axis <= 0 else axis for axis in value.shape)
        return TensorSpec(value.name, dtype, shape)

    def run(self, batch: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, batch)


def _weight_files(model: Path) -> list[Path]:
    """Those beside the model, where PyTorch's exporter puts the weights by default."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"\x0a\x08location") < 0:  # The key as protobuf writes it. Parsing would load all weights.
            return []
    import onnx

    weights = onnx.load(model, "protobuf", load_external_data=False).graph.initializer
    names = {entry.value for each in weights for entry in each.external_data if entry.key == "location"}
    return [path for name in sorted(names) if (path := model.parent / name).is_file()]
