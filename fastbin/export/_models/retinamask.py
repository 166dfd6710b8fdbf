"""RetinaMask as the ModelZoo exports it: the K best (anchor, class) pairs, each with a box and a mask."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from fastbin._base.errors import RefusedError
from fastbin._recipe.presets import preset
from fastbin.export._checkpoint import read_checkpoint
from fastbin.export._compare import compare_detections
from fastbin.export._models.retinamask_backbone import Backbone
from fastbin.export._models.retinamask_boxes import MODELZOO_SIZE, Detector, cell_anchors
from fastbin.export._models.retinamask_config import RetinaMaskConfig, read_config
from fastbin.export._models.retinamask_masks import MaskBranch
from fastbin.export._plan import ExportPlan, Feeding, Input

SIZE_STEP = 32
# Inputs are bytes minus their mean.
PIXEL_SPREAD = 50.0


class RetinaMask(nn.Module):
    """Every output has K rows per image, joined along axis 0."""

    def __init__(self, config: RetinaMaskConfig, batch_size: int, input_size: int) -> None:
        super().__init__()
        self.backbone = Backbone(config)
        self.rpn = Detector(config, batch_size, input_size)
        self.mask = MaskBranch(config, batch_size)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        pyramid = self.backbone(images)
        boxes, labels, scores = self.rpn(pyramid)
        return boxes, labels.int(), scores, self.mask(pyramid, boxes, labels)


def plan_retinamask(
    *,
    weight_path: Path,
    state_dict: str | None = None,
    cfg_path: Path | None = None,
    batch_size: int = 1,
    input_size: int = MODELZOO_SIZE,
) -> ExportPlan:
    if input_size % SIZE_STEP:
        above = input_size + -input_size % SIZE_STEP
        raise RefusedError(f"--input_size {input_size} is not a multiple of {SIZE_STEP}", f"Try {above}")
    config = read_config(cfg_path) if cfg_path else RetinaMaskConfig()
    image = Input("input", (batch_size, 3, input_size, input_size), spread=PIXEL_SPREAD)
    model = RetinaMask(config, batch_size, input_size)
    if config.detections > (pairs := len(model.rpn.anchors) * config.classes):
        raise RefusedError(
            f"RETINANET.PRE_NMS_TOP_N is {config.detections}, but at {input_size} pixels there are only "
            f"{pairs} pairs of anchor and class",
            "Lower it, or raise --input_size",
        )
    checkpoint = read_checkpoint(weight_path, model, state_dict)
    checkpoint.load_into(model, "RetinaMask", advice="Give --cfg_path the configuration it was trained with.")
    model.rpn.place_anchors()
    model.backbone.body.fold_norms()
    size_flag = () if input_size == MODELZOO_SIZE else ("--input_size", str(input_size))
    return ExportPlan(
        model=model.eval(),
        inputs=(image,),
        output_names=("bboxs", "labels", "scores", "masks"),
        opset=11,
        compare=partial(compare_detections, images=batch_size),
        feeding=Feeding(("fastbin", "coco", "IMAGES", "bins", *size_flag)),
        recipe=preset("retinamask", size=input_size),
        notes=(*checkpoint.notes, *_anchor_notes(model, config)),
    )


def _anchor_notes(model: RetinaMask, config: RetinaMaskConfig) -> tuple[str, ...]:
    stored = torch.cat(list(model.rpn.anchor_generator.cell_anchors.buffers()))
    # Mixed-precision training may have rounded the stored tables to float16.
    if torch.allclose(stored, torch.cat(cell_anchors(config)), rtol=2**-10):
        return ()
    return (
        "The checkpoint's anchors are not those of RETINANET.ANCHOR_SIZES, ANCHOR_STRIDES, ASPECT_RATIOS "
        "and OCTAVE. The checkpoint's are used, as in the original",
    )
