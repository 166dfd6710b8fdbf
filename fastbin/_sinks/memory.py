"""Tensors into an array."""

from collections.abc import Callable

import numpy as np

from fastbin._kernels.prepared import PreparedImages
from fastbin._sinks.sink import Receipt, Sink
from fastbin._steps.spec import Size


class MemorySink(Sink):
    """Position `first` goes to `array[0]`. If only the image can tell the array's shape, `array` makes it."""

    def __init__(self, array: np.ndarray | Callable[[Size], np.ndarray], first: int = 0) -> None:
        self.array = array
        self._first = first

    def put(self, samples: PreparedImages) -> Receipt:
        if not isinstance(self.array, np.ndarray):
            self.array = self.array(samples.placements[0].size)
        samples.render(self.array, self._first)
        return Receipt([0] * len(samples), [])
