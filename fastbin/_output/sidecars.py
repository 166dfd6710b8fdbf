"""The text files that go with a tensor folder."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from fastbin._output.journal import Record
from fastbin._output.naming import Packing
from fastbin._recipe.geometry import fixed_size, mapping
from fastbin._recipe.recipe import Recipe
from fastbin._sources.dataset import Dataset

_FORMULA_STARTS = tuple("=+-@\t\r")


@dataclass(frozen=True)
class Contents:
    """What a folder holds for its job."""

    folder: str  # As the user typed it.
    recipe: Recipe
    packing: Packing
    dataset: Dataset
    present: list[Record]  # In the dataset's order.
    extent: int  # How many of the dataset's images the files are meant to cover, failed ones included.

    def path(self, record: Record) -> str:
        return self.folder + record.name if self.folder.endswith("/") else f"{self.folder}/{record.name}"

    def by_name(self) -> list[Record]:
        return self.present if self.packing.names == "index" else sorted(self.present, key=lambda r: r.name)

    def batches(self) -> Iterator[range]:
        """Each numbered file's images: those that it holds or, if it is missing, is meant to."""
        held = {record.name: len(record.sources) for record in self.present}
        for file in range(self.packing.file_count(self.extent)):
            yield self.packing.members(file, self.extent)[: held.get(f"{file}.{self.packing.format}")]


@dataclass(frozen=True)
class Sidecar:
    path: Path
    lines: Callable[[Contents], Iterator[str]]

    def content(self, contents: Contents) -> bytes:
        return os.fsencode("".join(f"{line}\n" for line in self.lines(contents)))


def info(contents: Contents) -> Iterator[str]:
    steps = contents.recipe.steps
    fixed = fixed_size(steps)
    for index, record in enumerate(contents.by_name()):
        width, height = fixed or mapping(steps, *record.sizes[:2]).size
        yield f"{index} {contents.path(record)} {width} {height}"


def paths(contents: Contents) -> Iterator[str]:
    return map(contents.path, contents.by_name())


def named_labels(contents: Contents) -> Iterator[str]:
    return (" ".join([record.name, *map(str, record.labels)]) for record in contents.by_name())


def batch_labels(contents: Contents) -> Iterator[str]:
    """Line N belongs to N.bin, so a file that is missing keeps its line."""
    labels = [str(label) for label in contents.dataset.labels or ()]
    return (" ".join(labels[batch.start : batch.stop]) for batch in contents.batches())


def geometry(contents: Contents) -> Iterator[str]:
    for record in contents.by_name():
        for slot, image in enumerate(record.sources):
            width, height = record.sizes[2 * slot : 2 * slot + 2]
            row = {"file": record.name, "slot": slot, "image": image, "image_width": width, "image_height": height}
            yield json.dumps(row | asdict(mapping(contents.recipe.steps, width, height)))


def vehicle_ids(contents: Contents) -> Iterator[str]:
    from fastbin._sources.veri import ids_in_name

    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["file", "slot", "image", "vehicle_id", "camera_id"])
    names, vehicles = contents.dataset.names, contents.dataset.labels or []
    for file, batch in enumerate(contents.batches()):
        for slot, index in enumerate(batch):
            # A spreadsheet would run a name that begins like a formula.
            shown = f"'{names[index]}" if names[index].startswith(_FORMULA_STARTS) else names[index]
            table.writerow([f"{file}.bin", slot, shown, vehicles[index], ids_in_name(names[index])[1]])
    yield text.getvalue().removesuffix("\n")
