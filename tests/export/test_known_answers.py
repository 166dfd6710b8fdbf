"""The four ModelZoo networks against outputs of the original code, in PyTorch and from the written file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from fastbin._cli import main
from fastbin._infer.runners.onnxruntime import open_session
from fastbin.export._models import bit, facenet, pamtri, retinamask
from fastbin.export._models.retinamask_config import RetinaMaskConfig
from tests.export import seeded

pytestmark = pytest.mark.slow

# The side of the image, and the first four values of each output.
CLASSIFIER_ANSWERS = {
    "pamtri": (
        256,
        [
            [2.11856, 0.44278, 6.31641, -0.49147],
            [-5.63015, 0.59616, -0.67230, -1.75006],
            [4.59796, 0.90917, 4.86388, 0.19290],
            [-0.03140, 3.04474, -0.01789, -0.02084],
        ],
    ),
    "bit": (128, [[0.39111, 0.04955, 0.02417, -0.53591]]),
    "facenet": (160, [[0.04864, -0.02148, -0.01711, -0.10426]]),
}

# By row: box, label, score, pyramid level, the mask's mean, and the mask at row 5, column 20.
DETECTION_ANSWERS = {
    0: ((0, 0, 1344, 1344), 21, 0.86206, 5, 0.5385, 0.5201),
    1: ((0, 0, 1344, 1283.81), 21, 0.67491, 5, 0.5386, 0.5201),
    2: ((0, 0, 608.45, 360.30), 72, 0.63476, 5, 0.6009, 0.4969),
    3: ((262.59, 0, 401.46, 274.66), 36, 0.62599, 3, 0.4905, 0.5082),
    4: ((0, 0, 800.48, 1344), 40, 0.60104, 5, 0.4918, 0.5045),
    6: ((186.14, 0, 444.46, 258.14), 36, 0.59339, 4, 0.5425, 0.4936),
}

# The opset, then each input and output with its axes.
INTERFACES = {
    "retinamask": (
        11,
        [
            ("input", [1, 3, 320, 320]),
            ("bboxs", [100, 4]),
            ("labels", [100]),
            ("scores", [100]),
            ("masks", [100, 1, 28, 28]),
        ],
    ),
    "pamtri": (
        11,
        [
            ("input", ["batch_size", 3, 256, 256]),
            ("output1", ["batch_size", 575]),
            ("output2", ["batch_size", 10]),
            ("output3", ["batch_size", 9]),
            ("output4", ["batch_size", 1024]),
        ],
    ),
    "bit": (13, [("image", ["-1", 3, 128, 128]), ("class", ["-1", 10])]),
    "facenet": (10, [("image", ["-1", 3, 160, 160]), ("class", ["-1", 512])]),
}

# Those of Huawei's list of ONNX operators that RetinaMask needs.
ATC_OPERATORS = {
    *("Add", "Cast", "Clip", "Concat", "Constant", "Conv", "ConvTranspose", "Div", "Equal", "Exp", "Floor"),
    *("Gather", "Log", "MaxPool", "Mul", "Relu", "Reshape", "Resize", "RoiAlign", "Sigmoid", "Slice", "Sqrt"),
    *("Squeeze", "Sub", "TopK", "Transpose"),
}


@dataclass
class Exported:
    model: torch.nn.Module
    path: Path

    def outputs(self, runtime, image):
        image = image.astype(np.float32)
        if runtime == "onnxruntime":
            session = open_session(self.path)
            return session.run(None, {session.get_inputs()[0].name: image})
        with torch.no_grad():
            result = self.model(torch.from_numpy(image))
        return [tensor.numpy() for tensor in (result if isinstance(result, tuple) else [result])]


def export(name, folder):
    """From a checkpoint in the form in which the ModelZoo has it."""
    options = {"weight_path": folder / f"{name}.pth"}
    if name == "retinamask":
        options |= {"cfg_path": folder / "config.yaml", "input_size": 320}
        options["cfg_path"].write_text(seeded.RETINAMASK_YAML)
        seeded.save_retinamask(options["weight_path"], seeded.retinamask_weights(RetinaMaskConfig()))
    else:
        getattr(seeded, f"save_{name}")(options["weight_path"])
    path = folder / f"{name}.onnx"
    flags = [f"--{flag}={value}" for flag, value in options.items()]
    assert main(["export", name, f"--save_path={path}", *flags]) == 0
    planners = {
        "retinamask": retinamask.plan_retinamask,
        "pamtri": pamtri.plan_pamtri,
        "bit": bit.plan_bit,
        "facenet": facenet.plan_facenet,
    }
    return Exported(planners[name](**options).model, path)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, done = tmp_path_factory.mktemp("exported"), {}

    def get(name):
        if name not in done:
            done[name] = export(name, folder)
        return done[name]

    yield get
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("runtime", ["pytorch", "onnxruntime"])
@pytest.mark.parametrize("name", CLASSIFIER_ANSWERS)
def test_classifiers_give_the_original_outputs(exported, name, runtime):
    side, answers = CLASSIFIER_ANSWERS[name]
    outputs = exported(name).outputs(runtime, seeded.image(side) / 50)
    np.testing.assert_allclose([output[0, :4] for output in outputs], answers, rtol=0, atol=1e-4)


@pytest.mark.parametrize("runtime", ["pytorch", "onnxruntime"])
def test_retinamask_gives_the_original_detections(exported, runtime):
    boxes, labels, scores, masks = exported("retinamask").outputs(runtime, seeded.image(320))
    sides = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2] + 1, axis=1))
    levels = 3 + np.digitize(sides, [224, 448])
    for row, (box, label, score, level, mask_mean, mask_pixel) in DETECTION_ANSWERS.items():
        assert boxes[row].tolist() == pytest.approx(box, abs=0.05)
        assert (labels[row], levels[row]) == (label, level)
        assert scores[row] == pytest.approx(score, abs=2e-5)
        assert masks[row].mean() == pytest.approx(mask_mean, abs=2e-4)
        assert masks[row, 0, 5, 20] == pytest.approx(mask_pixel, abs=2e-4)
    assert labels.dtype == np.int32
    assert labels.sum() == 3133
    assert scores.sum() == pytest.approx(43.7800, abs=2e-4)
    assert masks.mean() == pytest.approx(0.45586, abs=2e-5)
    assert np.bincount(levels)[3:].tolist() == [42, 9, 49]


@pytest.mark.parametrize("name", INTERFACES)
def test_file_has_the_modelzoo_opset_names_and_axes(exported, name):
    model = onnx.load(exported(name).path, load_external_data=False)
    values = [
        (value.name, [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim])
        for value in (*model.graph.input, *model.graph.output)
    ]
    assert (model.opset_import[0].version, values) == INTERFACES[name]
    assert model.ir_version <= 7
    assert not any(tensor.external_data for tensor in model.graph.initializer)


def test_retinamask_uses_only_operators_that_atc_lists_and_stores_no_large_constant(exported):
    path = exported("retinamask").path
    assert {node.op_type for node in onnx.load(path).graph.node} <= ATC_OPERATORS
    assert path.stat().st_size < 142 * 2**20


def test_facenet_clip_has_both_bounds(exported):
    [clip] = [node for node in onnx.load(exported("facenet").path).graph.node if node.op_type == "Clip"]
    bounds = {attribute.name: attribute.f for attribute in clip.attribute}
    assert bounds == {"min": np.float32(1e-12), "max": np.float32(999999999)}
