"""Small models and tensor folders for the runners' tests."""

import json
from pathlib import Path

import numpy as np
import onnx


def save_graph(graph, path="m.onnx"):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> model {graph}'), path)


def write_samples(count, shape, dtype=np.float32):
    """Writes bins/0.bin and so on, one sample each."""
    samples = np.random.default_rng(1).uniform(1, 9, (count, *shape)).astype(dtype)
    Path("bins").mkdir()
    for index, sample in enumerate(samples):
        sample.tofile(f"bins/{index}.bin")
    return samples


def stored(count, output=0, folder="out"):
    return [Path(folder, f"{index}_{output}.bin").read_bytes() for index in range(count)]


def as_bytes(arrays):
    return [array.tobytes() for array in arrays]


def record(folder="out"):
    return json.loads(Path(folder, ".fastbin/results.json").read_text())
