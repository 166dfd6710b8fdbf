"""Face verification on LFW's pairs, with the threshold chosen by ten-fold cross-validation."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text
from fastbin._options.record import option
from fastbin._options.values import (
    FILE,
    SWITCH,
)
from fastbin._score.features import read_features
from fastbin._score.inputs import stem_of
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.predictions import Predictions
from fastbin._sources.rows import lines_of, split_cells, whole_number

_FOLDS = 10
_THRESHOLDS = np.arange(0, 4, 0.01)


@dataclass(frozen=True, kw_only=True)
class Pairs(Metric):
    """face verification: ten-fold accuracy on LFW's pairs"""

    keys = ("accuracy",)
    example = "--inputs bins --pairs pairs.txt"

    pairs: PathLike = option(FILE, "LFW's pairs.txt", required=True)
    normalize: bool = option(SWITCH, "scale each feature to length 1 first", default=False)

    def measure(self, *results: Predictions) -> MetricTable:
        return _verify_pairs(results[0], self.pairs, self.normalize)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        yield "  folds: " + " ".join(f"{fold:.4f}" for fold in table["folds"])
        yield f"{table['pairs']:,} pairs, {read_from(table)}"


def _verify_pairs(results: Predictions, pairs: PathLike, normalize: bool) -> MetricTable:
    listed = _read_pairs(Path(pairs))
    places = {stem_of(sample.name): place for place, sample in enumerate(results.samples)}
    present = [(places[one], places[other], same) for one, other, same in listed if one in places and other in places]
    if len(present) < len(listed):
        absent = next(name for one, other, _ in listed for name in (one, other) if name not in places)
        if len(present) < _FOLDS:
            raise RefusedError(
                f"{pairs} names {absent}, which is not in {results.inputs.origin}, and only {len(present)} of its "
                "pairs are",
                "give --inputs with the tensors of the faces that it lists",
            )
        results.parts.append(f"{len(present):,} of the {len(listed):,} pairs in {pairs}, as {absent} is not there")
    output = results.only_output()
    features = read_features(output, normalize)
    distances = np.array([np.square(features[one] - features[other]).sum() for one, other, _ in present])
    if np.median(distances) > _THRESHOLDS[-1]:
        logging.getLogger("fastbin").warning("most distances lie above every threshold; --normalize may be needed")
    right = (distances < _THRESHOLDS[:, None]) == np.array([same for *_, same in present])
    folds = []
    thresholds = []
    in_all = right.sum(axis=1)
    for fold in np.array_split(right, _FOLDS, axis=1):
        best = (in_all - fold.sum(axis=1)).argmax()
        folds.append(float(fold[best].mean()))
        thresholds.append(round(float(_THRESHOLDS[best]), 2))
    return results.report(
        accuracy=float(np.mean(folds)), folds=folds, thresholds=thresholds, pairs=len(present), **output.describe()
    )


def _read_pairs(path: Path) -> list[tuple[str, str, bool]]:
    """Two pictures' stems, and whether they show one person."""
    found = []
    for line, text in lines_of(read_text(path)):
        if text.startswith("#") or not (cells := split_cells(text)):
            continue
        fields = [cells[0], cells[1], cells[0], cells[2]] if len(cells) == 3 else cells
        numbers = [whole_number(field) for field in fields[1::2]]
        if len(fields) == 4 and None not in numbers:
            found.append((f"{fields[0]}_{numbers[0]:04}", f"{fields[2]}_{numbers[1]:04}", len(cells) == 3))
        elif found:
            raise RefusedError(f"{path}, line {line}: it is neither NAME N N nor NAME N NAME N", "correct it")
    if len(found) < _FOLDS:
        raise RefusedError(f"{path} holds {len(found)} pairs, too few for {_FOLDS} folds", "give LFW's pairs.txt")
    return found
