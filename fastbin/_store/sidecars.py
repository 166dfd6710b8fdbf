"""The text files that go with a tensor folder."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._options.output import SideFileOptions
from fastbin._recipe.aipp import aipp_lines
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._sources import Reader
from fastbin._sources.sample import Sample
from fastbin._steps.geometry import fixed_size
from fastbin._store.naming import Packing
from fastbin._system.guard import OutputFile

_FORMULA_STARTS = tuple("=+-@\t\r")


class Contents(NamedTuple):
    """What a folder holds for its job."""

    folder: str  # As the user typed it.
    recipe: Recipe
    packing: Packing
    reader: Reader
    files: list[str]
    held: np.ndarray  # How many images each file holds; 0 if it is missing.
    sizes: np.ndarray  # The width and height of each image that a file holds.
    asked: int  # How many of the source's images were asked for, failed ones included.

    def path(self, name: str) -> str:
        return self.folder + name if self.folder.endswith("/") else f"{self.folder}/{name}"

    def sample(self, index: int) -> Sample:
        return self.reader.sample(index, self.sizes[index].tolist())

    def label_texts(self) -> list[str]:
        return [str(label) for label in self.reader.labels or ()]

    def by_name(self) -> Iterator[tuple[str, range]]:
        """The files that are there, each with its images."""
        per_file = self.packing.per_file
        held = self.held.tolist()
        present = self.held.nonzero()[0].tolist()
        if not self.packing.numbered:
            present.sort(key=self.files.__getitem__)
        return ((self.files[file], range(file * per_file, file * per_file + held[file])) for file in present)

    def batches(self) -> Iterator[range]:
        """Each numbered file's images: those that it holds or, if it is missing, is meant to."""
        last = self.held.nonzero()[0][-1:]
        extent = max([self.asked, *(last * self.packing.per_file + self.held[last]).tolist()])
        held = self.held[: self.packing.file_count(extent)]
        starts = np.arange(len(held)) * self.packing.per_file
        ends = np.minimum(starts + np.where(held, held, self.packing.per_file), extent)
        return map(range, starts.tolist(), ends.tolist())


@dataclass(frozen=True)
class Sidecar:
    path: Path
    kind: str  # A key of LINES.

    def content(self, contents: Contents) -> bytes:
        return os.fsencode("\n".join([*LINES[self.kind](contents), ""]))

    @property
    def file(self) -> OutputFile:
        return OutputFile(self.path, self.kind)

    def write(self, contents: Contents) -> None:
        self.file.write(self.content(contents))


def info(contents: Contents) -> Iterator[str]:
    steps = contents.recipe.steps
    fixed = fixed_size(steps)
    for index, (name, images) in enumerate(contents.by_name()):
        width, height = fixed or contents.sample(images[0]).geometry(steps).size
        yield f"{index} {contents.path(name)} {width} {height}"


def paths(contents: Contents) -> Iterator[str]:
    return (contents.path(name) for name, _ in contents.by_name())


def named_labels(contents: Contents) -> Iterator[str]:
    labels = contents.label_texts()
    return (" ".join([name, *labels[images.start : images.stop]]) for name, images in contents.by_name())


def batch_labels(contents: Contents) -> Iterator[str]:
    """Line N belongs to N.bin, so a numbered file that is missing keeps its line."""
    labels = contents.label_texts()
    files = contents.batches() if contents.packing.numbered else (images for _, images in contents.by_name())
    return (" ".join(labels[images.start : images.stop]) for images in files)


def geometry(contents: Contents) -> Iterator[str]:
    for name, images in contents.by_name():
        for slot, index in enumerate(images):
            sample = contents.sample(index)
            width, height = contents.sizes[index].tolist()
            row = {"file": name, "slot": slot, "image": sample.image, "image_width": width, "image_height": height}
            row |= {} if sample.tile is None else {"tile": sample.tile}
            yield json.dumps(row | asdict(sample.geometry(contents.recipe.steps)))


def vehicle_ids(contents: Contents) -> Iterator[str]:
    from fastbin._sources.veri import ids_in_name

    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["file", "slot", "image", "vehicle_id", "camera_id"])
    names = contents.reader.names
    vehicles = contents.reader.labels or []
    for file, batch in enumerate(contents.batches()):
        for slot, index in enumerate(batch):
            # A spreadsheet would run a name that begins like a formula.
            shown = f"'{names[index]}" if names[index].startswith(_FORMULA_STARTS) else names[index]
            table.writerow([f"{file}.bin", slot, shown, vehicles[index], ids_in_name(names[index])[1]])
    yield text.getvalue().removesuffix("\n")


def aipp(contents: Contents) -> Iterator[str]:
    return aipp_lines(contents.recipe)


# The keys are stored in manifests.
LINES: dict[str, Callable[[Contents], Iterator[str]]] = {
    "info": info,
    "paths": paths,
    "named_labels": named_labels,
    "batch_labels": batch_labels,
    "geometry": geometry,
    "vehicle_ids": vehicle_ids,
    "aipp": aipp,
}
LABELLED = ("named_labels", "batch_labels")


def asked_sidecars(recipe: Recipe, options: SideFileOptions) -> tuple[Sidecar, ...]:
    if options.labels_only and options.label_file is None:
        raise RefusedError("--labels-only says how the label file is written", "name it with --label-file FILE")
    if options.geometry_file is not None and function_of(recipe):
        raise RefusedError("only the function knows where it puts the image", "leave out --geometry-file")
    if options.aipp_config is not None:
        list(aipp_lines(recipe))  # Refuses a recipe that a device cannot finish.
    asked = {
        "info": options.info_file,
        "batch_labels" if options.labels_only else "named_labels": options.label_file,
        "paths": options.list_file,
        "geometry": options.geometry_file,
        "aipp": options.aipp_config,
    }
    return tuple(Sidecar(Path(path), kind) for kind, path in asked.items() if path is not None)
