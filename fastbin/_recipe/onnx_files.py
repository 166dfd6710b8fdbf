"""The recipe that `export` keeps in an ONNX file's metadata."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fastbin._base.errors import RefusedError, error_text, missing_extra
from fastbin._recipe.devices import padded
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._recipe.stored import from_table
from fastbin._steps.spec import Size

RECIPE_KEY = "fastbin.recipe"
PUBLISHED_KEY = "fastbin.recipe.published"
#: transformers' name for the input that is 1 on the image and 0 on its padding.
PIXEL_MASK = "pixel_mask"
_NAME_IT = "name its preprocessing with --preset, --recipe, --transform, --function, or --model and a published name"


def parse_recipe(text: str, where: str) -> Recipe:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        recipe = from_table(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"{where} cannot be read ({error})", "export the model again") from None
    if function_of(recipe):
        raise RefusedError(f"{where} is data and runs no code", "name the function with --function")
    return recipe


def recipe_in(metadata: Mapping[str, str], model: str) -> Recipe | None:
    if RECIPE_KEY not in metadata:
        return None
    recipe = parse_recipe(metadata[RECIPE_KEY], f"the recipe in {model}")
    return replace(recipe, published=PUBLISHED_KEY in metadata)


def onnx_recipe(path: str) -> Recipe:
    if not os.path.isfile(path):
        raise RefusedError(f"{path} is not a file", "give the path of the model")
    if path.lower().endswith(".om"):
        raise RefusedError(
            f"{path} holds no recipe", f"add --model with the .onnx file that it was made from, or {_NAME_IT}"
        )
    try:
        import onnx
    except ImportError as error:
        raise missing_extra("infer", error) from None
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except OSError:
        raise
    except Exception as error:  # protobuf has errors of its own.
        raise RefusedError(f"{path} cannot be read ({error_text(error)})", "give an undamaged .onnx file") from error
    recipe = recipe_in({entry.key: entry.value for entry in model.metadata_props}, path)
    if recipe is None:
        raise RefusedError(f"{path} holds no recipe", _NAME_IT)
    shapes = {each.name: [axis.dim_value for axis in each.type.tensor_type.shape.dim] for each in model.graph.input}
    if recipe.shape is None and PIXEL_MASK in shapes and len(shapes) > 1:
        del shapes[PIXEL_MASK]
        # The mask tells the model of the padding, so nothing is left to choose.
        size = fixed_sides(recipe.layout, next(iter(shapes.values())))
        return padded(recipe, size) if size else recipe
    return recipe


def fixed_sides(layout: str, shape: Sequence[int | str | None]) -> Size | None:
    """The width and the height of a model's input, if it fixes both."""
    axes = dict(zip(layout, shape[1:], strict=True)) if len(shape) == len(layout) + 1 else {}
    width = axes.get("w")
    height = axes.get("h")
    return (width, height) if isinstance(width, int) and isinstance(height, int) and min(width, height) > 0 else None
