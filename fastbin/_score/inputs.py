"""Which samples each input file held, from a folder's record or from a label file."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._options.score import ResultOptions
from fastbin._recipe.recipe import function_of
from fastbin._sources.labels import labels_by_name, listed_labels
from fastbin._sources.places import IMAGE_SUFFIXES
from fastbin._sources.sample import Label, Sample, Sampling
from fastbin._steps.step import Geometry
from fastbin._store.own_labels import read_own_labels
from fastbin._store.recorded import RecordedFolder, open_record
from fastbin._store.result_names import joint_stems
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile

_log = logging.getLogger("fastbin")


@dataclass(frozen=True)
class Inputs:
    origin: Path  # The folder or the label file that says all this.
    files: list[TensorFile]
    record: RecordedFolder | None = None
    labels_number_folders: bool = False
    part: str = ""  # Why these are not all of the dataset's images.

    def geometry(self, sample: Sample) -> Geometry | None:
        return sample.geometry(self.record.recipe.steps) if self.record else None

    def require_whole_images(self, metric: str) -> None:
        if self.record and (self.record.sampling != Sampling() or function_of(self.record.recipe)):
            raise RefusedError(
                f"{self.origin} was made with tiles or a function, and {metric} needs each whole image's geometry",
                "score these results with the model's own script",
            )


def stem_of(name: str) -> str:
    """An image's, a tensor's or a mask's name without folders and suffix."""
    base = name.replace("\\", "/").rpartition("/")[2]
    return base.rpartition(".")[0] if base.lower().endswith((*IMAGE_SUFFIXES, ".bin", ".npy")) else base


def inputs_of(
    folders: Sequence[ResultFolder], inputs: Path | None, labels: Path | None, options: ResultOptions
) -> Inputs:
    """What was fed to the model for these results, from the best source that there is."""
    first = folders[0]
    if record := open_record(inputs) if inputs else next((each.inputs for each in folders if each.inputs), None):
        if not record.holds_results and any(each.path.samefile(record.path) for each in folders):
            raise RefusedError(f"{record.path} holds input tensors", "give the model's results, and this as --inputs")
        if options.batch_size:
            raise RefusedError(f"{record.path} records its batches", "leave out --batch-size")
        return _relabelled(_recorded(record), labels) if labels else _recorded(record)
    stems = joint_stems(first.names, folders[-1].names)
    if labels:
        return _listed(labels, stems, options.batch_size)
    if options.batch_size:
        raise RefusedError("--batch-size says how the images of a label file were batched", "give --labels too")
    # Nothing describes these results, so each is taken for one image, of its own name.
    return Inputs(first.path, [_unknown_file(stem, [Sample(stem)]) for stem in stems])


def _unknown_file(stem: str, samples: list[Sample], slots: int = 1) -> TensorFile:
    return TensorFile(f"{stem}.bin", samples, (slots,), "")


def _recorded(record: RecordedFolder) -> Inputs:
    record.recall_deleted()
    files = list(map(record.file, record.names))
    if not files:
        raise RefusedError(f"{record.path} records no tensors", "convert the images again, and give that folder")
    part = ""
    limit = record.manifest.limit
    if shortfall := record.shortfall():
        part = f"{record.path} {shortfall}"
    elif limit and limit <= sum(file.slots for file in files):
        part = f"only the first {limit:,} images were converted (--limit)"
    return Inputs(record.path, files, record, record.manifest.source.numbers_folders, part)


def _listed(path: Path, result_stems: Collection[str], batch_size: int | None) -> Inputs:
    """The inputs that a label file implies: a file per image, or numbered files in the order of its lines."""
    notes: list[str] = []
    if own := read_own_labels(path):
        size = batch_size or max(len(labels) for _, labels in own)
        if own[0][0]:
            files = [(stem_of(name), labels) for name, labels in own]
            return Inputs(path, [_unknown_file(s, [Sample(s, each) for each in labels], size) for s, labels in files])
        in_order = (label for _, labels in own for label in labels)
        return _numbered(path, [Sample(f"image {index}", label) for index, label in enumerate(in_order)], size)
    samples = [Sample(*row) for row in listed_labels(str(path), result_stems, notes)]
    for note in notes:
        _log.info("%s", note)
    stems = [stem_of(sample.image) for sample in samples]
    if batch_size or (all(map(str.isdecimal, result_stems)) and set(stems).isdisjoint(result_stems)):
        return _numbered(path, samples, batch_size or 1)
    return Inputs(path, [_unknown_file(stem, [sample]) for stem, sample in zip(stems, samples, strict=True)])


def _numbered(path: Path, samples: list[Sample], size: int) -> Inputs:
    starts = range(0, len(samples), size)
    return Inputs(path, [_unknown_file(str(at // size), samples[at : at + size], size) for at in starts])


def _relabelled(inputs: Inputs, path: Path) -> Inputs:
    """The inputs with the labels of a file, joined by name or, if it has no names, by position."""
    samples = [sample for file in inputs.files for sample in file.samples]
    labels: list[Label]
    if own := read_own_labels(path):
        by_file = dict(own)
        named = (by_file.get(file.name, ()) for file in inputs.files)
        labels = [label for line in (named if own[0][0] else (line for _, line in own)) for label in line]
        if len(labels) != len(samples):
            raise RefusedError(
                f"{path} has {len(labels):,} labels for the {len(samples):,} images of {inputs.origin}",
                "put each image's name before its label",
            )
    else:
        notes: list[str] = []
        root = inputs.record.manifest.source.images if inputs.record else ""
        labels = labels_by_name(str(path), [sample.image for sample in samples], root, notes)
        for note in notes:
            _log.info("%s", note)
    taken = iter(labels)
    files = [file._replace(samples=[one._replace(label=next(taken)) for one in file.samples]) for file in inputs.files]
    return replace(inputs, files=files, labels_number_folders=False)
