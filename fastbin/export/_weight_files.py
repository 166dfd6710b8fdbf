"""Reads a checkpoint file without running anything that it names."""

import contextlib
import pickle
import re
import tarfile
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch

from fastbin._base.errors import RefusedError, error_text

# Before it, `weights_only=True` lets a crafted file corrupt memory (CVE-2026-24747).
FIRST_SAFE_TORCH = "2.10"  # torch's version compares as a version, not as text.
MOST_RETRIES = 100
RESAVE = "If you trust the file and have its code, save it again with torch.save(model.state_dict(), PATH)"


class Inert:
    """Takes the place of a pickled object: keeps its state and does nothing else."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertMapping:
    """Takes the place of a dict's subclass, because torch lets a file set items only in plain ones."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _InertList:
    """Takes the place of a deque or a list's subclass, because torch lets a file append only to plain lists."""

    def __new__(cls, *arguments: object) -> Any:
        return []


def read_weight_file(path: Path) -> object:
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise RefusedError(f"{path} {cause}", "Give the checkpoint file with --weight_path")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise RefusedError(f"{path} cannot be read: {error.strerror}", "Check its permissions") from error
    if start.startswith(b"version https://git-lfs."):
        raise RefusedError(
            f"{path} is a Git LFS pointer, not the weights",
            "Run `git lfs install && git lfs pull` in its repository, or download the file itself",
        )
    if path.suffix.lower() == ".safetensors":
        return _read_safetensors(path)
    require_safe_torch()
    try:
        return _unpickle(path)
    except Exception as error:  # A damaged file can make the unpickler raise anything.
        raise RefusedError(f"{path} {_cause_and_fix(path, start, error)}") from error


def require_safe_torch() -> None:
    if torch.__version__ < FIRST_SAFE_TORCH:
        raise RefusedError(
            f"torch {torch.__version__} cannot read PyTorch files safely (CVE-2026-24747)",
            "Install torch 2.10 or later, or give a .safetensors file with --weight_path",
        )


def _read_safetensors(path: Path) -> object:
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, OSError) as error:
        raise RefusedError(
            f"{path} cannot be read as safetensors ({error_text(error)})", "Download or save it again"
        ) from error


def _npu_tensor(*arguments: Any) -> torch.Tensor:
    """The arguments past the sixth give the layout on the device. The stored values are in the usual one."""
    return torch._utils._rebuild_tensor_v2(*arguments[:6])


def _stand_in(name: str) -> Any:
    if name.startswith("torch_npu.") and name.endswith("._rebuild_npu_tensor"):
        return _npu_tensor
    # A class for each name, so that torch's errors say which one they mean.
    return type(name, (Inert,), {"__module__": "inert"})


def _unpickle(path: Path) -> object:
    """Loads under torch's restrictions. Each name that they refuse gets a stand-in, and the load starts again."""
    # Only the zip format can list its names. The older one fails before it reads any tensor, so retries are cheap.
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins = {name: _stand_in(name) for name in names}
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        for _ in range(MOST_RETRIES):
            try:
                with torch.serialization.safe_globals([(value, name) for name, value in stand_ins.items()]):
                    return torch.load(path, map_location="cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError) as error:
                if found := re.search(r"GLOBAL (\S+) was not an allowed", str(error)):
                    name = found[1] if "." in found[1] else f"builtins.{found[1]}"
                    stand_ins[name] = _stand_in(name)
                elif found := re.search(r"Can only SETITEM.*<class 'inert\.(\S+)'>", str(error)):
                    stand_ins[found[1]] = _InertMapping
                elif found := re.search(r"Can only (?:append|extend).*<class 'inert\.(\S+)'>", str(error)):
                    stand_ins[found[1]] = _InertList
                elif "device string" in str(error):
                    # Trainers store `torch.device("npu")` with their flags, and only torch_npu can build that.
                    allowed = torch._weights_only_unpickler._get_allowed_globals()
                    stack.enter_context(mock.patch.dict(allowed, {"torch.device": Inert}))
                else:
                    raise
    raise pickle.UnpicklingError


def _cause_and_fix(path: Path, start: bytes, error: Exception) -> str:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist()):
            return (
                "is a TorchScript archive, which holds code. If you trust it, take its weights out with "
                "torch.save(torch.jit.load(PATH, map_location='cpu').state_dict(), NEW_PATH)"
            )
    with contextlib.suppress(tarfile.TarError), tarfile.open(path, "r:") as tar:
        if "storages" in tar.getnames():
            return (
                "is in torch's legacy tar format, which cannot be read without running its code. If you trust it, "
                "convert it with torch.save(torch.load(PATH, map_location='cpu', weights_only=False), NEW_PATH)"
            )
    if named := re.search(r"GLOBAL (\S+) whose module", str(error)):
        return f"needs {named[1]} to load, and fastbin runs no code from a checkpoint. {RESAVE}"
    if "Can only build" in str(error):
        return f"holds an object, such as a list with attributes, that torch cannot read without its code. {RESAVE}"
    if start.startswith((b"\x80\x04", b"\x80\x05")) or "Unsupported operand 149" in str(error):  # 149 is FRAME.
        return f"uses pickle protocol 4 or later, which torch cannot read without running its code. {RESAVE}"
    # torch's own text for these advises turning the restriction off.
    restricted = isinstance(error, pickle.UnpicklingError) or "weights_only" in str(error)
    return (
        f"cannot be read as PyTorch weights{'' if restricted else f' ({error_text(error)})'}. It is damaged, "
        f"another kind of file, or a whole model in the format from before torch 1.6. {RESAVE}"
    )
