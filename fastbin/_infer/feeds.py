"""Says what fills each input of a model, a tensor folder or a constant, and joins files into batches."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_BATCH, MAX_TENSOR_BYTES
from fastbin._base.text import show_shape
from fastbin._infer.constants import constant_feed
from fastbin._infer.runners import Runner
from fastbin._recipe import devices
from fastbin._recipe.recipe import Recipe
from fastbin._store.result_record import TensorSpec
from fastbin._store.tensors import TensorFile, TensorFolder, fingerprint

#: Opens the folder that feeds an input, and chooses its files.
Opener = Callable[[TensorSpec], tuple[TensorFolder, list[str]]]


class FolderFeed:
    """Every tensor, in a folder or in memory, becomes a model's input here. `files` are as the model is fed them."""

    def __init__(self, spec: TensorSpec, folder: TensorFolder, names: list[str]) -> None:
        self.spec = spec
        self.folder = folder
        recipe = folder.manifest and folder.manifest.recipe
        self._device_recipe = recipe if recipe and spec.dtype == "float32" and _is_for_a_device(recipe) else None
        self.files = [self._as_fed(folder.file(name)) for name in names]

    def _as_fed(self, stored: TensorFile) -> TensorFile:
        fed = stored
        if self._device_recipe:
            shape = _shape_on_device(self._device_recipe, stored.shape[1:])
            fed = stored._replace(dtype="float32", shape=(stored.slots, *shape))
        axes = self.spec.shape[1:]
        sizes = fed.shape[1:]
        fits = len(axes) == len(sizes) and all(
            not isinstance(a, int) or a == n for a, n in zip(axes, sizes, strict=True)
        )
        if not fits or fed.dtype != self.spec.dtype or not all(fed.shape):
            holds = f"{stored.dtype} samples of {show_shape(stored.shape[1:])}"
            holds += f", which a device makes float32 {show_shape(sizes)}" if self._device_recipe else ""
            raise self.misfit(stored, holds, "convert the images with the command that the export printed")
        return fed

    def misfit(self, file: TensorFile, holds: str, fix: str) -> RefusedError:
        return RefusedError(f"{self.folder.path / file.name} holds {holds}, but the model takes {self.spec}", fix)

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray | None]:
        for array in self.folder.read([self.files[place].name for place in places]):
            yield array if array is None or not self._device_recipe else devices.model_input(self._device_recipe, array)


def _is_for_a_device(recipe: Recipe) -> bool:
    """Whether the recipe says which float32 values its tensors stand for."""
    return recipe.dtype == "float16" or recipe.scale is not None or bool(recipe.pixel_format)


@functools.lru_cache(maxsize=256)
def _shape_on_device(recipe: Recipe, shape: tuple[int, ...]) -> tuple[int, ...]:
    return devices.model_input(recipe, np.zeros(shape, recipe.dtype)).shape if recipe.pixel_format else shape


@dataclass(frozen=True)
class ModelBatch:
    files: list[TensorFile]  # Of the first folder. Each has an equal share of the slots.
    slots: int
    tensors: dict[str, np.ndarray]  # By the input's name.


class Feeds:
    """All files are checked when it is made. They pair by their place, and the first folder's name the results."""

    def __init__(
        self, runner: Runner, openers: Sequence[Opener], constants: Mapping[str, str], batch_size: int | None
    ) -> None:
        fed = _folder_inputs(runner, len(openers), constants)
        #: None where each file is a batch of its own size.
        self.batch_size = _batch_size(runner, fed, batch_size)
        self.folders: list[FolderFeed] = []
        for spec, opener in zip(fed, openers, strict=True):
            fixed = spec._replace(shape=(self.batch_size, *spec.shape[1:]))
            self.folders.append(FolderFeed(fixed, *opener(fixed)))
            _refuse_unpaired(self.folders[0], self.folders[-1])
        self.files = self.folders[0].files
        self._constants = [constant_feed(one, constants[one.name], fed) for one in runner.inputs if one not in fed]
        self.files_per_batch = 1
        if self.batch_size:
            _refuse_huge_batch(self.folders, self.batch_size)
            # Paired files hold as many samples, so every folder gives one number.
            (self.files_per_batch,) = {_files_per_batch(feed, self.batch_size) for feed in self.folders}

    def fingerprints(self) -> dict[str, str]:
        return {
            file.name: fingerprint(*(feed.folder.fingerprint(feed.files[place].name) for feed in self.folders))
            for place, file in enumerate(self.files)
        }

    def batches(self, places: Sequence[int]) -> Iterator[ModelBatch]:
        """Of these files, less those that have a bad image."""
        rows = zip(places, *(feed.read(places) for feed in self.folders), strict=True)
        good = (row for row in rows if all(each is not None for each in row))
        while group := list(itertools.islice(good, self.files_per_batch)):
            chosen, *columns = zip(*group, strict=True)
            files = [self.files[place] for place in chosen]
            slots = self.batch_size or files[0].slots
            tensors = {
                feed.spec.name: self._joined(arrays, slots) for feed, arrays in zip(self.folders, columns, strict=True)
            }
            shapes = {name: tensor.shape for name, tensor in tensors.items()}
            yield ModelBatch(files, slots, tensors | {one.name: one.tensor(shapes) for one in self._constants})

    def _joined(self, arrays: Sequence[np.ndarray], slots: int) -> np.ndarray:
        """Each file in its own share, padded with zeros."""
        if len(arrays[0]) == slots:
            return arrays[0]
        tensor = np.zeros((slots, *arrays[0].shape[1:]), arrays[0].dtype)
        for share, array in zip(np.split(tensor, self.files_per_batch), arrays, strict=False):
            share[: len(array)] = array
        return tensor


def _folder_inputs(runner: Runner, folders: int, constants: Mapping[str, str]) -> list[TensorSpec]:
    takes = f"{runner} takes " + (
        ", ".join(f"{one.name} {show_shape(one.shape)}" for one in runner.inputs) or "nothing"
    )
    if unknown := constants.keys() - {one.name for one in runner.inputs}:
        raise RefusedError(f"{takes}, and no input named {min(unknown)!r}", "Correct --constant")
    fed = [one for one in runner.inputs if one.name not in constants]
    if len(fed) != folders:
        raise RefusedError(
            f"{takes}, so it needs {len(fed)} of the tensor folders, not {folders}",
            "Give one for each input, in that order and joined by commas, or fill an input with --constant NAME=VALUE",
        )
    if scalar := next((one for one in fed if not one.shape), None):
        raise RefusedError(f"{takes}, and {scalar.name} has no batch axis", f"Add --constant {scalar.name}=VALUE")
    return fed


def _batch_size(runner: Runner, fed: Sequence[TensorSpec], asked: int | None) -> int | None:
    fixed = {size: one for one in reversed(fed) if isinstance(size := one.shape[0], int)}
    if not fixed:
        return asked
    size, first = fixed.popitem()
    if fixed:
        other = fixed.popitem()[1]
        raise RefusedError(
            f"{runner} takes {first.name} {show_shape(first.shape)} and {other.name} {show_shape(other.shape)}, "
            "whose first axes are not one batch",
            "Fill the one that holds no samples with --constant NAME=VALUE",
        )
    if asked not in (None, size):
        raise RefusedError(f"{runner} takes {first}, so its batch cannot be {asked}", "Leave out the batch size")
    return size


def _files_per_batch(feed: FolderFeed, batch_size: int) -> int:
    fullest = max(feed.files, key=lambda file: file.slots)
    if batch_size % fullest.slots:
        fix = f"convert with a batch size that divides {batch_size}, or export for {fullest.slots}"
        raise feed.misfit(fullest, f"{fullest.dtype} {show_shape(fullest.shape)}", fix)
    odd = next((file for file in feed.files if file.shape[1:] != fullest.shape[1:]), None)
    if odd and batch_size > fullest.slots:
        raise RefusedError(
            f"{feed.folder.path / odd.name} is {show_shape(odd.shape)} and {fullest.name} is "
            f"{show_shape(fullest.shape)}, so they cannot share a batch",
            "Give tensors of one shape, or run one file at a time",
        )
    return batch_size // fullest.slots


def _refuse_huge_batch(feeds: Sequence[FolderFeed], batch_size: int) -> None:
    sample_bytes = sum(
        max(math.prod(file.shape[1:]) for file in feed.files) * np.dtype(feed.spec.dtype).itemsize for feed in feeds
    )
    largest = max(1, min(MAX_BATCH, MAX_TENSOR_BYTES // sample_bytes))
    if batch_size > largest:
        raise RefusedError(
            f"a batch of {batch_size:,} passes the limit of {MAX_TENSOR_BYTES >> 30} GiB or {MAX_BATCH:,} samples",
            f"Use a batch size of {largest:,} at most",
        )


def _refuse_unpaired(first: FolderFeed, other: FolderFeed) -> None:
    if len(first.files) != len(other.files):
        raise RefusedError(
            f"{first.folder.path} gives {len(first.files)} of the tensor files and {other.folder.path} gives "
            f"{len(other.files)}, but files pair in order",
            "Give folders that hold the same samples",
        )
    stems = {file.name.rpartition(".")[0] for file in first.files}
    for one, two in zip(first.files, other.files, strict=True):
        # Folders may name their files differently, but a name that both use must mean one sample.
        stem = two.name.rpartition(".")[0]
        if one.slots != two.slots or (stem in stems and stem != one.name.rpartition(".")[0]):
            raise RefusedError(
                f"{first.folder.path / one.name} ({show_shape(one.shape)}) would be paired with "
                f"{other.folder.path / two.name} ({show_shape(two.shape)}), as files pair in order",
                "Give folders that hold the same samples, with as many in each file",
            )
