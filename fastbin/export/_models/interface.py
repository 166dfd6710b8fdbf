"""Settles a model's inputs from the user's flags, and where those are silent from the model's source."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._recipe.model_files import from_model
from fastbin._recipe.presets import preset
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.stored import load_recipe
from fastbin.export._plan import Input


@dataclass(frozen=True, kw_only=True)
class InputFlags:
    batch_size: int | None = None
    #: These three have an item for each input.
    input_shape: Sequence[tuple[int, ...]] = ()
    input_name: Sequence[str] = ()
    input_dtype: Sequence[str] = ()
    #: At most one of these three, which describes the first input.
    preset: str | None = None
    recipe: str | None = None
    model: str | None = None
    input_size: int | None = None
    dynamic_batch: bool = False

    @property
    def recipe_flags(self) -> tuple[str, ...]:
        """The flags of `fastbin convert` that name the same recipe."""
        flags = {"--preset": self.preset, "--recipe": self.recipe, "--model": self.model, "--size": self.input_size}
        return tuple(word for flag, value in flags.items() if value is not None for word in (flag, str(value)))

    def stated_inputs(self) -> tuple[Input, ...]:
        """The shapes and types that the flags give. This needs no model, so mistakes are refused early."""
        shapes = list(self.input_shape)
        dtype = "float32"
        if shapes and self.batch_size not in (None, shapes[0][0]):
            raise RefusedError(
                f"--batch_size is {self.batch_size} but --input_shape starts with {shapes[0][0]}", "Drop one"
            )
        if recipe := self.named_recipe:
            source = " ".join(self.recipe_flags[:2]).removeprefix("--")
            dtype = recipe.dtype
            if recipe.shape is None and not shapes:
                raise RefusedError(f"{source} gives each image its own size", "Give --input_shape as well")
            if recipe.shape and shapes and shapes[0][1:] != tuple(recipe.shape):
                raise RefusedError(
                    f"--input_shape is {show_shape(shapes[0])} but {source} makes samples of "
                    f"{show_shape(recipe.shape)}",
                    "Drop --input_shape, or resize a preset with --input_size",
                )
            if self.input_dtype and self.input_dtype[0] != dtype:
                raise RefusedError(f"{source} makes {dtype}, not {self.input_dtype[0]}", "Correct --input_dtype")
            shapes = shapes or [(self.batch_size or 1, *(recipe.shape or ()))]
        if self.dynamic_batch and len({shape[0] for shape in shapes}) > 1:
            raise RefusedError("with --dynamic_batch, every --input_shape must start with the batch", "Correct them")
        return tuple(
            Input(
                f"input{number}" if len(shapes) > 1 else "input", shape, dtype if number == 1 else "float32", self._axis
            )
            for number, shape in enumerate(shapes, 1)
        )

    def settle(self, stated: Sequence[Input], known: Sequence[Input]) -> tuple[Input, ...]:
        """`known` are the inputs that the model's source describes."""
        if known and len(stated) > len(known):
            taken = " and ".join(one.name for one in known)
            raise RefusedError(f"the model takes only {taken}", "Give --input_shape once for each at most")
        inputs = [self._resized(one, index, stated, known[0]) for index, one in enumerate(known)] or list(stated)
        for flag, values in (("--input_name", self.input_name), ("--input_dtype", self.input_dtype)):
            if values and len(values) != len(inputs):
                raise RefusedError(
                    f"{flag} gives {len(values)} for {len(inputs)} of the model's inputs",
                    "Give one for each, and --input_shape once for each",
                )
        names = self.input_name or [one.name for one in inputs]
        dtypes = self.input_dtype or [one.dtype for one in inputs]
        return tuple(replace(one, name=n, dtype=d) for one, n, d in zip(inputs, names, dtypes, strict=True))

    @property
    def _axis(self) -> str | None:
        return "batch_size" if self.dynamic_batch else None

    def _resized(self, known: Input, index: int, stated: Sequence[Input], image: Input) -> Input:
        if index < len(stated):
            return replace(stated[index], name=known.name, dtype=known.dtype if index else stated[0].dtype)
        if not stated:
            return replace(known, shape=(self.batch_size or 1, *known.shape[1:]), batch_axis=self._axis)
        # A mask follows its image.
        sides = stated[0].shape[-2:] if known.shape[-2:] == image.shape[-2:] else ()
        shape = (stated[0].shape[0], *known.shape[1 : len(known.shape) - len(sides)], *sides)
        return Input(known.name, shape, known.dtype, self._axis)

    @functools.cached_property
    def named_recipe(self) -> Recipe | None:
        if self.preset is not None:
            return preset(self.preset, size=self.input_size)
        if self.input_size:
            raise RefusedError("--input_size resizes a --preset", "Give one, or put the size in --input_shape")
        if self.recipe is not None:
            return load_recipe(self.recipe)
        return None if self.model is None else from_model(self.model)
