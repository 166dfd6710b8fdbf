"""The whole chain, with a trained network on real photographs."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image

pytestmark = pytest.mark.slow


def test_convert_export_and_infer_give_the_classes_that_pytorch_gives(shared, run):
    photographs = sorted((shared / "data/coco/val2017").glob("*.jpg"))
    try:
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    run("convert", photographs[0].parent, "bins", "--preset", "imagenet")
    # This batch size leaves the last batch short.
    run("export", "resnet18", "--weight_path", weights, "--preset", "imagenet", "--batch_size", 8)
    run("infer", "resnet18.onnx", "bins", "results")
    actual = np.array([np.fromfile(f"results/{path.stem}_0.bin", np.float32) for path in photographs])

    model = torchvision.models.resnet18().eval()
    model.load_state_dict(safetensors.torch.load_file(weights))
    transform = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    with torch.no_grad():
        expected = torch.cat([model(transform(Image.open(path).convert("RGB"))[None]) for path in photographs])
    assert len(set(expected.argmax(1).tolist())) > len(photographs) / 2
    assert actual.argmax(1).tolist() == expected.argmax(1).tolist()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)
