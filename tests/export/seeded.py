"""The seeded image and weights for which the original models' outputs are known, and checkpoints of them."""

import math
import sys
import types
import zlib
from collections import OrderedDict
from unittest import mock

import numpy as np
import torch
from torch import nn

from fastbin.export._models.bit import UNITS_BY_DEPTH, Bit
from fastbin.export._models.facenet import FaceNet
from fastbin.export._models.pamtri import Pamtri
from fastbin.export._models.retinamask import RetinaMask

RETINAMASK_GAINS = {
    "stem.conv1": 0.03,
    "downsample.0": 1,
    "fpn_inner": 1,
    "fpn_layer2": 0.6,
    "fpn_layer3": 1.1,
    "fpn_layer4": 2.1,
    "p6": 1.5,
    "p7": 3,
    "cls_logits": 0.8,
    "bbox_pred": 2.5,
    "mask_fcn_logits": 1,
}

# In the style of the ModelZoo's file, with keys that the export must ignore.
RETINAMASK_YAML = """\
MODEL:
  META_ARCHITECTURE: "RetinaNet"
  WEIGHT: "catalog://ImageNetPretrained/MSRA/R-50"
  RPN_ONLY: True
  MASK_ON: True
  BACKBONE:
    CONV_BODY: "R-50-FPN"
    OUT_CHANNELS: 256
  RPN:
    ANCHOR_STRIDE: (4, 8, 16, 32, 64)
    PRE_NMS_TOP_N_TEST: 7
  ROI_HEADS:
    USE_FPN: True
  ROI_MASK_HEAD:
    POOLER_SCALES: (0.125, 0.0625, 0.03125)
    FEATURE_EXTRACTOR: "MaskRCNNFPNFeatureExtractor"
    POOLER_SAMPLING_RATIO: 2
    RESOLUTION: 56
DATASETS:
  TEST: ("coco_2017_val",)
RETINANET:
  RETINANET_ON: True
  NUM_MASKS_TEST: 50
  PRE_NMS_TOP_N: 100
"""


def image(side, seed=1):
    random = np.random.RandomState(seed)
    layers = [random.standard_normal((1, 3, side // cell, side // cell)) for cell in (1, 8, 32)]
    return 30 * sum(layer.repeat(side // layer.shape[2], 2).repeat(side // layer.shape[3], 3) for layer in layers)


def draw(key, shape, gain=1.4):
    random = np.random.RandomState(zlib.crc32(key.encode()))
    if len(shape) > 1:
        fan_in = shape[0] if "conv5_mask" in key else math.prod(shape[1:])
        return random.standard_normal(shape) * gain / math.sqrt(fan_in)
    if key.endswith(("weight", "running_var")):
        return random.uniform(0.7, 1.3, shape)
    return random.standard_normal(shape) * 0.05


def draw_retinamask(key, shape):
    values = draw(key, shape, next((gain for part, gain in RETINAMASK_GAINS.items() if part in key), 1.4))
    if key.endswith("bn3.weight"):
        values *= 0.2
    elif key.endswith("cls_logits.bias"):
        values -= 5
    elif key.endswith("bbox_pred.bias"):
        values.reshape(-1, 4)[:, 2:] += 2.5 * np.arange(len(values) // 4)[:, None] - 2
    elif key.endswith("stem.bn1.running_var"):
        values[:8] *= 1e-6
    elif key.endswith("stem.bn1.weight"):
        values[:8] *= 1e-3
    return values


def weights(model, draw_values=draw):
    return {
        key: tensor
        if "cell_anchors" in key or "num_batches" in key
        else torch.from_numpy(draw_values(key, tuple(tensor.shape))).float()
        for key, tensor in model.state_dict().items()
    }


def retinamask_weights(config):
    return weights(RetinaMask(config, batch_size=1, input_size=32), draw_retinamask)


def save_retinamask(path, tensors):
    parallel = {f"module.{key}": tensor for key, tensor in tensors.items()}
    torch.save({"model": parallel, "optimizer": {"state": {}}, "scheduler": {}, "iteration": 20001}, path)


def save_pamtri(path, classes=(575, 10, 9)):
    torch.save({"state_dict": weights(Pamtri(*classes)), "rank1": np.float32(0.9), "epoch": 119}, path)


def save_facenet(path):
    torch.save({**weights(FaceNet()), "logits.weight": torch.ones(8631, 512), "logits.bias": torch.ones(8631)}, path)


def save_bit(path, **save_options):
    """A whole DataParallel object, whose classes come from a package that is gone when it is read."""
    package = types.ModuleType("bit_pytorch.models")
    bases = {"ResNetV2": nn.Module, "PreActBottleneck": nn.Module, "StdConv2d": nn.Conv2d}
    for name, base in bases.items():
        setattr(package, name, type(name, (base,), {"__module__": package.__name__}))
    model = Bit(UNITS_BY_DEPTH[50], 1, 10)
    model.load_state_dict(weights(model))
    model.root.extend(nn.Sequential(OrderedDict(pad=nn.ConstantPad2d(1, 0), pool=nn.MaxPool2d(3, 2))))
    original_names = {"Bit": "ResNetV2", "PreActivationUnit": "PreActBottleneck", "Conv2d": "StdConv2d"}
    for layer in model.modules():
        if type(layer).__name__ in original_names and layer is not model.head.conv:
            layer.__class__ = getattr(package, original_names[type(layer).__name__])
    with mock.patch.dict(sys.modules, {"bit_pytorch": types.ModuleType("bit_pytorch"), package.__name__: package}):
        torch.save(nn.DataParallel(model), path, **save_options)
