"""mmdet's instance masks: boxes with scores, labels, and each box's mask probabilities for one class or for all."""

from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._score.heads.boxes import Boxes
from fastbin._score.heads.frames import ImageFrame
from fastbin._score.heads.head import Detections, refuse_zeros, shaped
from fastbin._score.heads.layouts import layout_of
from fastbin._score.heads.masks import encoded, sampled
from fastbin._store.tensors import TensorFile

_SIDE = 28


class MmdetMasks(Boxes):
    numberings = ("0", "sorted-0", "coco")
    needs_record = True
    extra = "mask"
    has_mask_areas = True

    def prepare(self) -> None:
        self.outputs = self.first_outputs("boxes with scores", "labels", "masks")
        self._layout = layout_of(self.outputs[:2], ["bbbbs l"])
        self.settle_units()
        self.require_one_reading()
        for batch in self.results.batches:
            if count := len(next(self.read(batch)).scores):
                if (planes := self._masks(batch, count).shape[2]) > 1:
                    self.found_classes(planes)
                break

    def _masks(self, batch: TensorFile, count: int) -> np.ndarray:
        """Images x boxes x classes x height x width."""
        output = self.outputs[2]
        rows = output.rows(batch, same_size=False)
        height, width = rows.shape[-2:] if rows.ndim > 2 else (_SIDE, _SIDE)
        return shaped(output, batch, rows, count, -1, height, width)

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        every = list(self.read(batch))
        all_masks = self._masks(batch, len(every[0].scores))
        for slot, (frame, found, masks) in enumerate(zip(self.frames.of(batch), every, all_masks, strict=True)):
            refuse_zeros(self.outputs[2], batch, slot, masks, found.scores)
            passing = found.scores > self.min_score
            found = found.where(passing)
            boxes = self.in_image(batch, found.boxes, frame)
            found = found._replace(boxes=frame.clip(boxes))
            if self.with_masks:
                own = self._own_planes(batch, masks, np.flatnonzero(passing), found.labels)
                own = own if frame.geometry.scale_x > 0 else own[..., ::-1]
                windows = (_pasted(*each, frame) for each in zip(own, boxes, strict=True))
                found = found._replace(masks=encoded(windows, frame))
            yield found

    def _own_planes(self, batch: TensorFile, masks: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        planes = labels * (masks.shape[1] > 1)
        if ((planes >= 0) & (planes < masks.shape[1])).all():
            own = masks[rows, planes]
            if own.min(initial=0) >= -0.01 and own.max(initial=0) <= 1.01:
                return own
        raise FastbinError(
            f"{self.outputs[2].path(batch)} does not hold probabilities from 0 to 1 for each box's class",
            "check --head, and export the model with its sigmoid",
        )


def _pasted(mask: np.ndarray, box: np.ndarray, frame: ImageFrame) -> tuple[int, int, np.ndarray]:
    """Stretched bilinearly over its box, with zeros around it, and kept from 0.5."""
    starts = []
    places = []
    for low, high, length, side in zip(box[:2], box[2:], frame[:2], mask.shape[::-1], strict=True):
        starts.append(start := int(np.clip(np.floor(low) - 1, 0, length)))
        centres = np.arange(start, min(np.ceil(high) + 1, length)) + 0.5
        shares = (centres - low) / (high - low) if high > low else np.full(len(centres), 0.5)
        places.append(shares * side + 0.5)  # Counted from the centre of the zeros that are put around the mask.
    return starts[0], starts[1], sampled(np.pad(mask, 1), *places) >= 0.5
