"""Which images of a source are taken, and with which labels."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.record import ValueKind, option
from fastbin._options.regions import RegionOptions
from fastbin._options.values import (
    COUNT,
    FOLDER,
    INTEGER,
    items,
)

# Paths are absolute, as the manifest keeps them.
STORED_FILE = ValueKind(lambda key, value: os.path.abspath(checks.path(key, value)), metavar="FILE")
COLUMN = ValueKind(lambda _, value: str(value), metavar="COLUMN")
_GLOBS = ValueKind(
    lambda key, value: [checks.path(key, glob) for glob in items(value)], action="append", metavar="GLOB"
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SourceOptions(RegionOptions):
    heading = "Choose the images and their labels"

    images: PathLike | None = option(FOLDER, "the folder or archive with the images of a list or annotation file")
    image_column: str | int | None = option(COLUMN, "a table's image column, by its heading or counted from 1")
    label_column: str | int | None = option(COLUMN, "a table's label column, by its heading or counted from 1")
    labels: PathLike | None = option(STORED_FILE, "take the labels from this table, by the images' names")
    classes: PathLike | None = option(STORED_FILE, "number class folders or words as this file does")
    include: str | Iterable[str] | None = option(_GLOBS, "only images or folders that match; may be repeated")
    split: str | None = option(
        COLUMN, "the split of Parquet, VOC, YOLO (default: val) or CIFAR (default: test)", metavar="NAME"
    )
    sample: int | None = option(COUNT, "a repeatable random sample of N images, stratified by class")
    seed: int | None = option(INTEGER, "the random seed of --sample (default: 0)", metavar="S")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed is not None and self.sample is None:
            raise RefusedError("--seed chooses the images of --sample N", "add that, or leave the seed out")
