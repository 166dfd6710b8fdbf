"""Reads back the label files that go with a tensor folder: a line for each tensor file, with or without its name."""

from pathlib import Path

from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._sources.rows import lines_of, split_cells, whole_number
from fastbin._sources.sample import Label
from fastbin._store.naming import is_tensor_name


def read_own_labels(path: Path) -> list[tuple[str, list[Label]]] | None:
    """Each line's file name, which may be empty, and its labels. None for a table of images."""
    rows: list[tuple[str, list[Label]]] = []
    for _, line in lines_of(read_text(path, MAX_LIST_BYTES)):
        cells = split_cells(line)
        length = next((count for count, cell in enumerate(cells, 1) if is_tensor_name(cell)), 0)
        numbers = list(map(whole_number, cells[length:]))
        if numbers and None not in numbers and (not rows or bool(length) == bool(rows[0][0])):
            rows.append((" ".join(cells[:length]), [number or 0 for number in numbers]))
        elif length and cells[length:] and (not rows or rows[0][0]):  # The labels are words.
            rows.append((" ".join(cells[:length]), [line.partition(cells[length - 1])[2].strip(' \t,;|"')]))
        elif rows:
            return None
    # Two columns of numbers are names and labels, unless the first repeats itself.
    pairs = all(not name and len(labels) == 2 for name, labels in rows)
    return None if pairs and len({labels[0] for _, labels in rows}) == len(rows) else rows
