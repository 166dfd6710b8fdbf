"""WebDataset's labels: a `.cls` file beside each image holds its class number."""

import os
from dataclasses import replace

from fastbin._base.errors import ImageError
from fastbin._base.text import decode_text
from fastbin._sources.places import SIGNATURE_BYTES, Place
from fastbin._sources.reader import Reader
from fastbin._sources.sample import Label

_MOST_BYTES = 256


def add_labels(reader: Reader, place: Place, others: list[str]) -> bool:
    """Whether any image has such a file. `others` are the files that are no images."""
    files = {name[:-4]: name for name in others if name[-4:].lower() == ".cls"}
    keys = [_key(name, files) for name in reader.names] if files else []
    if not any(key in files for key in keys):
        return False
    reader.source = replace(reader.source, options=reader.source.options | {"cls_files": True})
    labels: list[Label] = []
    for key in keys:
        if (label := _number(reader, place, files[key]) if key in files else None) is None:
            cause = "holds no class number" if key in files else "is missing"
            reader.label_problem = f"{place.describe(key)}.cls {cause}; give the labels with --labels FILE"
            return True
        labels.append(label)
    reader.labels = labels
    reader.passed_over -= len(set(keys))
    return True


def _key(image: str, files: dict[str, str]) -> str:
    """WebDataset's key ends at the file name's first dot."""
    stem = os.path.splitext(image)[0]
    folder, slash, base = image.rpartition("/")
    return stem if stem in files else folder + slash + base.partition(".")[0]


def _number(reader: Reader, place: Place, name: str) -> int | None:
    from fastbin._sources.rows import whole_number

    content = place.head(name)  # A compressed tar has kept this much, so it needs no further pass.
    if len(content) == SIGNATURE_BYTES:
        try:
            with place.reader(reader.source, [name]).open(0) as file:
                content = file.read(_MOST_BYTES)
        except (OSError, ImageError):
            return None
    return whole_number(((content.decode() if content.isascii() else decode_text(content)) or "").strip())
