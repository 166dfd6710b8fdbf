"""Which samples each input file held, from a folder's record or from a label file."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._options.score import ResultOptions
from fastbin._recipe.recipe import function_of
from fastbin._score.label_file import LabelFile, split_words
from fastbin._sources import open_source
from fastbin._sources.boxes import category_names
from fastbin._sources.classes import number_classes
from fastbin._sources.finding import name_key
from fastbin._sources.regions import as_samples
from fastbin._sources.sample import Label, Sample, Sampling
from fastbin._sources.source import split_archive
from fastbin._steps.step import Geometry
from fastbin._store.recorded import RecordedFolder, open_record
from fastbin._store.result_names import joint_stems
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import JobFolder, TensorFile


@dataclass(frozen=True)
class Inputs:
    origin: Path  # The folder or the label file that says all this.
    files: list[TensorFile]
    record: JobFolder | None = None
    labels_number_folders: bool = False
    part: str = ""  # Why these are not all of the dataset's images.
    classes: PathLike | None = None  # The file that numbered the labels.

    @property
    def samples(self) -> list[Sample]:
        return [sample for file in self.files for sample in file.samples]

    def with_labels(self, labels: Sequence[Label], classes: PathLike | None = None) -> "Inputs":
        taken = iter(labels)
        files = [
            file._replace(samples=[one._replace(label=next(taken)) for one in file.samples]) for file in self.files
        ]
        return replace(self, files=files, labels_number_folders=False, classes=classes)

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
    folders: Sequence[ResultFolder],
    inputs: Path | None,
    labels: Path | None,
    options: ResultOptions,
    as_text: bool = False,
) -> Inputs:
    """What was fed to the model for these results, from the best source that there is."""
    if not labels and (options.image_column or options.label_column):
        raise RefusedError("--image-column and --label-column choose columns of a label file", "give --labels too")
    found = _found(folders, inputs, LabelFile(labels, options, as_text) if labels else None, options)
    return _numbered_by(options.classes, found, bool(labels)) if options.classes else found


def inputs_in(tensors: JobFolder, names: Sequence[str], options: ResultOptions, as_text: bool) -> Inputs:
    """As `inputs_of`, for these files of tensors that are at hand."""
    found = _of_files(tensors, list(map(tensors.file, names)))
    if options.labels:
        found = _relabelled(found, LabelFile(Path(options.labels[0]), options, as_text), options.partial)
    return _numbered_by(options.classes, found, bool(options.labels)) if options.classes else found


def _found(
    folders: Sequence[ResultFolder], inputs: Path | None, labels: LabelFile | None, options: ResultOptions
) -> Inputs:
    first = folders[0]
    own = [each.inputs for each in folders if each.inputs]
    if record := open_record(inputs) if inputs else max(own, key=lambda each: len(each.names), default=None):
        if not record.holds_results and any(each.path.samefile(record.path) for each in folders):
            raise RefusedError(f"{record.path} holds input tensors", "give the model's results, and this as --inputs")
        if options.batch_size:
            raise RefusedError(f"{record.path} records its batches", "leave out --batch-size")
        return _relabelled(_recorded(record), labels, options.partial) if labels else _recorded(record)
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
    return _of_files(record, files)


def _of_files(record: JobFolder, files: list[TensorFile]) -> Inputs:
    source = record.manifest.source
    part = "; ".join(_subsets(record, files))
    return Inputs(record.path, files, record, source.numbers_folders, part, source.options.get("classes"))


def _subsets(record: JobFolder, files: list[TensorFile]) -> Iterator[str]:
    """Each way in which a job took less than its source."""
    manifest = record.manifest
    options = manifest.source.options
    if manifest.source.kind == "parquet":
        from fastbin._sources.parquet_files import is_part

        with contextlib.suppress(FastbinError, OSError):
            if is_part(manifest.source.path):
                yield f"{manifest.source.path} is one of several numbered files"
    if "include" in options:
        yield f"only the images that match {', '.join(options['include'])} were converted (--include)"
    count = sum(len(file.samples) for file in files)
    # A sample that is larger than the source takes all of it.
    if "sample" in options and (options["sample"] <= count or record.sampling != Sampling()):
        yield f"only a sample of {options['sample']:,} images was converted (--sample)"
    size = record.packing.per_file
    dropping = record.packing.last_batch == "drop" and size > 1
    if shortfall := record.shortfall():
        yield f"{record.path} {shortfall}"
    elif manifest.limit and manifest.limit <= sum(file.slots for file in files) + dropping * (size - 1):
        yield f"only the first {manifest.limit:,} images were converted (--limit)"
    elif dropping and _source_size(record) != count:
        yield "the images of a short last batch were left out (--last-batch drop)"


def _source_size(record: JobFolder) -> int | None:
    with contextlib.suppress(FastbinError, OSError):
        return len(as_samples(open_source(record.manifest.source), record.recipe).names)
    return None


def _listed(file: LabelFile, result_stems: Collection[str], batch_size: int | None) -> Inputs:
    """The inputs that a label file implies: a file per image, or numbered files in the order of its lines."""
    path = file.path
    if own := file.own():
        size = batch_size or max(len(labels) for _, labels in own)
        if own[0][0]:
            files = [(stem_of(name), split_words(labels, size)) for name, labels in own]
            return Inputs(path, [_unknown_file(s, [Sample(s, each) for each in labels], size) for s, labels in files])
        in_order = (label for _, labels in own for label in labels)
        return _numbered(path, [Sample(f"image {index}", label) for index, label in enumerate(in_order)], size)
    samples = [Sample(*row) for row in file.rows(result_stems)]
    spellings = {name_key(stem): stem for stem in result_stems}
    stems = [spellings.get(name_key(stem := stem_of(sample.image)), stem) for sample in samples]
    if batch_size or (all(map(str.isdecimal, result_stems)) and set(stems).isdisjoint(result_stems)):
        return _numbered(path, samples, batch_size or 1)
    # A line that is there twice is one image.
    rows = dict.fromkeys(zip(stems, samples, strict=True))
    return Inputs(path, [_unknown_file(stem, [sample]) for stem, sample in rows])


def _numbered(path: Path, samples: list[Sample], size: int) -> Inputs:
    starts = range(0, len(samples), size)
    return Inputs(path, [_unknown_file(str(at // size), samples[at : at + size], size) for at in starts])


def _relabelled(inputs: Inputs, given: LabelFile, partial: bool) -> Inputs:
    """The inputs with the labels of a file, joined by name or, if it has no names, by position."""
    path = given.path
    samples = inputs.samples
    labels: list[Label]
    if own := given.own():
        by_file = dict(own)
        named = (split_words(by_file.get(file.name, []), len(file.samples)) for file in inputs.files)
        labels = [label for line in (named if own[0][0] else (line for _, line in own)) for label in line]
        if len(labels) != len(samples):
            raise RefusedError(
                f"{path} has {len(labels):,} labels for the {len(samples):,} images of {inputs.origin}",
                "put each image's name before its label",
            )
        strangers = sorted(by_file.keys() - {"", *(file.name for file in inputs.files)})
        if labels == [sample.label for sample in samples]:  # Then the record still says what they mean.
            return _without(strangers, inputs, path, partial)
    else:
        root = inputs.record.manifest.source.images if inputs.record else ""
        images = [sample.image for sample in samples]
        labels = given.labels_of(images, root)
        stems = {name_key(stem_of(image)) for image in images}
        rows = [] if inputs.part else given.rows(stems, quiet=True)
        strangers = [entry for entry, _ in rows if name_key(stem_of(entry)) not in stems]
    return _without(strangers, inputs.with_labels(labels), path, partial)


def _without(strangers: list[str], inputs: Inputs, path: Path, partial: bool) -> Inputs:
    """`strangers` are the file's entries that name none of the images."""
    if not strangers or inputs.part:
        return inputs
    cause = f"{path} names {len(strangers):,} image(s) that are not in {inputs.origin}, such as {strangers[0]}"
    if not partial:
        raise RefusedError(cause, "correct or remove those lines, or add --partial to score a subset")
    return replace(inputs, part=cause)


def _numbered_by(path: PathLike, inputs: Inputs, relabelled: bool) -> Inputs:
    """The inputs with the numbers that a file of classes gives to their class folders or words."""
    samples = inputs.samples
    labels = [sample.label for sample in samples if sample.label is not None]
    if len(labels) < len(samples):
        raise RefusedError(f"{inputs.origin} has no class folders or labels to number", "add --labels FILE")
    names: Sequence[str] = []
    if inputs.record and (inputs.labels_number_folders or inputs.classes or not relabelled):
        source = inputs.record.manifest.source
        options = {key: value for key, value in source.options.items() if key not in ("classes", "sample", "seed")}
        source = replace(source, options=options)
        if "boxes" in source.options:
            categories = category_names(source)
            labels = [categories.get(label, label) for label in labels]
        elif source.numbers_folders:
            labels = [sample.image.partition("/")[0] for sample in samples]
        elif isinstance(labels[0], int) and (inputs.classes or source.kind not in ("list", "paths")):
            # The record has numbers only, and the source has the words.
            if not os.path.exists(source.images) and not split_archive(source.images):
                raise RefusedError(f"{source.images}, which names the classes, is gone", "give --labels with the words")
            reader = open_source(source)
            names = reader.classes or []
            if inputs.classes and reader.labels:
                words = dict(zip(reader.names, reader.labels, strict=True))
                if lost := next((sample for sample in samples if sample.image not in words), None):
                    raise RefusedError(f"{source.path} no longer has {lost.image}", "give --labels with the words")
                labels = [words[sample.image] for sample in samples]
    return inputs.with_labels(number_classes(str(path), labels, names), path)
