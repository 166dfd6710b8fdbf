"""Says what fills each input of a model: a tensor folder, a constant or the geometry. Joins files into batches."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_BATCH, MAX_TENSOR_BYTES
from fastbin._base.text import show_shape
from fastbin._infer.constants import constant_feed
from fastbin._infer.folder_feed import FolderFeed
from fastbin._infer.geometry import GeometryFeed
from fastbin._infer.runners import InputShapes, Runner
from fastbin._options.geometry import GEOMETRY_KINDS
from fastbin._options.infer import RunnerOptions
from fastbin._recipe.devices import recipe_difference
from fastbin._recipe.onnx_files import PIXEL_MASK, recipe_in
from fastbin._store.result_record import TensorSpec
from fastbin._store.second_inputs import MASKS
from fastbin._store.tensors import TensorFile, TensorFolder, fingerprint

#: Opens the folder that feeds an input, and chooses its files. A function says nothing of its inputs, and gives None.
Opener = Callable[[TensorSpec | None], tuple[TensorFolder, list[str]]]


@dataclass(frozen=True)
class ModelBatch:
    files: list[TensorFile]  # Of the first folder, as they are stored.
    starts: list[int]  # Each file's first slot.
    slots: int
    tensors: dict[str, np.ndarray]  # By the input's name.


class Feeds:
    """All files are checked when it is made. They pair by their place, and the first folder's name the results."""

    def __init__(
        self, runner: Runner, openers: Sequence[Opener], options: RunnerOptions, batch_size: int | None
    ) -> None:
        fed, kinds = input_roles(runner, len(openers), options)
        #: None where each file is a batch of its own size.
        self.batch_size = _batch_size(runner, fed, batch_size)
        self.folders: list[FolderFeed] = []
        for number, opener in enumerate(openers):
            spec = fed[number]._replace(shape=(self.batch_size, *fed[number].shape[1:])) if fed else None
            folder, names = opener(spec)
            if not number and folder.manifest and not options.allow_other_recipe:
                _refuse_other_recipe(runner, folder)
            self.folders.append(FolderFeed(f"input_{number}", spec, folder, names))
            if number:
                _refuse_unpaired(self.folders[0], self.folders[-1])
        self.first = self.folders[0]
        self.names = self.first.names
        values = options.constant or {}
        self.constants = [constant_feed(one, values[one.name], fed) for one in runner.inputs if one.name in values]
        specs = {one.name: one for one in runner.inputs}
        self.geometry = [
            GeometryFeed(specs.get(name) or _usual_spec(name, kind), kind, self.first.folder)
            for name, kind in kinds.items()
        ]
        self._files_per_batch = 1
        if self.batch_size:
            _refuse_huge_batch(self.folders, self.batch_size)
            # Paired files hold as many samples, so every folder gives one number.
            (self._files_per_batch,) = {_files_per_batch(feed, self.batch_size) for feed in self.folders}
        self.shapes = self._shapes()

    def _shapes(self) -> InputShapes:
        shapes = {
            feed.spec.name: _common(
                (self.batch_size or file.slots, *feed.fed_shape(file)) for file in feed.forms.values()
            )
            for feed in self.folders
        }
        for feed in self.geometry:
            files = self.first.forms.values()
            shapes[feed.spec.name] = _common(
                feed.shape(self.batch_size or file.slots, file.shape[1:]) for file in files
            )
        return shapes | {one.name: one.shape(shapes) for one in self.constants}

    def fingerprints(self) -> dict[str, str]:
        return {
            name: fingerprint(*(feed.folder.fingerprint(feed.names[place]) for feed in self.folders))
            for place, name in enumerate(self.names)
        }

    def must_split(self, places: Iterable[int]) -> bool:
        """Whether any of these files gets only a part of its batch's outputs."""
        return bool(self.batch_size) and any(self.first.slots[place] != self.batch_size for place in places)

    def batches(self, places: Sequence[int]) -> Generator[ModelBatch, None, None]:
        """Of these files, less those that have a bad image."""
        count = self._files_per_batch
        groups = [places[start : start + count] for start in range(0, len(places), count)]
        step = (self.batch_size or 0) // count
        columns = (feed.batches(groups, self.batch_size, step) for feed in self.folders)
        for group, *made in zip(groups, *columns, strict=True):
            first, good = made[0]
            if not good:
                continue
            files = [self.first.folder.file(self.names[group[at]]) for at in good]
            starts = [at * step for at in good]
            tensors = {feed.spec.name: tensor for feed, (tensor, _) in zip(self.folders, made, strict=True)}
            if self.constants:
                shapes = {name: tensor.shape for name, tensor in tensors.items()}
                tensors |= {one.name: one.tensor(shapes) for one in self.constants}
            if self.geometry:
                pairs = zip(files, starts, strict=True)
                samples = {slot: sample for file, start in pairs for slot, sample in enumerate(file.samples, start)}
                tensors |= {feed.spec.name: feed.tensor(samples, len(first)) for feed in self.geometry}
            yield ModelBatch(files, starts, len(first), tensors)


def input_roles(runner: Runner, folders: int, options: RunnerOptions) -> tuple[list[TensorSpec], Mapping[str, str]]:
    """The inputs that take a folder each, and the kind of each one that the geometry fills."""
    constants = options.constant or {}
    kinds = dict(options.geometry_input or {})
    if callable(runner.model):
        if constants:
            raise RefusedError(
                "a function's inputs have no shapes for a constant to fill", "give it inside the function"
            )
        return [], kinds
    takes = f"{runner} takes {', '.join(f'{one.name} {show_shape(one.shape)}' for one in runner.inputs) or 'nothing'}"
    for flag, names in (("--constant", constants.keys()), ("--geometry-input", kinds.keys())):
        if unknown := names - {one.name for one in runner.inputs}:
            raise RefusedError(f"{takes}, and no input named {min(unknown)!r}", f"Correct {flag}")
    if twice := constants.keys() & kinds.keys():
        raise RefusedError(f"both --constant and --geometry-input fill {min(twice)}", "give one of the two")
    fed = [one for one in runner.inputs if one.name not in constants and one.name not in kinds]
    if len(fed) == folders + 1 and any(one.name == PIXEL_MASK for one in fed):
        kinds[PIXEL_MASK] = "mask"
        fed = [one for one in fed if one.name != PIXEL_MASK]
    if len(fed) != folders:
        raise RefusedError(
            f"{takes}, so it needs {len(fed)} of the tensor folders, not {folders}",
            f"Fill an input with --geometry-input NAME=KIND ({', '.join(GEOMETRY_KINDS)}) or --constant NAME=VALUE. "
            "`infer` also takes a folder for each input, in that order and separated by commas",
        )
    if scalar := next((one for one in fed if not one.shape), None):
        raise RefusedError(f"{takes}, and {scalar.name} has no batch axis", f"Add --constant {scalar.name}=VALUE")
    return fed, kinds


def _usual_spec(name: str, kind: str) -> TensorSpec:
    return TensorSpec(name, GEOMETRY_KINDS[kind], (None,) * (3 if kind in MASKS else 2))


def _common(shapes: Iterable[tuple[int, ...]]) -> tuple[int | None, ...]:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def _refuse_other_recipe(runner: Runner, folder: TensorFolder) -> None:
    own = recipe_in(runner.metadata, str(runner))
    if own and folder.manifest and (difference := recipe_difference(folder.manifest.recipe, own)):
        raise RefusedError(
            f"the tensors' recipe is not the one that {runner} was exported with: {difference}",
            f"Make the tensors with --model {runner}, or add --allow-other-recipe",
        )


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
    fullest = max(feed.forms.values(), key=lambda file: file.slots)
    if batch_size % fullest.slots:
        fix = f"convert with a batch size that divides {batch_size}, or export for {fullest.slots}"
        raise feed.misfit(fullest, f"{fullest.dtype} {show_shape(fullest.shape)}", fix)
    odd = next((file for file in feed.forms.values() if file.shape[1:] != fullest.shape[1:]), None)
    if odd and batch_size > fullest.slots:
        raise RefusedError(
            f"{feed.folder.path / odd.name} is {show_shape(odd.shape)} and {fullest.name} is "
            f"{show_shape(fullest.shape)}, so they cannot share a batch",
            "Give tensors of one shape, as --pad-to WxH makes them, or run one file at a time",
        )
    return batch_size // fullest.slots


def _refuse_huge_batch(feeds: Sequence[FolderFeed], batch_size: int) -> None:
    largest = max(1, min(MAX_BATCH, MAX_TENSOR_BYTES // sum(feed.sample_bytes() for feed in feeds)))
    if batch_size > largest:
        raise RefusedError(
            f"a batch of {batch_size:,} exceeds the limit of {MAX_TENSOR_BYTES >> 30} GiB or {MAX_BATCH:,} samples",
            f"Use a batch size of {largest:,} at most",
        )


def _refuse_unpaired(first: FolderFeed, other: FolderFeed) -> None:
    if len(first.names) != len(other.names):
        raise RefusedError(
            f"{first.folder.path} gives {len(first.names)} of the tensor files and {other.folder.path} gives "
            f"{len(other.names)}, but files are paired in order",
            "Give folders that hold the same samples",
        )
    stems = {name.rpartition(".")[0] for name in first.names}
    for place, (one, two) in enumerate(zip(first.names, other.names, strict=True)):
        # Folders may name their files differently, but a name that both use must mean one sample.
        stem = two.rpartition(".")[0]
        if first.slots[place] != other.slots[place] or (stem in stems and stem != one.rpartition(".")[0]):
            raise RefusedError(
                f"{first.folder.path / one} ({show_shape(first.folder.file(one).shape)}) would be paired with "
                f"{other.folder.path / two} ({show_shape(other.folder.file(two).shape)}), as files are paired in order",
                "Give folders that hold the same samples, with as many in each file",
            )
