"""RetinaMask's configuration, batches and sizes, on a narrow network that runs quickly."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from fastbin._base.errors import RefusedError
from fastbin._infer.runners.onnxruntime import open_session
from fastbin.export._compare import compare_detections
from fastbin.export._models.retinamask import plan_retinamask
from fastbin.export._models.retinamask_boxes import cell_anchors, split_index
from fastbin.export._models.retinamask_config import RetinaMaskConfig, read_config
from tests.export import factories, seeded

pytestmark = pytest.mark.slow

OUTPUTS = ("bboxs", "labels", "scores", "masks")
NARROW = {
    "MODEL.BACKBONE.OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.ROI_MASK_HEAD.CONV_LAYERS": "(8, 12)",
    "RETINANET.PRE_NMS_TOP_N": 30,
}


def write_config(path, changes):
    document = yaml.safe_load(seeded.RETINAMASK_YAML)
    for key, value in changes.items():
        *sections, name = key.split(".")
        section = document
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    path.write_text(yaml.safe_dump(document))
    return path


@pytest.fixture
def narrow(tmp_path):
    """Writes a narrow network's configuration and checkpoint, and returns their paths."""

    def write(changes=None, edit_weights=None):
        cfg_path = write_config(tmp_path / "narrow.yaml", NARROW | (changes or {}))
        tensors = seeded.retinamask_weights(read_config(cfg_path))
        if edit_weights:
            edit_weights(tensors)
        seeded.save_retinamask(tmp_path / "narrow.pth", tensors)
        return {"cfg_path": cfg_path, "weight_path": tmp_path / "narrow.pth"}

    return write


def flags(paths):
    return [f"--{flag}={path}" for flag, path in paths.items()]


def detect(paths, side=64, seed=1):
    model = plan_retinamask(**paths, input_size=side).model
    with torch.no_grad():
        outputs = model(torch.from_numpy(seeded.image(side, seed)).float())
    return {name: tensor.numpy() for name, tensor in zip(OUTPUTS, outputs, strict=True)}


def run_file(path, images):
    return dict(zip(OUTPUTS, open_session(path).run(None, {"input": images.astype(np.float32)}), strict=True))


class TestConfiguration:
    def test_modelzoo_file_gives_the_built_in_settings(self, tmp_path):
        path = write_config(tmp_path / "c.yaml", {"RETINANET.PRE_NMS_TOP_N": 1000})
        assert read_config(path) == RetinaMaskConfig()

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gbk"])
    def test_encoding_and_line_ends_change_nothing(self, tmp_path, encoding):
        path = tmp_path / "c.yaml"
        path.write_text(f"# 配置\n{seeded.RETINAMASK_YAML}", encoding=encoding, newline="\r\n")
        assert read_config(path) == replace(RetinaMaskConfig(), detections=100)

    @pytest.mark.parametrize("indent", ["\t", "\N{NO-BREAK SPACE}" * 2])
    def test_pasted_indentation_changes_nothing(self, tmp_path, indent):
        path = tmp_path / "c.yaml"
        path.write_text(seeded.RETINAMASK_YAML.replace("  ", indent), encoding="utf-8")
        assert read_config(path) == replace(RetinaMaskConfig(), detections=100)

    @pytest.mark.parametrize(
        ("key", "value"),
        [
            ("MODEL.META_ARCHITECTURE", "GeneralizedRCNN"),
            ("MODEL.MASK_ON", False),
            ("MODEL.SPARSE_MASK_ON", True),
            ("MODEL.USE_GN", True),
            ("MODEL.BACKBONE.CONV_BODY", "R-50-C4"),
            ("MODEL.ROI_HEADS.USE_FPN", False),
            ("MODEL.ROI_BOX_HEAD.NUM_CLASSES", 21),
            ("MODEL.ROI_MASK_HEAD.FEATURE_EXTRACTOR", "Other"),
            ("MODEL.ROI_MASK_HEAD.PREDICTOR", "Other"),
            ("MODEL.ROI_MASK_HEAD.POOLER_SCALES", "(0.25, 0.125)"),
            ("RETINANET.RETINANET_ON", False),
            ("RETINANET.BACKBONE", "p2p7"),
            ("RETINANET.ANCHOR_SIZES", "(32, 64)"),
            ("RETINANET.ASPECT_RATIOS", "(0, 1)"),
            ("RETINANET.PRE_NMS_TOP_N", "many"),
            ("RETINANET.NUM_CONVS", None),
        ],
    )
    def test_unsupported_value_is_refused_by_name(self, tmp_path, key, value):
        with pytest.raises(RefusedError, match=rf"(?s)c\.yaml describes .*\(1\):\s+{key} is .*; it must be"):
            read_config(write_config(tmp_path / "c.yaml", {key: value}))

    def test_key_left_out_has_the_training_default(self, tmp_path):
        path = tmp_path / "c.yaml"
        path.write_text(seeded.RETINAMASK_YAML.replace("POOLER_SAMPLING_RATIO", "UNKNOWN"))
        assert read_config(path).pooler_sampling_ratio == 0
        path.write_text(seeded.RETINAMASK_YAML.replace("  MASK_ON: True\n", ""))
        with pytest.raises(RefusedError, match=r"MODEL\.MASK_ON is not set, which means False"):
            read_config(path)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("", "has no MODEL"),
            ("MODEL:\n  A: 1\n B: 2\n", "is not valid YAML at line 3"),
            ("MODEL:\n\tA: 1\n  B: 2\n", "is not valid YAML .* Replace its tabs with spaces"),
            (None, "No such file"),
        ],
    )
    def test_file_that_is_no_configuration_is_refused(self, tmp_path, text, message):
        if text is not None:
            (tmp_path / "c.yaml").write_text(text)
        with pytest.raises(RefusedError, match=rf"c\.yaml:? {message}"):
            read_config(tmp_path / "c.yaml")

    @pytest.mark.parametrize(
        ("key", "value", "output"),
        [
            ("MODEL.RESNETS.STRIDE_IN_1X1", False, "scores"),
            ("RETINANET.ANCHOR_STRIDES", "(9, 18, 36, 72, 144)", "bboxs"),
            ("RETINANET.ANCHOR_SIZES", "(16, 32, 64, 128, 256)", "bboxs"),
            ("RETINANET.OCTAVE", 1.5, "bboxs"),
            ("MODEL.ROI_MASK_HEAD.POOLER_SAMPLING_RATIO", 1, "masks"),
            ("MODEL.ROI_MASK_HEAD.CANONICAL_LEVEL", 9, "masks"),
        ],
    )
    def test_key_that_leaves_the_weights_shapes_alone_still_changes_the_result(self, narrow, key, value, output):
        assert np.abs(detect(narrow({key: value}))[output] - detect(narrow())[output]).max() > 1e-3

    def test_keys_that_change_shapes_reach_the_file(self, narrow, run):
        paths = narrow(
            {
                "MODEL.BACKBONE.CONV_BODY": "R-101-FPN",
                "MODEL.RESNETS.NUM_GROUPS": 2,
                "MODEL.ROI_BOX_HEAD.NUM_CLASSES": 6,
                "MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION": 7,
                "MODEL.ROI_MASK_HEAD.POOLER_SAMPLING_RATIO": 0,
                "RETINANET.NUM_CLASSES": 4,
                "RETINANET.NUM_CONVS": 1,
                "RETINANET.ASPECT_RATIOS": [1.0],
                "RETINANET.SCALES_PER_OCTAVE": 2,
            }
        )
        tensors = torch.load(paths["weight_path"])["model"]
        assert tensors["module.backbone.body.layer3.22.conv2.weight"].shape == (32, 16, 3, 3)
        assert tensors["module.rpn.head.cls_logits.weight"].shape == (2 * 3, 16, 3, 3)
        assert tensors["module.mask.predictor.mask_fcn_logits.weight"].shape == (6, 12, 1, 1)
        assert "module.rpn.head.cls_tower.2.weight" not in tensors
        run("export", "retinamask", *flags(paths), "--input_size", 64)
        outputs = run_file("retinamask.onnx", seeded.image(64))
        assert outputs["masks"].shape == (30, 1, 14, 14)
        assert set(outputs["labels"]) <= {1, 2, 3}


def test_anchors_round_halves_to_even():
    tables = cell_anchors(RetinaMaskConfig())
    assert [table[[0, 6]].flatten().tolist() for table in tables] == [
        [-18, -8, 25, 15, -8, -20, 15, 27],
        [-38, -16, 53, 31, -14, -36, 29, 51],
        [-74, -28, 105, 59, -30, -76, 61, 107],
        [-150, -60, 213, 123, -58, -148, 121, 211],
        [-298, -116, 425, 243, -118, -300, 245, 427],
    ]


def test_stored_anchors_win_and_the_user_is_told(narrow):
    def halve_anchors(tensors):
        tables = cell_anchors(RetinaMaskConfig(anchor_sizes=(16, 32, 64, 128, 256)))
        tensors.update({f"rpn.anchor_generator.cell_anchors.{i}": table for i, table in enumerate(tables)})

    expected = detect(narrow({"RETINANET.ANCHOR_SIZES": "(16, 32, 64, 128, 256)"}))
    assert "ANCHOR_SIZES" not in " ".join(plan_retinamask(**narrow()).notes)
    paths = narrow(edit_weights=halve_anchors)
    np.testing.assert_array_equal(detect(paths)["bboxs"], expected["bboxs"])
    assert "RETINANET.ANCHOR_SIZES" in plan_retinamask(**paths).notes[-1]


def test_batch_joins_the_images_rows_in_order(narrow, run):
    paths = narrow()
    printed = run("export", "retinamask", *flags(paths), "--input_size", 96, "--batch_size", 2)
    alone = [detect(paths, 96, seed) for seed in (1, 2)]
    expected = {name: np.concatenate([outputs[name] for outputs in alone]) for name in OUTPUTS}
    actual = run_file("retinamask.onnx", np.concatenate([seeded.image(96, seed) for seed in (1, 2)]))
    assert compare_detections(expected, actual, images=2) == "60 of 60 detections matched"
    assert "--input_shape=input:2,3,96,96 " in printed.out
    assert printed.out.endswith("fastbin coco IMAGES bins --input_size 96\n")


@pytest.mark.parametrize(("side", "limit"), [(64, 1344), (1376, 1376)])
def test_boxes_are_clipped_at_1344_or_at_a_larger_input(narrow, side, limit):
    def enlarge_boxes(tensors):
        tensors["rpn.head.bbox_pred.bias"] += 100

    assert detect(narrow(edit_weights=enlarge_boxes), side)["bboxs"].max() == limit


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_indices_beyond_float32_split_exactly_in_the_graph(tmp_path):
    index = np.arange(338_454 * 80 - 200, 338_454 * 80)
    model = factories.Function(lambda flat: split_index(flat, 80))
    path = tmp_path / "split.onnx"
    torch.onnx.export(model, (torch.from_numpy(index),), path, input_names=["n"], opset_version=11, dynamo=False)
    np.testing.assert_array_equal(open_session(path).run(None, {"n": index}), [index // 80, index % 80 + 1])


def test_size_must_be_a_multiple_of_32(narrow, run):
    printed = run("export", "retinamask", *flags(narrow()), "--input-size", 1333, code=2)
    assert "--input_size 1333 is not a multiple of 32. Try 1344" in printed.err


def test_more_detections_than_candidates_are_refused(narrow):
    with pytest.raises(RefusedError, match="PRE_NMS_TOP_N is 99999, but at 32 pixels there are only 16560"):
        plan_retinamask(**narrow({"RETINANET.PRE_NMS_TOP_N": 99999}), input_size=32)
