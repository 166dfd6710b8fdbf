"""One feature vector per image, for the metrics that measure distances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbin._score.metrics import MetricTable
from fastbin._score.postprocess import Postprocessor
from fastbin._score.predictions import Predictions
from fastbin._store.tensors import TensorFile

POSTPROCESS_HELP = "a function from a sample's outputs to its feature vector"


def read_features(
    results: Predictions, postprocess: Callable | None, normalize: bool, largest: bool = False
) -> tuple[np.ndarray, MetricTable]:
    """With what a report says about their origin. `largest` is as in `only_output`."""
    if postprocess:
        postprocessor = Postprocessor(postprocess, results, nonzero=True)
        width = 0

        def read(answer: Any, _: object) -> np.ndarray:
            vector = np.asarray(answer, np.float32)
            if vector.size != (width or max(vector.size, 2)) or vector.squeeze().ndim != 1:
                raise ValueError(f"its shape is {vector.shape}")
            if not np.isfinite(vector).all():
                raise ValueError("it holds NaN or infinity")
            return vector.reshape(-1)

        def rows_of(batch: TensorFile) -> np.ndarray:
            return np.array(postprocessor.of(batch, read, "a vector of one length for all images"))

        width = rows_of(results.batches[0]).shape[1]
        described = {}
    else:
        output = results.only_output(largest).with_shape((-1,))
        width = output.width
        described = output.describe()

        def rows_of(batch: TensorFile) -> np.ndarray:
            return output.rows(batch, nonzero=True)

    features = np.empty((results.images, width), np.float32)
    filled = 0
    for _, rows in results.map(rows_of):
        block = features[filled : filled + len(rows)]
        block[:] = rows.reshape(len(rows), -1)
        if normalize:
            block /= np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-12)
        filled += len(rows)
    return features, described
