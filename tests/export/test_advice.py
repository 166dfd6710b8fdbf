"""What `export` asks, checks and stores, so that the file is the model that the user meant."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision

import fastbin
from fastbin._infer.runners.onnxruntime import open_session
from fastbin.export._compare import with_ties_settled

to_onnx = fastbin.export.to_onnx


class TimeFirst(torch.nn.Module):
    def forward(self, x):
        return x.mean(2).permute(2, 0, 1), x.reshape(-1, 2), x.sum()


def output_axes(path):
    return [
        [a.dim_param or a.dim_value for a in each.type.tensor_type.shape.dim] for each in onnx.load(path).graph.output
    ]


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.slow
def test_a_dynamic_batch_is_marked_on_the_axis_that_has_it(here, opset):
    to_onnx(TimeFirst(), "m.onnx", input_shape=(1, 3, 4, 6), dynamic_batch=True, opset=opset)
    steps, rows, total = output_axes("m.onnx")
    assert [axis == "batch_size" for axis in steps] == [False, True, False] and "batch_size" not in rows and not total


class NearTies(torch.nn.Module):
    """Its classes differ only by rounding."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.scores = torch.nn.Conv2d(3, 4, 5)
        self.scores.weight.data = self.scores.weight[:1] * (1 + 1e-6 * torch.randn_like(self.scores.weight))
        self.scores.bias.data.zero_()

    def forward(self, x):
        return self.scores(x).argmax(1, keepdim=True).int()


def test_a_class_map_may_differ_only_where_scores_tie(here):
    assert to_onnx(NearTies(), "m.onnx", input_shape=(1, 3, 64, 64)).outputs == ("output",)
    scores = np.float32([[1, 1.00001, 0], [1, 1.1, 0], [1, 1.00001, 0], [1, 2, 0]])
    assert with_ties_settled(np.ones(4, int), np.array([0, 0, 2, 7]), scores).tolist() == [1, 0, 2, 7]


@pytest.mark.slow
def test_googlenet_must_be_told_whether_it_rescales_its_input(here):
    torch.manual_seed(0)
    model = torchvision.models.googlenet(transform_input=True, init_weights=False, aux_logits=False)
    for each in model.modules():
        each.momentum = 1.0
    model(torch.randn(4, 3, 64, 64))
    torch.save(model.eval().state_dict(), "w.pth")
    keywords = {"weight_path": "w.pth", "input_shape": (1, 3, 64, 64), "simplify": False}
    with pytest.raises(fastbin.RefusedError, match="--transform_input True"):
        to_onnx("googlenet", **keywords)
    to_onnx("googlenet", transform_input=True, **keywords)
    image = torch.randn(1, 3, 64, 64)
    (found,) = open_session("googlenet.onnx").run(None, {"input": image.numpy()})
    np.testing.assert_allclose(found, model(image).detach().numpy(), atol=1e-3)


@pytest.mark.slow
def test_a_transformers_model_takes_its_own_weight_file(run):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(**sizes, image_size=32, num_labels=3)
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained("tuned")
    run("export", "hf:vit", "--weight_path", "tuned/model.safetensors")
    image = torch.randn(1, 3, 32, 32)
    (found,) = open_session("vit.onnx").run(None, {"pixel_values": image.numpy()})
    np.testing.assert_allclose(found, model(image).logits.detach().numpy(), atol=1e-5)
    config.num_hidden_layers = 2
    transformers.ViTForImageClassification(config).save_pretrained("deeper")
    assert "does not fit" in run("export", "hf:vit", "--weight_path", "deeper/model.safetensors", code=2).err


def test_atc_is_given_no_nhwc_and_the_file_holds_its_recipe(here):
    report = to_onnx(torch.nn.ReLU(), "m.onnx", preset="mlperf", input_size=8)
    assert "--input_format=ND" in report.commands["atc"]
    Path("stored.toml").write_text(
        {each.key: each.value for each in onnx.load("m.onnx").metadata_props}["fastbin.recipe"]
    )
    assert fastbin.load_recipe("stored.toml") == fastbin.preset("mlperf", size=8)
