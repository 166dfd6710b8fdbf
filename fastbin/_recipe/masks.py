"""The recipe that gives a label mask its image's geometry."""

from dataclasses import replace

from fastbin._base.errors import RefusedError
from fastbin._recipe.recipe import Recipe, function_of, resamplers
from fastbin._steps.box_warp import BoxWarp
from fastbin._steps.framing import Crop, Pad
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import ValueStep
from fastbin._steps.resize import Resize
from fastbin._steps.step import Step
from fastbin._steps.tiles import Tiles
from fastbin._steps.warp import Warp


def mask_recipe(recipe: Recipe, dtype: str, fill: int) -> Recipe:
    """Ids are resampled by the nearest of the image's own library, and `fill` lies wherever the image has none."""
    if function_of(recipe):
        raise RefusedError(
            "only the function knows where it puts the image, so --masks cannot follow it",
            "convert the masks with a function of their own, and --function-takes path",
        )
    if dtype == "uint8" and not 0 <= fill <= 255:
        raise RefusedError(f"uint8 cannot hold the fill {fill}", "choose --mask-dtype int32")
    steps = [_for_ids(step, fill) for step in recipe.steps if not isinstance(step, ValueStep | Grey)]
    return Recipe(steps=steps, decoder="mask", layout=recipe.layout, dtype=dtype)


def _for_ids(step: Step, fill: int) -> Step:
    if isinstance(step, Resize | Warp | BoxWarp):
        step = replace(step, resampler="opencv-nearest" if "opencv" in step.resampler else "pillow-nearest")
    if isinstance(step, Crop | Warp | BoxWarp | Tiles) or (isinstance(step, Pad) and step.border == "constant"):
        step = replace(step, fill=fill)
    return step


def looks_meant_for_masks(recipe: Recipe) -> bool:
    """Whether it decodes colours, but then leaves every pixel's value as it is."""
    if recipe.decoder == "mask" or function_of(recipe) or any(isinstance(step, ValueStep) for step in recipe.steps):
        return False
    return all(name.endswith("nearest") for name in resamplers(recipe))
