"""Classification: how often the label is among the highest scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.record import option
from fastbin._options.score import LABEL_OFFSET_HELP
from fastbin._options.values import OFFSET, parsed, positive
from fastbin._score.class_labels import WITH_BACKGROUND, class_labels, label_offset_for, renumbered_top1, scores_output
from fastbin._score.image_scores import ImageScores
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.postprocess import FUNCTION, Postprocessor
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._store.tensors import TensorFile

_WORST_CLASSES = 10
_RENUMBERED = (
    "top1 is {top1:.4f}, and would be {renumbered_top1:.4f} with the classes numbered in another order. The labels "
    "may not be numbered as the model's classes are; check them, --classes and --label-offset"
)
_Rows = Callable[[TensorFile], np.ndarray]


def _ranks(text: str) -> list[int]:
    return [positive(part) for part in text.split(",") if part]


@dataclass(frozen=True, kw_only=True)
class TopK(Metric):
    """classification: top-1, top-5 and the worst classes"""

    keys = ("top1", "top5")
    reads_vectors = True

    k: Sequence[int] = option(parsed(_ranks, "K[,K]"), "more ranks to report", default=(), action="extend")
    label_offset: int | None = option(OFFSET, LABEL_OFFSET_HELP)
    postprocess: Any = option(FUNCTION, "a function from a sample's outputs to its class scores")

    def expectable(self) -> tuple[str, ...]:
        return tuple(f"top{k}" for k in sorted({1, 5, *self.k}))

    def measure(self, *given: Predictions) -> MetricTable:
        (results,) = given
        labels = class_labels(results)
        if self.postprocess:
            rows_of, width = _postprocessed(Postprocessor(self.postprocess, results, nonzero=True), results.batches[0])
            described = {}
        else:
            output = scores_output(results, labels)
            rows_of, width = _read(output)
            described = output.describe()
        classes = width if width > 1 else None
        # The offset may depend on the answers, so one pass ranks the label at each place that it can have.
        offsets = (0, 1) if self.label_offset is None else (self.label_offset,)

        def judge(batch: TensorFile) -> list[list[int]]:
            pairs = zip(rows_of(batch), batch.samples, strict=True)
            return [_judged(row, [int(sample.label or 0) + each for each in offsets]) for row, sample in pairs]

        rows: list[list[int]] = []
        likely = offsets.index(1) if len(offsets) > 1 and classes == WITH_BACKGROUND else 0
        right = 0
        for _, judged in results.map(judge):
            right += sum(row[0] == labels[at] + offsets[likely] for at, row in enumerate(judged, len(rows)))
            rows += judged
            results.so_far = right / len(rows)
        chosen, tied, *ranks = np.array(rows).T
        offset = label_offset_for(results, labels, chosen, classes, self.label_offset)
        chosen = chosen - offset
        ks = sorted({1, 5, *self.k}) if classes else [1]
        answer = "class {}; the label is {}".format
        results.image_scores = ImageScores(results.samples, chosen == labels, lambda at: answer(chosen[at], labels[at]))
        return results.report(
            **{f"top{k}": float(np.mean(ranks[offsets.index(offset)] < k)) for k in ks},
            tied=int(tied.sum()),
            renumbered_top1=renumbered_top1(labels, chosen),
            worst_classes=_worst_classes(labels, chosen),
            classes=classes,
            label_offset=offset,
            **described,
        )

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        line = "  class {label}: top1 {top1:.4f} of {images:,} image(s), most often predicted as {taken_for}"
        yield from (line.format(**worst) for worst in table["worst_classes"])
        if table["renumbered_top1"]:
            yield _RENUMBERED.format(**table)
        if table["tied"]:
            yield f"{table['tied']:,} image(s) have a tied best score; the lowest of those classes counts"
        moved = f"labels shifted by {table['label_offset']}" if table["label_offset"] else ""
        yield read_from(table, f"{table['classes']:,} classes" if table["classes"] else "class numbers", moved)


def _read(output: ModelOutput) -> tuple[_Rows, int]:
    """What gives a batch's rows, and their width. A row of one value is a class number."""

    def rows_of(batch: TensorFile) -> np.ndarray:
        rows = output.rows(batch, nonzero=output.width > 1).reshape(len(batch.samples), -1)
        if output.width == 1 and not _are_class_numbers(rows):
            raise RefusedError(
                f"{output.path(batch)} has one {output.dtype} value per image, which is not a class number",
                "choose another --output, or make class scores of it with --postprocess MODULE:NAME",
            )
        return rows

    return rows_of, output.width


def _are_class_numbers(values: np.ndarray) -> bool:
    values = values.astype(np.float64)
    return bool(((values == values.round()) & (values >= 0) & (values < 1 << 31)).all())


def _postprocessed(postprocessor: Postprocessor, first: TensorFile) -> tuple[_Rows, int]:
    wanted = "a score for each class, or the class's number"

    def read(answer: Any, _: object) -> np.ndarray:
        row = np.asarray(answer, np.float64)
        if not row.size or row.squeeze().ndim > 1:
            raise ValueError(f"its shape is {row.shape}")
        if np.isnan(row).any() or (row.size == 1 and not _are_class_numbers(row)):
            raise ValueError(f"it is {answer!r:.40}")
        return row.reshape(-1)

    width = postprocessor.of(first, read, wanted)[0].size

    def rows_of(batch: TensorFile) -> np.ndarray:
        rows = postprocessor.of(batch, read, wanted)
        for row, sample in zip(rows, batch.samples, strict=True):
            if row.size != width:
                raise FastbinError(
                    f"--postprocess gave {row.size:,} scores for {sample.name}, and {width:,} for "
                    f"{first.samples[0].name}",
                    f"it must return {wanted}",
                )
        return np.array(rows)

    return rows_of, width


def _judged(scores: np.ndarray, places: list[int]) -> list[int]:
    """The best class, whether it is tied, and each place's rank. Of equal scores the lower class comes first."""
    if len(scores) == 1:
        return [int(scores[0]), 0, *(int(place != scores[0]) for place in places)]
    best = int(scores.argmax())
    ranks = [
        np.count_nonzero(scores[:at] >= scores[at]) + np.count_nonzero(scores[at:] > scores[at])
        if at != best and 0 <= at < len(scores)
        else 0
        for at in places
    ]
    return [best, int(np.count_nonzero(scores == scores[best]) > 1), *map(int, ranks)]


def _worst_classes(labels: np.ndarray, chosen: np.ndarray) -> list[MetricTable]:
    classes, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shares = np.bincount(members, labels == chosen) / counts
    worst = []
    for index in np.lexsort((-counts, shares))[: min(_WORST_CLASSES, np.count_nonzero(shares < 1))]:
        mistakes, times = np.unique(chosen[(members == index) & (labels != chosen)], return_counts=True)
        entry = {"label": classes[index], "top1": shares[index], "images": counts[index]}
        worst.append({key: value.item() for key, value in (entry | {"taken_for": mistakes[times.argmax()]}).items()})
    return worst
