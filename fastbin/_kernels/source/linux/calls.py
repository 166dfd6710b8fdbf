"""System calls for kernels. A call returns its result, or minus the error number.

They go through `syscall`, because C libraries before glibc 2.33 export no `fstat`.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_COLUMN = ("x86_64", "aarch64").index(platform.machine())
READ, PWRITE, CLOSE = ((0, 18, 3), (63, 68, 57))[_COLUMN]
OPENAT, FSTAT, FSTATAT, RENAMEAT = ((257, 5, 262, 264), (56, 80, 79, 38))[_COLUMN]
FTRUNCATE, FALLOCATE, FADVISE = ((77, 285, 221), (46, 47, 223))[_COLUMN]
FCNTL, SYNC_FILE_RANGE = ((72, 277), (25, 84))[_COLUMN]
MMAP, MUNMAP, MADVISE = ((9, 11, 28), (222, 215, 233))[_COLUMN]

# `struct stat`: the mode as an index of int32, the others as indices of int64.
STAT_BYTES = 144
STAT_MODE = (6, 4)[_COLUMN]
STAT_SIZE = 6
STAT_MTIME = 11
STAT_CTIME = 13

START_WRITE_BACK = 2
FINISH_WRITE_BACK = 7
MADV_POPULATE_WRITE = 23

_WORD = ir.IntType(64)
_INT = ir.IntType(32)


def _call(builder: Any, name: str, result: Any, args: list[Any], variadic: bool = False) -> Any:
    signature = ir.FunctionType(result, [_WORD] * (1 if variadic else len(args)), var_arg=variadic)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def call(_: Any, *words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = zip(cgutils.unpack_tuple(builder, args[0]), signature.args[0], strict=True)
        result = _call(builder, "syscall", _WORD, [context.cast(builder, *v, types.int64) for v in values], True)
        errno = builder.load(_call(builder, "__errno_location", _INT.as_pointer(), []))
        failed = builder.icmp_signed("==", result, _WORD(-1))
        return builder.select(failed, builder.neg(builder.sext(errno, _WORD)), result)

    return types.int64(types.StarArgTuple.from_types(words)), generate


@intrinsic
def stat_buffer(_: Any) -> Any:
    """The address of room for a `struct stat`, on the calling function's stack."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, ir.ArrayType(_WORD, STAT_BYTES // 8)), _WORD)

    return types.int64(), generate
