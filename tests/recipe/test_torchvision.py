import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from timm.data import transforms as timm_steps
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastbin import RefusedError, from_torchvision
from tests.support import noise

MOMENTS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BICUBIC = v1.InterpolationMode.BICUBIC
V2_VALUES = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*MOMENTS)]
TRANSFORMS = [
    v1.Compose([v1.Resize(64), v1.CenterCrop(56), v1.ToTensor(), v1.Normalize(*MOMENTS)]),
    v1.Compose([v1.Resize(40, BICUBIC, max_size=50), v1.CenterCrop((61, 45)), v1.PILToTensor()]),
    v1.Compose([v1.CenterCrop(30), v1.Pad((1, 2), (9, 8, 7)), v1.Resize((20, 70), Image.LANCZOS)]),
    v1.Compose([v1.ToTensor(), v1.Pad(3, 0.5), v1.Normalize([0.5], [0.5]), v1.Normalize(*MOMENTS)]),
    v1.Compose([v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.CenterCrop(400)]),
    v2.Compose([v2.Resize(None, max_size=77), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(*MOMENTS)]),
    v2.Compose([v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([104.0], [57.0]), v2.Pad([1, 2, 3, 4], -1)]),
    v2.Compose([v2.Compose([v2.Resize(33), v2.Pad(2, 114)]), v2.ToImage(), v2.ToDtype(torch.float16, scale=True)]),
    v2.Compose([v2.ToImage(), v2.ToDtype(torch.float64, True), v2.Normalize(*MOMENTS), v2.ToDtype(torch.float32)]),
    v2.Resize((9, 50), v1.InterpolationMode.NEAREST_EXACT),
    v2.Compose([v2.ToImage(), v2.ToDtype(torch.uint8, True), v2.Resize(64), v2.CenterCrop(56), *V2_VALUES]),
    v2.Compose([v2.PILToTensor(), v2.CenterCrop(90), v2.Resize((70, 31), BICUBIC), v2.Pad(2, 9)]),
    v2.Compose([v2.Resize(80), v2.ToImage(), v2.Resize(40, max_size=55), *V2_VALUES]),
    v1.Compose([v1.Grayscale(), v1.Resize((28, 28)), v1.ToTensor(), v1.Normalize([0.1307], [0.3081])]),
    v2.Compose([v2.Resize(30), v2.Grayscale(3), v2.ToImage(), v2.Resize(45, BICUBIC), *V2_VALUES]),
    v2.Compose([v2.Grayscale(), v2.ToImage(), v2.Resize(45)]),
    v1.Compose([v1.Resize(40), v1.ToTensor(), v1.Grayscale(), v1.Normalize(0.5, 0.25)]),
    v1.Grayscale(),
    v1.Compose([v1.Pad((3, 5), padding_mode="reflect"), v1.Pad(2, padding_mode="edge"), v1.ToTensor()]),
    v2.Compose([v2.ToImage(), *V2_VALUES, v2.Pad(4, padding_mode="symmetric")]),
    create_transform(48, interpolation="bicubic", crop_pct=0.95),
    create_transform((3, 64, 37), crop_mode="border", crop_pct=0.9),
    create_transform((3, 21, 80), crop_border_pixels=4, use_prefetcher=True),
    create_transform(32, crop_mode="squash", normalize=False),
    v1.Compose([timm_steps.ResizeKeepRatio((40, 50), longest=0.3), timm_steps.ToTensor()]),
    v1.Compose([timm_steps.CenterCropOrPad(70, fill=(1, 2, 3)), timm_steps.ToNumpy()]),
    models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
    models.EfficientNet_B0_Weights.IMAGENET1K_V1.transforms(),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_recipe_is_bit_equal_to_the_transform(transform):
    recipe = from_torchvision(transform)
    for size in [(101, 67), (30, 203), (64, 64)]:
        image = Image.fromarray(noise(*size))
        wanted = np.atleast_3d(np.asarray(transform(image)))
        assert (recipe(image).shape, recipe(image).tobytes()) == (wanted.shape, wanted.tobytes())


class MyResize(v1.Resize):
    pass


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([v1.RandomCrop(5)], "RandomCrop cannot be reproduced: it is random"),
        ([v2.Lambda(lambda x: x)], "Lambda cannot"),
        ([lambda x: x], "<lambda> cannot"),
        ([MyResize(5)], "MyResize cannot"),
        ([v1.ToTensor(), v1.Resize(5)], "Resize cannot be reproduced: on tensors"),
        ([v1.PILToTensor(), v1.Resize(5)], "Resize cannot be reproduced: on tensors"),
        ([v2.ToImage(), v2.Resize(5, antialias=False)], "Resize cannot be reproduced: on tensors"),
        ([v2.ToImage(), v2.Resize(5, v1.InterpolationMode.NEAREST)], "torchvision-nearest"),
        ([v2.ToImage(), v2.Grayscale()], "Grayscale cannot"),
        ([timm_steps.ResizeKeepRatio(9, random_scale_prob=0.5)], "it is random"),
        ([timm_steps.TrimBorder(400)], "no probe image"),
        ([v1.Resize(5, v1.InterpolationMode.HAMMING)], "pillow-hamming"),
        ([v2.ToImage(), v2.ToDtype(torch.float64)], "float64"),
        ([v1.Normalize(*MOMENTS)], "needs a float32 tensor"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(steps, message):
    with pytest.raises(RefusedError, match=message) as refusal:
        from_torchvision(v1.Compose(steps))
    assert ";" not in str(refusal.value) and str(refusal.value).endswith("give --function MODULE:NAME")


@pytest.mark.parametrize("name", ["uncalled", "function", "table"])
def test_what_is_no_transform_object_is_called_that(cli, monkeypatch, name):
    uncalled = models.ResNet50_Weights.DEFAULT.transforms
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(uncalled=uncalled, function=noise, table={}))
    monkeypatch.setattr("sys.path", list(sys.path))
    code, _, err = cli(f"convert . out --transform mine:{name}")
    assert code == 2 and "not a transform object" in err and f"--function mine:{name}" in err


def test_the_probes_catch_a_step_that_only_looks_standard():
    normalize = v1.Normalize(*MOMENTS)
    normalize.register_forward_hook(lambda _, __, output: output * (1 + 2**-23))
    with pytest.raises(RefusedError, match="probe image"):
        from_torchvision(v1.Compose([v1.ToTensor(), normalize]))
