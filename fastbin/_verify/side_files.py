"""Checks the text files that were written with a tensor folder."""

import os
from pathlib import Path

import numpy as np

from fastbin._sources import Reader
from fastbin._store import side_notes
from fastbin._store.recorded import RecordedFolder
from fastbin._store.sidecars import Contents
from fastbin._verify.findings import Findings


def check_side_files(record: RecordedFolder, reader: Reader, names: list[str], findings: Findings) -> None:
    """Each must say what the source says now of the tensors that are there."""
    sides = list(side_notes.noted(record.manifest, Path(os.path.realpath(record.path))))
    if not sides:
        return
    count = len(reader.names)
    held = np.zeros(len(names), np.int64)
    sizes = np.zeros((count, 2), np.int64)
    for file, name in enumerate(names):
        members = record.packing.members(file, count)
        images = record.samples(name)[: len(members)] if name in record else []
        held[file] = len(images)
        for index, image in zip(members, images, strict=False):
            sizes[index] = image.size or (0, 0)
    asked = min(count, record.manifest.limit or count)
    contents = Contents("", record.recipe, record.packing, reader, names, held, sizes, asked)
    for path, note in sides:
        if problem := side_notes.staleness(path, note, contents):
            findings.add("differs" if path.is_file() else "missing", path, problem)
