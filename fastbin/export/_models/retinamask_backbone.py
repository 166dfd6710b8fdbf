"""RetinaMask's ResNet and feature pyramid. Attribute names are the checkpoint's keys."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.ops import FrozenBatchNorm2d

from fastbin.export._models.retinamask_config import UNITS_BY_BODY, RetinaMaskConfig


def _frozen_norm(width: int) -> nn.Module:
    return FrozenBatchNorm2d(width, eps=0.0)


class BottleneckBlock(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, stride: int, config: RetinaMaskConfig) -> None:
        super().__init__()
        first_stride, second_stride = (stride, 1) if config.stride_in_1x1 else (1, stride)
        self.conv1 = nn.Conv2d(inputs, inner, 1, first_stride, bias=False)
        self.bn1 = _frozen_norm(inner)
        self.conv2 = nn.Conv2d(inner, inner, 3, second_stride, 1, groups=config.groups, bias=False)
        self.bn2 = _frozen_norm(inner)
        self.conv3 = nn.Conv2d(inner, outputs, 1, bias=False)
        self.bn3 = _frozen_norm(outputs)
        self.downsample = nn.Sequential()
        if inputs != outputs:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), _frozen_norm(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu_()


class Stem(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = _frozen_norm(width)

    def forward(self, images: Tensor) -> Tensor:
        return functional.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)


class ResNet(nn.Module):
    def __init__(self, config: RetinaMaskConfig) -> None:
        super().__init__()
        self.stem = Stem(config.stem_width)
        stages = []
        inputs = config.stem_width
        for index, count in enumerate(UNITS_BY_BODY[config.body]):
            inner = config.groups * config.width_per_group * 2**index
            outputs = config.stage1_width * 2**index
            first = BottleneckBlock(inputs, inner, outputs, 2 if index else 1, config)
            rest = (BottleneckBlock(outputs, inner, outputs, 1, config) for _ in range(count - 1))
            stages.append(nn.Sequential(first, *rest))
            inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages

    def fold_norms(self) -> None:
        """Moves each frozen norm into the convolution before it.

        Left to onnxsim, this changes the rounding between the two graphs that it compares. Nearly tied
        rows then change places, and it reports a correct graph as wrong.
        """
        for parent in list(self.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenBatchNorm2d):
                    parent.add_module(conv_name, fuse_conv_bn_eval(conv.eval(), norm.eval()))
                    parent.add_module(norm_name, nn.Identity())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        c3 = self.layer2(self.layer1(self.stem(images)))
        c4 = self.layer3(c3)
        return c3, c4, self.layer4(c4)


class Pyramid(nn.Module):
    def __init__(self, config: RetinaMaskConfig) -> None:
        super().__init__()
        width = config.pyramid_width
        self.fpn_inner2 = nn.Conv2d(2 * config.stage1_width, width, 1)
        self.fpn_inner3 = nn.Conv2d(4 * config.stage1_width, width, 1)
        self.fpn_inner4 = nn.Conv2d(8 * config.stage1_width, width, 1)
        self.fpn_layer2 = nn.Conv2d(width, width, 3, 1, 1)
        self.fpn_layer3 = nn.Conv2d(width, width, 3, 1, 1)
        self.fpn_layer4 = nn.Conv2d(width, width, 3, 1, 1)
        self.top_blocks = nn.ModuleDict({name: nn.Conv2d(width, width, 3, 2, 1) for name in ("p6", "p7")})

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        t5 = self.fpn_inner4(c5)
        t4 = self.fpn_inner3(c4) + functional.interpolate(t5, scale_factor=2.0, mode="nearest")
        t3 = self.fpn_inner2(c3) + functional.interpolate(t4, scale_factor=2.0, mode="nearest")
        p5 = self.fpn_layer4(t5)
        p6 = self.top_blocks["p6"](p5)
        return [self.fpn_layer2(t3), self.fpn_layer3(t4), p5, p6, self.top_blocks["p7"](p6.relu())]


class Backbone(nn.Module):
    """Images to the pyramid's maps P3 to P7."""

    def __init__(self, config: RetinaMaskConfig) -> None:
        super().__init__()
        self.body = ResNet(config)
        self.fpn = Pyramid(config)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.fpn(*self.body(images))
