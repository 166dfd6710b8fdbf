"""An ONNX model in onnxruntime."""

import contextlib
import logging
import mmap
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from fastbin._base.errors import FastbinError, RefusedError, error_text
from fastbin._base.text import show_shape
from fastbin._infer.runners import InputShapes, InputTensors, Runner
from fastbin._infer.runners.batch_axes import TrialBatch, declared_axes, noise_batch, stated_axes, tried_axes
from fastbin._infer.runners.providers import CPU, cpu_nodes, find_provider, watch_fallback
from fastbin._options.infer import RunnerOptions
from fastbin._options.values import items
from fastbin._store.result_record import TensorSpec, file_digest

# onnxruntime's other names for number types are NumPy's too.
NUMPY_NAMES = {"float": "float32", "double": "float64"}
_NODES_SHOWN = 10


def _settings(path: str | Path) -> onnxruntime.SessionOptions:
    settings = onnxruntime.SessionOptions()
    # The arena grows in powers of two and keeps what it took: gigabytes for RetinaMask.
    settings.enable_cpu_mem_arena = False
    # Callers report errors themselves, so only fatal ones are logged.
    settings.log_severity_level = 4
    # Threads that spin between batches take the cores from the decoders.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_session_config_entry("session.inter_op.allow_spinning", "0")
    # For a graph that is given as bytes.
    folder = os.path.dirname(os.path.abspath(path))
    if folder.isprintable():
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return settings


def open_session(path: str | Path, changed: bytes | None = None) -> onnxruntime.InferenceSession:
    """On the CPU. `changed` takes the place of the file's graph."""
    return onnxruntime.InferenceSession(changed or str(path), _settings(path), providers=[CPU])


class OnnxRunner(Runner):
    """The CPU describes the model and makes the trial runs. Another provider takes over in `prepare`."""

    def __init__(self, model: str, options: RunnerOptions) -> None:
        super().__init__(model, options)
        options.refuse_unused(
            "an ONNX model", "provider", "provider_option", "allow_cpu_fallback", "outputs", "batch_axis"
        )
        if not os.path.isfile(model):
            raise RefusedError(f"{model} is not a file", "give the path of the ONNX model")
        self._provider = provider = find_provider(options.provider or "cpu", options.provider_option or {})
        self._graph: Any = None
        chosen = None
        with _refusing(f"onnxruntime cannot load {model}", "give an undamaged .onnx file"):
            if options.outputs or provider.name != "cpu":
                from fastbin._infer.runners.onnx_graph import expose, load_graph

                self._graph = load_graph(model)
                chosen = expose(self._graph.graph, items(options.outputs), model) if options.outputs else None
            self._session = open_session(model, self._graph.SerializeToString() if chosen else None)
        values = {value.name: value for value in self._session.get_outputs()}
        chosen = chosen or {name: name for name in values}
        if options.outputs == ("all",):
            chosen = {name: tensor for name, tensor in chosen.items() if _dtype(values[tensor])}
        self._fetched = list(chosen.values())
        self.inputs = [self._spec(value.name, value) for value in self._session.get_inputs()]
        self.outputs = [self._spec(name, values[tensor])._replace(batch_axis=None) for name, tensor in chosen.items()]
        self._stated = stated_axes(self, options)
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)
        self.runtime = {"provider": provider.name, "version": provider.version, "options": provider.options}
        # What is left at its default has no key, so the folders of earlier releases resume.
        self.identity = {"model's CRC-32": f"{file_digest(Path(model), *_weight_files(Path(model))):08x}"}
        if provider.name != "cpu":
            self.identity["provider"] = provider.name
            self.identity["provider's version"] = provider.version
            self.identity["list of provider options"] = provider.options
        if options.outputs:
            self.identity["list of outputs"] = "all" if options.outputs == ("all",) else list(chosen)
        if self._stated:
            self.identity["list of batch axes"] = self._stated

    def _spec(self, name: str, value: onnxruntime.NodeArg) -> TensorSpec:
        if not (dtype := _dtype(value)):
            raise RefusedError(f"{name!r} of {self} is a {value.type}", "give a model with only numeric tensors")
        shape = tuple(None if isinstance(axis, int) and axis <= 0 else axis for axis in value.shape)
        return TensorSpec(name, dtype, shape)

    def prepare(self, shapes: InputShapes, example: Callable[[], InputTensors | None] | None = None) -> None:
        self._find_axes(shapes, example)
        if self._provider.name != "cpu":
            self._move_to_provider(shapes)
        self._graph = None

    def _find_axes(self, shapes: InputShapes, example: Callable[[], InputTensors | None] | None) -> None:
        fed = [spec for spec in self.inputs if spec.shape and spec.name not in (self.options.constant or ())]
        firsts = (shapes.get(spec.name, spec.shape)[0] for spec in fed)
        slots = next((size for size in firsts if isinstance(size, int)), None)
        resizable = not any(isinstance(spec.shape[0], int) for spec in fed)
        # If the batch is free, an output's declared sizes may be those of the exporter's batch, and prove nothing.
        if slots and not resizable:
            axes = declared_axes([spec.shape for spec in self.outputs], slots)
            self.outputs = [spec._replace(batch_axis=axis) for spec, axis in zip(self.outputs, axes, strict=True)]
        self.outputs = [spec._replace(batch_axis=self._stated.get(spec.name, spec.batch_axis)) for spec in self.outputs]
        if not self.options.outputs and all(spec.batch_axis is not None for spec in self.outputs):
            return
        # A constant with a free first axis has a row for each sample.
        unvaried = [spec.name for spec in self.inputs if spec not in fed and isinstance((*spec.shape, 0)[0], int)]
        varies = any(None in shape[1:] for shape in shapes.values())
        real = example() if example else None
        if not (tensors := real or noise_batch(self.inputs, shapes)):
            return
        batch = TrialBatch.of(tensors, unvaried)
        if resizable and slots != 1:
            with contextlib.suppress(Exception):  # Two samples are enough, but a free axis may hide a fixed size.
                return self._try(batch.distinct(2), resizable, varies)
        with contextlib.nullcontext() if real else contextlib.suppress(Exception):  # It need not take noise.
            self._try(batch.distinct(batch.slots), resizable, varies)

    def _try(self, trial: TrialBatch, resizable: bool, varies: bool) -> None:
        arrays = self.run(trial.tensors)
        symbols = {spec.shape[0] for spec in self.inputs if spec.name in trial.varied and resizable} - {None}
        axes = [
            _marked_axis(spec, array.shape, symbols, trial.slots) if spec.batch_axis is None else spec.batch_axis
            for spec, array in zip(self.outputs, arrays, strict=True)
        ]
        if None in axes:
            tried = tried_axes(self.run, trial, arrays, resizable)
            axes = [found if axis is None else axis for axis, found in zip(axes, tried, strict=True)]
        self.outputs = [
            _corrected(spec._replace(batch_axis=axis), array.shape, symbols, resizable, varies)
            for spec, axis, array in zip(self.outputs, axes, arrays, strict=True)
        ]
        if self.options.outputs:
            self.sample_bytes = sum(array.nbytes for array in arrays) // trial.slots

    def _move_to_provider(self, shapes: InputShapes) -> None:
        from fastbin._infer.runners.onnx_graph import fix_shapes, name_nodes

        provider = self._provider
        allowed = self.options.allow_cpu_fallback
        if provider.name == "qnn" and (free := next((name for name in shapes if None in shapes[name]), None)):
            raise RefusedError(
                f"the qnn provider needs fixed shapes, but input {free!r} is {show_shape(shapes[free])}",
                "Give a batch size, and a recipe that resizes or pads every image to one size",
            )
        del self._session
        fix_shapes(self._graph.graph, shapes)
        name_nodes(self._graph.graph)
        settings = _settings(self.model)
        watch_fallback(settings, allowed)
        fix = "Check the provider's installation and each --provider-option"
        with _refusing(f"the {provider.name} provider cannot load {self}", fix):
            session = provider.open(self._graph.SerializeToString(), settings)
        if provider.full_name not in session.get_providers():
            raise RefusedError(f"the {provider.name} provider did not start, so the CPU would run {self}", fix)
        if nodes := cpu_nodes(session):
            names = ", ".join(nodes[:_NODES_SHOWN]) + (", ..." if len(nodes) > _NODES_SHOWN else "")
            cause = f"the {provider.name} provider leaves {len(nodes)} of the nodes of {self} to the CPU: {names}"
            if not allowed:
                raise RefusedError(
                    cause, "Change the model or the provider's options, or accept that with --allow-cpu-fallback"
                )
            logging.getLogger("fastbin").warning(cause)
        self.runtime = {**self.runtime, "emulated": provider.emulated, "cpu_fallback": allowed, "cpu_nodes": nodes}
        if allowed:  # An older onnxruntime names no nodes, so the flag itself must count.
            self.identity["CPU fallback"] = "allowed"
        self._session = session

    def run(self, batch: InputTensors) -> list[np.ndarray]:
        arrays = self._session.run(self._fetched, batch)
        # An output that is also an input comes back as the same memory.
        return [array.copy() if name in batch else array for name, array in zip(self._fetched, arrays, strict=True)]


@contextlib.contextmanager
def _refusing(cause: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (FastbinError, MemoryError):
        raise
    except Exception as error:  # onnxruntime's errors share no base class.
        raise RefusedError(f"{cause} ({error_text(error)})", fix) from error


def _dtype(value: onnxruntime.NodeArg) -> str | None:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = NUMPY_NAMES.get(element, element)
    return dtype if dtype in np.sctypeDict and np.dtype(dtype).kind in "biuf" else None


def _marked_axis(spec: TensorSpec, shape: tuple[int, ...], symbols: set[Any], slots: int) -> int | None:
    """The axis with the name of the inputs' batch axis, if a run gave just that shape and no other axis is as long."""
    marked = [axis for axis, size in enumerate(spec.shape) if size in symbols]
    declared = tuple(slots if size in symbols else size for size in spec.shape)
    return marked[0] if len(marked) == 1 and declared == shape and (slots == 1 or shape.count(slots) == 1) else None


def _corrected(spec: TensorSpec, shape: tuple[int, ...], symbols: set[Any], free: bool, varies: bool) -> TensorSpec:
    """Without the sizes that a run has shown to be wrong. `free` is about the batch, and `varies` about other axes."""
    if len(spec.shape) != len(shape):
        return spec._replace(shape=(None,) * len(shape))
    sizes = list(spec.shape)
    for axis, (declared, seen) in enumerate(zip(spec.shape, shape, strict=True)):
        if axis == spec.batch_axis and free:
            sizes[axis] = None if isinstance(declared, int) else declared
        elif (declared in symbols and spec.batch_axis is not None) or (isinstance(declared, int) and declared != seen):
            sizes[axis] = None if varies else seen
    return spec._replace(shape=tuple(sizes))


def _weight_files(model: Path) -> list[Path]:
    """Those beside the model, where PyTorch's exporter puts the weights by default."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"\x0a\x08location") < 0:  # The key as protobuf writes it. Parsing would load all weights.
            return []
    import onnx

    weights = onnx.load(model, "protobuf", load_external_data=False).graph.initializer
    names = {entry.value for each in weights for entry in each.external_data if entry.key == "location"}
    return [path for name in sorted(names) if (path := model.parent / name).is_file()]
