"""A preset at another size, or with another mean and std."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.timm import keeping_ratio
from fastbin._steps.geometry import fixed_size
from fastbin._steps.normalize import Normalize, ValueStep
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Size
from fastbin._steps.step import Step, triple

Moment = float | Sequence[float] | None
_log = logging.getLogger("fastbin")


def resized(name: str, recipe: Recipe, size: int | Size) -> Recipe:
    old = fixed_size(recipe.steps)
    if isinstance(size, list | tuple) and len(size) == 2:
        sides = [checks.length("the size", side) for side in size]
    else:
        sides = [checks.length("the size", size)]
    if old is None:
        raise RefusedError(f"the preset {name} keeps each image's own size, so it takes no size")
    across, down = zip(sides, old, strict=True) if len(sides) == 2 else [(sides[0], max(old))] * 2
    return replace(recipe, steps=[_scaled(name, step, old, across, down) for step in recipe.steps])


def _scaled(name: str, step: Any, old: Size, across: Size, down: Size) -> Step:
    """`across` and `down` are fractions."""

    def scale(length: int, by: Size) -> int:
        return max(length * by[0] // by[1], 1)

    if getattr(step, "side", 0) and across[0] * down[1] != down[0] * across[1]:
        if isinstance(step, Resize) and step.mode == "short-side":
            return keeping_ratio([scale(int(step.side), by) for by in (down, across)], 0, step.resampler)
        raise RefusedError(
            f"the preset {name} fits both portrait and landscape images, so it is square", f"{_edit(name)}"
        )
    final = {str(side): str(scale(side, by)) for side, by in zip(old, (across, down), strict=True)}
    lengths: dict[str, Any] = {}
    for key in ("width", "height", "side", "max_side", "stride"):
        if isinstance(length := getattr(step, key, 0), str):  # The presets' expressions name the final sides.
            lengths[key] = re.sub("[0-9]+", lambda number: final.get(number[0], number[0]), length)
        elif length:
            lengths[key] = scale(length, down if key == "height" else across)
    return replace(step, **lengths)


def with_moments(name: str, recipe: Recipe, mean: Moment, std: Moment) -> Recipe:
    """They are in the units of the preset's own. A preset of bytes gets them in pixel values."""
    if not any(isinstance(step, ValueStep) for step in recipe.steps):
        recipe = replace(recipe, steps=[*recipe.steps, Normalize(form="plain")], dtype="float32")
    old = next((step for step in recipe.steps if isinstance(step, Normalize)), None)
    if old is None:
        raise RefusedError(f"the preset {name} has arithmetic in place of a mean and std", f"{_edit(name)}")
    new = replace(old, mean=old.mean if mean is None else mean, std=old.std if std is None else std)
    small = (mean is not None and 0 < max(triple(new.mean)) <= 1) or (std is not None and max(triple(new.std)) < 1)
    if small and not new.form.startswith("unit"):
        _log.warning(
            "the preset %s takes its mean and std in pixel values; if yours are for 0 to 1, multiply by 255", name
        )
    return replace(recipe, steps=[new if step is old else step for step in recipe.steps])


def _edit(name: str) -> str:
    return f"print it with `fastbin presets {name}`, edit that file, and give it as --recipe"
