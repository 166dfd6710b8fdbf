"""The options that cut a source's images into regions. Each is a key of `REGIONS`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.record import Options, ValueKind, option
from fastbin._options.values import NUMBER, items

BOX_WORDS = ("annotations", "keypoints")


def _check_boxes(key: str, value: Any) -> str:
    """A path is absolute, as the manifest keeps it."""
    if value in BOX_WORDS:
        return value
    if not os.path.exists(path := checks.path(key, value)):
        raise RefusedError(f"--boxes {path}: no such file", "give annotations, keypoints or a detector's JSON file")
    if not os.path.isfile(path):
        raise RefusedError(f"--boxes {path} is not a regular file", "save the boxes as a JSON file, and give that")
    return os.path.realpath(path)


_BOXES = ValueKind(_check_boxes, metavar="WHICH")
_CATEGORIES = ValueKind(lambda _, value: [str(each) for each in items(value)], action="append", metavar="ID")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RegionOptions(Options):
    heading = "Use boxes as the samples"

    boxes: PathLike | None = option(_BOXES, "annotations, keypoints (people with keypoints) or a detector's FILE.json")
    box_category: int | str | Iterable[int | str] | None = option(
        _CATEGORIES, "only this category id or name; may be repeated"
    )
    box_score: float | None = option(NUMBER, "only a detector's boxes with at least this score")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.boxes is None and (self.box_category is not None or self.box_score is not None):
            raise RefusedError("--box-category and --box-score choose among boxes", "add --boxes, or leave them out")
        if self.boxes in BOX_WORDS and self.box_score is not None:
            raise RefusedError("annotated boxes have no score", "--box-score works only with --boxes FILE.json")
