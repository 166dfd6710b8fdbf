"""Tensor files as fastbin recorded them: in their own folder, or as the inputs that a result folder remembers."""

import contextlib
import math
import os
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base import checks
from fastbin._base.columns import positions
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import natural_order
from fastbin._recipe.recipe import spec_of
from fastbin._sources import open_source
from fastbin._sources.regions import as_samples
from fastbin._sources.sample import Sample
from fastbin._store.foreign import ForeignFolder
from fastbin._store.inventory import Inventory
from fastbin._store.manifest import HIDDEN, Manifest, read_manifest
from fastbin._store.naming import Packing, file_names, header_bytes
from fastbin._store.tensors import JobFolder, TensorFile, fingerprint, read_file

RESULTS_FILE = "results.json"  # In `.fastbin/`, it marks a folder of results.
_AGAIN = "run the conversion again"


def listing_notes(names: Sequence[str], packing: Packing) -> dict[str, Any]:
    """The manifest's notes on which images a whole folder holds. Numbered files hold them in order."""
    ordered = names if packing.numbered else sorted(names)
    return {"images": len(names), "listing": zlib.crc32("\0".join(ordered).encode("utf-8", "surrogatepass"))}


class RecordedFolder(JobFolder):
    """`names` are in natural order. In a tensor folder, they are those that are there, unless all are gone."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        super().__init__(path, manifest)
        self.holds_results = (path / HIDDEN / RESULTS_FILE).exists()
        self._sample_shape = manifest.recipe.shape
        self._inventory = inventory = Inventory(path)
        self.history = inventory.history
        recorded = {name: at for name, at in zip(inventory.names, inventory.records.tolist(), strict=True) if at >= 0}
        self.foreign = [] if self.holds_results else sorted(set(inventory.names) - recorded.keys(), key=natural_order)
        self._take(self.history.latest() if self.holds_results else recorded)

    def _take(self, records: dict[str, int]) -> None:
        self.names = sorted(records, key=natural_order)
        self._records = records

    def recall_deleted(self) -> None:
        """Tensors are big, and often all deleted once the model has run. Their record still says what they were."""
        if not self.names:
            self._take(self.history.latest())

    def __contains__(self, name: object) -> bool:
        return name in self._records

    def _rows(self, names: Sequence[str]) -> np.ndarray:
        return self.history.images_of(np.array([self._records[name] for name in names], np.int64))

    def samples(self, name: str) -> list[Sample]:
        """Those in a file. A padded batch has fewer than it has slots."""
        at = self._rows([name])
        columns = self.history.images
        sizes = map(tuple, columns["sizes"][at].tolist())
        return list(map(self.sampling.sample, columns["sources"][at], columns["labels"][at], sizes))

    def file(self, name: str) -> TensorFile:
        samples = self.samples(name)
        shape = self._sample_shape or spec_of(self.recipe).shape(samples[0].geometry(self.recipe.steps).size)
        return TensorFile(name, samples, (self.packing.slots(len(samples)), *shape), self.recipe.dtype)

    def shape(self, name: str) -> tuple[int, ...]:
        """As it is stored: with a batch axis only if the job has one."""
        return self.file(name).shape[not self.packing.has_batch_axis :]

    def read(self, names: Sequence[str]) -> Iterator[np.ndarray]:
        return (read_file(self.path / name, self.file(name), header_bytes(name)) for name in names)

    def fingerprint(self, name: str) -> str:
        rows = self._rows([name])
        columns = self.history.images
        # A mount records no digests, but its tensors change only with their images.
        content = columns["digests"][rows] if columns["digests"][rows].any() else columns["stamps"][rows]
        return fingerprint(columns["sources"][rows].tolist(), columns["labels"][rows].tolist(), content.tolist())

    def journal_lines(self, names: Sequence[str]) -> Iterable[dict[str, Any]]:
        return self.history.tables_of(np.array([self._records[name] for name in names], np.int64))

    def whole_job(self) -> Collection[str] | None:
        return None if self.shortfall() else self._records.keys()

    def array(self, name: str) -> np.ndarray:
        """Mapped, not loaded."""
        path = self.path / name
        start = header_bytes(name)
        shape = self.shape(name)
        dtype = self.recipe.dtype
        size = path.stat().st_size
        wanted = start + math.prod(shape) * np.dtype(dtype).itemsize
        if size != wanted:
            raise FastbinError(f"{path} has {size:,} bytes instead of {wanted:,}", _AGAIN)
        return np.memmap(path, dtype, "r", start, shape)

    def shortfall(self) -> str | None:
        held = self.history.images["sources"][self._rows(self.names)]
        found = listing_notes(held.tolist(), self.packing)
        wanted = self._wanted()
        if found["images"] < wanted.get("images", 1):
            return f"holds {found['images']:,} of its job's {wanted.get('images', 0):,} images"
        if found["images"] == wanted.get("images") and found["listing"] != wanted.get("listing", found["listing"]):
            return "holds tensors from before its source changed"
        return None

    def _wanted(self) -> dict[str, Any]:
        if "images" not in self.manifest.notes:  # The first release noted nothing, but its source may tell.
            with contextlib.suppress(FastbinError, OSError):
                if os.path.isdir(self.manifest.source.path) or os.path.isfile(self.manifest.source.path):
                    count = len(open_source(self.manifest.source).names[: self.manifest.limit])
                    return {"images": min(count, self.packing.file_count(count) * self.packing.per_file)}
        return self.manifest.notes

    def _are_the_first(self, names: list[str], limit: int) -> bool:
        """Whether no unfinished file of the job would come before these."""
        if self.packing.names == "index":
            return len(names) == limit and names[-1] == f"{limit - 1}.{self.packing.format}"
        with contextlib.suppress(FastbinError, OSError):
            reader = as_samples(open_source(self.manifest.source), self.recipe)
            return names == sorted(file_names(reader, self.packing)[: self.manifest.limit], key=natural_order)[:limit]
        return False

    def checked_names(self, limit: int | None, partial: bool) -> list[str]:
        """Reads those whose times have changed."""
        names = self.names[:limit]
        if self.holds_results:
            raise RefusedError(f"{self.path} holds results", "give the folder of tensors")
        if self.foreign:
            raise RefusedError(
                f"{self.path / self.foreign[0]} is not one of the folder's recorded tensors "
                f"({len(self.foreign):,} such file(s))",
                "move it out of the folder",
            )
        if not partial and (shortfall := self.shortfall()) and not (limit and self._are_the_first(names, limit)):
            raise RefusedError(f"{self.path} {shortfall}", "finish its conversion and all shards, or add --partial")
        if not names:
            raise RefusedError(f"{self.path} holds no tensors", _AGAIN)
        places = positions(names, self._inventory.places)
        ours = self._inventory.sized[places]
        if sys.platform == "linux":  # The digest is a kernel, and kernels need Linux.
            ours = self._inventory.are_ours(places, intact=True)
        for name in (names[index] for index in (~ours).nonzero()[0]):
            size = (self.path / name).stat().st_size
            wanted = self.history.files["bytes"][self._records[name]]
            cause = "was changed after fastbin wrote it" if size == wanted else f"has {size:,} bytes, not {wanted:,}"
            raise RefusedError(f"{self.path / name} {cause}", _AGAIN)
        return names


def find_record(path: str | os.PathLike[str]) -> RecordedFolder | None:
    """None for a folder that fastbin did not write. The output of `fastbin faces` is one level down."""
    path = checks.path("the folder", path)
    for folder in (Path(path), Path(path, "xb_results")):
        if manifest := read_manifest(folder):
            return RecordedFolder(folder, manifest)
    return None


def open_record(path: str | os.PathLike[str]) -> RecordedFolder:
    if record := find_record(path):
        return record
    cause = f"has no {HIDDEN}/manifest.json" if os.path.isdir(path) else "is not a folder"
    raise RefusedError(f"{path} {cause}", "give a folder that fastbin wrote")


def open_tensors(path: Path, dtype: str, sample_shape: Sequence[int | None] | None) -> RecordedFolder | ForeignFolder:
    """Any stored tensors. The dtype and the shape count only for raw files that have no record."""
    # One model's results may be the next one's input, but their record describes other tensors.
    recorded = None if (path / HIDDEN / RESULTS_FILE).exists() else find_record(path)
    return recorded or ForeignFolder(path, dtype, sample_shape)
