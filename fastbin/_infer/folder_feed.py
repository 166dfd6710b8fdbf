"""A tensor folder as one input of a model."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._infer.geometry import fits
from fastbin._recipe import devices
from fastbin._recipe.onnx_files import fixed_sides
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store.result_record import TensorSpec
from fastbin._store.tensors import TensorFile, TensorFolder
from fastbin._system.memory import memory_budget
from fastbin._system.threads import in_order

_READ_AHEAD = 4  # The batches that `in_order` may hold with one thread.


class FolderFeed:
    """Checks every file when it is made. A `spec` of None takes the tensors as they are."""

    def __init__(self, name: str, spec: TensorSpec | None, folder: TensorFolder, names: list[str]) -> None:
        self.folder = folder
        self.names = names
        self.recipe = recipe = folder.manifest.recipe if folder.manifest else None
        self._converts = bool(recipe and spec and spec.dtype == "float32" and _is_for_a_device(recipe))
        self.slots: list[int] = []  # Of each file.
        #: The first file of each stored form.
        self.forms: dict[tuple[tuple[int, ...], str], TensorFile] = {}
        for file in map(folder.file, names):
            self.slots.append(file.slots)
            self.forms.setdefault((file.shape, file.dtype), file)
        first = folder.file(names[0])
        self.spec = spec or TensorSpec(name, first.dtype, (None,) * len(first.shape))
        for file in self.forms.values():
            self._check(file)

    def fed_shape(self, file: TensorFile) -> tuple[int, ...]:
        """Of one sample."""
        return _shape_on_device(self.recipe, file.shape[1:]) if self._converts else file.shape[1:]

    def sample_bytes(self) -> int:
        largest = max(math.prod(self.fed_shape(file)) for file in self.forms.values())
        return largest * np.dtype(self.spec.dtype).itemsize

    def _check(self, file: TensorFile) -> None:
        sizes = self.fed_shape(file)
        if fits(self.spec.shape[1:], sizes) and (self._converts or file.dtype == self.spec.dtype) and all(file.shape):
            return
        holds = f"{file.dtype} samples of {show_shape(file.shape[1:])}"
        holds += f", which a device converts to float32 {show_shape(sizes)}" if self._converts else ""
        fix = "make the tensors with the recipe flags that the export printed"
        recipe = self.recipe
        varies = recipe and not recipe.shape and not function_of(recipe)
        if recipe and varies and (size := fixed_sides(recipe.layout, self.spec.shape)):
            fix += f", or, if the model expects padding, with --pad-to {size[0]}x{size[1]}"
        raise self.misfit(file, holds, fix)

    def misfit(self, file: TensorFile, holds: str, fix: str) -> RefusedError:
        return RefusedError(f"{self.folder.path / file.name} holds {holds}, but the model takes {self.spec}", fix)

    def batches(
        self, groups: Sequence[Sequence[int]], slots: int | None, step: int
    ) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Each group of files as a tensor of so many `slots`, with the places in the group of those with no bad image.

        A file begins every `step` slots, and the rest is zeros. Without `slots`, a group is one file as it is.
        """
        named = [[self.names[place] for place in group] for group in groups]
        if isinstance(self.folder, OnDemandFolder):
            made = self.folder.batches(named, slots)
        elif _READ_AHEAD * (slots or max(self.slots)) * self.sample_bytes() <= memory_budget().total:
            made = in_order(functools.partial(self._read, slots=slots, step=step), named, 1)
        else:
            made = (self._read(names, slots, step) for names in named)
        for (tensor, good), group in zip(made, groups, strict=True):
            if self._converts and self.recipe:
                tensor = devices.model_input(self.recipe, tensor)
            if sum(self.slots[group[at]] for at in good) < len(tensor):
                unused = np.ones(len(tensor), bool)
                for at in good:
                    unused[at * step : at * step + self.slots[group[at]]] = False
                tensor[unused] = 0
            yield tensor, good

    def _read(self, names: Sequence[str], slots: int | None, step: int) -> tuple[np.ndarray, list[int]]:
        tensor = None
        for at, array in enumerate(self.folder.read(names)):
            assert array is not None
            if slots in (None, len(array)):
                return array, [0]
            tensor = np.zeros((slots or 0, *array.shape[1:]), array.dtype) if tensor is None else tensor
            tensor[at * step : at * step + len(array)] = array
        assert tensor is not None
        return tensor, list(range(len(names)))


def _is_for_a_device(recipe: Recipe) -> bool:
    """Whether the recipe says which float32 values its tensors stand for."""
    return recipe.dtype == "float16" or recipe.scale is not None or bool(recipe.pixel_format)


@functools.lru_cache(maxsize=256)
def _shape_on_device(recipe: Recipe, shape: tuple[int, ...]) -> tuple[int, ...]:
    return devices.model_input(recipe, np.zeros(shape, recipe.dtype)).shape if recipe.pixel_format else shape
