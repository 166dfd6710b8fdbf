"""Compares a tensor folder with its job: what is current, what is stale, what is not fastbin's."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbin._engine.job import Job
from fastbin._engine.loading import stamps_of
from fastbin._engine.threads import map_pieces
from fastbin._kernels.calls import Files
from fastbin._output.folder import opened
from fastbin._output.history import History, objects, positions, spans
from fastbin._output.naming import tensor_names


class Current(NamedTuple):
    """The job's files that are right. A batch that `--limit` cut short counts, with its fewer members."""

    held: np.ndarray  # Per file, how many images it holds; 0 unless it is right.
    sizes: np.ndarray  # Per image, its width and height, if a right file holds it.
    relabelled: np.ndarray  # Those of the right files whose record has another label than the job.

    @classmethod
    def nothing(cls, job: Job) -> "Current":
        sizes = np.zeros((len(job.dataset.names), 2), np.int64)
        return cls(np.zeros(len(job.files), np.int64), sizes, np.zeros(0, np.int64))


@dataclass
class Survey:
    history: History
    on_disk: dict[str, int]  # Every tensor file, numbered.
    own: dict[str, int]  # The record of those that are as fastbin wrote them, for whatever job.

    @classmethod
    def of(cls, folder: Path) -> "Survey":
        names = tensor_names(folder)
        if not names:
            return cls(History(folder), {}, {})
        on_disk, status = dict(zip(names, itertools.count())), _status(folder, names)
        # Read second: a run beside ours records a file before it appears.
        history = History(folder)
        return cls(history, on_disk, history.matching(on_disk, status["size"], status["mtime"]))

    def current(self, job: Job) -> Current:
        held, sizes, relabelled = Current.nothing(job)
        if not self.own:
            return Current(held, sizes, relabelled)
        dataset, history, per_file = job.dataset, self.history, job.packing.per_file
        records, room = positions(job.files, self.own), len(dataset.names) - np.arange(len(held)) * per_file
        fitting = (records >= 0) & history.trusted[records] & (history.counts[records] <= np.minimum(room, per_file))
        held[fitting] = history.counts[records[fitting]]

        images, recorded = _images_in(held, per_file), history.images_of(records[fitting])
        sizes[images] = history.sizes[recorded]
        changed = history.sources[recorded] != objects(dataset.names)[images]
        changed |= (history.stamps[recorded] != _source_stamps(job)[images]).any(axis=1)
        other_label = history.labels[recorded] != _labels(job)[images]
        # A label is no part of a lone image's tensor, so a new one needs only a new record.
        if job.packing.batch_size is None:
            relabelled = images[other_label & ~changed]
        else:
            changed |= other_label
        held[images[changed] // per_file] = 0
        if job.label_folder:
            held[_wrong_label_files(job, held, job.label_folder)] = 0
        return Current(held, sizes, relabelled)

    def with_new_labels(self, job: Job, files: np.ndarray) -> list[dict]:
        """Journal lines that give these single-image files the job's labels."""
        records = positions(job.files, self.own)[files]
        self.history.labels[self.history.images_of(records)] = _labels(job)[files]
        return list(self.history.tables_of(records))


def _images_in(held: np.ndarray, per_file: int) -> np.ndarray:
    return spans(np.arange(len(held)) * per_file, held)


def _labels(job: Job) -> np.ndarray:
    return objects(job.dataset.labels or [None] * len(job.dataset.names))


def _source_stamps(job: Job) -> np.ndarray:
    dataset = job.dataset
    if dataset.pixels is not None:
        return np.tile(dataset.stamp, (len(dataset.names), 1))
    return stamps_of(_status(dataset.root, dataset.names))


def _status(folder: str | Path, names: list[str]) -> np.ndarray:
    with opened(folder) as descriptor:
        return np.concatenate(map_pieces(lambda piece: Files(piece).stat(descriptor), names))


def _wrong_label_files(job: Job, held: np.ndarray, folder: Path) -> list[int]:
    """Label files are so small that their content is the check."""
    files, labels = held.nonzero()[0].tolist(), np.array(job.dataset.labels, "<i8")
    if not files or not folder.is_dir():
        return files

    def wrong(piece: list[int]) -> list[int]:
        wanted = labels[spans(np.array(piece) * job.packing.per_file, held[piece])]
        label_files, found = Files([job.files[file] for file in piece]), np.zeros_like(wanted)
        label_files.read(descriptor, 0, found.ctypes.data, found.nbytes)
        read = (label_files.records["start"] >= 0) & (label_files.records["size"] == 8 * held[piece])
        if read.all() and np.array_equal(found, wanted):
            return []
        return piece if len(piece) == 1 else wrong(piece[: len(piece) // 2]) + wrong(piece[len(piece) // 2 :])

    with opened(folder) as descriptor:
        return list(itertools.chain(*map_pieces(wrong, files)))
