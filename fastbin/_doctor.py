"""What a bug report needs. The installation may be broken, so no library is imported before it is examined."""

import contextlib
import importlib
import math
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from fastbin._base.errors import RefusedError, error_text
from fastbin._kernels.loader import cache_state
from fastbin._system.abilities import abilities
from fastbin._system.disks import file_system, free_bytes
from fastbin._system.files import existing_parent
from fastbin._system.machine import require_linux, usable_cpus, usable_memory
from fastbin._version import __version__

Facts = dict[str, Any]

# The libraries that make the bytes. They are imported, since the one that loads need not be the one that pip lists.
_CORE_MODULES = ("numpy", "PIL", "cv2", "llvmlite", "numba")
_OPENCVS = ("opencv-python-headless", "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python")
# What drives a device. Each other build of onnxruntime overwrites the usual one.
_RUNTIMES = ("torch-npu", "ais-bench", "aclruntime", "onnxruntime-cann", "onnxruntime-gpu", "onnxruntime-openvino")
_REINSTALL = "install fastbin again in an environment of its own, with pipx or `uv tool install`"


def examine(folder: Path) -> Facts:
    """Sections of facts, and under "problems" what would keep a conversion into `folder` from working."""
    place = existing_parent(folder)
    if not place.is_dir():
        raise RefusedError(f"{place} is not a folder", "give the folder that the tensors go to")
    problems: list[str] = []
    facts = {"versions": _versions(), "libraries": _libraries(problems), "packages": _packages()}
    facts["runtimes"] = _runtimes()
    try:
        require_linux()
    except RefusedError as error:
        problems.append(str(error))
    else:
        facts |= {"machine": _machine(), "kernels": _kernels(problems), "folder": _folder(place, problems)}
    settings = {name: value for name, value in sorted(os.environ.items()) if name.startswith("FASTBIN_")}
    return facts | {"settings": settings, "problems": problems}


def _versions() -> Facts:
    return {
        "fastbin": __version__,
        "location": os.path.dirname(__file__),
        "python": platform.python_version(),
        "executable": sys.executable,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "libc": " ".join(platform.libc_ver()).strip() or None,
    }


def _libraries(problems: list[str]) -> Facts:
    found = dict.fromkeys(_CORE_MODULES)
    for name in found:
        try:
            found[name] = importlib.import_module(name).__version__
        except Exception as error:  # One that was built for another NumPy raises anything.
            cause = " ".join(str(error).split())[:300]
            problems.append(f"{name} cannot be imported ({type(error).__name__}: {cause}); {_REINSTALL}")
    return found


def _packages() -> Facts:
    """What is installed of the core's and the extras' requirements."""
    names = {*_OPENCVS, *_RUNTIMES}
    found = {}
    with contextlib.suppress(metadata.PackageNotFoundError):  # Run from a clone.
        needs = [line for line in metadata.requires("fastbin") or () if not re.search("extra == .test.", line)]
        names.update(re.split(r"[^\w.-]", line)[0] for line in needs)
    for name in sorted(names):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _runtimes() -> Facts:
    """The names that --provider takes here. Converting needs none, so a failure is no problem."""
    try:
        from fastbin._infer.runners.providers import installed_providers

        return {"providers": installed_providers()}
    except Exception as error:
        return {"providers": [], "onnxruntime": error_text(error)}


def _machine() -> Facts:
    return {"usable_cpus": usable_cpus(), "usable_memory_bytes": usable_memory()}


def _kernels(problems: list[str]) -> Facts:
    try:
        cpu, features, folder, compiled = cache_state()
    except (ImportError, OSError) as error:
        problems.append(f"the kernels cannot be loaded ({error}); {_REINSTALL}")
        return {}
    present = [feature[1:] for feature in features.split(",") if feature.startswith("+")]
    return {"cpu": cpu, "features": present, "cache": folder and str(folder), "compiled": compiled}


def _folder(place: Path, problems: list[str]) -> Facts:
    free = free_bytes(place)
    facts = {"path": str(place), "file_system": file_system(place), "free_bytes": None if free == math.inf else free}
    try:
        facts |= abilities(place)
    except OSError as error:
        problems.append(f"cannot write in {place}: {error.strerror}; give the folder that the tensors go to")
    try:
        from fastbin._serving.fuse import load_libfuse

        load_libfuse()
    except Exception as error:  # Also the core's libraries, which are among the problems already.
        return facts | {"fuse": False, "fuse_advice": str(error)}
    return facts | {"fuse": True}
