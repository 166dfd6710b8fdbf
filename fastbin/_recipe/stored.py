"""A recipe's stored form: a versioned table, kept as TOML in recipe files and as JSON in manifests."""

import json
import os
import sys
from dataclasses import fields
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_RECIPE_BYTES
from fastbin._base.text import read_text
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._steps import box_warp, framing, function, grey, normalize, resize, tiles, warp  # noqa: F401  (fill OPS)
from fastbin._steps.step import OPS, Step

VERSION = 2
_OPTIONS = [field.name for field in fields(Recipe) if field.name not in ("steps", "published")]


def to_table(recipe: Recipe) -> dict[str, Any]:
    options = {key: value for key in _OPTIONS if (value := getattr(recipe, key))}
    return {"version": VERSION, **options, "steps": [step._table() for step in recipe.steps]}


def from_table(table: dict[str, Any]) -> Recipe:
    version = table.get("version")
    if version is None:
        raise RefusedError("version is missing", "begin the file with: version = 2")
    if version not in range(1, VERSION + 1) or isinstance(version, bool):
        kind = checks.UnknownError if isinstance(version, int) and version > VERSION else RefusedError
        raise kind(f"version is {version!r}", f"this fastbin reads 1 to {VERSION}. Correct it, or upgrade")
    checks.known_keys(table, ["version", *_OPTIONS, "steps"])
    tables = table.get("steps", [])
    if not isinstance(tables, list) or not all(isinstance(step, dict) for step in tables):
        raise RefusedError("steps must be a list of tables", "begin each with the line [[steps]]")
    steps = [_read_step(number, step) for number, step in enumerate(tables, 1)]
    return Recipe(steps=steps, **{key: table[key] for key in _OPTIONS if key in table})


def _read_step(number: int, table: dict[str, Any]) -> Step:
    try:
        if table.get("op") != "function":  # Only manifests hold one, so it is not offered.
            checks.choice("op", table.get("op"), [op for op in sorted(OPS) if op != "function"])
        kind: Any = OPS[table["op"]]
        checks.known_keys(table, ["op", *(field.name for field in fields(kind))])
        return kind(**{key: value for key, value in table.items() if key != "op"})
    except RefusedError as error:
        raise type(error)(f"step {number}: {error.cause}", error.fix) from None


def dump_recipe(recipe: Recipe) -> str:
    """The text of a recipe file that `load_recipe` reads back as `recipe`."""
    checks.expect("recipe", recipe, isinstance(recipe, Recipe), "a Recipe; see preset and from_torchvision")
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

    text = read_text(checks.path("the recipe file", path), MAX_RECIPE_BYTES)
    try:
        recipe = from_table(tomllib.loads(text))
        if function_of(recipe):
            raise RefusedError("a recipe file is data and runs no code", "name the function with --function")
        return recipe
    except RefusedError as error:
        raise RefusedError(f"{path}: {error.cause}", error.fix) from None
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            f"{path}: not valid TOML: {error}. `fastbin presets imagenet` prints a file to start from"
        ) from None
