"""Where two result folders differ, output by output and image by image."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._options.score import CompareOptions
from fastbin._score.inputs import Inputs
from fastbin._score.metrics import MetricTable, top_k
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._sources.sample import Sample
from fastbin._store.result_arrays import PROBED_FILES, guess_dtype
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile

_PIECE = 1 << 18
MEASURES = np.dtype(
    [(name, "f8") for name in ("cosine", "difference", "relative")]
    + [(name, "i8") for name in ("non_finite_a", "non_finite_b", "non_finite_unequal", "top1_a", "top1_b")]
)


class Comparison:
    """Measures every image on construction. `tables` has a row of MEASURES per image for each pair of outputs."""

    def __init__(self, folders: Sequence[ResultFolder], inputs: Inputs, options: CompareOptions) -> None:
        self.a, self.b = _with_same_batches(folders, inputs, options)
        self._labels_given = options.labels is not None
        self.pairs = [_typed(*pair, (options.dtype_a, options.dtype_b)) for pair in _paired_outputs(self.a, self.b)]
        self.tables = [np.zeros(self.a.images, MEASURES) for _ in self.pairs]
        self._places: list[tuple[TensorFile, Sample]] = []
        for batch, measured in self.a.map(self._measure):
            for table, rows in zip(self.tables, measured, strict=True):
                table[len(self._places) : len(self._places) + len(rows)] = rows
            self._places += [(batch, sample) for sample in batch.samples]

    def _measure(self, batch: TensorFile) -> list[list[tuple]]:
        measured = []
        for ours, theirs in self.pairs:
            a = ours.rows(batch, same_size=False, finite=False)
            b = theirs.rows(batch, same_size=False, finite=False)
            if a.size != b.size:
                raise FastbinError(
                    f"{ours.path(batch)} has {a.size:,} {ours.dtype} values and {theirs.path(batch)} has {b.size:,} "
                    f"{theirs.dtype}",
                    "run the model on that input again, or give --dtype-a and --dtype-b",
                )
            measured.append([_measures(x.reshape(-1), y.reshape(-1)) for x, y in zip(a, b, strict=True)])
        return measured

    def report(self, worst: int, label_offset: int | None) -> MetricTable:
        outputs = [self._summary(*pair, table, worst) for pair, table in zip(self.pairs, self.tables, strict=True)]
        return self.a.report(outputs=outputs, accuracy=self._accuracy(label_offset))

    def _named(self, ours: ModelOutput, theirs: ModelOutput, index: int) -> MetricTable:
        batch, sample = self._places[index]
        files = ours.path(batch).name, theirs.path(batch).name
        return {"image": sample.name, "file_a": files[0], "file_b": files[1]}

    def _summary(self, ours: ModelOutput, theirs: ModelOutput, table: np.ndarray, worst: int) -> MetricTable:
        differing = np.count_nonzero((table["difference"] > 0) | (table["non_finite_unequal"] > 0))
        order = np.lexsort((-table["difference"], table["cosine"], -table["non_finite_unequal"]))
        return {
            "output": ours.number,
            "dtype_a": ours.dtype,
            "dtype_b": theirs.dtype,
            "min_cosine": float(table["cosine"].min()),
            "mean_cosine": float(table["cosine"].mean()),
            "max_difference": float(table["difference"].max()),
            "max_relative_difference": float(table["relative"].max()),
            **{key: int(table[key].sum()) for key in ("non_finite_a", "non_finite_b", "non_finite_unequal")},
            "top1_changed": int(np.count_nonzero(table["top1_a"] != table["top1_b"])),
            "differing": int(differing),
            "worst": [
                self._named(ours, theirs, index)
                | {"cosine": float(table["cosine"][index]), "max_difference": float(table["difference"][index])}
                | {"non_finite_unequal": int(table["non_finite_unequal"][index])}
                for index in order[: min(worst, differing)]
            ],
        }

    def _accuracy(self, label_offset: int | None) -> MetricTable | None:
        """A record's labels may have nothing to do with these outputs, so only labels that were given must fit."""
        if not self._labels_given and self.a.samples[0].label is None:
            return None
        try:
            labels = top_k.class_labels(self.a)
            number = top_k.scores_output(self.a, labels).number if len(self.pairs) > 1 else self.pairs[0][0].number
            place = [ours.number for ours, _ in self.pairs].index(number)
            offset = top_k.checked_offset(self.pairs[place][0], labels, label_offset)
        except FastbinError as error:
            if self._labels_given:
                raise
            logging.getLogger("fastbin").info("no accuracies: %s", error)
            return None
        a, b = (self.tables[place][key] - offset for key in ("top1_a", "top1_b"))
        flipped = [
            self._named(*self.pairs[place], index)
            | {"label": int(labels[index]), "a": int(a[index]), "b": int(b[index])}
            for index in np.flatnonzero((a == labels) != (b == labels)).tolist()
        ]
        shares = {"top1_a": float(np.mean(a == labels)), "top1_b": float(np.mean(b == labels))}
        return {"output": number, **shares, "flipped": flipped}


def _with_same_batches(folders: Sequence[ResultFolder], inputs: Inputs, options: CompareOptions) -> list[Predictions]:
    # Inputs that neither run has are no difference between the two.
    both = [Predictions(folder, inputs, replace(options, partial=True)) for folder in folders]
    common = set()
    for file in inputs.files:
        lacking = [each for each in both if each.stems[file.name] not in each.folder.names]
        if len(lacking) == 1 and not options.partial:
            folder = lacking[0].folder
            raise RefusedError(
                f"{folder.file(lacking[0].stems[file.name], folder.outputs[0])}, the result of "
                f"{file.samples[0].name}, is missing",
                "run the model on the rest, or use --partial to compare only what both have",
            )
        if not lacking:
            common.add(file.name)
    if not common:
        raise RefusedError(
            f"{folders[0].path} and {folders[1].path} have no result in common", "give two runs over the same inputs"
        )
    for results in both:
        results.keep(common)
    return both


def _paired_outputs(a: Predictions, b: Predictions) -> list[tuple[ModelOutput, ModelOutput]]:
    """By position, as some tools count outputs from 1."""
    ours = a.folder.outputs
    theirs = b.folder.outputs
    asked = a.options.output
    pairs = list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else []
    if asked is not None:
        pairs = [pair for pair in pairs if pair[0] == asked] or [(asked, asked)] * (asked in ours and asked in theirs)
    if not pairs:
        raise RefusedError(
            f"{a.folder.path} has the outputs {ours} and {b.folder.path} has {theirs}",
            "choose one that both have with --output N",
        )
    return [(ModelOutput(a, one), ModelOutput(b, other)) for one, other in pairs]


def _typed(
    ours: ModelOutput, theirs: ModelOutput, given: tuple[str | None, str | None]
) -> tuple[ModelOutput, ModelOutput]:
    """Both outputs with their types. Where one is known, the sizes give the other."""
    outputs = (ours, theirs)
    dtypes = list(given)
    # By the commonest two sizes, so that one odd file is blamed and does not decide.
    batches = ours.results.batches[:PROBED_FILES]
    all_sizes = [(ours.size(batch), theirs.size(batch)) for batch in batches]
    sizes = statistics.mode([pair for pair in all_sizes if all(pair)] or all_sizes)
    usual = batches[all_sizes.index(sizes)]
    for side, output in enumerate(outputs):
        dtypes[side] = dtypes[side] if output.raw else output.dtype
    if not any(dtypes):
        larger = int(sizes[1] > sizes[0])
        halved = sizes[larger] == 2 * sizes[1 - larger] > 0
        if halved and not _holds_integers(outputs[larger]):
            dtypes[larger] = "float32"
        else:
            dtypes[larger] = guess_dtype(outputs[larger].paths(), "--dtype-a")
    for side in (0, 1):
        if not dtypes[side]:
            known = np.dtype(dtypes[1 - side])
            count = ModelOutput(outputs[1 - side].results, outputs[1 - side].number, known.name).read(usual).size
            width = sizes[side] / count if count else known.itemsize
            kind = "int" if width != 2 and _holds_integers(outputs[side]) else "float"
            dtypes[side] = f"{kind}{8 * int(width)}" if width in (2, 4, 8) else known.name
    return ModelOutput(ours.results, ours.number, dtypes[0]), ModelOutput(theirs.results, theirs.number, dtypes[1])


def _holds_integers(output: ModelOutput) -> bool:
    try:
        return guess_dtype(output.paths()).startswith("int")
    except RefusedError:  # It was in doubt between two kinds of float.
        return False


def _measures(a: np.ndarray, b: np.ndarray) -> tuple:
    """One row of MEASURES. Places where either value is not finite are counted, and left out of the rest."""
    product = length_a = length_b = difference = relative = 0.0
    non_finite = np.zeros(3, np.int64)
    for start in range(0, len(a), _PIECE):
        with np.errstate(invalid="ignore"):
            x = a[start : start + _PIECE].astype(np.float64)
            y = b[start : start + _PIECE].astype(np.float64)
        good_x = np.isfinite(x)
        good_y = np.isfinite(y)
        if not (good := good_x & good_y).all():
            non_finite += [np.count_nonzero(where) for where in (~good_x, ~good_y, ~good & (x != y))]
            x = x[good]
            y = y[good]
        product = product + float(x @ y)
        length_a = length_a + float(x @ x)
        length_b = length_b + float(y @ y)
        gaps = np.abs(x - y)
        difference = max(difference, gaps.max(initial=0))
        relative = max(relative, (gaps / np.where(x, np.abs(x), np.inf)).max(initial=0))
    lengths = np.sqrt(length_a) * np.sqrt(length_b)
    cosine = 1.0 if not difference else min(max(product / lengths, -1.0), 1.0) if lengths else 0.0
    return cosine, difference, relative, *non_finite, *((a.argmax(), b.argmax()) if len(a) else (0, 0))
