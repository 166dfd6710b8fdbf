"""The forms in which models give finished detections, and which of them a result folder has."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.heads.head import Detections, of_floats, read_labels, refuse_zeros, shaped
from fastbin._score.predictions import ModelOutput
from fastbin._store.tensors import TensorFile

_PROBED_BATCHES = 64
_WORDS = {"b": "box", "s": "score", "l": "label", "i": "image", "n": "count"}
# Each output's columns, by their letters above. The forms that the manual names first come first.
_ROWS = ("bbbbsl", "ibbbbls", "lsbbbb", "ilsbbbb", "bbbbls")
_APART = [" ".join(order) for order in itertools.permutations(("bbbb", "l", "s"))]
_FORMS = {
    1: _ROWS,
    2: ("bbbbs l", "l bbbbs", "lsbbbb n", "bbbbsl n"),
    3: _APART,
    4: ("bbbb l s n", "bbbb s l n", "n bbbb s l", "n bbbb l s", *_APART),
}


class BoxLayout(NamedTuple):
    outputs: Sequence[ModelOutput]
    form: str

    @property
    def is_paddles(self) -> bool:
        return self.form.startswith("lsbbbb")

    def read(self, batch: TensorFile) -> Iterator[Detections]:
        """Each image's rows, with the boxes as the model gives them."""
        parts = dict(zip(self.form.split(), self.outputs, strict=False))
        columns = next(letters for letters in parts if "b" in letters)
        main = parts[columns]
        images = len(batch.samples)
        tables: Sequence[np.ndarray]
        if "i" in columns or ("l" in columns and "n" in parts):  # The batch's rows follow each other.
            rows = shaped(main, batch, main.read(batch).reshape(1, -1), -1, len(columns))[0]
            self._expect(batch, main, bool(np.isfinite(rows).all()))
            if "i" in columns:
                self._expect(batch, main, bool(np.isin(rows[:, 0], range(-1, main.results.batch_size)).all()))
                tables = [rows[rows[:, 0] == slot] for slot in range(images)]
            else:
                counts = parts["n"].class_numbers(batch, batch.slots)
                self._expect(batch, main, counts.min() >= 0 and counts.sum() <= len(rows))
                tables = np.split(rows, counts.cumsum())[:images]
        else:
            tables = list(shaped(main, batch, main.rows(batch, same_size=False), -1, len(columns)))
        count = len(tables[0])
        if "s" in parts:
            self._expect(batch, parts["s"], not count or np.dtype(parts["s"].dtype).kind == "f")
            scores = list(shaped(parts["s"], batch, parts["s"].rows(batch, same_size=False), count))
        else:
            scores = [table[:, columns.index("s")] for table in tables]
        if "l" in parts:
            labels = list(read_labels(parts["l"], batch, main, count))
        else:
            labels = [table[:, columns.index("l")] for table in tables]
            self._expect(batch, main, all((each == np.round(each)).all() for each in labels))
        ends = [len(table) for table in tables]
        if "n" in parts and "l" in parts:
            ends = read_labels(parts["n"], batch, main, 1)[:, 0].tolist()
            self._expect(batch, parts["n"], 0 <= min(ends) <= max(ends) <= count)
        start = columns.index("b")
        for slot, (table, label, score, end) in enumerate(zip(tables, labels, scores, ends, strict=True)):
            refuse_zeros(main, batch, slot, table, score[:end])
            boxes = table[:end, start : start + 4].astype(np.float32, copy=False)
            yield Detections(boxes, label[:end].astype(np.int64), score[:end].astype(np.float32, copy=False))

    def _expect(self, batch: TensorFile, output: ModelOutput, holds: bool) -> None:
        if not holds:
            words = "; ".join(", ".join(map(_WORDS.__getitem__, dict.fromkeys(part))) for part in self.form.split())
            raise FastbinError(
                f"{output.path(batch)} does not fit detections in the form {words}, with corner boxes",
                "check --head, or read them with --postprocess",
            )

    def count_probed(self, probabilities: bool) -> int:
        """How many detections the first files hold in this form. Raises if they cannot be in it."""
        total = 0
        inverted = 0
        for batch in self.outputs[0].results.batches[:_PROBED_BATCHES]:
            for found in self.read(batch):
                self._expect(batch, self.outputs[0], not probabilities or found.scores.max(initial=0) <= 1.01)
                boxes = found.boxes[found.scores > 0]
                total += len(boxes)
                inverted += int((boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum())
        # Clipping may turn a few boxes inside out. Many such boxes are no corners.
        self._expect(batch, self.outputs[0], inverted <= total / 10)
        return total


def layout_of(outputs: list[ModelOutput], forms: Sequence[str] = ()) -> BoxLayout:
    """The first form that the values allow: labels are whole, scores at most 1, and corners in order."""
    forms = forms or _FORMS[min(len(outputs), 4)]

    def typed(form: str) -> BoxLayout:
        pairs = zip(outputs, form.split(), strict=False)
        return BoxLayout([of_floats(output) if "s" in columns else output for output, columns in pairs], form)

    usual = typed(_APART[0] if len(outputs) > 3 else forms[0])
    empty = []
    refusals = []
    for layout in map(typed, forms):
        try:
            if layout.count_probed(probabilities=True):
                return layout
            empty.append(layout)
        except RefusedError as error:
            refusals.append(error)
        except FastbinError:
            continue
    if empty:
        return empty[0]
    if refusals:
        raise refusals[0]
    usual.count_probed(probabilities=False)  # It may have scores of another kind. If not, this says what is wrong.
    return usual
