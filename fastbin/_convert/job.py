"""A job says what a folder should hold, and a report how its conversion went."""

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._loading.function import tried
from fastbin._options.convert import JobOptions
from fastbin._recipe.aipp import for_aipp
from fastbin._recipe.presets import preset
from fastbin._recipe.recipe import Recipe, following_exif, is_tiled, pinned
from fastbin._sources import Reader, Source, open_source
from fastbin._sources.regions import as_samples
from fastbin._store.journal import Journal
from fastbin._store.naming import Packing, file_names
from fastbin._store.sidecars import Sidecar, asked_sidecars


@dataclass(frozen=True)
class Job:
    reader: Reader
    recipe: Recipe  # With its pass order pinned.
    output: str  # As the user typed it.
    packing: Packing
    sidecars: tuple[Sidecar, ...] = ()
    overwrite: bool = False  # Whether its side files may replace files that are not fastbin's.
    other_inputs: tuple[str, ...] = ()  # What the call reads beside the source, such as a model.

    @functools.cached_property
    def folder(self) -> Path:
        return Path(os.path.realpath(self.output))

    @functools.cached_property
    def label_folder(self) -> Path | None:
        relative = self.packing.label_folder
        return Path(os.path.abspath(os.path.join(self.output, relative))) if relative else None

    @functools.cached_property
    def files(self) -> list[str]:
        return file_names(self.reader, self.packing)

    def journal(self) -> Journal:
        return Journal(self.folder, *filter(None, [self.label_folder]), before_renaming=True)


def check_batchable(recipe: Recipe, batch_size: int | None) -> None:
    if batch_size is not None:
        checks.count("batch_size", batch_size)
        if batch_size > 1 and recipe.shape is None:
            raise RefusedError(
                "this recipe's shape varies by image, so its tensors cannot be batched",
                "use a batch size of 1, or end the recipe with a crop or a pad to a box",
            )


def fitted(reader: Reader, recipe: Recipe, batch_size: int | None) -> tuple[Reader, Recipe]:
    """What only the images can tell: how many tiles they give, and what a function makes of them."""
    if recipe.published and reader.source.kind == "parquet":
        recipe = following_exif(recipe)  # As Hugging Face's `datasets` decodes them.
    reader = as_samples(reader, pinned(recipe))
    recipe = tried(pinned(recipe), reader)
    check_batchable(recipe, batch_size)
    return reader, recipe


def as_recipe(recipe: Recipe | str) -> Recipe:
    recipe = preset(recipe) if isinstance(recipe, str) else recipe
    wanted = "a Recipe or a preset's name; see load_recipe and from_torchvision"
    checks.expect("recipe", recipe, isinstance(recipe, Recipe), wanted)
    return pinned(recipe)


def job_of(source: PathLike | Iterable[PathLike], output: PathLike, recipe: Recipe | str, options: JobOptions) -> Job:
    """From what a user names, in Python or on the command line."""
    recipe = as_recipe(recipe) if options.aipp_config is None else for_aipp(as_recipe(recipe))
    return make_job(open_source(Source.at(source, options).relative()), recipe, output, options)


def make_job(reader: Reader, recipe: Recipe, output: PathLike, options: JobOptions) -> Job:
    batch_size = options.batch_size
    names = options.names or ("index" if batch_size else "stem")
    parts = ["{box}"] * ("boxes" in reader.source.options) + ["{tile}"] * is_tiled(recipe)
    if parts and names in ("stem", "path") and not batch_size:
        names = "_".join([f"{{{names}}}", *parts])
    packing = Packing(
        batch_size=batch_size,
        last_batch=options.last_batch,
        names=names,
        format=options.format,
        batch_axis=options.batch_axis and not batch_size,
    )
    wanted = asked_sidecars(recipe, options)
    model = getattr(options, "model", None)
    inputs = (os.fspath(model),) if isinstance(model, str | os.PathLike) else ()
    overwrite = getattr(options, "overwrite", False)
    return Job(*fitted(reader, recipe, batch_size), checks.path("output", output), packing, wanted, overwrite, inputs)


class Failure(NamedTuple):
    """An image that was not converted, and why."""

    image: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a conversion did. `images` is `converted` + `kept` + `unwritten`."""

    output: str
    images: int
    converted: int
    kept: int
    unwritten: int
    failures: tuple[Failure, ...]
    files: int
    removed: int
    foreign: tuple[str, ...]
    passed_over: int
    shape: tuple[int, ...] | None
    dtype: str
    writer: str
    needed_bytes: int
    seconds: float
    limited_by: str | None = None
    bytes_per_second: float = 0.0
    tiled: bool = False  # If so, each tile counts as an image.
    function: str | None = None  # The user's own, which is called for each image and is not fused.
    clipped_share: float | None = None  # Of the values that this run quantised.

    @property
    def ok(self) -> bool:
        return not self.failures
