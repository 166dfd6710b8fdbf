"""Datasets to raw tensors for NPUs, byte for byte as torchvision, Pillow and OpenCV make them.

The names in `__all__` and `fastbin.export.to_onnx` are the public API; every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fastbin._base.errors import FastbinError, ImageError, RefusedError
from fastbin._version import __version__

if TYPE_CHECKING:
    from fastbin._api import convert, stream
    from fastbin._convert.job import Failure, Report
    from fastbin._evaluate.api import evaluate
    from fastbin._infer.infer import infer
    from fastbin._infer.report import RunReport
    from fastbin._infer.run import run
    from fastbin._loading.stream import Batch
    from fastbin._recipe.function import from_function
    from fastbin._recipe.model_files import from_model
    from fastbin._recipe.presets import preset
    from fastbin._recipe.recipe import Recipe
    from fastbin._recipe.stored import dump_recipe, load_recipe
    from fastbin._recipe.torchvision import from_torchvision
    from fastbin._score.api import compare, score
    from fastbin._steps.box_warp import BoxWarp
    from fastbin._steps.framing import Crop, Flip, Pad
    from fastbin._steps.grey import Grey
    from fastbin._steps.normalize import Arithmetic, Cast, Normalize
    from fastbin._steps.resize import Resize
    from fastbin._steps.tiles import Tiles
    from fastbin._steps.warp import Warp
    from fastbin._store.output import Output, open_output

__all__ = [
    "Arithmetic", "Batch", "BoxWarp", "Cast", "Crop", "Failure", "FastbinError", "Flip", "Grey", "ImageError",
    "Normalize", "Output", "Pad", "Recipe", "RefusedError", "Report", "Resize", "RunReport", "Tiles", "Warp",
    "__version__", "compare", "convert", "dump_recipe", "evaluate", "from_function", "from_model", "from_torchvision",
    "infer", "load_recipe", "open_output", "preset", "run", "score", "stream",
]  # fmt: skip

# Loaded on first use, so that `fastbin --help` needs neither NumPy nor OpenCV.
_HOMES = {
    "_api": ("convert", "stream"),
    "_convert.job": ("Failure", "Report"),
    "_evaluate.api": ("evaluate",),
    "_infer.infer": ("infer",),
    "_infer.report": ("RunReport",),
    "_infer.run": ("run",),
    "_loading.stream": ("Batch",),
    "_recipe.function": ("from_function",),
    "_recipe.model_files": ("from_model",),
    "_recipe.presets": ("preset",),
    "_recipe.recipe": ("Recipe",),
    "_recipe.stored": ("dump_recipe", "load_recipe"),
    "_recipe.torchvision": ("from_torchvision",),
    "_score.api": ("compare", "score"),
    "_steps.box_warp": ("BoxWarp",),
    "_steps.framing": ("Crop", "Flip", "Pad"),
    "_steps.grey": ("Grey",),
    "_steps.normalize": ("Arithmetic", "Cast", "Normalize"),
    "_steps.resize": ("Resize",),
    "_steps.tiles": ("Tiles",),
    "_steps.warp": ("Warp",),
    "_store.output": ("Output", "open_output"),
}


def __getattr__(name: str) -> Any:
    if name == "export":
        return importlib.import_module("fastbin.export")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"fastbin.{module}"), name)
    raise AttributeError(f"module 'fastbin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
