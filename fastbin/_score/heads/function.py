"""`--postprocess`: finished detections from the user's function."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastbin._score.heads.boxes import Boxes
from fastbin._score.heads.head import Detections
from fastbin._score.postprocess import Postprocessor
from fastbin._sources.sample import Sample
from fastbin._store.tensors import TensorFile

_WANTED = "boxes (Nx4 corners), labels and scores as a tuple or a dict, or Nx6 rows of x1, y1, x2, y2, score, label"
_REMEMBERED_BATCHES = 64


class FunctionHead(Boxes):
    default_min_score = -np.inf

    def prepare(self) -> None:
        assert callable(self.metric.postprocess)
        self.outputs = self.available_outputs()
        self._postprocessor = Postprocessor(self.metric.postprocess, self.results)
        # The first answers also settle the units and the numbering.
        self._answers: dict[str, list[Detections]] = {}
        self.settle_units()
        self.require_one_reading()

    def units_of_fractions(self) -> str:
        return self.frames.units_of_fractions()

    def read(self, batch: TensorFile) -> Iterator[Detections]:
        answers = self._answers.get(batch.name) or self._postprocessor.of(batch, _detections, _WANTED)
        if len(self._answers) < _REMEMBERED_BATCHES:
            self._answers[batch.name] = answers
        return iter(answers)


def _detections(answer: Any, _: Sample) -> Detections:
    if isinstance(answer, Mapping):
        if missing := {"boxes", "labels", "scores"} - answer.keys():
            raise ValueError(f"it lacks {min(missing)!r}")
        answer = answer["boxes"], answer["labels"], answer["scores"]
    if isinstance(answer, tuple) and len(answer) == 3:
        boxes, labels, scores = (np.asarray(part, np.float64) for part in answer)
    else:
        rows = np.asarray(answer, np.float64)
        if rows.shape != (0,) and rows.shape[1:] != (6,):
            raise ValueError("it returned nothing" if answer is None else f"its shape is {rows.shape}")
        rows = rows.reshape(-1, 6)
        boxes, labels, scores = rows[:, :4], rows[:, 5], rows[:, 4]
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or not labels.shape == scores.shape == boxes.shape[:1]:
        raise ValueError(f"its shapes are {boxes.shape}, {labels.shape} and {scores.shape}")
    if not all(np.isfinite(part).all() for part in (boxes, labels, scores)):
        raise ValueError("it holds NaN or infinity")
    if (labels != np.round(labels)).any():
        raise ValueError("its labels are not whole numbers")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("a box ends before it begins")
    return Detections(boxes, labels.astype(np.int64), scores)
