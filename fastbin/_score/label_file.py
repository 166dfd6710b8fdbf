"""The file of `--labels`: a table, read as `convert` reads it, or one of fastbin's own label files."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from fastbin._options.score import ResultOptions
from fastbin._sources.labels import labels_by_name, listed_labels
from fastbin._sources.sample import Label
from fastbin._store.own_labels import read_own_labels


class LabelFile:
    def __init__(self, path: Path, options: ResultOptions, as_text: bool) -> None:
        self.path = path
        self._image = None if options.image_column is None else str(options.image_column)
        self._label = None if options.label_column is None else str(options.label_column)
        self._as_text = as_text

    def own(self) -> list[tuple[str, list[Label]]] | None:
        """Each line's tensor file and labels. None for a table of images."""
        return None if self._image or self._label else read_own_labels(self.path)

    def rows(self, stems: Collection[str], quiet: bool = False) -> list[tuple[str, Label | None]]:
        notes: list[str] = []
        rows = listed_labels(str(self.path), stems, notes, self._image, self._label, self._as_text)
        _log([] if quiet else notes)
        return rows

    def labels_of(self, images: list[str], root: str) -> list[Label]:
        notes: list[str] = []
        labels = labels_by_name(str(self.path), images, root, notes, self._image, self._label, self._as_text)
        _log(notes)
        return labels


def _log(notes: list[str]) -> None:
    for note in notes:
        logging.getLogger("fastbin").info("%s", note)


def split_words(labels: list[Label], slots: int) -> Sequence[Label]:
    """The words on a line of fastbin's own label file are one label, unless the line is a batch's."""
    return labels[0].split() if slots > 1 and labels and isinstance(labels[0], str) else labels
