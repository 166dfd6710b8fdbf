"""Compares a recipe's tensors with old files, from the encoded image to the last byte."""

from typing import NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._recipe.recipe import Recipe, spec_of, tensor_bytes
from fastbin._recover.samples import Example, Pair, stored
from fastbin._steps.framing import Crop
from fastbin._steps.geometry import geometry_of, walk
from fastbin._steps.step import Geometry


class Mismatch(NamedTuple):
    sample: Example
    detail: str
    share: float = 0.0  # Of the values, where the two tensors have one size.
    largest: float = 0.0


def tensors(recipe: Recipe, sample: Example, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Ours and theirs, in one shape. Raises if they cannot have one."""
    content = sample.content()
    try:
        ours = recipe(sample.encoded())
    except FastbinError as error:
        raise FastbinError(f"{sample.image}: {error}") from None
    if len(content) != (wanted := ours.size * np.dtype(dtype).itemsize):
        raise FastbinError(_wrong_size(sample, len(content), wanted))
    return ours, content.view(dtype).reshape(ours.shape)


def _wrong_size(sample: Example, size: int, wanted: int) -> str:
    return f"{sample} has {size:,} bytes instead of {wanted:,}" + ("; it may be truncated" if size < wanted else "")


def mismatch(recipe: Recipe, sample: Example, dtype: str) -> Mismatch | None:
    """No recipe gives float64, so such files are compared as float32."""
    try:
        ours, theirs = tensors(recipe, sample, dtype)
    except FastbinError as error:
        return Mismatch(sample, str(error))
    with np.errstate(all="ignore"):
        theirs = theirs.astype(ours.dtype, copy=False)
        bits = f"u{ours.itemsize}"
        unequal = ours.view(bits) != theirs.view(bits)
        if not (count := np.count_nonzero(unequal)):
            return None
        largest = float(np.nan_to_num(np.abs(ours[unequal].astype(float) - theirs[unequal])).max())
    detail = f"{sample}: {count:,} of {ours.size:,} values differ, by at most {largest:.6g}"
    return Mismatch(sample, detail, count / ours.size, largest)


def size_mismatch(recipe: Recipe, sample: Example, dtype: str) -> Mismatch | None:
    """For the pairs whose bytes are not compared. It reads at most the image's header."""
    spec = spec_of(recipe)
    try:
        wanted = tensor_bytes(recipe)
        if wanted is None and (header := sample.header):
            if header.decoders_may_differ:
                return mismatch(recipe, sample, dtype)
            wanted = spec.nbytes(geometry_of(recipe.steps, *header.size).size)
        size = stored(sample.pair.path).nbytes
    except FastbinError as error:
        return Mismatch(sample, f"{sample.image}: {error}")
    if wanted is None or size == (wanted := wanted // spec.item_bytes * np.dtype(dtype).itemsize * sample.pair.slots):
        return None
    return Mismatch(sample, _wrong_size(Example(sample.reader, Pair(0, sample.pair.path)), size, wanted))


def check_not_cut(recipe: Recipe, samples: list[Example]) -> None:
    """A file that ends early, at the end of a row, has the bytes of a crop that keeps the top."""

    def loses_only_its_end(sample: Example) -> bool:
        height, width, _ = sample.pixels(recipe.decoder).shape
        before = Geometry(width, height)
        for step, at in walk(recipe.steps, width, height):
            if isinstance(step, Crop) and step.top == 0 and at.width == before.width and at.height < before.height:
                return True
            before = at
        return False

    if spec_of(recipe).planes == 1 and all(map(loses_only_its_end, samples)):
        raise FastbinError(
            f"no recipe: {samples[0]} and the others look truncated, as they hold only the top of their images",
            "if the script did crop them so, confirm their shape with --shape",
        )


def padding_mismatch(last: Example) -> Mismatch | None:
    """fastbin fills a batch with zeros."""
    for slot in range(last.pair.slot + 1, last.pair.slots):
        spare = Example(last.reader, last.pair._replace(slot=slot))
        try:
            if spare.content().any():
                return Mismatch(spare, f"{spare} has no image, and is not zeros as in a batch that fastbin pads")
        except FastbinError as error:
            return Mismatch(spare, str(error))
    return None
