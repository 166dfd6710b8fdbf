"""What every source gives the engine."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fastbin._errors import RefusedError

if TYPE_CHECKING:
    import numpy as np

KINDS = ("folder", "tree", "image-folder", "list", "annotations", "veri", "cifar10")
Label = int | str


@dataclass(frozen=True)
class Source:
    kind: str
    path: str
    detail: str = ""  # The folder of a list's images, VeRi's order file, or CIFAR's split.

    @classmethod
    def at(cls, path: str | os.PathLike[str], images: str | os.PathLike[str] | None = None) -> Source:
        """The kind of source that `path` is: a folder, COCO annotations or a list file."""
        path = os.fspath(path)
        if not os.path.exists(path):
            raise RefusedError(f"{path}: no such file or folder; check the path")
        if not os.path.isdir(path):
            kind = "annotations" if path.lower().endswith(".json") else "list"
            return cls(kind, path, "" if images is None else os.fspath(images))
        if images is not None:
            raise RefusedError(f"{path} is a folder; --images goes with a list file or an annotation file")
        return cls("tree", path)


@dataclass
class Dataset:
    source: Source  # With absolute paths, so that it can be listed again from anywhere.
    root: str
    names: list[str]  # Relative to `root`, or absolute.
    labels: list[Label] | None = None
    passed_over: int = 0
    notes: list[str] = field(default_factory=list)
    # For a source without image files: N x 3 x H x W, and a stamp that changes when they do.
    pixels: np.ndarray | None = None
    stamp: tuple[int, int, int] = (0, 0, 0)

    def describe(self, index: int) -> str:
        if self.pixels is not None:
            return f"{self.root}, image {self.names[index]}"
        return os.path.join(self.root, self.names[index])
