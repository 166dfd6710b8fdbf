"""Feeds a user's function from any source, and learns the form of its tensors from the first images."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastbin._base.errors import ImageError, RefusedError
from fastbin._pixels.decode import header_size, pillow_rgb
from fastbin._recipe.recipe import Recipe, function_of, pipeline_of
from fastbin._sources import Reader
from fastbin._sources.regions import RegionReader, as_samples
from fastbin._steps.function import varying_axes
from fastbin._system.memory import memory_budget

if TYPE_CHECKING:
    from PIL import Image

_TRIED = 64
_BYTES_PER_PIXEL = 32  # A guess: Pillow's image, its RGB copy, and two of float32.


@contextlib.contextmanager
def function_input(reader: Reader, index: int, takes: str) -> Iterator[Image.Image | str]:
    if isinstance(reader, RegionReader):
        from fastbin._pixels.function import as_argument

        with function_input(reader.inner, int(reader.places[index]), "image") as image:
            assert not isinstance(image, str)
            part = image.crop(reader.sample(index).region.window(image.size))
        with as_argument(part, takes) as given:
            yield given
        return
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(reader.open(index))
            argument: Image.Image | str
            if takes == "image":
                width, height = header_size(file, "pillow")
                stack.enter_context(memory_budget().holding(width * height * _BYTES_PER_PIXEL))
                argument = pillow_rgb(file.read())
            elif not os.path.isfile(argument := reader.describe(index)):
                import tempfile

                # In an archive or a table, an image has no path of its own.
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                with open(argument := os.path.join(folder, os.path.basename(reader.names[index])), "wb") as copy:
                    shutil.copyfileobj(file, copy)
        except OSError as error:
            raise reader.unreadable(index, error.errno) from None
        yield argument


def tried(recipe: Recipe, reader: Reader) -> Recipe:
    """With its function's shape and dtype, from the first image that it takes and one of another size."""
    function = function_of(recipe)
    if not function or function.shape:
        return recipe
    from fastbin._pixels.function import FunctionPipeline

    reader = as_samples(reader, recipe)
    pipeline = pipeline_of(recipe)
    candidates = range(min(len(reader.names), _TRIED))
    failures = []
    assert isinstance(pipeline, FunctionPipeline)

    def results(indices: range | list[int]) -> Iterator[tuple[int, np.ndarray]]:
        for index in indices:
            try:
                with function_input(reader, index, function.takes) as argument:
                    array = pipeline.call(argument)
                yield index, array
            except ImageError as error:
                failures.append(f"{reader.describe(index)}: {error}")

    for index, array in results(candidates):
        shapes = [array.shape, *(other.shape for _, other in results(_unlike(reader, candidates[index:])))]
        varies = function.varies or len(set(shapes)) > 1
        step = replace(function, varies=varies, shape=varying_axes(shapes) if varies else array.shape)
        return replace(recipe, steps=[step], dtype=recipe.dtype if function.cast else array.dtype.name)
    raise RefusedError(
        ": ".join([f"{function.name} fails on all of the first {len(candidates)} images", *failures[:1]])
    )


def _unlike(reader: Reader, indices: range) -> list[int]:
    """One image whose aspect, or else whose size, is not that of the first; or none."""
    sizes = {}
    for index in indices:
        with contextlib.suppress(ImageError):
            sizes[index] = reader.sample(index).region.size_in(reader.image_size(index, "pillow"))
    if indices[0] not in sizes:  # Files that only the function can read.
        return list(indices[1:2])
    width, height = sizes[indices[0]]
    others = [index for index, size in sizes.items() if size != (width, height)]
    return sorted(others, key=lambda index: sizes[index][0] * height == sizes[index][1] * width)[:1]
