"""A chain of arithmetic on an image of floats, on its way from interleaved channels to planes."""

from numba import float32, float64

from fastbin._kernels.records import ADD, DIVIDE, OPERATION
from fastbin._kernels.source.jit import entry_point, floats_at, inline, memmove, records_at

_operation_at = records_at(OPERATION)
_PIECE = 1024  # Pixels. They and their three planes stay in the L1 cache through the whole chain.


@inline
def _apply(at: int, count: int, kind: int, operand: float) -> None:
    """The operand's type is the precision. The compiler makes vector code of each loop."""
    values = floats_at(at)
    if kind == ADD:
        for index in range(count):
            values[index] = values[index] + operand
    elif kind == DIVIDE:
        for index in range(count):
            values[index] = values[index] / operand
    else:
        for index in range(count):
            values[index] = values[index] * operand


@entry_point
def float_planes(pixels: int, count: int, channels: int, operations: int, length: int, out: int) -> int:
    """`count` pixels of one or three float32 channels become planes, through `length` operations."""
    done = 0
    while done < count:
        piece = min(_PIECE, count - done)
        if channels == 1:
            memmove(out + 4 * done, pixels + 4 * done, 4 * piece)
        else:
            source = floats_at(pixels, 3 * done)
            first = floats_at(out, done)
            second = floats_at(out, count + done)
            third = floats_at(out, 2 * count + done)
            for index in range(piece):
                first[index] = source[3 * index]
                second[index] = source[3 * index + 1]
                third[index] = source[3 * index + 2]
        for channel in range(channels):
            at = out + 4 * (channel * count + done)
            for number in range(length):
                operation = _operation_at(operations, number * 3 + channel)
                if operation.wide:
                    _apply(at, piece, operation.kind, float64(operation.operand))
                else:
                    _apply(at, piece, operation.kind, float32(operation.operand))
        done += piece
    return 0
