"""The options of `evaluate`, beside those of its metric."""

from collections.abc import Callable
from dataclasses import dataclass

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.infer import MODEL, Model, OnDemandOptions
from fastbin._options.record import option
from fastbin._options.values import CALLBACK, FILE, FOLDER, INTEGER, NUMBER, SWITCH

#: The options of metrics whose names `run` has too. None where the source's option serves both.
METRIC_KEYWORDS = {"layout": "output_layout", "images": None}


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(OnDemandOptions):
    heading = "Evaluate"

    baseline: Model | None = option(MODEL, "also run this ONNX model on the CPU, on the same tensors", metavar="MODEL")
    max_drop: float | None = option(NUMBER, "exit with 1 if the metric is more than X below the baseline's")
    report: PathLike | None = option(FILE, "write a page with the metrics and the images that differ", metavar="HTML")
    results: PathLike | None = option(FOLDER, "keep the results here, and the baseline's in DIR/baseline")
    output: int | None = option(INTEGER, "which of the model's outputs to score, counted from 0")
    partial: bool = option(SWITCH, "accept listed names that match no image", default=False)
    overwrite: bool = option(SWITCH, "run all images again, and replace files that are not fastbin's", default=False)
    #: Is called with the metric's name and its value on the images so far.
    so_far: Callable[[str, float], None] | None = option(CALLBACK)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_drop is not None and self.baseline is None:
            raise RefusedError("--max-drop needs a model to measure the drop from", "add --baseline MODEL.onnx")
        if self.max_drop is not None and self.max_drop < 0:
            raise RefusedError(f"--max-drop is {self.max_drop:g}", "give 0 or more; a gain never fails")
