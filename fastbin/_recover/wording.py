"""Recipes in words, and how two of them differ."""

import collections
from typing import Any

from fastbin._recipe.recipe import Recipe, pinned
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import ValueStep
from fastbin._steps.step import Step

_OPTIONS = ("decoder", "channels", "layout", "dtype", "pillow_order", "zero_point")


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return _shown(value[0]) if len(set(value)) == 1 else f"({', '.join(map(_shown, value))})"
    return f"{value:.12g}" if isinstance(value, float) else "none" if value is None else str(value)


def _keys(step: Step) -> dict[str, str]:
    return {key: _shown(value or 0) if key == "fill" else _shown(value) for key, value in vars(step).items()}


def step_words(step: Step, without: str = "") -> str:
    """With the keys that are not at their defaults."""
    told = [
        f"{key} {text}"
        for key, text in _keys(step).items()
        if key != without and (key in ("resampler", "form") or text not in (_shown(getattr(type(step), key)), "0"))
        if getattr(step, key) != ()
    ]
    return step._op + (f" ({', '.join(told)})" if told else "")


def value_words(recipe: Recipe) -> str:
    return ", then ".join(step_words(step) for step in recipe.steps if isinstance(step, ValueStep)) or "none"


def geometry_words(recipe: Recipe) -> str:
    moves = [step_words(step, "resampler") for step in recipe.steps if not isinstance(step, ValueStep | Grey)]
    return ", then ".join(moves) or "the image as it is"


def _named(recipe: Recipe) -> dict[str, Step]:
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for step in recipe.steps:
        seen[step._op] += 1
        named[step._op + (f" {seen[step._op]}" if seen[step._op] > 1 else "")] = step
    return named


def differences(first: Recipe, second: Recipe) -> dict[str, tuple[str, str]]:
    """What each of the two has, wherever they differ."""
    first = pinned(first)
    second = pinned(second)
    found = {key: (str(getattr(first, key)), str(getattr(second, key))) for key in _OPTIONS}
    if "installed" in found["pillow_order"]:  # One of them has no such passes.
        del found["pillow_order"]
    ours = _named(first)
    theirs = _named(second)
    for name in ours | theirs:
        one = ours.get(name)
        other = theirs.get(name)
        if not (one and other):
            found[f"step {name}"] = step_words(one) if one else "none", step_words(other) if other else "none"
            continue
        keys = _keys(one), _keys(other)
        if keys[0].get("mode") != keys[1].get("mode"):
            found["size rule"] = step_words(one, "resampler"), step_words(other, "resampler")
            found[f"{name} resampler"] = keys[0]["resampler"], keys[1]["resampler"]
        else:
            found |= {f"{name} {key}": (keys[0][key], keys[1][key]) for key in keys[0]}
    found["order of steps"] = ", ".join(n for n in ours if n in theirs), ", ".join(n for n in theirs if n in ours)
    return {aspect: both for aspect, both in found.items() if both[0] != both[1]}
