"""The true text of each sample. A record stores the label 007 as the number 7, so such labels are read again."""

from pathlib import Path
from typing import Any

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._score.inputs import stem_of
from fastbin._score.predictions import Predictions
from fastbin._sources.labels import labels_by_name
from fastbin._sources.rows import lines_of, whole_number
from fastbin._sources.sample import WHOLE, Sample
from fastbin._store.own_labels import read_own_labels

_GIVE_LABELS = "give --labels FILE, with each image's name and its text on a line, separated by a tab"


def true_texts(results: Predictions) -> list[str]:
    """In the order of the samples."""
    samples = results.samples
    origin = results.inputs.origin
    record = results.inputs.record
    root = record.manifest.source.images if record else ""
    if samples[0].tile is not None:
        raise RefusedError(f"{origin} holds tiles, and a text belongs to a whole image", "convert without tiles")
    if results.options.labels:
        return _given(Path(results.options.labels[0]), results, root)
    if samples[0].region != WHOLE:
        raise RefusedError(f"{origin} holds boxes, whose labels are categories", _GIVE_LABELS)
    if all(isinstance(sample.label, str) for sample in samples):
        return [str(sample.label) for sample in samples]
    if not record or samples[0].label is None:
        raise RefusedError(f"{origin} has no label for {samples[0].name}", _GIVE_LABELS)
    source = record.manifest.source
    path = source.options.get("labels") or (source.path if source.kind == "list" else "")
    if Path(path).is_file():
        texts = _read(path, samples, root, source.options)
        if list(map(whole_number, texts)) == [sample.label for sample in samples]:
            return texts
    gone = f", and {path} no longer holds them" if path else ""
    raise RefusedError(f"{origin} records its labels as numbers, which have no leading zeros{gone}", _GIVE_LABELS)


def _given(path: Path, results: Predictions, root: str) -> list[str]:
    options = results.options
    own = None if options.image_column or options.label_column else read_own_labels(path)
    if not own:
        return _read(str(path), results.samples, root, vars(options))
    if results.batch_size > 1 or not own[0][0]:
        raise RefusedError(f"{path} does not name the image of each text", _GIVE_LABELS)
    lines = zip(own, lines_of(read_text(path, MAX_LIST_BYTES)), strict=True)
    texts = {stem_of(name): line.partition(name)[2][1:].strip() for (name, _), (_, line) in lines}
    return [texts[stem_of(batch.name)] for batch in results.batches]


def _read(path: str, samples: list[Sample], root: str, options: dict[str, Any]) -> list[str]:
    images = [sample.image for sample in samples]
    image, label = (options.get(key) and str(options[key]) for key in ("image_column", "label_column"))
    return list(map(str, labels_by_name(path, images, root, [], image, label, as_text=True)))
