"""How kernels are compiled, and their access to raw memory.

Kernels use no arrays, allocate nothing and raise nothing, so their machine code needs neither numba's
runtime nor the GIL. That rules out `in` on a tuple and a `range` with a variable step.
`fastmath` stays off: it would change the bytes.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_OPTIONS = {
    "nogil": True,
    "no_rewrites": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    # Otherwise numba compiles the function again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: resolve(tuple(map(types.unliteral, args)), keywords)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    return kernel(function, forceinline=True)


ENTRY_POINTS: list[Callable[..., int]] = []
_WORD = ir.IntType(64)
_INT = ir.IntType(32)


def entry_point(function: Callable[..., int]) -> Any:
    """A function of integers that Python and other kernels call by name. So all can be compiled side by side."""
    ENTRY_POINTS.append(function)
    count = function.__code__.co_argcount

    @intrinsic
    def call(_: Any, *words: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = zip(cgutils.unpack_tuple(builder, args[0]), signature.args[0], strict=True)
            declared = ir.FunctionType(_WORD, [_WORD] * count)
            callee = cgutils.get_or_insert_function(builder.module, declared, f"fastbin_{function.__name__}")
            return builder.call(callee, [context.cast(builder, *value, types.int64) for value in values])

        return types.int64(types.StarArgTuple.from_types(words)), generate

    return call


def _viewer(result: Any, item_bytes: int) -> Any:
    @intrinsic
    def view(_: Any, address: Any, index: Any = 0) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = args[0]
            if isinstance(index, types.Integer):
                start = builder.add(start, builder.mul(args[1], start.type(item_bytes)))
            return builder.inttoptr(start, context.get_value_type(result))

        return result(types.int64, types.int64 if isinstance(index, types.Integer) else types.Omitted(0)), generate

    return view


def records_at(dtype: np.dtype) -> Any:
    """A function of an address, and optionally an index, that gives the record there."""
    return _viewer(numba.from_dtype(dtype), dtype.itemsize)


bytes_at, shorts_at, ints_at, longs_at, floats_at = (
    _viewer(types.CPointer(element), element.bitwidth // 8)
    for element in (types.uint8, types.uint16, types.int32, types.int64, types.float32)
)


@intrinsic
def address_of(_: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], context.get_value_type(types.int64))

    return types.int64(record), generate


def _memory_function(name: str) -> Any:
    @intrinsic
    def function(_: Any, first: Any, second: Any, size: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = ir.IntType(8).as_pointer()
            other = builder.inttoptr(args[1], pointer) if name == "memmove" else builder.trunc(args[1], _INT)
            declared = ir.FunctionType(pointer, [pointer, other.type, _WORD])
            callee = cgutils.get_or_insert_function(builder.module, declared, name)
            return builder.ptrtoint(builder.call(callee, [builder.inttoptr(args[0], pointer), other, args[2]]), _WORD)

        return types.int64(types.int64, types.int64, types.int64), generate

    return function


memmove, memset, memchr = (_memory_function(name) for name in ("memmove", "memset", "memchr"))
