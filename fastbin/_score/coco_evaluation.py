"""COCO's metrics, from hotcoco, which is fed a few images at a time."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._score.annotations import Annotations, CocoEntry
from fastbin._score.detection import as_coco
from fastbin._score.heads.head import Detections

_KINDS = {"box": "bbox", "mask": "segm", "keypoints": "keypoints"}
_IMAGES_PER_UPDATE = 32


class CocoEvaluation:
    """hotcoco keeps only each detection's score and matches, so boxes and masks can be let go."""

    def __init__(
        self, truth: Annotations, keys: Sequence[str], mask_areas: bool, sigmas: Sequence[float] | None
    ) -> None:
        self._truth = truth
        self._mask_areas = mask_areas
        self._waiting = list[tuple[CocoEntry, Detections]]()
        self._streams = {}
        self._ids: list[int] = []
        self._main: Any = None  # The finished evaluation of the first key.
        for key in keys:
            params = hotcoco.Params(_KINDS[key])
            if sigmas:
                params.kpt_oks_sigmas = list(sigmas)
            self._streams[key] = hotcoco.StreamingEval(truth.categories, _KINDS[key], params=params)

    def add(self, image: CocoEntry, found: Detections) -> None:
        self._ids.append(image["id"])
        self._waiting.append((image, found))
        if len(self._waiting) == _IMAGES_PER_UPDATE:
            self._update()

    def _update(self) -> None:
        images = [image for image, _ in self._waiting]
        objects = [one for image in images for one in self._truth.objects(image)]
        table = np.vstack(
            [
                np.column_stack([np.full(len(one.scores), image["id"]), one.xywh, one.scores, one.labels])
                for image, one in self._waiting
            ]
        ).astype(np.float64)
        masks: list[Any] = [mask for _, found in self._waiting for mask in found.masks or ()]
        try:
            for key, stream in self._streams.items():
                if key == "keypoints" or (key == "mask" and self._mask_areas):
                    entries = [one for image, found in self._waiting for one in as_coco(image["id"], found)]
                    for entry in entries if key == "mask" else ():
                        del entry["bbox"]  # With one, a detection's area would be its box's.
                    stream.update(images, objects, entries)
                else:
                    stream.update(images, objects, table, segmentation=masks if key == "mask" else None)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise FastbinError(
                f"{self._truth.path}: the annotations from {images[0]['file_name']} to {images[-1]['file_name']} "
                f"cannot be scored ({error})",
                "correct them",
            ) from None
        self._waiting.clear()

    def metrics(self) -> dict[str, Any]:
        if self._waiting:
            self._update()
        metrics = {}
        for key, stream in self._streams.items():
            evaluation = stream.finalize()
            self._main = self._main or evaluation
            evaluation.accumulate()
            evaluation.summary_lines()
            metrics[key] = [float(metric) for metric in evaluation.stats[:12]]
        return metrics

    def of_subsets(self, subsets: list[np.ndarray]) -> list[float]:
        """The first AP on each of these masks of the images. Call it after `metrics`."""
        ids = np.array(self._ids)
        found = self._main.slice_by({str(number): ids[taken].tolist() for number, taken in enumerate(subsets)})
        averages = (found[str(number)]["AP"] for number in range(len(subsets)))
        return [average if average >= 0 else np.nan for average in averages]
