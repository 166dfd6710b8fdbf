"""FaceNet's Inception-ResNet v1, which gives a unit-length embedding of a face."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from fastbin._recipe.presets import preset
from fastbin.export._checkpoint import read_checkpoint
from fastbin.export._plan import ExportPlan, Feeding, Input

NORM_EPSILON = 1e-3
# ATC needs both bounds on the Clip node that keeps the embedding's length from zero.
LENGTH_BOUNDS = (1e-12, 999999999.0)
TRAINING_ONLY_KEYS = ("logits.weight", "logits.bias")


def _unit(inputs: int, outputs: int, kernel: tuple[int, int], *, stride: int = 1, padded: bool = True) -> nn.Sequential:
    padding = (kernel[0] // 2, kernel[1] // 2) if padded else (0, 0)
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(outputs, NORM_EPSILON), relu=nn.ReLU()))


def _point(inputs: int, outputs: int) -> nn.Sequential:
    return _unit(inputs, outputs, (1, 1))


def _halving(inputs: int, outputs: int) -> nn.Sequential:
    return _unit(inputs, outputs, (3, 3), stride=2, padded=False)


class Branches(nn.Module):
    """Runs its branches on the same input and joins their channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = branches
        for index, branch in enumerate(branches):
            self.add_module(f"branch{index}", branch)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], dim=1)


class Residual(Branches):
    """A 1x1 branch, and one more for each list of kernels, all `inner` channels wide."""

    def __init__(
        self, width: int, inner: int, *kernel_lists: list[tuple[int, int]], scale: float, relu: bool = True
    ) -> None:
        longer = [
            nn.Sequential(_point(width, inner), *(_unit(inner, inner, kernel) for kernel in kernels))
            for kernels in kernel_lists
        ]
        super().__init__(_point(width, inner), *longer)
        self.conv2d = nn.Conv2d(inner * len(self.branches), width, 1)
        self.scale = scale
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.scale * self.conv2d(super().forward(x))
        return x.relu() if self.relu else x


class FaceNet(nn.Sequential):
    def __init__(self) -> None:
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv2d_1a=_halving(3, 32),
            conv2d_2a=_unit(32, 32, (3, 3), padded=False),
            conv2d_2b=_unit(32, 64, (3, 3)),
            pool=nn.MaxPool2d(3, 2),
            conv2d_3b=_point(64, 80),
            conv2d_4a=_unit(80, 192, (3, 3), padded=False),
            conv2d_4b=_halving(192, 256),
            repeat_1=nn.Sequential(*(Residual(256, 32, [(3, 3)], [(3, 3), (3, 3)], scale=0.17) for _ in range(5))),
            mixed_6a=Branches(
                _halving(256, 384),
                nn.Sequential(_point(256, 192), _unit(192, 192, (3, 3)), _halving(192, 256)),
                nn.MaxPool2d(3, 2),
            ),
            repeat_2=nn.Sequential(*(Residual(896, 128, [(1, 7), (7, 1)], scale=0.1) for _ in range(10))),
            mixed_7a=Branches(
                nn.Sequential(_point(896, 256), _halving(256, 384)),
                nn.Sequential(_point(896, 256), _halving(256, 256)),
                nn.Sequential(_point(896, 256), _unit(256, 256, (3, 3)), _halving(256, 256)),
                nn.MaxPool2d(3, 2),
            ),
            repeat_3=nn.Sequential(*(Residual(1792, 192, [(1, 3), (3, 1)], scale=0.2) for _ in range(5))),
            block8=Residual(1792, 192, [(1, 3), (3, 1)], scale=1.0, relu=False),
            mean=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            last_linear=nn.Linear(1792, 512, bias=False),
            last_bn=nn.BatchNorm1d(512, NORM_EPSILON),
        )
        super().__init__(layers)

    def forward(self, input: Tensor) -> Tensor:
        embedding = super().forward(input)
        return embedding / embedding.norm(p=2, dim=1, keepdim=True).clamp(*LENGTH_BOUNDS)


def plan_facenet(*, weight_path: Path, state_dict: str | None = None, batch_size: int = 1) -> ExportPlan:
    model = FaceNet()
    checkpoint = read_checkpoint(weight_path, model, state_dict)
    used = {key: tensor for key, tensor in checkpoint.tensors.items() if key not in TRAINING_ONLY_KEYS}
    replace(checkpoint, tensors=used).load_into(model, "FaceNet")
    paths = ("--crop_dir", "CROPS", "--save_dir", "bins")
    return ExportPlan(
        model=model.eval(),
        inputs=(Input("image", (batch_size, 3, 160, 160), batch_axis="-1"),),
        output_names=("class",),
        opset=10,
        feeding=Feeding(("fastbin", "faces", *paths, "--batch_size", str(batch_size))),
        recipe=preset("facenet"),
        notes=checkpoint.notes,
    )
