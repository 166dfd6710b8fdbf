"""RetinaMask's mask branch: one mask per box, with the same shapes whatever the boxes are."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from fastbin.export._compare import CANONICAL_BOX_SIDE
from fastbin.export._models.retinamask_config import POOLER_SCALES, RetinaMaskConfig

POOLED_LEVELS = (3, 4, 5)


def box_levels(boxes: Tensor, canonical_level: int) -> Tensor:
    sides = boxes[:, 2:] - boxes[:, :2] + 1
    side = (sides[:, :1] * sides[:, 1:]).sqrt()
    level = (canonical_level + (side / CANONICAL_BOX_SIDE + 1e-6).log2()).floor()
    return level.clamp(float(POOLED_LEVELS[0]), float(POOLED_LEVELS[-1]))


class RoiAlign(torch.autograd.Function):
    """Exports as one node that takes the boxes and their image numbers apart.

    torchvision's export joins the two in a Concat, which ATC is known to give mixed types.
    """

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        boxes: Tensor,
        image_of_box: Tensor,
        side: int,
        scale: float,
        samples: int,
    ) -> Tensor:
        regions = torch.cat([image_of_box[:, None].float(), boxes], dim=1)
        return roi_align(features, regions, side, scale, samples, aligned=False)

    @staticmethod
    def symbolic(
        graph: Any, features: Any, boxes: Any, image_of_box: Any, side: int, scale: float, samples: int
    ) -> Any:
        return graph.op(
            "RoiAlign",
            features,
            boxes,
            image_of_box,
            output_height_i=side,
            output_width_i=side,
            spatial_scale_f=scale,
            sampling_ratio_i=samples,
        )


class MaskBranch(nn.Module):
    def __init__(self, config: RetinaMaskConfig, batch_size: int) -> None:
        super().__init__()
        self.config = config
        widths = (config.pyramid_width, *config.mask_tower_widths)
        self.feature_extractor = nn.ModuleDict(
            {
                f"mask_fcn{number}": nn.Conv2d(inputs, outputs, 3, 1, 1)
                for number, (inputs, outputs) in enumerate(pairwise(widths), start=1)
            }
        )
        self.predictor = nn.ModuleDict(
            {
                "conv5_mask": nn.ConvTranspose2d(widths[-1], widths[-1], 2, 2),
                "mask_fcn_logits": nn.Conv2d(widths[-1], config.mask_channels, 1),
            }
        )
        self.image_of_box = torch.arange(batch_size).repeat_interleave(config.detections)
        self.first_channel_of_box = torch.arange(batch_size * config.detections) * config.mask_channels

    def forward(self, pyramid: list[Tensor], boxes: Tensor, labels: Tensor) -> Tensor:
        x = self._pool(pyramid, boxes)
        for conv in (*self.feature_extractor.values(), self.predictor["conv5_mask"]):
            x = conv(x).relu_()
        side = 2 * self.config.pooler_resolution
        logits = self.predictor["mask_fcn_logits"](x).reshape(-1, 1, side, side)
        return logits[self.first_channel_of_box + labels].sigmoid()

    def _pool(self, pyramid: list[Tensor], boxes: Tensor) -> Tensor:
        """Pools every box from every level, and keeps the one that its size selects."""
        side = self.config.pooler_resolution
        samples = self.config.pooler_sampling_ratio
        levels = box_levels(boxes, self.config.canonical_level).reshape(-1, 1, 1, 1)
        parts = (
            RoiAlign.apply(features, boxes, self.image_of_box, side, scale, samples) * (levels == float(level)).float()
            for features, level, scale in zip(pyramid, POOLED_LEVELS, POOLER_SCALES, strict=False)
        )
        # A sum that started from zeros would store them in the file.
        return sum(parts, start=next(parts))
