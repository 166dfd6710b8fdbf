"""Face verification on LFW's pairs, with the threshold chosen by ten-fold cross-validation."""

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text
from fastbin._options.record import option
from fastbin._options.values import FILE, SWITCH
from fastbin._score.features import POSTPROCESS_HELP, read_features
from fastbin._score.image_scores import ImageScores
from fastbin._score.inputs import stem_of
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.postprocess import FUNCTION
from fastbin._score.predictions import Predictions
from fastbin._sources.finding import name_key
from fastbin._sources.places import has_image_suffix
from fastbin._sources.rows import cells_of, lines_of, split_cells, whole_number

_FOLDS = 10
_THRESHOLDS = np.arange(0, 4, 0.01)
_VERDICTS = {"1": True, "0": False, "-1": False, "true": True, "false": False}


@dataclass(frozen=True, kw_only=True)
class Pairs(Metric):
    """face verification: ten-fold accuracy on LFW's pairs"""

    keys = ("accuracy",)
    reads_vectors = True
    example = "--inputs bins --pairs pairs.txt"

    pairs: PathLike = option(FILE, "LFW's pairs.txt, or lines of two images and 1 or 0", required=True)
    normalize: bool = option(SWITCH, "L2-normalise each feature vector first", default=False)
    postprocess: Any = option(FUNCTION, POSTPROCESS_HELP)

    def measure(self, *results: Predictions) -> MetricTable:
        return _verify_pairs(results[0], self.pairs, self.postprocess, self.normalize)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        yield "  folds: " + " ".join(f"{fold:.4f}" for fold in table["folds"])
        yield f"{table['pairs']:,} pairs, {read_from(table)}"


def _verify_pairs(results: Predictions, pairs: PathLike, postprocess: Any, normalize: bool) -> MetricTable:
    present = _present_pairs(results, Path(pairs))
    features, described = read_features(results, postprocess, normalize)
    distances = np.array([np.square(features[one] - features[other]).sum() for one, other, _ in present])
    same = np.array([same for *_, same in present])
    right = (distances < _THRESHOLDS[:, None]) == same
    lengths = np.linalg.norm(features, axis=1)
    if not normalize and np.abs(lengths - 1).max() > 0.02 and _misses_thresholds(distances, same, right):
        raise RefusedError(
            f"the features in {results.folder.path} have lengths near {np.median(lengths):.3g}, and the thresholds "
            "from 0 to 4 are for features of length 1",
            "add --normalize",
        )
    folds = []
    thresholds = []
    verdicts = []
    in_all = right.sum(axis=1)
    for fold in np.array_split(right, _FOLDS, axis=1):
        best = (in_all - fold.sum(axis=1)).argmax()
        folds.append(float(fold[best].mean()))
        verdicts.append(fold[best])
        thresholds.append(round(float(_THRESHOLDS[best]), 2))
    samples = results.samples

    def describe(at: int) -> str:
        person = "the same person" if same[at] else "another person"
        return f"distance {distances[at]:.3f} to {samples[present[at][1]].name}, which shows {person}"

    results.image_scores = ImageScores([samples[one] for one, _, _ in present], np.concatenate(verdicts), describe)
    return results.report(
        accuracy=float(np.mean(folds)), folds=folds, thresholds=thresholds, pairs=len(present), **described
    )


def _misses_thresholds(distances: np.ndarray, same: np.ndarray, right: np.ndarray) -> bool:
    """Whether a threshold beyond the steps, or between two, would do better than any of them."""
    order = np.argsort(distances)
    gains = np.cumsum(np.where(same[order], 1, -1))[np.append(np.diff(distances[order]) > 0, True)]
    best = (np.count_nonzero(~same) + max(gains.max(), 0)) / len(same)
    return bool(best > right.mean(axis=1).max() + 0.002 or distances.min() > _THRESHOLDS[-1])


def _present_pairs(results: Predictions, path: Path) -> list[tuple[int, int, bool]]:
    """Each pair's two places among the samples."""
    place_of = _finder([sample.name for sample in results.samples], path)
    listed = _read_pairs(path)
    present = []
    absent = ""
    for one, other, same in listed:
        first = place_of(one)
        second = place_of(other)
        if first is None or second is None:
            absent = absent or (one if first is None else other)
        else:
            present.append((first, second, same))
    if absent:
        cause = f"{path} names {absent}, which is not in {results.inputs.origin}"
        if len(present) < _FOLDS:
            raise RefusedError(
                f"{cause}, and only {len(present)} of its pairs are",
                "give --inputs with the tensors of the faces that it lists",
            )
        if not (results.parts or results.options.partial):
            raise RefusedError(
                f"{cause} ({len(listed) - len(present):,} such pair(s))",
                "correct the name, save the file as UTF-8 if it is garbled, or add --partial to skip those pairs",
            )
        results.parts.append(f"{len(present):,} of the {len(listed):,} pairs in {path}, as {absent} is not there")
    return present


def _finder(names: list[str], path: Path) -> Callable[[str], int | None]:
    """By an image's stem, and by its folder too where several have that stem."""

    def folder_of(name: str) -> str:
        return name_key(["", *name.replace("\\", "/").split("/")][-2])

    places = collections.defaultdict(list)
    for place, name in enumerate(names):
        for folder in (None, folder_of(name)):
            places[name_key(stem_of(name)), folder].append(place)

    def place_of(entry: str) -> int | None:
        stem = name_key(stem_of(entry))
        found = places.get((stem, folder_of(entry))) or places.get((stem, None), [])
        if len(found) > 1 and len({names[place] for place in found}) > 1:
            if folder_of(entry) and (stem, folder_of(entry)) not in places:
                return None
            raise RefusedError(f"{path}: {entry} may be {names[found[0]]} or {names[found[1]]}", "add its folder")
        return found[0] if found else None

    return place_of


def _read_pairs(path: Path) -> list[tuple[str, str, bool]]:
    """Two pictures, and whether they show one person."""
    found = []
    for line, text in lines_of(read_text(path)):
        if text.startswith("#") or not split_cells(text):
            continue
        # Names may hold spaces if something else separates them.
        rows = [list(filter(None, cells_of(text, separator))) for separator in "\t,; " if separator in text]
        if pair := next(filter(None, map(_pair_in, [split_cells(text), *rows])), None):
            found.append(pair)
        elif found or any(map(has_image_suffix, split_cells(text))):
            raise RefusedError(
                f"{path}, line {line}: it is not NAME N N, NAME N NAME N, or two images and 1 or 0", "correct it"
            )
    if len(found) < _FOLDS:
        raise RefusedError(f"{path} holds {len(found)} pairs, too few for {_FOLDS} folds", "give LFW's pairs.txt")
    return found


def _pair_in(cells: list[str]) -> tuple[str, str, bool] | None:
    if len(cells) > 3 and sum(map(has_image_suffix, cells)) == 2:  # A further column counts if it may be the verdict.
        cells = [cell for cell in cells if has_image_suffix(cell) or cell.lower() in _VERDICTS]
    numbers = list(map(whole_number, cells))
    if len(cells) == 3:
        for at in (2, 0):
            images = cells[:at] + cells[at + 1 :]
            verdict = _VERDICTS.get(cells[at].lower() if numbers[at] is None else str(numbers[at]))
            if verdict is not None and all(whole_number(image) is None for image in images):
                return images[0], images[1], verdict
        return _pair_in([*cells[:2], cells[0], cells[2]]) if None not in numbers[1:] else None
    if len(cells) == 4 and None not in numbers[1::2] and not has_image_suffix(cells[0]):
        one, other = (f"{cells[at]}_{numbers[at + 1]:04}" for at in (0, 2))
        return one, other, cells[0] == cells[2]
    return None
