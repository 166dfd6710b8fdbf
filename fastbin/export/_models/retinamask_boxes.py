"""RetinaMask's detector: anchors, the shared heads, and the best boxes. There is no NMS."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fastbin.export._models.retinamask_config import RetinaMaskConfig

MODELZOO_SIZE = 1344
LEVEL_STRIDES = (8, 16, 32, 64, 128)
CENTRE_DIVISOR = 10.0
SIZE_DIVISOR = 5.0
LARGEST_LOG_SCALE = math.log(62.5)


def cell_anchors(config: RetinaMaskConfig) -> list[Tensor]:
    """For each level, the corners of the anchors of its first cell."""
    tables = []
    for stride, size in zip(config.anchor_strides, config.anchor_sizes, strict=True):
        centre = (stride - 1) / 2
        rows = []
        for ratio in config.aspect_ratios:
            width = round(stride / math.sqrt(ratio))
            sides = np.array([width, round(width * ratio)])
            for step in range(config.scales_per_octave):
                scale = size * config.octave ** (step / config.scales_per_octave) / stride
                reach = (sides * scale - 1) / 2
                rows.append([*(centre - reach), *(centre + reach)])
        tables.append(torch.tensor(rows, dtype=torch.float32))
    return tables


def split_index(flat_index: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Anchor and label. Indices pass 2**24, so this stays in integers; `trunc` exports as a plain Div."""
    anchor = torch.div(flat_index, classes, rounding_mode="trunc")
    return anchor, flat_index - anchor * classes + 1


def decode_boxes(anchors: Tensor, offsets: Tensor, limit: float) -> Tensor:
    anchor_sides = anchors[:, 2:] - anchors[:, :2] + 1
    centres = offsets[:, :2] / CENTRE_DIVISOR * anchor_sides + (anchors[:, :2] + 0.5 * anchor_sides)
    # The lower bound changes nothing, as exp is 0 there already, and gives ATC a Clip with both bounds.
    log_scales = (offsets[:, 2:] / SIZE_DIVISOR).clamp(-1e4, LARGEST_LOG_SCALE)
    halves = 0.5 * (log_scales.exp() * anchor_sides)
    return torch.cat([centres - halves, centres + halves - 1], dim=1).clamp(0.0, limit)


class AnchorGenerator(nn.Module):
    def __init__(self, config: RetinaMaskConfig) -> None:
        super().__init__()
        self.strides = config.anchor_strides
        self.cell_anchors = nn.Module()
        for level, table in enumerate(cell_anchors(config)):
            self.cell_anchors.register_buffer(str(level), table)

    def tile(self, input_size: int) -> Tensor:
        """Every anchor, by level, row, column and place in the cell."""
        levels = []
        for table, stride, level_stride in zip(self.cell_anchors.buffers(), self.strides, LEVEL_STRIDES, strict=True):
            steps = torch.arange(math.ceil(input_size / level_stride), dtype=torch.float32) * stride
            y, x = torch.meshgrid(steps, steps, indexing="ij")
            levels.append((torch.stack([x, y, x, y], dim=-1).reshape(-1, 1, 4) + table).reshape(-1, 4))
        return torch.cat(levels)


class Heads(nn.Module):
    def __init__(self, config: RetinaMaskConfig) -> None:
        super().__init__()
        width = config.pyramid_width
        self.cls_tower = nn.Sequential()
        self.bbox_tower = nn.Sequential()
        for tower in (self.cls_tower, self.bbox_tower):
            for _ in range(config.tower_depth):
                tower.extend([nn.Conv2d(width, width, 3, 1, 1), nn.ReLU(inplace=True)])
        self.cls_logits = nn.Conv2d(width, config.anchors_per_cell * config.classes, 3, 1, 1)
        self.bbox_pred = nn.Conv2d(width, config.anchors_per_cell * 4, 3, 1, 1)

    def forward(self, pyramid: list[Tensor], images: int) -> tuple[Tensor, Tensor]:
        """Logits and offsets, one row per image, in the anchors' order."""

        def over_levels(tower: nn.Module, last: nn.Module) -> Tensor:
            maps = [last(tower(level)).permute(0, 2, 3, 1).reshape(images, -1) for level in pyramid]
            return torch.cat(maps, dim=1)

        return over_levels(self.cls_tower, self.cls_logits), over_levels(self.bbox_tower, self.bbox_pred)


class Detector(nn.Module):
    def __init__(self, config: RetinaMaskConfig, batch_size: int, input_size: int) -> None:
        super().__init__()
        self.config = config
        self.batch_size = batch_size
        self.input_size = input_size
        self.anchor_generator = AnchorGenerator(config)
        self.head = Heads(config)
        self.place_anchors()

    def place_anchors(self) -> None:
        """Tiles the stored tables outside `forward`, so that the graph holds them as one constant."""
        self.anchors = self.anchor_generator.tile(self.input_size)
        self.first_anchor_of_image = torch.arange(self.batch_size)[:, None] * len(self.anchors)

    def forward(self, pyramid: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        logits, offsets = self.head(pyramid, self.batch_size)
        scores, flat_index = logits.sigmoid_().topk(self.config.detections, dim=1)
        anchor, labels = split_index(flat_index, self.config.classes)
        boxes = decode_boxes(
            self.anchors[anchor.reshape(-1)],
            offsets.reshape(-1, 4)[(anchor + self.first_anchor_of_image).reshape(-1)],
            # The original clips at its own size even when the input is smaller.
            limit=float(max(MODELZOO_SIZE, self.input_size)),
        )
        return boxes, labels.reshape(-1), scores.reshape(-1)
