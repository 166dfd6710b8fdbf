"""DETR and its successors: each query's logits, and its centred box in fractions."""

from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._score.heads.head import Detections, Head, corners, shaped
from fastbin._store.tensors import TensorFile

_PROBED_BATCHES = 8


class Detr(Head):
    needs_record = False
    box_units = ("fractions", "unpadded-fractions")

    def prepare(self) -> None:
        self.outputs = self.first_outputs("logits", "boxes")
        probed = self.results.batches[:_PROBED_BATCHES]
        logits = np.vstack([image for batch in probed for image in self._read(batch)[0]])
        # Some exports end in the activation.
        self._are_logits = logits.min() < 0 or logits.max() > 1
        counts = {"softmax": logits.shape[1] - 1, "sigmoid": logits.shape[1]}
        self._activation = self.metric.activation or self._only_activation(logits, counts)
        self.found_classes(counts[self._activation])
        self.units = self.units or self.frames.units_of_fractions()

    def _only_activation(self, logits: np.ndarray, counts: dict[str, int]) -> str:
        """A softmax has a last class for "no object", which wins most queries. Sigmoids leave most queries low."""
        best_other = logits[:, :-1].max(axis=1, initial=-np.inf)
        last = logits[:, -1]
        if logits.shape[1] == 1:
            return "sigmoid"
        if not self._are_logits:
            return "softmax" if np.allclose(logits.sum(axis=1), 1, atol=0.02) else "sigmoid"
        if np.mean((last > best_other) & (last >= 0)) > 0.5:
            return "softmax"
        if np.mean((last <= best_other) & (best_other < 0)) > 0.5:
            return "sigmoid"
        fitting = [
            name
            for name, count in counts.items()
            if (count == self.classes if self.classes else self.readings.fits(count))
        ]
        if len(fitting) != 1:
            raise RefusedError(
                f"{self.results.folder.path} has {logits.shape[1]} logits per query, and the last may be a class or "
                '"no object"',
                "give --activation softmax (DETR, YOLOS) or --activation sigmoid (Deformable DETR, DINO, RT-DETR)",
            )
        return fitting[0]

    def _read(self, batch: TensorFile) -> tuple[np.ndarray, np.ndarray]:
        logit_output, box_output = self.outputs
        boxes = shaped(box_output, batch, box_output.rows(batch, nonzero=True), -1, 4)
        logits = shaped(logit_output, batch, logit_output.rows(batch, nonzero=True), boxes.shape[1], -1)
        if boxes.min() < 0 or boxes.max() > 1:
            raise FastbinError(
                f"{box_output.path(batch)} does not hold boxes from 0 to 1 after their logits",
                "check --head, and that the model gives the logits first",
            )
        return logits, boxes

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        for frame, logits, centred in zip(self.frames.of(batch), *self._read(batch), strict=True):
            table = self._probabilities(logits)
            if self._activation == "softmax":
                queries = np.arange(len(table))
                labels = table[:, :-1].argmax(axis=1)
            else:  # One query may stand for several classes.
                best = np.argsort(-logits, axis=None, kind="stable")[: len(table)]
                queries, labels = np.divmod(best, table.shape[1])
            scores = table[queries, labels]
            boxes = frame.to_image(corners(centred[queries]), self.units)
            yield Detections(boxes, labels, scores).where(scores > self.min_score)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        if not self._are_logits:
            return logits
        if self._activation == "sigmoid":
            return np.exp(-np.logaddexp(0, -logits))
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)
