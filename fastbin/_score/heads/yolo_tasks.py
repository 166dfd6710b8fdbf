"""YOLOv8's segmentation and pose, as Ultralytics' validation writes them for COCO's evaluation."""

from collections.abc import Iterator

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._score.heads.frames import ImageFrame
from fastbin._score.heads.head import Detections, are_fractions, shaped
from fastbin._score.heads.masks import encoded, sampled
from fastbin._score.heads.yolo import YoloV8
from fastbin._store.tensors import TensorFile

_PROTOTYPE_STRIDE = 4
_COEFFICIENTS = 32
# Ultralytics truncates the resized mask to bytes, so a pixel counts only if all that it is made of are set.
_WHOLLY_SET = 1 - 1e-6


class YoloV8Seg(YoloV8):
    extra = "mask"

    def prepare(self) -> None:
        self.outputs = self.first_outputs("boxes with scores and coefficients", "prototypes")
        shape = self.outputs[1].rows(self.results.batches[0], same_size=False).shape[1:]
        self.after_classes = shape[-3] if len(shape) >= 3 else _COEFFICIENTS
        super().prepare()

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        if not self.with_masks:
            yield from super().detect(batch)
            return
        output = self.outputs[1]
        rows = output.rows(batch, self._same_size, nonzero=True)
        for (frame, found, boxes, coefficients), row in zip(self.survivors(batch), rows, strict=True):
            width, height = (side // _PROTOTYPE_STRIDE for side in frame.geometry.size)
            prototypes = shaped(output, batch, row[None], self.after_classes, height, width)[0]
            windows = (_mask(prototypes, *each, frame) for each in zip(coefficients, boxes, strict=True))
            yield found._replace(masks=encoded(windows, frame))


def _mask(
    prototypes: np.ndarray, coefficients: np.ndarray, box: np.ndarray, frame: ImageFrame
) -> tuple[int, int, np.ndarray]:
    """The mask is made at the tensor's size and cut to its box, and then brought to the image's size."""
    at = frame.geometry
    left, top, right, bottom = np.ceil(box).clip(frame.unpadded[:2] * 2, frame.unpadded[2:] * 2).astype(int).tolist()
    if right <= left or bottom <= top:
        return 0, 0, np.zeros((0, 0), bool)
    across = (np.arange(left, right) + 0.5) / _PROTOTYPE_STRIDE - 0.5
    down = (np.arange(top, bottom) + 0.5) / _PROTOTYPE_STRIDE - 0.5
    x0 = int(across[0])
    y0 = int(down[0])
    plane = np.tensordot(coefficients, prototypes[:, y0 : int(down[-1]) + 2, x0 : int(across[-1]) + 2], 1)
    inside = np.pad(sampled(plane, across - x0, down - y0) > 0, 1).astype(np.float32)

    def reach(length: int, scale: float, offset: float, axis: int, start: int, end: int) -> tuple[int, np.ndarray]:
        """The first of the image's pixels that the box reaches on an axis, and the place of each in `inside`."""
        low, high = frame.unpadded[axis::2]
        places = ((np.arange(length) + 0.5) * scale + offset - 0.5).clip(low, high - 1) - start + 1
        near = np.flatnonzero((places > 0) & (places < end - start + 1))
        return int(near[0]) if len(near) else 0, places[near]

    x, across = reach(frame.width, at.scale_x, at.offset_x, 0, left, right)
    y, down = reach(frame.height, at.scale_y, at.offset_y, 1, top, bottom)
    return x, y, sampled(inside, across, down) >= _WHOLLY_SET


class YoloV8Pose(YoloV8):
    extra = "keypoints"

    def prepare(self) -> None:
        if not self.truth.keypoints:
            raise RefusedError(
                f"{self.truth.path} has no keypoints", "give a file such as person_keypoints_val2017.json"
            )
        if self.frames.of(self.results.batches[0])[0].geometry.scale_x < 0:
            raise RefusedError(
                f"the images of {self.results.inputs.origin} are flipped, which swaps left and right keypoints",
                "make the tensors without the flip",
            )
        self.after_classes = 3 * self.truth.keypoints
        super().prepare()
        # Some exports that give boxes as fractions leave the keypoints in pixels.
        points = (self._anchors(batch)[..., -self.after_classes :] for batch in self.results.batches)
        self._points_are_fractions = self.units == "fractions" and are_fractions(points)

    def detect(self, batch: TensorFile) -> Iterator[Detections]:
        for frame, found, _, values in self.survivors(batch):
            keypoints = values.reshape(len(values), self.truth.keypoints, 3)
            points = keypoints[..., :2] * (frame.geometry.size if self._points_are_fractions else 1)
            keypoints[..., :2] = frame.points_to_image(points).clip(0, (frame.width, frame.height))
            yield found._replace(keypoints=keypoints)
