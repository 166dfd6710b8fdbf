"""Top-down pose from heatmaps: COCO's ten metrics for keypoints."""

import re
from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError, missing_extra
from fastbin._options.record import option
from fastbin._options.values import FILE, FOLDER, FRACTION, SHAPE, number, parsed
from fastbin._score.drawing import DrawingMetric
from fastbin._score.metrics import Metric, MetricTable, read_from
from fastbin._score.postprocess import FUNCTION
from fastbin._score.predictions import Predictions

_COLUMNS = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")


def _pairs(text: str) -> list[tuple[int, int]]:
    numbers = list(map(int, re.findall("[0-9]{1,6}", text)))
    if not numbers or len(numbers) % 2 or re.search(r"[^-0-9,()\[\] ]", text):
        raise ArgumentTypeError(f"{text!r} is not a list of pairs such as 1-2,3-4")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


_SIGMAS = parsed(lambda text: list(map(number, text.split(","))), "X,X,...")


@dataclass(frozen=True, kw_only=True)
class Keypoints(DrawingMetric):
    """top-down pose from heatmaps: COCO's ten metrics"""

    heading = Metric.heading
    keys = ("keypoints",)
    example = "--inputs bins --annotations person_keypoints_val2017.json"

    annotations: PathLike = option(FILE, "such as person_keypoints_val2017.json", required=True)
    mirrored: PathLike | None = option(FOLDER, "the results of the mirrored tensors, to average", metavar="RESULTS")
    mirrored_inputs: PathLike | None = option(
        FOLDER, "the mirrored tensors; not needed after `infer` or `run`", metavar="BINS"
    )
    flip_pairs: Any = option(parsed(_pairs, "1-2,3-4"), "left and right keypoints, from 0 (default: by their names)")
    heatmaps: Sequence[int] | None = option(SHAPE, "the heatmap shape in raw files, such as 17,64,48", metavar="SHAPE")
    sigmas: Sequence[float] | None = option(_SIGMAS, "the OKS sigmas, for keypoints other than COCO's 17")
    oks_threshold: float = option(FRACTION, "the OKS threshold of NMS (default: 0.9); 1 keeps every pose", default=0.9)
    postprocess: Any = option(FUNCTION, "your function from a box's outputs to its heatmaps or keypoints")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.mirrored and (self.mirrored_inputs or self.flip_pairs):
            raise RefusedError("--mirrored-inputs and --flip-pairs describe a mirrored pass", "add --mirrored RESULTS")
        if self.postprocess and self.heatmaps:
            raise RefusedError("the function gives the heatmaps their shape", "leave out --heatmaps")

    def measure(self, *results: Predictions) -> MetricTable:
        try:
            from fastbin._score.poses import PoseScorer
        except ImportError as error:
            raise missing_extra("score", error) from None
        return PoseScorer(results[0], self).measure()

    def lines(self, table: MetricTable) -> Iterator[str]:
        yield "".join(f"{column:>7}" for column in _COLUMNS)
        yield "".join(f"{value:7.4f}" if value >= 0 else f"{'-':>7}" for value in table["keypoints"])
        yield read_from(table, f"{table['boxes']:,} boxes", "with a mirrored pass" * table["mirrored"])
