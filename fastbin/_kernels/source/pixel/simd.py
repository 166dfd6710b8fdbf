"""A vector type for numba, lowered to generic LLVM IR: SSE, AVX2, AVX-512 and NEON from one source.

Vectors have LANES elements and take the usual operators; a scalar operand is broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

from fastbin._kernels.records import LANES

TILE = 16  # Bytes that every instruction set can interleave in one step.


class Vector(types.Type):
    def __init__(self, element: Any, scalar_ir: Any) -> None:
        self.element = element
        self.ir = ir.VectorType(scalar_ir, LANES)
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.ir)


U8 = Vector(types.uint8, ir.IntType(8))
I16 = Vector(types.int16, ir.IntType(16))
I32 = Vector(types.int32, ir.IntType(32))
F32 = Vector(types.float32, ir.FloatType())


def _operation(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a numba function of one that takes an IR builder and IR values."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *args) or context.get_dummy_value()

        typed = result(*operands), generate
        # numba reads the number of arguments from the signature.
        typers: dict[int, Callable[..., Any]] = {
            1: lambda _, a: typed,
            2: lambda _, a, b: typed,
            3: lambda _, a, b, c: typed,
            4: lambda _, a, b, c, d: typed,
        }
        return intrinsic(typers[len(operands)])

    return decorate


def _constant(vector_ir: Any, value: int) -> Any:
    return ir.Constant(vector_ir, [value] * LANES)


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks))


def _broadcast(builder: Any, scalar: Any, vector_ir: Any) -> Any:
    element = builder.trunc(scalar, vector_ir.element) if scalar.type != vector_ir.element else scalar
    lane = builder.insert_element(vector_ir(ir.Undefined), element, ir.IntType(32)(0))
    return _shuffle(builder, lane, lane, [0] * LANES)


def _load(builder: Any, address: Any, vector_ir: Any) -> Any:
    return builder.load(builder.inttoptr(address, vector_ir.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _define_operator(python: Any, on_integers: str, on_floats: str = "") -> None:
    @templates.infer_global(python)
    class Typing(templates.AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            if isinstance(args[0], Vector):
                return args[0](args[0], args[0] if isinstance(args[1], Vector) else types.int64)
            return None

    @lower_builtin(python, Vector, Vector)
    @lower_builtin(python, Vector, types.int64)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if right.type != left.type:
            right = _broadcast(builder, right, left.type)
        return getattr(builder, on_floats if signature.args[0] == F32 else on_integers)(left, right)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.rshift, "ashr")

_ADDRESS = types.int64
load_bytes = _operation(U8, _ADDRESS)(lambda b, at: _load(b, at, U8.ir))
load_shorts = _operation(I16, _ADDRESS)(lambda b, at: _load(b, at, I16.ir))
load_floats = _operation(F32, _ADDRESS)(lambda b, at: _load(b, at, F32.ir))
load_ints = _operation(I32, _ADDRESS)(lambda b, at: _load(b, at, I32.ir))
store_ints = _operation(types.none, _ADDRESS, I32)(_store)
store_bytes = _operation(types.none, _ADDRESS, U8)(_store)
store_floats = _operation(types.none, _ADDRESS, F32)(_store)

bytes_as_shorts = _operation(I16, _ADDRESS)(lambda b, at: b.zext(_load(b, at, U8.ir), I16.ir))
bytes_as_ints = _operation(I32, _ADDRESS)(lambda b, at: b.zext(_load(b, at, U8.ir), I32.ir))
bytes_as_floats = _operation(F32, _ADDRESS)(lambda b, at: b.uitofp(_load(b, at, U8.ir), F32.ir))
all_floats = _operation(F32, _ADDRESS)(lambda b, at: _broadcast(b, _load(b, at, F32.ir.element), F32.ir))
all_ints = _operation(I32, types.int64)(lambda b, value: _broadcast(b, value, I32.ir))
low_bytes = _operation(U8, I16)(lambda b, shorts: b.trunc(shorts, U8.ir))


@_operation(U8, I32)
def clip_to_bytes(builder: Any, ints: Any) -> Any:
    for beyond, bound in (("<", _constant(I32.ir, 0)), (">", _constant(I32.ir, 255))):
        ints = builder.select(builder.icmp_signed(beyond, ints, bound), bound, ints)
    return builder.trunc(ints, U8.ir)


@_operation(I32, I32)
def scrambled(builder: Any, ints: Any) -> Any:
    """One to one, and 0 stays 0."""
    product = builder.mul(ints, _constant(I32.ir, 0x2C1B3C6D))
    return builder.xor(product, builder.lshr(product, _constant(I32.ir, 15)))


@_operation(I16, I16, types.int64)
def multiply_high(builder: Any, shorts: Any, factor: Any) -> Any:
    """(shorts * factor) >> 16, for a factor of 16 signed bits."""
    wide = (builder.sext(value, I32.ir) for value in (shorts, _broadcast(builder, factor, I16.ir)))
    return builder.trunc(builder.ashr(builder.mul(*wide), _constant(I32.ir, 16)), I16.ir)


@_operation(F32, F32, F32, F32)
def multiply_add(builder: Any, *operands: Any) -> Any:
    """a * b + c, rounded once on CPUs that can and twice on others."""
    signature = ir.FunctionType(F32.ir, [F32.ir] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(function, operands)


@_operation(types.none, _ADDRESS, F32)
def store_halves(builder: Any, address: Any, floats: Any) -> None:
    _store(builder, address, builder.fptrunc(floats, ir.VectorType(ir.HalfType(), LANES)))


def _prefetch(builder: Any, address: Any, to_write: bool, locality: int) -> None:
    """Only a hint, so any address will do. Locality 3 asks for the L1 cache, 2 for the L2."""
    pointer = ir.IntType(8).as_pointer()
    word = ir.IntType(32)
    function = builder.module.declare_intrinsic(
        "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, *[word] * 3])
    )
    builder.call(function, [builder.inttoptr(address, pointer), word(int(to_write)), word(locality), word(1)])


prefetch_to_write = _operation(types.none, _ADDRESS)(lambda b, at: _prefetch(b, at, to_write=True, locality=3))
prefetch_to_read = _operation(types.none, _ADDRESS)(lambda b, at: _prefetch(b, at, to_write=False, locality=2))


def _transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transposes each 16-byte half of 16 vectors: four perfect shuffles of a 16x16 matrix."""
    half = TILE // 2

    def interleaved(start: int) -> list[int]:
        lanes = [tile + start + lane for tile in range(0, LANES, TILE) for lane in range(half)]
        return [lane + source for lane in lanes for source in (0, LANES)]

    for _ in range(4):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [_shuffle(builder, a, b, interleaved(start)) for a, b in pairs for start in (0, half)]
    return vectors


@_operation(types.none, _ADDRESS, types.int64, _ADDRESS)
def rows_to_columns(builder: Any, rows: Any, start: Any, columns: Any) -> None:
    """TILE bytes from `start` of LANES rows to TILE vectors. `rows` is a table of the rows' addresses."""

    def row(index: int) -> Any:
        address = _load(builder, builder.add(rows, rows.type(8 * index)), rows.type)
        return _load(builder, builder.add(address, start), ir.VectorType(ir.IntType(8), TILE))

    pairs = [_shuffle(builder, row(i), row(i + TILE), range(LANES)) for i in range(TILE)]
    for index, column in enumerate(_transpose(builder, pairs)):
        _store(builder, builder.add(columns, columns.type(index * LANES)), column)


@_operation(types.none, _ADDRESS, _ADDRESS, types.int64)
def columns_to_rows(builder: Any, columns: Any, rows: Any, stride: Any) -> None:
    """TILE vectors to TILE bytes of LANES rows."""
    vectors = [_load(builder, builder.add(columns, columns.type(i * LANES)), U8.ir) for i in range(TILE)]
    for index, pair in enumerate(_transpose(builder, vectors)):
        for half in (0, TILE):
            address = builder.add(rows, builder.mul(stride, stride.type(index + half)))
            _store(builder, address, _shuffle(builder, pair, pair, range(half, half + TILE)))
