"""One feature vector per image, for the metrics that measure distances."""

import numpy as np

from fastbin._score.predictions import ModelOutput


def read_features(output: ModelOutput, normalize: bool) -> np.ndarray:
    features = np.empty((output.results.images, output.width), np.float32)
    filled = 0
    for _, rows in output.results.map(output.rows):
        block = features[filled : filled + len(rows)]
        block[:] = rows.reshape(len(rows), -1)
        if normalize:
            block /= np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-12)
        filled += len(rows)
    return features
