import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastbin import RefusedError, from_torchvision
from tests.support import noise

MOMENTS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BICUBIC = v1.InterpolationMode.BICUBIC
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
    models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
    models.EfficientNet_B0_Weights.IMAGENET1K_V1.transforms(),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_recipe_is_bit_equal_to_the_transform(transform):
    recipe = from_torchvision(transform)
    for size in [(101, 67), (30, 203), (64, 64)]:
        image = Image.fromarray(noise(*size))
        wanted = np.asarray(transform(image))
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
        ([v1.Pad(1, padding_mode="reflect")], "'reflect'"),
        ([v1.Resize(5, v1.InterpolationMode.HAMMING)], "pillow-hamming"),
        ([v2.ToImage(), v2.ToDtype(torch.float64)], "float64"),
        ([v1.Normalize(*MOMENTS)], "put ToTensor before it"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(steps, message):
    with pytest.raises(RefusedError, match=message):
        from_torchvision(v1.Compose(steps))


def test_the_probes_catch_a_step_that_only_looks_standard():
    normalize = v1.Normalize(*MOMENTS)
    normalize.register_forward_hook(lambda _, __, output: output * (1 + 2**-23))
    with pytest.raises(RefusedError, match="probe image"):
        from_torchvision(v1.Compose([v1.ToTensor(), normalize]))
