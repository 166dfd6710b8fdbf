"""A recipe that is a user's own function."""

import os
from collections.abc import Callable
from typing import Any

from fastbin._base.errors import RefusedError
from fastbin._base.user_code import code_digest, import_object
from fastbin._recipe.recipe import Recipe
from fastbin._steps.function import Function


def from_function(
    function: str | Callable[[Any], Any], *, takes: str = "image", varies: bool = False, dtype: str | None = None
) -> Recipe:
    """The recipe that calls `function`, or "MODULE:NAME", on an RGB PIL image or, with `takes="path"`, on a path.

    The tensor is the array that it returns, cast to `dtype` if one is given. `varies` says that the shape depends on
    the image, for datasets whose first images do not show it. The function is called from many threads.
    """
    name = function if isinstance(function, str) else _name_of(function)
    if not callable(found := import_object(name)):
        raise RefusedError(f"{name} is a {type(found).__name__}, which cannot be called", "name a function")
    step = Function(name=name, takes=takes, code=code_digest(name), cast=dtype is not None, varies=varies)
    return Recipe(steps=[step], dtype=dtype or "float32")


def _name_of(function: Callable[[Any], Any]) -> str:
    """A job is known by its code, so that code must lie in a file."""
    import inspect

    module = inspect.getmodule(function)
    if module and os.path.isfile(getattr(module, "__file__", None) or ""):
        for name, value in vars(module).items():
            if value is function:
                return f"{module.__name__}:{name}"
    raise RefusedError(f"{function!r} has no name at the top of a .py file", 'put it in one, and give "MODULE:NAME"')
