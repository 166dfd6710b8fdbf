"""VeRi-776: vehicle crops in the order of a label file, a name list, or their names."""

import os
import re

from fastbin._base.errors import RefusedError
from fastbin._sources import folders
from fastbin._sources.disk import Folder
from fastbin._sources.finding import Finder
from fastbin._sources.reader import Reader
from fastbin._sources.rows import whole_number
from fastbin._sources.source import Source
from fastbin._sources.tables import read_table

_ID_CHARACTERS = 100  # A row goes on with a hundred key points.
_IDS = re.compile(r"([0-9]{1,18})_c([0-9]{1,18})_")


def veri_source(dataset_folder: str, part: str, images: str | None) -> Source:
    """`part` is "query" or "test"."""
    orders = [os.path.join(dataset_folder, name) for name in (f"label_{part}.csv", f"name_{part}.txt")]
    images = images or os.path.join(dataset_folder, f"image_{part}")
    return Source("veri", images, next(filter(os.path.exists, orders), ""))


def ids_in_name(name: str) -> tuple[int | str, int | str]:
    """Vehicle and camera of a name like 0002_c002_00030600_0.jpg; empty for other names."""
    match = _IDS.match(os.path.basename(name))
    return (int(match[1]), int(match[2])) if match else ("", "")


def veri(source: Source) -> Reader:
    if not os.path.isdir(source.path):
        raise RefusedError(
            f"{source.path}: no such folder", "check --root and --dataset, or --query_dir and --gallery_dir"
        )
    reader = folders.flat(source)
    if not source.detail:
        reader.labels = [ids_in_name(name)[0] for name in reader.names]
        return reader
    finder = Finder(Folder(source.path))
    missing = f"in {source.path}; check --query_dir and --gallery_dir"
    table = read_table(source.detail, [finder], "1", reader.notes, missing)
    names = finder.names(table.entries, table.examples, reader.notes)
    reader.labels = []
    for name, rest in zip(names, table.rests, strict=True):
        cells, place = table.cells(rest[:_ID_CHARACTERS])
        vehicle = whole_number(cells[place + 1]) if cells[place + 1 :] else ids_in_name(name)[0]
        if vehicle is None:
            cause = f"the vehicle id {cells[place + 1]!r} is not a whole number"
            raise RefusedError(f"{table.where(rest)}: {cause}", "correct it")
        reader.labels.append(vehicle)
    unlisted = sorted(set(reader.names).difference(names))
    if unlisted:
        reader.notes.append(
            f"{len(unlisted)} image(s) in {source.path}, such as {unlisted[0]}, are not in {source.detail} "
            "and are left out"
        )
    reader.names = names
    reader.source = Source("veri", reader.root, os.path.realpath(source.detail))
    return reader
