"""Big Transfer's ResNetV2, in any of its depths and widths."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastbin._recipe.presets import preset
from fastbin.export._checkpoint import Checkpoint, read_checkpoint
from fastbin.export._plan import ExportPlan, Feeding, Input

UNITS_BY_DEPTH = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
NORM_GROUPS = 32


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class PreActivationUnit(nn.Module):
    def __init__(self, inputs: int, inner: int, stride: int, *, projects: bool) -> None:
        super().__init__()
        self.gn1 = nn.GroupNorm(NORM_GROUPS, inputs)
        self.conv1 = nn.Conv2d(inputs, inner, 1, bias=False)
        self.gn2 = nn.GroupNorm(NORM_GROUPS, inner)
        self.conv2 = nn.Conv2d(inner, inner, 3, stride, 1, bias=False)
        self.gn3 = nn.GroupNorm(NORM_GROUPS, inner)
        self.conv3 = nn.Conv2d(inner, 4 * inner, 1, bias=False)
        self.downsample = nn.Conv2d(inputs, 4 * inner, 1, stride, bias=False) if projects else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.gn1(x).relu()
        shortcut = x if self.downsample is None else self.downsample(activated)
        x = self.conv2(self.gn2(self.conv1(activated)).relu())
        return self.conv3(self.gn3(x).relu()) + shortcut


class Bit(nn.Module):
    """Correct only after `standardise_filters`, since checkpoints hold the raw filters."""

    def __init__(self, units: Sequence[int], width_factor: int, classes: int) -> None:
        super().__init__()
        width = 64 * width_factor
        self.root = _named(conv=nn.Conv2d(3, width, 7, 2, 3, bias=False))
        self.body = nn.Sequential()
        for index, count in enumerate(units):
            inner = 64 * width_factor * 2**index
            block = _named(unit01=PreActivationUnit(width, inner, 2 if index else 1, projects=True))
            width = 4 * inner
            for unit in range(2, count + 1):
                block.add_module(f"unit{unit:02}", PreActivationUnit(width, inner, 1, projects=False))
            self.body.add_module(f"block{index + 1}", block)
        self.head = _named(
            gn=nn.GroupNorm(NORM_GROUPS, width),
            relu=nn.ReLU(),
            mean=nn.AdaptiveAvgPool2d(1),
            conv=nn.Conv2d(width, classes, 1),
        )

    def standardise_filters(self) -> None:
        """Done once here, where the original does it in every pass and so in the graph."""
        for layer in (*self.root.modules(), *self.body.modules()):
            if isinstance(layer, nn.Conv2d):
                filters = layer.weight.detach()
                variance, mean = torch.var_mean(filters, dim=(1, 2, 3), keepdim=True, correction=0)
                filters.sub_(mean).div_((variance + 1e-10).sqrt())

    def forward(self, images: Tensor) -> Tensor:
        # Zeros, not the pool's own padding: the values here can be negative.
        x = functional.max_pool2d(functional.pad(self.root(images), (1, 1, 1, 1)), 3, 2)
        return self.head(self.body(x)).flatten(1)


def _nearest_depth(checkpoint: Checkpoint) -> int:
    """A published depth, so that a checkpoint which lacks a whole unit is not taken for a shorter network."""
    units = {found[1] for key in checkpoint.tensors if (found := re.match(r"body\.block3\.(unit\d+)", key))}
    return min(UNITS_BY_DEPTH, key=lambda depth: abs(UNITS_BY_DEPTH[depth][2] - len(units)))


def plan_bit(*, weight_path: Path, state_dict: str | None = None, batch_size: int = 1) -> ExportPlan:
    with torch.device("meta"):
        smallest = Bit(UNITS_BY_DEPTH[50], 1, 10)
    checkpoint = read_checkpoint(weight_path, smallest, state_dict, resizable=True)
    depth = _nearest_depth(checkpoint)
    width_factor = max(1, checkpoint.size("root.conv.weight", default=64) // 64)
    classes = checkpoint.size("head.conv.weight", default=10)
    model = Bit(UNITS_BY_DEPTH[depth], width_factor, classes)
    name = f"BiT R{depth}x{width_factor}"
    checkpoint.load_into(model, name)
    model.standardise_filters()
    paths = ("--dataset_path", "DATA", "--save_path", "bins", "--label_path", "label.txt")
    return ExportPlan(
        model=model.eval(),
        inputs=(Input("image", (batch_size, 3, 128, 128), batch_axis="-1"),),
        output_names=("class",),
        opset=13,
        feeding=Feeding(("fastbin", "cifar10", *paths, "--batch_size", str(batch_size))),
        recipe=preset("bit"),
        notes=(*checkpoint.notes, f"The checkpoint is {name} with {classes} classes"),
    )
