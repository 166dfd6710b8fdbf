"""Finds a published model's configuration, and reads its preprocessing as data."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError, missing_extra
from fastbin._base.text import read_text
from fastbin._recipe.onnx_files import onnx_recipe
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.timm import is_timm_config, timm_recipe
from fastbin._recipe.transformers import processor_recipe

_MODEL, _PROCESSOR, _IMAGE_PROCESSOR = _FILES = ("config.json", "processor_config.json", "preprocessor_config.json")
_MAX_BYTES = 64 << 20  # A configuration with 22,000 labels has 2 MB.


def from_model(model: str | os.PathLike[str], *, backend: str | None = None) -> Recipe:
    """The preprocessing of a timm or Hugging Face model: its name on the hub, its folder or its configuration file.

    It may also be an `.onnx` file that `export` wrote.
    `backend` is that of a Hugging Face processor: "torchvision" (the default) or "pil".
    """
    if backend is not None:
        checks.choice("backend", backend, ("torchvision", "pil"))
    name = os.fspath(model)
    if name.lower().endswith((".onnx", ".om")) and not os.path.isdir(name):
        if backend:
            raise RefusedError(f"{name} holds a finished recipe", "give no backend")
        return onnx_recipe(name)
    if not os.path.exists(name):  # The prefixes are those of `fastbin export`.
        name = name.removeprefix("timm:").removeprefix("hf:").removeprefix("hf-hub:")
    place = Path(name) if os.path.exists(name) else _download(name)
    folder = place if place.is_dir() else place.parent
    config = _table(folder / _MODEL)
    if place.is_dir() or place.name == _MODEL:
        nested = _table(folder / _PROCESSOR).get("image_processor")
        settings = config if is_timm_config(config) else nested or _table(folder / _IMAGE_PROCESSOR)
    else:
        settings = _table(place)
        settings = settings.get("image_processor", settings)
    if not settings or not isinstance(settings, dict):
        raise RefusedError(
            f"{name} has neither a {_IMAGE_PROCESSOR} nor timm's {_MODEL}",
            "give an image model that has one, or its preprocessing as --function MODULE:NAME",
        )
    if is_timm_config(settings) and backend == "torchvision":
        raise RefusedError(f"{name} is a timm model, and timm always resizes with Pillow", "give no backend")
    try:
        recipe = timm_recipe(settings) if is_timm_config(settings) else processor_recipe(settings, config, backend)
    except RefusedError as error:
        raise RefusedError(f"{name}: {error}", "To run its own preprocessing, give --function MODULE:NAME") from None
    return replace(recipe, published=True)


def _download(name: str) -> Path:
    if not name or name.startswith((".", "/", "~")) or name.count("/") > 1 or name.endswith(("/", ".json")):
        raise RefusedError(
            f"{name!r} does not exist", "give a model's folder, or its name such as facebook/dinov2-small"
        )
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars
    except ImportError as error:
        raise missing_extra("hub", error) from None
    repository = name if "/" in name else f"timm/{name}"
    try:
        with disable_progress_bars():
            return Path(snapshot_download(repository, allow_patterns=list(_FILES)))
    except Exception as error:  # The client has errors of its own, and passes on those of its HTTP library.
        tag = "" if "/" in name else ", which for timm ends in a tag, as in resnet50.a1_in1k"
        raise RefusedError(
            f"{name} is not a folder, and the hub did not give {repository} ({type(error).__name__})",
            "Check the "
            f"name{tag}. On a host with no internet, give a folder that "
            "`hf download NAME --include '*.json' --local-dir FOLDER` wrote on another machine",
        ) from error


def _table(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.exists():
        return {}
    if path.stat().st_size > _MAX_BYTES:
        raise RefusedError(f"{path} is too large for a configuration", "give the model's folder")
    text = read_text(path)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            f"{path}: not valid JSON ({error})", "download it again, or give the model's folder"
        ) from None
    if not isinstance(table, dict):
        raise RefusedError(f"{path}: not a JSON object", "download it again, or give the model's folder")
    return table
