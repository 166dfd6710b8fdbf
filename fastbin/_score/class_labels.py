"""How the labels' numbers meet the places of a classifier's scores."""

import contextlib
import os

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.regions import BOX_WORDS
from fastbin._score.inputs import Inputs
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._sources.boxes import category_names
from fastbin._sources.classes import class_count
from fastbin._sources.folders import place_at, rank_problem
from fastbin._sources.source import dataset_form

WITH_BACKGROUND = 1001
_LIFT = 0.3  # Of top-1, for a numbering to be worth a word.
_WITNESSES = 3  # Images that must bear it out.


def class_labels(results: Predictions) -> np.ndarray:
    samples = results.samples
    if odd := next((sample for sample in samples if not isinstance(sample.label, int)), None):
        origin = results.inputs.origin
        if odd.label is not None:
            raise RefusedError(
                f"{origin} has the label {odd.label!r}, which is not a class number, for {odd.name}",
                "give --classes FILE with the model's classes in order",
            )
        inputs = "" if results.inputs.record else ", or --inputs with a tensor folder that has labels"
        raise RefusedError(
            f"{origin} has no label for {odd.name}",
            f"give --labels FILE with each image's name and class number{inputs}",
        )
    return np.array([sample.label for sample in samples])


def scores_output(results: Predictions, labels: np.ndarray) -> ModelOutput:
    """Of several outputs, the only one with room for every label."""
    numbers = results.folder.outputs

    def has_room(count: int) -> bool:
        return count > max(labels.max(), 1)

    if results.options.output is None and len(numbers) > 1:
        outputs = [ModelOutput(results, number) for number in numbers]
        fitting = [output for output in outputs if has_room(_most_values(output)) and is_vector(output)]
        if len(fitting) == 1:
            numbers = [fitting[0].number]
    output = ModelOutput(results, numbers[0]) if len(numbers) == 1 and results.options.output is None else None
    return (output or results.only_output()).with_shape((-1,)).narrowed(lambda _, count: count == 1 or has_room(count))


def _most_values(output: ModelOutput) -> int:
    if len(output.readings) == 1:
        return output.width if output.usual_bytes else 0
    return output.usual_bytes // output.usual.slots // min(np.dtype(each).itemsize for each in output.readings)


def is_vector(output: ModelOutput) -> bool:
    """Whether a sample's values lie along one axis, as far as that is known."""
    return sum(size != 1 for size in output.shape or ()) <= 1


def label_offset_for(
    results: Predictions, labels: np.ndarray, chosen: np.ndarray, classes: int | None, stated: int | None
) -> int:
    """What to add to a label to get its place among that many scores. `chosen` are the places of the best."""
    inputs = results.inputs
    offset = stated
    if offset is None and inputs.labels_number_folders:
        offset = _folder_offset(inputs, labels, chosen, classes)
    elif offset is None:
        if not inputs.classes and not results.options.labels:
            _require_all_categories(inputs, labels, chosen, classes)
        offset = _background_offset(inputs, labels, chosen) if classes == WITH_BACKGROUND else 0
    outside = (labels + offset < 0) | (labels + offset >= (classes or np.inf))
    if outside.any():
        sample = results.samples[outside.argmax()]
        moved = f", shifted by {offset}" if offset else ""
        has = f"has {classes:,} scores per image" if classes else "counts classes from 0"
        from_one = not offset and labels.min() > 0 and labels.max() == classes
        raise RefusedError(
            f"{sample.name} has the label {sample.label}{moved}, and {results.folder.path} {has}",
            "use --label-offset -1 if the labels count from 1"
            if from_one
            else "check --output, --label-offset and the labels, or number those with --classes FILE",
        )
    return offset


def _folder_offset(inputs: Inputs, labels: np.ndarray, chosen: np.ndarray, classes: int | None) -> int:
    """Ranks of folders are the model's classes only if every class has its folder."""
    ranks = {sample.image.partition("/")[0]: int(sample.label or 0) for sample in inputs.samples}
    if problem := rank_problem(ranks):
        raise RefusedError(f"{inputs.origin}: {problem}")
    folders = int(labels.max()) + 1
    if folders != classes:
        folders = max(folders, _folder_count(inputs))
    if folders == classes or (classes is None and chosen.max() < folders):
        return 0
    if classes == WITH_BACKGROUND == folders + 1:
        return _unless_contradicted(1, labels, chosen)
    has = f"has {classes:,} classes" if classes else f"predicts class {chosen.max()}"
    raise RefusedError(
        f"the labels of {inputs.origin} are the sorted positions of {folders:,} class folder(s), and the model {has}",
        "give --classes FILE with the model's classes in order, or --label-offset 0 if the folders are its first "
        "classes",
    )


def _require_all_categories(inputs: Inputs, labels: np.ndarray, chosen: np.ndarray, classes: int | None) -> None:
    """VOC's files have no numbers, so a box's label is a rank among the names, like a class folder's."""
    source = inputs.record.manifest.source if inputs.record else None
    if not source or source.options.get("boxes") not in BOX_WORDS:
        return
    if dataset_form(source.path) == "voc":
        count = len(category_names(source))
    elif not os.path.exists(source.path) and not source.path.lower().endswith((".json", ".yaml", ".yml")):
        count = int(labels.max()) + 1  # A folder that is gone may have been VOC's.
    else:
        return
    if count != classes and (classes or chosen.max() >= count):
        raise RefusedError(
            f"the labels of {inputs.origin} are the sorted positions of {count:,} class name(s), and the model has "
            "a different number of classes",
            "give --classes FILE with the model's classes in order, or --label-offset 0 if these are its first classes",
        )


def _folder_count(inputs: Inputs) -> int:
    """A subset may not show the last folders. 0 if nothing tells."""
    assert inputs.record
    manifest = inputs.record.manifest
    if isinstance(count := manifest.notes.get("classes"), int):
        return count
    with contextlib.suppress(FastbinError, OSError):
        folders = place_at(manifest.source.path).children("")[0]
        ranks = {folder: rank for rank, folder in enumerate(folders)}
        if all(ranks.get(sample.image.partition("/")[0]) == sample.label for sample in inputs.samples):
            return len(folders)
    return 0


def _background_offset(inputs: Inputs, labels: np.ndarray, chosen: np.ndarray) -> int:
    """ImageNet's labels are 0 to 999, unless the file that numbered them has the background too."""
    if labels.max() >= WITH_BACKGROUND - 1:
        return 0
    # A recorded file may be gone, or readable only with its classes' words. Then the results must bear out the rule.
    with contextlib.suppress(FastbinError, OSError):
        if inputs.classes and class_count(str(inputs.classes)) >= WITH_BACKGROUND:
            return 0
    return _unless_contradicted(1, labels, chosen)


def _unless_contradicted(offset: int, labels: np.ndarray, chosen: np.ndarray) -> int:
    moved = np.mean(labels + offset == chosen)
    unmoved = np.mean(labels == chosen)
    if unmoved > moved:
        raise RefusedError(
            f"with 1,001 scores, labels usually count without the background, but top1 is {moved:.4f} that way, and "
            f"{unmoved:.4f} with the labels as they are",
            "give --label-offset 1 for the first, or --label-offset 0 for the second",
        )
    return offset


def renumbered_top1(labels: np.ndarray, chosen: np.ndarray) -> float | None:
    """Top-1 with other numbers for the classes, if the labels' own give little, and those give far more.

    Any numbering can be fitted to one image of each class, so only further images count as evidence for it.
    """
    top1 = float(np.mean(labels == chosen))
    if top1 > 1 - _LIFT:
        return None
    shifted = max(int(np.count_nonzero(labels + step == chosen)) for step in (-1, 1))
    pairs, counts = np.unique(np.stack([labels, chosen]), axis=1, return_counts=True)
    numbering: dict[int, int] = {}
    taken = set()
    for at in np.argsort(-counts, kind="stable").tolist():
        label, answer = pairs[:, at].tolist()
        if label not in numbering and answer not in taken:
            numbering[label] = int(counts[at])
            taken.add(answer)
    right = sum(numbering.values())
    further = len(labels) - len(np.unique(labels))
    borne_out = right - len(numbering) >= max(_WITNESSES, (top1 + _LIFT) * further)
    # A model that always gives one answer would fit the commonest class.
    best = max(right * borne_out, shifted * (shifted >= _WITNESSES)) / len(labels) * (len(taken) > 1)
    return best if best >= max(top1 + _LIFT, 2 * top1) else None
