"""Finds the axis of each output on which a batch's samples lie. It has the same number of entries for each of them.

A model's declared shapes are believed only where they leave one reading. Otherwise trial runs decide: when the samples
change places, the output's parts must change places along that axis.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import show_shape
from fastbin._infer.runners import InputShapes, InputTensors, Runner
from fastbin._options.infer import RunnerOptions
from fastbin._store.result_record import TensorSpec

# An axis fits if moving the parts along it leaves at most this share of the change. A device adds some noise.
_UNEXPLAINED_SHARE = 0.2
_ROUNDING = 1e-6  # A sum over the batch depends on the samples' order by this much.


def refuse_unsplittable(runner: Runner) -> None:
    """Call it if a batch's results must be split, because it joins files or has padding."""
    if spec := next((each for each in runner.outputs if each.batch_axis is None), None):
        raise RefusedError(
            f"output {spec.name!r} of {runner} is {show_shape(spec.shape)}, and no axis was found that has an equal "
            "part for each sample, so it cannot be split among files",
            f"Give files that each hold a whole batch. Or, if one axis does, add --batch-axis {spec.name}=AXIS",
        )


def stated_axes(runner: Runner, options: RunnerOptions) -> dict[str, int]:
    """Those of `--batch-axis`, by the output's name."""
    given = cast(Mapping[str, int], options.batch_axis or {})
    names = [spec.name for spec in runner.outputs]
    if unknown := given.keys() - {"", *names}:
        raise RefusedError(
            f"{runner} has no output named {min(unknown)!r}", f"give --batch-axis one of {', '.join(names[:20])}"
        )
    axes = {name: given[name if name in given else ""] for name in names if name in given or "" in given}
    for spec in runner.outputs:
        if spec.shape and axes.get(spec.name, 0) >= len(spec.shape):
            raise RefusedError(
                f"output {spec.name!r} of {runner} is {show_shape(spec.shape)}, so it has no axis {axes[spec.name]}",
                "correct --batch-axis, which counts from 0",
            )
    return axes


def declared_axes(shapes: Sequence[Sequence[int | str | None]], slots: int) -> list[int | None]:
    """Each output's batch axis, if its shape is fixed and leaves no doubt."""
    # One sample's bytes are the same whichever axis is taken. A row count that other outputs share, as K boxes do
    # with their Kx1xHxW masks, is taken before an axis of size 1.
    row_counts = {shape[0] for shape in shapes if shape and 1 not in shape}

    def axis(shape: Sequence[int | str | None]) -> int | None:
        sizes = [size for size in shape if isinstance(size, int)]
        if not sizes or len(sizes) < len(shape):
            return None
        if slots == 1:
            return 0 if sizes[0] in row_counts else sizes.index(1)
        return sizes.index(slots) if [size for size in sizes if size % slots == 0] == [slots] else None

    return [axis(shape) for shape in shapes]


def noise_batch(inputs: Sequence[TensorSpec], shapes: InputShapes) -> InputTensors | None:
    """For a trial without real tensors. None if a size other than the batch's is unknown."""
    batch = {}
    slots = next((shape[0] for shape in shapes.values() if shape and shape[0]), 2)
    for spec in inputs:
        sizes = [size if isinstance(size, int) else 0 for size in shapes.get(spec.name, spec.shape)]
        if not all(sizes[1:]):
            return None
        batch[spec.name] = _noise([size or slots for size in sizes], np.dtype(spec.dtype))
    return batch


def _noise(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    random = np.random.default_rng(0)
    # Whole numbers may be indexes, and any table has the first two.
    return np.asarray(random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape), dtype)


@dataclass(frozen=True)
class TrialBatch:
    """A batch and the ways to vary it. `varied` names the inputs that hold samples, the images first."""

    tensors: InputTensors
    varied: Sequence[str]

    @classmethod
    def of(cls, tensors: InputTensors, constants: Collection[str]) -> "TrialBatch":
        names = [name for name, tensor in tensors.items() if tensor.ndim and name not in constants]
        names.sort(key=lambda name: -tensors[name].size)
        return cls(tensors, [name for name in names if len(tensors[name]) == len(tensors[names[0]])])

    @property
    def slots(self) -> int:
        return len(self.tensors[self.varied[0]]) if self.varied else 1

    def take(self, order: Sequence[int]) -> "TrialBatch":
        """A copy with these samples."""
        tensors = {
            name: each.take(order, 0, mode="wrap") if name in self.varied else each.copy()
            for name, each in self.tensors.items()
        }
        return TrialBatch(tensors, self.varied)

    def distinct(self, slots: int) -> "TrialBatch":
        """A copy of this size whose samples are not all alike."""
        copy = self.take(range(slots))
        if slots > 1 and ((images := copy.tensors[self.varied[0]]) == images[0]).all():
            images[1:] = _noise(images[1:].shape, images.dtype)
        return copy

    def noisy(self, slots: int) -> "TrialBatch":
        copy = self.take(range(slots))
        images = copy.tensors[self.varied[0]]
        images[:] = _noise(images.shape, images.dtype)[::-1]
        return copy


def tried_axes(
    run: Callable[[InputTensors], list[np.ndarray]], trial: TrialBatch, outputs: Sequence[np.ndarray], resizable: bool
) -> list[int | None]:
    """`outputs` are those of `trial`. The model takes a batch of any size if it is `resizable`."""
    slots = trial.slots
    if slots == 1:
        return declared_axes([output.shape for output in outputs], 1)
    moved = run(trial.take(np.roll(range(slots), 1).tolist()).tensors)
    # Other images tell rows that are the same in number for every sample from a list of whatever was found.
    others: Sequence[np.ndarray | None] = [None] * len(outputs)
    try:
        others = run(trial.noisy(slots + resizable).tensors)
    except FastbinError:
        raise
    except Exception:  # The model was never meant for this batch, so that tells nothing.
        pass
    return [_proved_axis(*arrays, slots, slots + resizable) for arrays in zip(outputs, moved, others, strict=True)]


def _proved_axis(
    before: np.ndarray, after: np.ndarray, other: np.ndarray | None, slots: int, other_slots: int
) -> int | None:
    if before.shape != after.shape:
        return None
    still = np.allclose(before, after, rtol=_ROUNDING * (before.dtype.kind == "f"), atol=0, equal_nan=True)
    axes = _fitting_axes(before, before if still else after, slots)
    if other is not None:
        axes = [at for at in axes if at < other.ndim and other.shape[at] * slots == before.shape[at] * other_slots]
    if axes and still and (other is None or other_slots == slots):
        # It may depend on the whole batch, and be the same bytes along every axis that fits.
        if other is not None and _change(before, other) and all(_alike(each, axes, slots) for each in (before, other)):
            return axes[0]
        # Or it is a constant, whose size only happens to divide.
        axes = axes if [before.shape[at] for at in axes] == [slots] else []
    return axes[0] if len(axes) == 1 else None


def _alike(array: np.ndarray, axes: Sequence[int], slots: int) -> bool:
    return len({part.tobytes() for axis in axes for part in np.split(array, slots, axis)}) == 1


def _fitting_axes(before: np.ndarray, after: np.ndarray, slots: int) -> list[int]:
    allowed = _UNEXPLAINED_SHARE * _change(before, after)
    return [
        axis
        for axis, size in enumerate(before.shape)
        if size and size % slots == 0 and _change(np.roll(before, size // slots, axis), after) <= allowed
    ]


def _change(one: np.ndarray, other: np.ndarray) -> float:
    """The sum of the differences. One that is not finite counts as 1."""
    if one.shape != other.shape:
        return np.inf
    differs = (one != other) & ((one == one) | (other == other))
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(one[differs].astype(float) - other[differs]), nan=1, posinf=1).sum())
