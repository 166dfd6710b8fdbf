"""Images whose grey level is their class, and small ONNX models that read it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin

RECIPE = fastbin.Recipe(steps=[fastbin.Resize(width=4, height=4), fastbin.Normalize()])


def grey(path, label):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4), (20 + 22 * label,) * 3).save(path)


def class_folders(root="src", labels=range(10), each=2):
    for label in labels:
        for index in range(each):
            grey(f"{root}/c{label}/im{label}x{index}.png", label)


def scores_of(label, classes=10):
    """What `classifier` gives: 100 for the right class, and less for each class further off."""
    return np.float32(100 - 10 * np.abs(np.arange(classes).clip(0, 10) - label))


def classifier(path="m.onnx", classes=10, dtype="float32", shape=("N", "C"), shift=0):
    """`shape` has the batch as "N", the classes as "C", and any ones."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    make = onnx.helper.make_node
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {
        "levels": np.float32(20 + 22 * np.roll(np.arange(classes).clip(0, 10), shift)) / np.float32(255),
        "gain": np.float32(10 * 255 / 22),
        "best": np.float32(100),
        "ones": np.int64([at for at, axis in enumerate(shape) if axis == 1]),
    }
    nodes = [
        make("Flatten", ["x"], ["flat"]),
        make("ReduceMean", ["flat"], ["mean"], axes=[1]),
        make("Sub", ["mean", "levels"], ["gap"]),
        make("Abs", ["gap"], ["distance"]),
        make("Mul", ["distance", "gain"], ["loss"]),
        make("Sub", ["best", "loss"], ["near"]),
        make("Round", ["near"], ["scores"]),
        make("Transpose", ["scores"], ["turned"], perm=[0, 1] if shape.index("N") < shape.index("C") else [1, 0]),
        make("Unsqueeze", ["turned", "ones"], ["wide"]) if 1 in shape else make("Identity", ["turned"], ["wide"]),
        make("Cast", ["wide"], ["y"], to=kind),
    ]
    value = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        nodes,
        "classifier",
        [value("x", onnx.TensorProto.FLOAT, ["N", 3, 4, 4])],
        [value("y", kind, [classes if axis == "C" else axis for axis in shape])],
        [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8), path)
    return path
