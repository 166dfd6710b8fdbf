"""`--constant`: an input that holds the same numbers for every sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._store.result_record import TensorSpec

_Size = TypeVar("_Size", bound=int | None)


@dataclass(frozen=True)
class ConstantFeed:
    name: str
    #: One number, or a row of them for the last axis.
    values: np.ndarray
    #: A size, or the folder-fed input and the axis whose size this axis shares.
    axes: tuple[int | tuple[str, int], ...]

    def shape(self, fed: Mapping[str, Sequence[_Size]]) -> tuple[int | _Size, ...]:
        return tuple(axis if isinstance(axis, int) else fed[axis[0]][axis[1]] for axis in self.axes)

    def tensor(self, fed: Mapping[str, Sequence[int]]) -> np.ndarray:
        return np.full(self.shape(fed), self.values)


def constant_feed(value: TensorSpec, text: str, fed: Sequence[TensorSpec]) -> ConstantFeed:
    dtype = np.dtype(value.dtype)
    flag = f"--constant {value.name}={text}"
    named = {axis: (one.name, index) for one in fed for index, axis in enumerate(one.shape) if isinstance(axis, str)}
    axes: list[int | tuple[str, int]] = []
    for index, axis in enumerate(value.shape):
        if isinstance(axis, int):
            axes.append(axis)
        elif axis in named or index == 0:
            axes.append(named.get(axis or "", (fed[0].name, 0)))
        else:
            raise RefusedError(
                f"{flag}: no other input gives the size of axis {index} of {show_shape(value.shape)}",
                "Give this input a folder of .npy files",
            )
    try:
        numbers = np.array(text.split(","), np.float64).squeeze()
    except ValueError as error:
        raise RefusedError(f"{flag}: the value is not a number", "Give one, or several separated by commas") from error
    with np.errstate(all="ignore"):
        values = numbers.astype(dtype)
    if not np.all(np.isinf(values) == np.isinf(numbers) if dtype.kind == "f" else values == numbers):
        raise RefusedError(f"{flag}: the input is {dtype}, which cannot hold that", "Correct the value")
    if values.ndim and axes[-1:] != [len(values)]:
        raise RefusedError(
            f"{flag}: {len(values)} numbers do not fill the last axis of {show_shape(value.shape)}",
            "Give one number, or one for each element of that axis",
        )
    return ConstantFeed(value.name, values, tuple(axes))
