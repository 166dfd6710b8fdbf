"""Lengths and offsets that are arithmetic on the image's size."""

import ast
import functools
import math
from collections.abc import Callable

from fastbin._base.errors import ImageError, RefusedError
from fastbin._steps.spec import Size

_MAX_CHARACTERS = 400  # With no power and no loop, this also bounds the time and the size of the numbers.
_NAMES = ("w", "h", "short", "long", "w0", "h0")
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "half_up": lambda value: math.floor(value + 0.5),
}
_NODES = (
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.UnaryOp, ast.USub, ast.Load),
    *(ast.IfExp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)
_LANGUAGE = (
    f"an expression has numbers, {', '.join(_NAMES)}, + - * / // %, comparisons, `A if TEST else B` "
    f"and the functions {', '.join(_FUNCTIONS)}"
)


def checked(key: str, text: str) -> str:
    """`text`, if it is an expression of the size and nothing more."""
    if len(text) > _MAX_CHARACTERS:
        raise RefusedError(f"{key} has {len(text):,} characters", f"the limit for an expression is {_MAX_CHARACTERS}")
    try:
        tree = _parsed(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise RefusedError(f"{key} is {text!r}, which cannot be read", _LANGUAGE) from None
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if not _is_allowed(node, called):
            raise RefusedError(
                f"{key} is {text!r}, which holds {ast.unparse(node) or 'another operator'}", f"{_LANGUAGE}"
            )
    if not _names(text) & set(_NAMES):
        raise RefusedError(f"{key} is {text!r}", "it must be a whole number without quotes, or use the image's size")
    return text


def _is_allowed(node: ast.AST, called: list[ast.expr]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in (_FUNCTIONS if node in called else _NAMES)
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", None)
        return bool(name) and (len(node.args) > 1 if name in ("min", "max") else len(node.args) == 1)
    return type(node.value) in (int, float) if isinstance(node, ast.Constant) else isinstance(node, _NODES)


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


@functools.lru_cache(maxsize=256)
def _names(text: str) -> set[str]:
    return {node.id for node in ast.walk(_parsed(text)) if isinstance(node, ast.Name)}


def uses_original(text: str) -> bool:
    return bool(_names(text) & {"w0", "h0"})


def evaluate(text: str, size: Size, original: Size) -> float:
    """An int if the value is whole."""
    from simpleeval import SimpleEval

    names = dict(zip(_NAMES, (*size, *sorted(size), *original), strict=True))
    try:
        value = SimpleEval(functions=_FUNCTIONS, names=names).eval(text, _parsed(text))
        return int(value) if value == int(value) else value
    except (ArithmeticError, ValueError, RecursionError) as error:
        raise ImageError(f"at {size[0]}x{size[1]}, {text!r} has no value ({error})", "fix the expression") from None
