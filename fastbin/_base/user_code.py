"""Imports the object that a MODULE:NAME argument names."""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from fastbin._base.errors import RefusedError

_FORM = "Give MODULE:NAME, where MODULE is in the current folder or on PYTHONPATH"
_DIGESTS: dict[str, tuple[object, str]] = {}


def import_object(reference: str) -> Any:
    module, _, name = reference.partition(":")
    if not module or not name:
        raise RefusedError(f"{reference} does not name a module and an object in it. {_FORM}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module = _module_name(reference)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for results.
            return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        raise RefusedError(f"{reference} cannot be imported ({type(error).__name__}: {error}). {_FORM}") from None


class _Stdout:
    """stdout is for results, so it leads to stderr for a thread that is inside a user's function."""

    calling = threading.local()

    def __init__(self) -> None:
        self._stdout = sys.stdout

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if getattr(self.calling, "now", False) else self._stdout, name)


def prints_set_aside() -> contextlib.AbstractContextManager[object]:
    """For what `call` calls."""
    return contextlib.redirect_stdout(_Stdout())


def call(function: Callable[[Any], Any], argument: object) -> Any:
    _Stdout.calling.now = True
    try:
        return function(argument)
    finally:
        _Stdout.calling.now = False


def check_code(reference: str, digest: str) -> None:
    if code_digest(reference) != digest:
        raise RefusedError(f"the code of {reference} differs from this job's", "use the same files, or convert again")


def code_digest(reference: str) -> str:
    """Of the module that `reference` names, and of the user's own modules that it refers to, at any depth."""
    # Taken once for each object: a file that is edited later is not the code that runs, until it is reloaded.
    found = import_object(reference)
    if reference not in _DIGESTS or _DIGESTS[reference][0] != found:
        _DIGESTS[reference] = found, _files_digest(reference)
    return _DIGESTS[reference][1]


def _files_digest(reference: str) -> str:
    import hashlib
    import sysconfig

    installed = (*(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
    waiting = [sys.modules[_module_name(reference)]]
    contents = dict[str, bytes]()
    while waiting:
        module = waiting.pop()
        path = vars(module).get("__file__") or ""
        own = not path.startswith(installed) and "-packages/" not in path
        if module.__name__ in contents or (contents and not (own and (path or "__path__" in vars(module)))):
            continue
        contents[module.__name__] = Path(path).read_bytes() if os.path.isfile(path) else b""
        waiting += filter(None, map(sys.modules.get, _imports(module, contents[module.__name__]) if own else ()))
    return hashlib.sha256(b"\0".join(sorted(contents.values()))).hexdigest()[:16]


def _imports(module: ModuleType, source: bytes) -> Iterator[str]:
    """The names of what it imports when it is loaded. What its functions import may not be loaded yet."""
    import ast

    try:
        nodes: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError):  # A compiled module.
        return
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif not isinstance(node, ast.FunctionDef):
            nodes += ast.iter_child_nodes(node)


def _module_name(reference: str) -> str:
    return reference.partition(":")[0].removeprefix("./").removesuffix(".py").replace("/", ".")
