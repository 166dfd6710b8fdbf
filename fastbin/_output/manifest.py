"""`.fastbin/manifest.json`: which job a tensor folder belongs to."""

import json
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fastbin._errors import RefusedError
from fastbin._output.durable import write_atomically
from fastbin._output.naming import Packing, check_count
from fastbin._recipe import checks, stored
from fastbin._recipe.recipe import Recipe, resamplers
from fastbin._sources.dataset import KINDS, Source
from fastbin._version import __version__

FORMAT = 1
HIDDEN = ".fastbin"


class DamagedManifestError(RefusedError):
    pass


@dataclass(frozen=True)
class Manifest:
    recipe: Recipe
    source: Source
    packing: Packing
    limit: int | None  # The most images that any run has asked for; None for all.
    libraries: dict[str, str]

    @property
    def batch_size(self) -> int | None:
        return self.packing.batch_size

    def differences(self, new: "Manifest") -> list[str]:
        """What makes `new` another job."""
        old_parts, new_parts = _identity(self), _identity(new)
        return [
            f"{key} was {old_parts.get(key, 'not set')} and is now {new_parts.get(key, 'not set')}"
            for key in old_parts | new_parts
            if old_parts.get(key) != new_parts.get(key)
        ]


def _identity(manifest: Manifest) -> dict[str, Any]:
    recipe = stored.to_table(manifest.recipe)
    steps = {f"recipe step {number}": json.dumps(step) for number, step in enumerate(recipe.pop("steps"), 1)}
    source = {"the source": " ".join(filter(None, (manifest.source.path, manifest.source.detail)))}
    packing = {key: value for key, value in asdict(manifest.packing).items() if value}
    return source | recipe | steps | packing | arithmetic(manifest.recipe, manifest.libraries)


def installed_libraries() -> dict[str, str]:
    import cv2
    import numpy
    import PIL

    from fastbin._decode import pillow_has_turbo

    return {
        "fastbin": __version__,
        "numpy": numpy.__version__,
        "opencv": cv2.__version__,
        "pillow": PIL.__version__,
        "pillow_jpeg": "libjpeg-turbo" if pillow_has_turbo() else "libjpeg",
        "machine": platform.machine(),
    }


def arithmetic(recipe: Recipe, libraries: dict[str, str]) -> dict[str, str]:
    """The part of `libraries` that changes this recipe's bytes."""
    used, keys = resamplers(recipe), []
    if recipe.decoder == "pillow":
        keys.append("pillow_jpeg")
    if used & {"opencv-linear", "opencv-area", "opencv-cubic"}:
        keys.append("machine")
    if "opencv-cubic" in used or any(getattr(step, "form", "") == "mmcv" for step in recipe.steps):
        keys.append("opencv")
    return {key: libraries.get(key, "unknown") for key in keys}


def write_manifest(folder: Path, manifest: Manifest, sync: bool) -> None:
    table = {
        "format": FORMAT,
        "shape": manifest.recipe.shape,
        "dtype": manifest.recipe.dtype,
        "recipe": stored.to_table(manifest.recipe),
        "source": asdict(manifest.source),
        "packing": asdict(manifest.packing),
        "limit": manifest.limit,
        "libraries": manifest.libraries,
    }
    write_atomically(folder / HIDDEN / "manifest.json", json.dumps(table, indent=1).encode(), sync)


def read_manifest(folder: Path) -> Manifest | None:
    """None for a folder that fastbin did not write."""
    path = folder / HIDDEN / "manifest.json"
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise RefusedError(f"{path}: {error.strerror}; check its permissions") from None
    if not any(content):  # What a power cut makes of a new one. Nothing had been flushed, so nothing is lost.
        return None
    try:
        table = json.loads(content)
        check_count("format", table["format"])
        if table["format"] == FORMAT:
            return _manifest(table)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedManifestError(
            f"{path} is damaged ({type(error).__name__}: {error}); convert again with --overwrite"
        ) from None
    raise RefusedError(f"{path} has format {table['format']}, from a newer fastbin; upgrade to use this folder")


def _manifest(table: dict[str, Any]) -> Manifest:
    source, packing = Source(**table["source"]), Packing(**table["packing"])
    checks.choice("kind", source.kind, KINDS)
    if source.kind == "cifar10":
        checks.choice("the split", source.detail, ("test", "train"))
    texts = [source.path, source.detail, packing.label_folder, *table["libraries"].values()]
    if "\0" in "".join(texts):
        raise ValueError("a path holds a NUL")
    if table["limit"] is not None:
        check_count("limit", table["limit"])
    return Manifest(stored.from_table(table["recipe"]), source, packing, table["limit"], table["libraries"])


def tensor_folder(path: Path) -> tuple[Path, Manifest]:
    """The output at `path`, which for `fastbin faces` is one level down."""
    for folder in (path, path / "xb_results"):
        if manifest := read_manifest(folder):
            return folder, manifest
    cause = f"has no {HIDDEN}/manifest.json" if path.is_dir() else "is not a folder"
    raise RefusedError(f"{path} {cause}; give a folder that fastbin wrote")
