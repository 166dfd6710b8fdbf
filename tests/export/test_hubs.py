"""timm's and transformers' models, from tiny folders."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers

from fastbin._infer.runners.onnxruntime import open_session
from tests.support import save

pytestmark = pytest.mark.slow

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def export(run, *arguments):
    return json.loads(run("export", *arguments, "--json").out)


def assert_same_outputs(summary, inputs, expected):
    actual = open_session(summary["path"]).run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    for one, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, wanted.detach(), atol=1e-4)


def save_vit():
    config = transformers.ViTConfig(**SMALL, intermediate_size=16, image_size=32, num_labels=3)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained("vit")
    return model


def save_detr():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    layers = {f"{part}_{key}": 1 for part in ("encoder", "decoder") for key in ("layers", "attention_heads")}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=16, num_queries=4, **layers)
    model = transformers.DetrForObjectDetection(config).eval()
    model.save_pretrained("detr")
    transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained("detr")
    return model


def test_timm_folder_gives_weights_and_shape(run):
    model = timm.create_model("test_resnet", num_classes=7).eval()
    timm.models._hub.save_for_hf(model, "tiny.v1", safe_serialization=True)
    summary = export(run, "timm:tiny.v1/")
    assert (summary["path"], summary["outputs"]) == ("tiny.v1.onnx", ["logits"])
    assert summary["commands"]["convert"][-2:] == ["--model", "tiny.v1/"]
    images = torch.randn(1, *model.pretrained_cfg["input_size"])
    assert_same_outputs(summary, {"input": images}, [model(images)])


def test_timm_name_takes_its_class_count_from_the_checkpoint(run):
    model = timm.create_model("test_resnet", num_classes=7).eval()
    torch.save({"state_dict": model.state_dict()}, "last.pth.tar")
    summary = export(run, "timm:test_resnet", "--weight_path", "last.pth.tar", "--batch_size", 2)
    assert summary["commands"]["convert"][-3:] == ["timm/test_resnet.r160_in1k", "--batch-size", "2"]
    images = torch.randn(2, 3, 160, 160)
    assert_same_outputs(summary, {"input": images}, [model(images)])


def test_transformers_folder_without_preprocessing_takes_its_configured_size(run):
    model = save_vit()
    summary = export(run, "hf:vit", "--dynamic_batch")
    assert summary["outputs"] == ["logits"]
    images = torch.randn(2, 3, 32, 32)
    assert_same_outputs(summary, {"pixel_values": images}, [model(images).logits])


def test_preprocessing_overrules_the_configured_size(run):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL, image_size=64)).eval()
    model.save_pretrained("dino")
    transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32).save_pretrained("dino")
    summary = export(run, "hf:dino")
    assert summary["outputs"] == ["last_hidden_state", "pooler_output"]
    images = torch.randn(1, 3, 32, 32)
    assert_same_outputs(summary, {"pixel_values": images}, model(images).values())


@pytest.mark.parametrize(
    ("flags", "sides"),
    [((), ["height", "width"]), (("--input_shape", "1,3,72,88"), [72, 88]), (("--input_shape", "1,3,64,64"), [64, 64])],
)
def test_detr_takes_a_mask_and_sides_that_follow_the_image(run, flags, sides):
    model = save_detr()
    summary = export(run, "hf:detr", *flags)
    assert [one["shape"] for one in summary["inputs"]] == [[1, 3, *sides], [1, *sides]]
    assert summary["commands"]["infer"][-2:] == ["--geometry-input", "pixel_mask=mask"]
    # Its own preprocessing makes 64x64 only of a square image.
    assert ("--model" in summary["commands"]["convert"]) == (not flags)
    size = sides if flags else (72, 88)
    inputs = {"pixel_values": torch.randn(1, 3, *size), "pixel_mask": torch.ones(1, *size, dtype=torch.int64)}
    assert_same_outputs(summary, inputs, model(**inputs)[:2])


def follow_advice(run, *arguments):
    """Exports, and runs each printed command but atc. Gives the shapes that atc is told."""
    for number, size in enumerate([(120, 60), (60, 120), (70, 70), (100, 80)]):
        save(f"IMAGES/{number % 2}/{number}.png", *size, seed=number)
    script = run("export", *arguments, "--save_path", "m.onnx").out
    atc, *commands = filter(None, (shlex.split(line, comments=True) for line in script.splitlines()))
    for program, *words in commands:
        assert program == "fastbin"
        run(*words)
    stated = next(word for word in atc if word.startswith("--input_shape=")).partition("=")[2]
    return [tuple(map(int, one.partition(":")[2].split(","))) for one in stated.split(";")]


def file_sizes(folder):
    return {path.stat().st_size for path in Path(folder).glob("*.bin")}


@pytest.mark.parametrize(
    ("flags", "batch", "sides"),
    [((), 1, (96, 96)), (("--batch_size", 2), 2, (96, 96)), (("--input_shape", "1,3,96,104"), 1, (96, 104))],
)
def test_detrs_printed_commands_make_the_shapes_that_atc_is_told(run, flags, batch, sides):
    model = save_detr()
    image, mask = follow_advice(run, "hf:detr", *flags)
    assert (image, mask) == ((batch, 3, *sides), (batch, *sides))
    assert (file_sizes("bins"), file_sizes("masks")) == ({4 * np.prod(image)}, {8 * np.prod(mask)})
    first = min(Path("bins").glob("*.bin"))
    pixels = torch.from_numpy(np.fromfile(first, "f4").reshape(image))
    valid = torch.from_numpy(np.fromfile(f"masks/{first.name}", "i8").reshape(mask))
    assert valid[0].sum() == valid[0, :48, :96].sum() == 48 * 96
    logits = model(pixels, valid).logits.detach().numpy()
    np.testing.assert_allclose(np.fromfile(f"results/{first.stem}_0.bin", "f4"), logits.ravel(), atol=1e-4)


@pytest.mark.parametrize(
    "arguments", ["hf:vit --batch_size 2", "hf:vit --dynamic_batch", "torch.nn:ReLU --preset imagenet --input_size 8"]
)
def test_a_classifiers_printed_commands_make_the_shape_that_atc_is_told(run, arguments):
    save_vit()
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("vit")
    (image,) = follow_advice(run, *arguments.split())
    assert file_sizes("bins") == {4 * np.prod(image)}
    run("infer", "m.onnx", "bins", "again")


def test_code_in_a_model_folder_is_not_run(run):
    Path("model").mkdir()
    Path("model/code.py").write_text("open('marker', 'w')")
    auto_map = {"AutoConfig": "code.Config", "AutoModel": "code.Model"}
    Path("model/config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    assert "runs no remote code" in run("export", "hf:model", code=2).err
    assert not Path("marker").exists()


def test_missing_weights_are_refused_instead_of_made_up(run):
    save_vit()
    tensors = safetensors.torch.load_file("vit/model.safetensors")
    del tensors["classifier.weight"]
    safetensors.torch.save_file(tensors, "vit/model.safetensors", {"format": "pt"})
    assert "missing keys (1):\n    classifier.weight" in run("export", "hf:vit", code=2).err


@pytest.mark.parametrize("name", ["timm:no_such_net", "hf:./no/such/folder"])
def test_unknown_model_is_refused(run, name):
    assert f"{name} cannot be loaded" in run("export", name, code=2).err
