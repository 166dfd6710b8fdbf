"""Classification: how often the label is among the highest scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._options.record import option
from fastbin._options.values import (
    OFFSET,
    parsed,
    positive,
)
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._store.tensors import TensorFile

_WITH_BACKGROUND = 1001
_WORST_CLASSES = 10


def _ranks(text: str) -> list[int]:
    return [positive(part) for part in text.split(",") if part]


@dataclass(frozen=True, kw_only=True)
class TopK(Metric):
    """classification: top-1, top-5 and the worst classes"""

    keys = ("top1", "top5")

    k: Sequence[int] = option(parsed(_ranks, "K[,K]"), "further ranks to report", default=(), action="extend")
    label_offset: int | None = option(OFFSET, "added to each label (default: 1 with 1,001 scores, else 0)")

    def expectable(self) -> tuple[str, ...]:
        return tuple(f"top{k}" for k in sorted({1, 5, *self.k}))

    def measure(self, *results: Predictions) -> MetricTable:
        return _top_k(results[0], sorted({1, 5, *self.k}), self.label_offset)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        line = "  class {label}: top1 {top1:.4f} of {images:,} image(s), most often taken for {taken_for}"
        yield from (line.format(**worst) for worst in table["worst_classes"])
        moved = f"labels moved by {table['label_offset']}" if table["label_offset"] else ""
        yield read_from(table, f"{table['classes']:,} classes", moved)


def _top_k(results: Predictions, ks: list[int], label_offset: int | None) -> MetricTable:
    labels = class_labels(results)
    output = scores_output(results, labels)
    offset = checked_offset(output, labels, label_offset)

    def judge(batch: TensorFile) -> list[tuple[int, int]]:
        rows = output.rows(batch).reshape(len(batch.samples), -1)
        return [
            (_rank(row, int(sample.label or 0) + offset), int(row.argmax()) - offset)
            for row, sample in zip(rows, batch.samples, strict=True)
        ]

    ranks, chosen = np.array([pair for _, pairs in results.map(judge) for pair in pairs]).T
    return results.report(
        **{f"top{k}": float(np.mean(ranks < k)) for k in ks},
        worst_classes=_worst_classes(labels, chosen),
        classes=output.width,
        label_offset=offset,
        **output.describe(),
    )


def _rank(scores: np.ndarray, label: int) -> int:
    """Of equal scores the lower class comes first, as in argmax."""
    return int(np.count_nonzero(scores[:label] >= scores[label]) + np.count_nonzero(scores[label:] > scores[label]))


def class_labels(results: Predictions) -> np.ndarray:
    samples = results.samples
    if odd := next((sample for sample in samples if not isinstance(sample.label, int)), None):
        found = "no label" if odd.label is None else f"the label {odd.label!r}, which is no class number,"
        raise RefusedError(
            f"{results.inputs.origin} has {found} for {odd.name}",
            "give --labels FILE with each image's name and "
            "class number, or --inputs with a tensor folder that has labels",
        )
    return np.array([sample.label for sample in samples])


def scores_output(results: Predictions, labels: np.ndarray) -> ModelOutput:
    """Of several outputs, the only one with room for every label."""
    if results.options.output is None and len(results.folder.outputs) > 1:
        outputs = [ModelOutput(results, number) for number in results.folder.outputs]
        fitting = [output for output in outputs if output.width > max(labels.max(), 1)]
        if len(fitting) == 1:
            return fitting[0]
    return results.only_output()


def checked_offset(output: ModelOutput, labels: np.ndarray, offset: int | None) -> int:
    """What to add to a label to get its place among the scores."""
    if offset is None:
        offset = int(output.width == _WITH_BACKGROUND and labels.max() < _WITH_BACKGROUND - 1)
    outside = (labels + offset < 0) | (labels + offset >= output.width)
    if outside.any() or output.width < 2:
        sample = output.results.samples[outside.argmax()]
        raise RefusedError(
            f"{sample.name} has the label {sample.label}, and {output.path(output.usual)} has {output.width:,} "
            f"{output.dtype} score(s) per image",
            "check --output and --dtype, or use --label-offset -1 if the labels count from 1",
        )
    return offset


def _worst_classes(labels: np.ndarray, chosen: np.ndarray) -> list[MetricTable]:
    classes, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shares = np.bincount(members, labels == chosen) / counts
    worst = []
    for index in np.lexsort((-counts, shares))[: min(_WORST_CLASSES, np.count_nonzero(shares < 1))]:
        mistakes, times = np.unique(chosen[(members == index) & (labels != chosen)], return_counts=True)
        entry = {"label": classes[index], "top1": shares[index], "images": counts[index]}
        worst.append({key: value.item() for key, value in (entry | {"taken_for": mistakes[times.argmax()]}).items()})
    return worst
