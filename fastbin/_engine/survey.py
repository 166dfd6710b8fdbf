"""Compares a tensor folder with its job: what is current, what is stale, what is not fastbin's."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastbin._engine.job import Job
from fastbin._engine.loading import stamps_of
from fastbin._engine.threads import map_pieces
from fastbin._kernels.calls import Files
from fastbin._output.folder import opened
from fastbin._output.journal import History, Record
from fastbin._output.naming import tensor_names


@dataclass
class Survey:
    history: History
    on_disk: dict[str, tuple[int, int]]  # Size and time of every tensor file.
    own: dict[str, Record]  # Those that are as fastbin wrote them, for whatever job.

    @classmethod
    def of(cls, folder: Path) -> "Survey":
        names = tensor_names(folder)
        on_disk = {}
        if names:
            status = _status(folder, names)
            on_disk = dict(zip(names, zip(status["size"].tolist(), status["mtime"].tolist(), strict=True), strict=True))
        # Read second: a run beside ours records a file before it appears.
        history = History(folder)
        return cls(history, on_disk, history.matching(on_disk))

    def current(self, job: Job) -> dict[int, Record]:
        """The job's files that are right. A batch that `--limit` cut short counts, with its fewer members."""
        if not self.own:
            return {}
        dataset, per_file = job.dataset, job.packing.per_file
        names, labels, stamps = dataset.names, dataset.labels or [], _source_stamps(job)
        # Labels are no part of a lone image's tensor; see `relabelled`.
        any_labels, label_folder = job.packing.batch_size is None, job.label_folder
        current = {}
        for file, name in enumerate(job.files):
            record = self.own.get(name)
            if record and record.trusted and len(record.sources) <= per_file:
                start = file * per_file
                end = start + len(record.sources)
                if (
                    record.sources == names[start:end]
                    and record.stamps == stamps[3 * start : 3 * end]
                    and (any_labels or record.labels == labels[start:end])
                ):
                    current[file] = record
        return _with_label_files(current, label_folder) if label_folder else current


def relabelled(job: Job, current: dict[int, Record]) -> dict[int, Record]:
    """New records for the single-image files whose label has changed."""
    labels = job.dataset.labels or []
    if job.packing.batch_size is not None:
        return {}
    return {
        file: record._replace(labels=labels[file : file + 1])
        for file, record in current.items()
        if record.labels != labels[file : file + 1]
    }


def _source_stamps(job: Job) -> list[int]:
    dataset = job.dataset
    if dataset.pixels is not None:
        return list(dataset.stamp) * len(dataset.names)
    return stamps_of(_status(dataset.root, dataset.names)).ravel().tolist()


def _status(folder: str | Path, names: list[str]) -> np.ndarray:
    with opened(folder) as descriptor:
        return np.concatenate(map_pieces(lambda piece: Files(piece).stat(descriptor), names))


def _with_label_files(current: dict[int, Record], folder: Path) -> dict[int, Record]:
    """Label files are so small that their content is the check."""
    if not current or not folder.is_dir():
        return {}
    with opened(folder) as descriptor:
        verdicts = map_pieces(lambda piece: _labels_are_right(piece, descriptor), list(current.values()))
    return dict(itertools.compress(current.items(), itertools.chain(*verdicts)))


def _labels_are_right(records: list[Record], folder: int) -> list[bool]:
    wanted = np.array([label for record in records for label in record.labels], "<i8").tobytes()
    files, found = Files([record.name for record in records]), np.zeros(2 * len(wanted), np.uint8)
    verdicts, start, end = [], 0, 0
    while end < len(records):
        first, end = end, files.read(folder, end, found.ctypes.data, len(found))
        content, places = found.tobytes(), files.records[["start", "size"]][first:end].tolist()
        for record, (at, size) in zip(records[first:end], places, strict=True):
            start, expected = (start + 8 * len(record.labels), wanted[start : start + 8 * len(record.labels)])
            verdicts.append(at >= 0 and content[at : at + size] == expected)
    return verdicts
