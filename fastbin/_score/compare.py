"""Where two result folders differ, output by output and image by image."""

import logging

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.score import CompareOptions
from fastbin._score.class_labels import class_labels, is_vector, label_offset_for, scores_output
from fastbin._score.metrics import MetricTable
from fastbin._score.metrics.top_k import TopK
from fastbin._score.other_readings import require_one_reading
from fastbin._score.output_pairs import OutputPair, paired_outputs
from fastbin._score.predictions import Predictions
from fastbin._score.provenance import origin_of, recipe_differences, tensors_of
from fastbin._sources.sample import Sample
from fastbin._store.tensors import TensorFile

_PIECE = 1 << 18
_MOST_CLASSES = 1 << 15  # ImageNet-21k's fit.
_JUMP = 3  # Times the largest error before it.
_NEGLIGIBLE = 30  # Times smaller than the largest error of all.
_COUNTS = ("non_finite_a", "non_finite_b", "non_finite_unequal", "non_finite_one_side")
MEASURES = np.dtype(
    [(name, "f8") for name in ("cosine", "difference", "relative", "error", "centred")]
    + [(name, "i8") for name in (*_COUNTS, "top1_a", "top1_b", "values")]
)


class Comparison:
    """Raises its refusals when it is made. After `measure`, `tables` has a row of MEASURES per image for each pair."""

    def __init__(self, a: Predictions, b: Predictions, options: CompareOptions) -> None:
        self.a = a
        self.b = b
        self._options = options
        self.pairs, self._unpaired = paired_outputs(self.a, self.b, options)
        self.tables = [np.zeros(self.a.images, MEASURES) for _ in self.pairs]
        self._places: list[tuple[TensorFile, Sample]] = []

    def measure(self, with_accuracy: bool = True) -> MetricTable:
        for batch, measured in self.a.map(self._measure):
            for table, rows in zip(self.tables, measured, strict=True):
                table[len(self._places) : len(self._places) + len(rows)] = rows
            self._places += [(batch, sample) for sample in batch.samples]
        accuracy = self._accuracy() if with_accuracy else None
        outputs = [self._summary(pair, table, accuracy) for pair, table in zip(self.pairs, self.tables, strict=True)]
        tensors = [tensors_of(side) for side in (self.a, self.b)]
        origins = [origin_of(side) for side in (self.a, self.b)]
        return self.a.report(
            outputs=outputs,
            unpaired=self._unpaired,
            first_jump=_first_jump(outputs),
            accuracy=accuracy,
            **{key: {"a": origins[0][key], "b": origins[1][key]} for key in origins[0]},
            recipe_differences=recipe_differences(tensors[0], tensors[1]) if tensors[0] and tensors[1] else [],
        )

    def _measure(self, batch: TensorFile) -> list[list[tuple]]:
        return [list(map(_measures, *pair.rows(batch))) for pair in self.pairs]

    def _named(self, pair: OutputPair, index: int) -> MetricTable:
        batch, sample = self._places[index]
        return {"image": sample.name, "file_a": pair.a.path(batch).name, "file_b": pair.b.path(batch).name}

    def _summary(self, pair: OutputPair, table: np.ndarray, accuracy: MetricTable | None) -> MetricTable:
        differing = np.count_nonzero((table["difference"] > 0) | (table["non_finite_unequal"] > 0))
        order = np.lexsort((-table["difference"], table["cosine"], -table["non_finite_unequal"]))
        scores = accuracy["output"] == pair.a.number if accuracy else self._may_be_scores(pair, table)
        return {
            "output": pair.a.number,
            "name": pair.name,
            "dtype_a": pair.a.dtype,
            "dtype_b": pair.b.dtype,
            "min_cosine": float(table["cosine"].min()),
            "min_centred_cosine": float(table["centred"].min()) if pair.unscaled else None,
            "mean_cosine": float(table["cosine"].mean()),
            "error": float(table["error"].mean()),
            "max_difference": float(table["difference"].max()),
            "max_relative_difference": float(table["relative"].max()),
            **{key: int(table[key].sum()) for key in _COUNTS},
            "top1_changed": int(np.count_nonzero(table["top1_a"] != table["top1_b"])) if scores else None,
            "differing": int(differing),
            "worst": [
                self._named(pair, index)
                | {"cosine": float(table["cosine"][index]), "max_difference": float(table["difference"][index])}
                | {"non_finite_unequal": int(table["non_finite_unequal"][index])}
                for index in order[: min(self._options.worst, differing)]
            ],
        }

    def _may_be_scores(self, pair: OutputPair, table: np.ndarray) -> bool:
        """Without labels: the only output, or the graph's last, if it is one short vector for each image."""
        last = pair is self.pairs[-1] and (len(self.pairs) == 1 or pair.name is not None)
        numbers = pair.a.dtype in ("int32", "int64", "bool")
        return last and not numbers and table["values"][0] > 1 and self._is_vector(pair, table)

    def _is_vector(self, pair: OutputPair, table: np.ndarray) -> bool:
        widths = table["values"]
        return 0 < widths.min() == widths.max() <= _MOST_CLASSES and is_vector(pair.a) and is_vector(pair.b)

    def _accuracy(self) -> MetricTable | None:
        """A record's labels may have nothing to do with these outputs, so only labels that were given must fit."""
        options = self._options
        asked = options.labels is not None or options.classes is not None or options.label_offset is not None
        if not asked and self.a.samples[0].label is None:
            return None
        try:
            labels = class_labels(self.a)
            place = self._scores_place(labels)
            table = self.tables[place]
            width = int(table["values"][0])
            offset = label_offset_for(
                self.a, labels, table["top1_a"], width if width > 1 else None, options.label_offset
            )
        except FastbinError as error:
            if asked:
                raise
            logging.getLogger("fastbin").info("no accuracies: %s", error)
            return None
        a, b = (table[key] - offset for key in ("top1_a", "top1_b"))
        flipped = [
            self._named(self.pairs[place], index)
            | {"label": int(labels[index]), "a": int(a[index]), "b": int(b[index])}
            for index in np.flatnonzero((a == labels) != (b == labels)).tolist()
        ]
        shares = {"top1_a": float(np.mean(a == labels)), "top1_b": float(np.mean(b == labels))}
        pair = self.pairs[place]
        for output, share in zip((pair.a, pair.b), shares.values(), strict=True):
            if not output.batch_axis:  # Else the other side has shown it.
                require_one_reading(TopK(label_offset=offset), [output.results], output.number, share)
        return {"output": pair.a.number, **shares, "flipped": flipped}

    def _scores_place(self, labels: np.ndarray) -> int:
        numbers = [pair.a.number for pair in self.pairs]
        record = self.a.folder.record
        layers = record is not None and record.runner.get("list of outputs") == "all"  # They end in the model's own.
        number = numbers[-1] if len(numbers) == 1 or layers else scores_output(self.a, labels).number
        if number in numbers:
            place = numbers.index(number)
            table = self.tables[place]
            if self._is_vector(self.pairs[place], table) and table["top1_a"].min() >= 0:
                return place
        raise RefusedError(f"output {number} of {self.a.folder.path} is not class scores", "check --output")


def notable_outputs(report: MetricTable) -> list[int]:
    """The places of those to show among many: the first jump, the largest error, and the last."""
    outputs = report["outputs"]
    numbers = [output["output"] for output in outputs]
    jump = [numbers.index(report["first_jump"]["output"])] if report["first_jump"] else []
    return sorted({*jump, int(np.argmax([output["error"] for output in outputs])), len(outputs) - 1})


def _first_jump(outputs: list[MetricTable]) -> MetricTable | None:
    """The first output whose error matters and is far above all before it. The very first needs no later one."""
    errors = np.array([output["error"] for output in outputs])
    if len(outputs) < 2 or not errors.any() or not outputs[0]["name"]:
        return None
    before = np.append(0, np.maximum.accumulate(errors)[:-1])
    jumps = np.flatnonzero((errors >= _JUMP * before) & (errors >= errors.max() / _NEGLIGIBLE)).tolist()
    at = next((at for at in jumps if at), jumps[0] if jumps else None)
    if at is None:
        return None
    return {key: outputs[at][key] for key in ("output", "name", "error")} | {"error_before": float(before[at])}


def _measures(a: np.ndarray, b: np.ndarray) -> tuple:
    """One row of MEASURES. Places where either value is not finite are counted, and left out of the differences."""
    product = length_a = length_b = squares = total = difference = relative = 0.0
    non_finite = np.zeros(len(_COUNTS), np.int64)
    for start in range(0, len(a), _PIECE):
        with np.errstate(invalid="ignore"):
            x = a[start : start + _PIECE].astype(np.float64)
            y = b[start : start + _PIECE].astype(np.float64)
        good_x = np.isfinite(x)
        good_y = np.isfinite(y)
        if not (good := good_x & good_y).all():
            unequal = ~good & (x != y)
            places = (~good_x, ~good_y, unequal, unequal & ~(np.isnan(x) & np.isnan(y)))
            non_finite += list(map(np.count_nonzero, places))
            x = x[good]
            y = y[good]
        gaps = np.abs(x - y)
        product += float(x @ y)
        length_a += float(x @ x)
        length_b += float(y @ y)
        squares += float(gaps @ gaps)
        total += float(x.sum() + y.sum()) if a.dtype.kind in "iu" else 0
        difference = max(difference, gaps.max(initial=0))
        relative = max(relative, (gaps / np.where(x, np.abs(x), np.inf)).max(initial=0))
    lengths = np.sqrt(length_a) * np.sqrt(length_b)
    cosine = 1.0 if not difference else min(max(product / lengths, -1.0), 1.0) if lengths else 0.0
    error = np.sqrt(squares / max(length_a, length_b)) if squares else 0.0
    if non_finite[-1]:
        cosine = 0.0
        error = 1.0
    # 2ab / (|a|² + |b|²) about the values' mean. No zero point that both sides share gives a cosine much lower.
    spread = length_a + length_b - total**2 / max(2 * len(a), 1)
    centred = 1 - squares / spread if squares and spread > 0 else 1.0
    return cosine, difference, relative, error, centred, *non_finite, _best_class(a), _best_class(b), len(a)


def _best_class(values: np.ndarray) -> int:
    """A lone whole number is the class itself. -1 if there is none."""
    if len(values) > 1:
        return int(values.argmax())
    value = float(values[0]) if len(values) else -1.0
    return int(value) if 0 <= value < 1 << 31 and value.is_integer() else -1
