"""The true text of each sample. A record stores the label 007 as the number 7, so such labels are read again."""

from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_LIST_BYTES
from fastbin._base.text import read_text
from fastbin._score.inputs import stem_of
from fastbin._score.predictions import Predictions
from fastbin._sources.labels import labels_by_name
from fastbin._sources.rows import lines_of, whole_number
from fastbin._sources.sample import WHOLE
from fastbin._store.own_labels import read_own_labels

_GIVE_LABELS = "give --labels FILE, with each image's name and its text on a line, separated by a tab"


def true_texts(results: Predictions) -> list[str]:
    """In the order of the samples."""
    samples = results.samples
    origin = results.inputs.origin
    record = results.inputs.record
    given = results.options.labels
    if samples[0].tile is not None:
        raise RefusedError(f"{origin} holds tiles, and a text belongs to a whole image", "convert without tiles")
    if samples[0].region != WHOLE and not given:
        raise RefusedError(f"{origin} holds boxes, whose labels are categories", _GIVE_LABELS)
    if all(isinstance(sample.label, str) for sample in samples):
        return [str(sample.label) for sample in samples]
    if samples[0].label is None:
        raise RefusedError(f"{origin} has no label for {samples[0].name}", _GIVE_LABELS)
    if given or not record:
        return _own_texts(Path(given[0]), results)
    source = record.manifest.source
    path = source.options.get("labels") or (source.path if source.kind == "list" else "")
    if Path(path).is_file():
        images = [sample.image for sample in samples]
        image, label = map(source.options.get, ("image_column", "label_column"))
        texts = list(map(str, labels_by_name(path, images, source.images, [], image, label, as_text=True)))
        if list(map(whole_number, texts)) == [sample.label for sample in samples]:
            return texts
    gone = f", and {path} no longer holds them" if path else ""
    raise RefusedError(f"{origin} records its labels as numbers, which have no leading zeros{gone}", _GIVE_LABELS)


def _own_texts(path: Path, results: Predictions) -> list[str]:
    """From a label file as `convert` writes one, with a line for each tensor file."""
    own = read_own_labels(path)
    if not own or not own[0][0] or results.batch_size > 1:
        raise RefusedError(f"{path} does not give each image a text", _GIVE_LABELS)
    lines = zip(own, lines_of(read_text(path, MAX_LIST_BYTES)), strict=True)
    texts = {stem_of(name): line.partition(name)[2][1:].strip() for (name, _), (_, line) in lines}
    return [texts[stem_of(batch.name)] for batch in results.batches]
