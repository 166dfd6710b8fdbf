"""`.fastbin/manifest.json`: which job a tensor folder belongs to."""

import json
import platform
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError, explained
from fastbin._recipe import stored
from fastbin._recipe.recipe import Recipe, libraries_of
from fastbin._sources import KINDS, OPTIONS, Source
from fastbin._sources.sample import REGIONS
from fastbin._store.naming import Packing
from fastbin._system.files import write_atomically
from fastbin._version import __version__

FORMAT = 2
HIDDEN = ".fastbin"
_KEYS = ("format", "shape", "dtype", "recipe", "source", "packing", "limit", "libraries", "notes")


class DamagedManifestError(RefusedError):
    pass


@dataclass(frozen=True)
class Manifest:
    recipe: Recipe
    source: Source
    packing: Packing
    limit: int | None  # The most images that any run has asked for; None for all.
    libraries: dict[str, str]
    notes: dict[str, Any] = field(default_factory=dict)  # What a release may ignore and still read the folder right.

    def differences(self, new: "Manifest") -> list[str]:
        """What makes `new` another job, apart from where its source is."""
        old_parts = _identity(self)
        new_parts = _identity(new)
        if old_parts["the list of steps"] == new_parts["the list of steps"]:
            old_parts = old_parts | _step_keys(self.recipe)
            new_parts = new_parts | _step_keys(new.recipe)
        for key in sorted(libraries_of(self.recipe) & libraries_of(new.recipe) & self.libraries.keys()):
            old_parts[key] = self.libraries[key]
            new_parts[key] = new.libraries[key]
        return [
            f"{key} was {old_parts.get(key, 'not set')} and is now {new_parts.get(key, 'not set')}"
            for key in old_parts | new_parts
            if old_parts.get(key) != new_parts.get(key)
        ]


def _identity(manifest: Manifest) -> dict[str, Any]:
    recipe = stored.to_table(manifest.recipe)
    del recipe["version"]
    recipe["the list of steps"] = ", ".join(step["op"] for step in recipe.pop("steps")) or "empty"
    packing = {key: value for key, value in asdict(manifest.packing).items() if value}
    return recipe | packing | manifest.source.deciding_options()


def _step_keys(recipe: Recipe) -> dict[str, str]:
    """As text, which tells -0.0 from 0.0."""
    steps = enumerate(stored.to_table(recipe)["steps"], 1)
    return {f"recipe step {number}'s {key}": str(value) for number, step in steps for key, value in step.items()}


def installed_libraries() -> dict[str, str]:
    import cv2
    import numpy
    import PIL

    from fastbin._pixels.decode import pillow_has_turbo

    return {
        "fastbin": __version__,
        "numpy": numpy.__version__,
        "opencv": cv2.__version__,
        "opencv_ipp": cv2.ipp.getIppVersion() if cv2.ipp.useIPP() else "off",
        "pillow": PIL.__version__,
        "pillow_jpeg": "libjpeg-turbo" if pillow_has_turbo() else "libjpeg",
        "machine": platform.machine(),
    }


def manifest_bytes(manifest: Manifest) -> bytes:
    table = {
        "format": FORMAT,
        "shape": manifest.recipe.shape,
        "dtype": manifest.recipe.dtype,
        "recipe": stored.to_table(manifest.recipe),
        "source": asdict(manifest.source),
        "packing": asdict(manifest.packing),
        "limit": manifest.limit,
        "libraries": manifest.libraries,
        "notes": manifest.notes,
    }
    return json.dumps(table, indent=1).encode()


def write_manifest(folder: Path, manifest: Manifest, sync: bool) -> None:
    write_atomically(folder / HIDDEN / "manifest.json", manifest_bytes(manifest), sync)


def read_manifest(folder: Path) -> Manifest | None:
    """None for a folder that fastbin did not write."""
    path = folder / HIDDEN / "manifest.json"
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise RefusedError(explained(error)) from None
    if not any(content):  # What a power cut makes of a new one. Nothing had been flushed, so nothing is lost.
        return None
    try:
        return _manifest(json.loads(content))
    except checks.UnknownError as error:
        raise RefusedError(f"{path} is from a newer fastbin ({error.cause})", "upgrade to use this folder") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedManifestError(
            f"{path} is damaged ({type(error).__name__}: {error})", "convert again with --overwrite"
        ) from None


def _manifest(table: dict[str, Any]) -> Manifest:
    checks.count("format", table["format"])
    if table["format"] > FORMAT:
        raise checks.UnknownError(f"format {table['format']}")
    checks.known_keys(table, _KEYS)
    for part, kind in (("source", Source), ("packing", Packing)):
        checks.known_keys(table[part].keys(), [each.name for each in fields(kind)])
    source = Source(**table["source"])
    packing = Packing(**table["packing"])
    checks.choice("kind", source.kind, KINDS)
    checks.known_keys(source.options.keys(), [*OPTIONS, *REGIONS])
    if source.kind in ("cifar10", "cifar100"):
        checks.choice("the split", source.detail, ("test", "train"))
    notes = dict(table.get("notes", {}))
    texts = [source.path, source.detail, packing.label_folder, *table["libraries"].values()]
    texts += [side[key] for side in notes.get("side_files", ()) for key in ("kind", "path", "output", "folder")]
    if "\0" in "".join(texts):
        raise ValueError("a path holds a NUL")
    for key, count in (("limit", table["limit"]), *((key, notes.get(key)) for key in ("images", "classes"))):
        if count is not None:
            checks.count(key, count)
    return Manifest(stored.from_table(table["recipe"]), source, packing, table["limit"], table["libraries"], notes)
