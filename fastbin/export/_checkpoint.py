"""Reads weights without running anything that the file names, and loads them strictly."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fastbin._errors import RefusedError, missing_extra
from fastbin.export._describe import error_text, indented_list, shape_text

WEIGHT_ENTRIES = ("model", "state_dict", "model_state_dict")

# Names that checkpoints hold beside or around their tensors. Each is unpickled as `_Inert`.
INERT_NAMES = (
    # PAMTRI stores its score as a NumPy scalar, and many trainers store their flags.
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
    "argparse.Namespace",
    # The ModelZoo's BiT file is a whole DataParallel object.
    "bit_pytorch.models.ResNetV2",
    "bit_pytorch.models.PreActBottleneck",
    "bit_pytorch.models.StdConv2d",
    "torch.nn.parallel.data_parallel.DataParallel",
    "torch.nn.modules.activation.ReLU",
    "torch.nn.modules.container.Sequential",
    "torch.nn.modules.conv.Conv2d",
    "torch.nn.modules.normalization.GroupNorm",
    "torch.nn.modules.padding.ConstantPad2d",
    "torch.nn.modules.pooling.AdaptiveAvgPool2d",
    "torch.nn.modules.pooling.MaxPool2d",
)

RESAVE = "Where you trust the file and have its code, save it again with torch.save(model.state_dict(), PATH)"


class _Inert:
    """Takes the place of a pickled object: keeps its state and does nothing else."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, torch.Tensor]

    def size(self, key: str, *, axis: int = 0, default: int) -> int:
        """One axis of a stored tensor. With the default, a bad key is left for `load_into` to list."""
        tensor = self.tensors.get(key)
        return tensor.shape[axis] if tensor is not None and tensor.ndim > axis and tensor.numel() else default

    def load_into(self, model: torch.nn.Module, name: str, *, advice: str = "") -> None:
        wanted, stored = model.state_dict(), self.tensors
        problems = {
            # Inference never reads these counters, and old versions of torch did not write them.
            "missing": [key for key in wanted if key not in stored and not key.endswith("num_batches_tracked")],
            "extra": [key for key in stored if key not in wanted],
            "misshapen": [
                f"{key}: {shape_text(stored[key].shape)} in the file, {shape_text(tensor.shape)} in the model"
                for key, tensor in wanted.items()
                if key in stored and stored[key].shape != tensor.shape
            ],
        }
        lists = [indented_list(f"{kind} keys", keys) for kind, keys in problems.items() if keys]
        if lists:
            advice = advice or "Give a checkpoint that was trained with this model."
            raise RefusedError("\n".join([f"{self.path} does not fit {name}. {advice}", *lists]))
        model.load_state_dict({**wanted, **stored})


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise RefusedError(f"{path} {cause}. Give the checkpoint file with --weight_path")
    content = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else _unpickle(path)
    if isinstance(content, Mapping):
        entries = (content.get(entry) for entry in WEIGHT_ENTRIES)
        content = next((entry for entry in entries if isinstance(entry, Mapping | _Inert)), content)
    if isinstance(content, _Inert):
        content = dict(_module_tensors(content))
    if not isinstance(content, Mapping) or not content:
        raise RefusedError(f"{path} holds no state dict. {RESAVE}")
    others = [str(key) for key, value in content.items() if not isinstance(value, torch.Tensor)]
    if others:
        raise RefusedError(
            f"{path} is not a state dict and has none under {' or '.join(map(repr, WEIGHT_ENTRIES))}. "
            f"{RESAVE}\n{indented_list('entries that are not tensors', others)}"
        )
    return Checkpoint(path, _without_parallel_prefix({str(key): value for key, value in content.items()}))


def _without_parallel_prefix(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    # A prefix on only some keys is a layer that is really called `module`.
    if all(key.startswith("module.") for key in tensors):
        return {key.removeprefix("module."): tensor for key, tensor in tensors.items()}
    return tensors


def _unpickle(path: Path) -> object:
    try:
        with torch.serialization.safe_globals([(_Inert, name) for name in INERT_NAMES]):  # noqa: SIM117
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise RefusedError(f"{path} cannot be read: {error.strerror}. Check its permissions") from error
    except Exception as error:  # A damaged file can make the unpickler raise anything.
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise RefusedError(
                f"{path} needs {named[1]} to load, and fastbin runs no code from a checkpoint. {RESAVE}"
            ) from error
        # torch's own text for these advises turning the restriction off.
        restricted = isinstance(error, pickle.UnpicklingError) or "weights_only" in str(error)
        detail = "" if restricted else f" ({error_text(error)})"
        raise RefusedError(
            f"{path} cannot be read as PyTorch weights{detail}. It is damaged, another kind of file, "
            f"or a whole model in the format from before torch 1.6. {RESAVE}"
        ) from error


def _read_safetensors(path: Path) -> object:
    try:
        from safetensors import SafetensorError
        from safetensors.torch import load_file
    except ImportError as error:
        raise missing_extra("export", error) from error
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise RefusedError(
            f"{path} cannot be read as safetensors ({error_text(error)}). Fetch or save it again"
        ) from error


def _module_tensors(module: _Inert, prefix: str = "") -> Iterator[tuple[str, object]]:
    """What `state_dict()` would give if the pickled module were real."""
    state = module.state if isinstance(module.state, dict) else {}
    for name, tensor in {**state.get("_parameters", {}), **state.get("_buffers", {})}.items():
        if tensor is not None:
            yield prefix + name, tensor
    for name, child in state.get("_modules", {}).items():
        if isinstance(child, _Inert):
            yield from _module_tensors(child, f"{prefix}{name}.")
