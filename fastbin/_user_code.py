"""Imports the object that a MODULE:NAME argument names."""

import contextlib
import functools
import importlib
import os
import sys
from typing import Any

from fastbin._errors import RefusedError

_FORM = "Give MODULE:NAME, where MODULE is in the current folder or on PYTHONPATH"


def import_object(reference: str) -> Any:
    module, _, name = reference.partition(":")
    if not module or not name:
        raise RefusedError(f"{reference} does not name a module and an object in it. {_FORM}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for results.
            return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        raise RefusedError(f"{reference} cannot be imported ({type(error).__name__}: {error}). {_FORM}") from None
