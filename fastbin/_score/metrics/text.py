"""Text recognition: how many images are read exactly, and how near the others come."""

import heapq
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._options.record import ValueKind, option
from fastbin._options.values import SWITCH, TEXT, choice
from fastbin._score import ctc
from fastbin._score.image_scores import ImageScores
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.postprocess import FUNCTION, Postprocessor
from fastbin._score.predictions import ModelOutput, Predictions
from fastbin._score.transcripts import true_texts
from fastbin._sources.sample import Sample
from fastbin._store.tensors import TensorFile

_WORST_IMAGES = 10
_ALPHABET = ValueKind(
    lambda key, value: TEXT.check(key, os.fspath(value) if isinstance(value, os.PathLike) else value),
    metavar="FILE|CHARACTERS",
)


@dataclass(frozen=True, kw_only=True)
class Text(Metric):
    """text recognition by greedy CTC: exact matches and edit similarity"""

    keys = ("accuracy", "edit_similarity")
    example = "--inputs bins --alphabet alphabet.txt"
    text_labels = True

    alphabet: str | None = option(_ALPHABET, "the model's characters in order, without the blank")
    blank: str | None = option(choice("first", "last"), "the blank's class, if the results do not show it")
    layout: str | None = option(
        choice("tc", "ct"), "whether one image's scores have the time steps or the classes first"
    )
    ignore_case: bool = option(SWITCH, "compare in lower case", default=False)
    drop_unknown: bool = option(SWITCH, "remove characters outside the alphabet from the labels", default=False)
    postprocess: Any = option(FUNCTION, "a function from a sample's outputs and the sample to its text")

    def measure(self, *all_results: Predictions) -> MetricTable:
        (results,) = all_results
        if not self.alphabet and (self.drop_unknown or not self.postprocess):
            raise RefusedError(
                "the model's characters are not known", "give them with --alphabet, or decode with --postprocess"
            )
        alphabet = ctc.read_alphabet(self.alphabet) if self.alphabet else []
        labels = self._labels(results, alphabet)
        if self.postprocess:
            for number in results.folder.outputs:
                _check_batch_axis(ModelOutput(results, number))
            function = Postprocessor(self.postprocess, results)
            answers = results.map(lambda batch: function.of(batch, _text, "a str"))
            texts = [text for _, batch in answers for text in batch]
            details: MetricTable = {}
        else:
            texts, details = self._decode(results, alphabet, labels)
        texts = list(map(self._cased, texts))
        similarities = [1 - edit_distance(*pair) / max(*map(len, pair), 1) for pair in zip(texts, labels, strict=True)]
        wrong = (index for index, similarity in enumerate(similarities) if similarity < 1)
        samples = results.samples
        worst = [
            {"image": samples[at].name, "label": labels[at], "text": texts[at], "edit_similarity": similarities[at]}
            for at in heapq.nsmallest(_WORST_IMAGES, wrong, key=similarities.__getitem__)
        ]
        answer = "{!r}; the label is {!r}".format
        exact = np.equal(similarities, 1)
        results.image_scores = ImageScores(samples, exact, lambda at: answer(texts[at], labels[at]))
        return results.report(
            accuracy=similarities.count(1) / len(similarities),
            edit_similarity=float(np.mean(similarities)),
            worst=worst,
            **details,
        )

    def _cased(self, text: str) -> str:
        return text.lower() if self.ignore_case else text

    def _labels(self, results: Predictions, alphabet: list[str]) -> list[str]:
        labels = list(map(self._cased, true_texts(results)))
        known = set(self._cased("".join(alphabet)))
        if self.drop_unknown:
            return ["".join(filter(known.__contains__, label)) for label in labels]
        for sample, label in zip(results.samples, labels, strict=True) if alphabet else ():
            if unknown := next((each for each in label if each not in known), None):
                other = "--ignore-case" if unknown.swapcase() in known else "--drop-unknown to remove such characters"
                raise RefusedError(
                    f"the label {label!r} of {sample.name} holds {unknown!r}, which the alphabet lacks",
                    f"give the model's own alphabet, or add {other}",
                )
        return labels

    def _decode(self, results: Predictions, alphabet: list[str], labels: list[str]) -> tuple[list[str], MetricTable]:
        classes = len(alphabet) + 1
        output = results.only_output(largest=True)
        output = output.narrowed(lambda dtype, count: ctc.holds_class_numbers(np.dtype(dtype)) or count % classes == 0)
        are_scores = not ctc.holds_class_numbers(np.dtype(output.dtype))
        _check_batch_axis(output)
        if output.batch_axis:
            output = output.with_shape(
                ((classes, -1) if self.layout == "ct" else (-1, classes)) if are_scores else (-1,)
            )

        def read(batch: TensorFile) -> list[ctc.BestPath]:
            rows = output.rows(batch, same_size=False, nonzero=are_scores)
            return [ctc.best_path(row, classes, self.layout, output.path(batch)) for row in rows]

        paths = [path for _, batch in results.map(read) for path in batch]
        ctc.check_layout(paths, results.folder.path)
        blank = self.blank or ctc.proven_blank(paths, list(map(self._cased, alphabet)), labels)
        return [path.text(alphabet, blank) for path in paths], {"blank": blank, **output.describe()}

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        yield from ("  {image}: {label!r} is read as {text!r}".format(**each) for each in table["worst"])
        yield read_from(table, f"blank {table['blank']}" if "blank" in table else "")


def _check_batch_axis(output: ModelOutput) -> None:
    """Recognisers put the batch before the steps or after them, and both are common."""
    if output.batch_axis_unknown:
        slots = output.usual.slots
        raise RefusedError(
            f"it is unclear whether {output.path(output.usual)} has its {slots} images or its time steps first",
            "give --batch-axis 0 for N x T x C, --batch-axis 1 for CRNN's T x N x C, or the model with --onnx",
        )


def _text(answer: Any, _: Sample) -> str:
    if not isinstance(answer, str):
        raise TypeError(f"it is of type {type(answer).__name__}")
    return str(answer)


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """The fewest insertions, deletions and replacements that lead from one to the other."""
    if first == second:
        return 0
    above = list(range(len(second) + 1))
    for start, ours in enumerate(first, 1):
        row = [start]
        for at, theirs in enumerate(second):
            row.append(min(above[at] + (ours != theirs), above[at + 1] + 1, row[at] + 1))
        above = row
    return above[-1]
