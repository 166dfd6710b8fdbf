"""A small labelled dataset and a classifier for it, both made on the spot, so that `evaluate` needs no download."""

import io
import itertools
import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw

from fastbin._recipe.onnx_files import RECIPE_KEY
from fastbin._recipe.presets import preset
from fastbin._recipe.stored import dump_recipe

CLASSES = ("circle", "square", "star", "triangle")
_IMAGES_PER_CLASS = 50
_CALIBRATION_IMAGES = 32
_TRAINING_IMAGES = 1600
_SIDE = 32
_CHANNELS = (3, 32, 64, 192)
_RIDGE = 1e-4
_WIDE_CHANNEL = 20


def example_files() -> Iterator[tuple[str, bytes]]:
    """Each one's path and content. The model has seen none of the images."""
    random = np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        for number in range(_IMAGES_PER_CLASS):
            yield f"images/{name}/{name}_{number:03}.jpg", _photograph(label, random)
    for number in range(_CALIBRATION_IMAGES):
        yield f"calibration/{number:02}.jpg", _photograph(number % len(CLASSES), random)
    yield "model.onnx", _trained(random).SerializeToString()


def _photograph(label: int, random: np.random.Generator) -> bytes:
    """A red shape on a darker, mottled ground."""
    size = (96, 72) if random.random() < 0.5 else (72, 96)
    picture = Image.fromarray(random.integers(0, 90, (4, 4, 3), np.uint8)).resize(size)
    corners = {"circle": 48, "square": 4, "star": 10, "triangle": 3}[CLASSES[label]]
    radii = random.uniform(19, 27) * np.resize([1, 0.5 if CLASSES[label] == "star" else 1], corners)
    angles = 2 * math.pi * (np.arange(corners) + 0.5 + random.uniform(-0.15, 0.15)) / corners
    x, y = np.divide(size, 2) + random.uniform(-5, 5, 2)
    outline = np.column_stack([x + radii * np.sin(angles), y + radii * np.cos(angles)])
    colour = random.integers((190, 40, 40), (256, 140, 140)).tolist()
    ImageDraw.Draw(picture).polygon(outline.ravel().tolist(), tuple(colour))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def _trained(random: np.random.Generator) -> onnx.ModelProto:
    """The convolutions stay random. The last layer is fitted by ridge regression."""
    recipe = preset("imagenet", size=_SIDE)
    nodes = []
    weights = {}
    last = "image"
    for number, (ins, outs) in enumerate(itertools.pairwise(_CHANNELS), 1):
        conv = f"conv{number}"
        weights[f"{conv}.weight"] = random.normal(0, math.sqrt(2 / (9 * ins)), (outs, ins, 3, 3))
        weights[f"{conv}.bias"] = random.normal(0, 0.1, outs)
        given = [last, f"{conv}.weight", f"{conv}.bias"]
        nodes.append(helper.make_node("Conv", given, [conv], conv, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [conv], [last := f"relu{number}"], last))
    # One channel gets a far wider range than the rest, as in MobileNet. Floats do not mind, and 8 bits do.
    weights["conv2.weight"][0] = np.abs(weights["conv2.weight"][0]) * _WIDE_CHANNEL
    weights["conv3.weight"][:, 0] = 0
    nodes.append(helper.make_node("GlobalAveragePool", [last], ["pool"], "pool"))
    nodes.append(helper.make_node("Flatten", ["pool"], ["features"], "features"))

    labels = np.arange(_TRAINING_IMAGES) % len(CLASSES)
    tensors = np.stack([recipe(_photograph(label, random)) for label in labels.tolist()])
    session = onnxruntime.InferenceSession(_model(nodes, weights, "features", _CHANNELS[-1]).SerializeToString())
    features = session.run(None, {"image": tensors})[0].astype(np.float64)
    mean = features.mean(axis=0)
    features -= mean
    targets = np.eye(len(CLASSES))[labels] - 1 / len(CLASSES)
    gram = features.T @ features + _RIDGE * len(labels) * np.eye(len(mean))
    weights["fc.weight"] = np.linalg.solve(gram, features.T @ targets)
    weights["fc.bias"] = -mean @ weights["fc.weight"]
    nodes.append(helper.make_node("Gemm", ["features", "fc.weight", "fc.bias"], ["scores"], "fc"))
    model = _model(nodes, weights, "scores", len(CLASSES))
    model.metadata_props.add(key=RECIPE_KEY, value=dump_recipe(recipe))
    return model


def _model(nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray], output: str, width: int) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "shapes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, _SIDE, _SIDE])],
        [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, ["batch", width])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
