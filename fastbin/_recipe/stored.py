"""A recipe's stored form: a versioned table, kept as TOML in recipe files and as JSON in manifests."""

import json
import os
import sys
from dataclasses import fields
from typing import Any

from fastbin._errors import RefusedError
from fastbin._recipe import checks
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.steps import Crop, Flip, Normalize, Pad, Resize, Step
from fastbin._text import read_text

VERSION = 1
_OPS: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Resize, Crop, Pad, Flip, Normalize)}
_OPTIONS = [field.name for field in fields(Recipe) if field.name != "steps"]


def to_table(recipe: Recipe) -> dict[str, Any]:
    options = {key: getattr(recipe, key) for key in _OPTIONS}
    return {"version": VERSION, **options, "steps": [_step_table(step) for step in recipe.steps]}


def _step_table(step: Step) -> dict[str, Any]:
    used = {key: list(v) if isinstance(v, tuple) else v for key, v in vars(step).items() if v}
    return {"op": type(step).__name__.lower(), **used}


def from_table(table: dict[str, Any]) -> Recipe:
    version = table.get("version")
    if version is None:
        raise RefusedError(f"version is missing; begin the file with: version = {VERSION}")
    if version != VERSION or isinstance(version, bool):
        raise RefusedError(f"version is {version!r}; this fastbin reads {VERSION}. Correct it, or upgrade")
    checks.known_keys(table, ["version", *_OPTIONS, "steps"])
    tables = table.get("steps", [])
    if not isinstance(tables, list) or not all(isinstance(step, dict) for step in tables):
        raise RefusedError("steps must be a list of tables; begin each with the line [[steps]]")
    steps = [_read_step(number, step) for number, step in enumerate(tables, 1)]
    return Recipe(steps=steps, **{key: table[key] for key in _OPTIONS if key in table})


def _read_step(number: int, table: dict[str, Any]) -> Step:
    try:
        checks.choice("op", table.get("op"), _OPS)
        kind = _OPS[table["op"]]
        checks.known_keys(table, ["op", *(field.name for field in fields(kind))])
        return kind(**{key: value for key, value in table.items() if key != "op"})
    except RefusedError as error:
        raise RefusedError(f"step {number}: {error}") from None


def dump_recipe(recipe: Recipe) -> str:
    """The text of a recipe file that `load_recipe` reads back as `recipe`."""
    table = to_table(recipe)
    steps = table.pop("steps")
    # Plain words, finite numbers and lists of them are spelled alike in JSON and TOML.
    blocks = ["".join(f"{key} = {json.dumps(v)}\n" for key, v in part.items()) for part in (table, *steps)]
    return "\n[[steps]]\n".join(blocks)


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Read a recipe file."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = read_text(path)
    try:
        return from_table(tomllib.loads(text))
    except RefusedError as error:
        raise RefusedError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            f"{path}: not valid TOML: {error}. `fastbin presets imagenet` prints a file to start from"
        ) from None
