"""The reference's value steps and stored forms, on tensors of channels x height x width."""

import cv2
import numpy as np
import torch
from torchvision.transforms import functional, v2

from fastbin._recipe.recipe import Recipe
from fastbin._steps.normalize import Arithmetic, Cast, Normalize, ValueStep
from fastbin._steps.step import triple, unknown_step


def values(tensor: torch.Tensor, step: ValueStep) -> torch.Tensor:
    if isinstance(step, Normalize):
        return _normalize(tensor, step)
    if isinstance(step, Cast):
        return (tensor.clamp(0, 255) if step.dtype == "uint8" else tensor).to(getattr(torch, step.dtype))
    if isinstance(step, Arithmetic):
        real = getattr(torch, step.precision)
        # Whole, because torch may divide by a lone number by multiplying with its reciprocal.
        operand = torch.tensor(triple(step.value)[: len(tensor)], dtype=real)[:, None, None].expand_as(tensor)
        return getattr(torch, step.operation)(tensor.to(real), operand.contiguous()).float()
    raise unknown_step(step, "the reference")


def _normalize(tensor: torch.Tensor, step: Normalize) -> torch.Tensor:
    mean = list(triple(step.mean))
    std = list(triple(step.std))
    if step.form == "mmcv":
        pixels = tensor.expand(3, -1, -1).permute(1, 2, 0).float().numpy()
        # OpenCV misreads an image with a side under five as a scalar.
        padded = np.pad(pixels, ((0, 4), (0, 4), (0, 0)))
        mean_row, std_row = (np.array([v], np.float32).astype(np.float64) for v in (mean, std))
        padded = cv2.multiply(cv2.subtract(padded, mean_row), 1 / std_row)
        return torch.from_numpy(padded[:-4, :-4]).permute(2, 0, 1)[: len(tensor)]
    real = getattr(torch, step.precision)
    if step.form == "plain":
        tensor = tensor.to(real)
    elif step.form == "unit":
        tensor = tensor.to(real).div(255)
    elif tensor.dtype == torch.uint8:
        tensor = v2.functional.to_dtype(tensor, real, scale=True)
    else:
        tensor = tensor.to(real).mul(1 / 255)
    return functional.normalize(tensor, mean[: len(tensor)], std[: len(tensor)]).float()


def stored(tensor: torch.Tensor, recipe: Recipe) -> np.ndarray:
    """In the recipe's dtype and layout."""
    if recipe.pixel_format:
        return _for_device(tensor.flip(0) if recipe.channels == "bgr" else tensor, recipe.pixel_format)
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    order = ["chw".index(axis) for axis in recipe.layout]
    return in_dtype(tensor, recipe).permute(order).contiguous().numpy()


def in_dtype(tensor: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    dtype = getattr(torch, recipe.dtype)
    if recipe.scale is not None:  # ONNX's QuantizeLinear.
        steps = tensor.float().div(torch.full(tensor.shape, recipe.scale, dtype=torch.float32)).round()
        tensor = (steps + recipe.zero_point).clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return tensor.to(dtype)


def _for_device(rgb: torch.Tensor, pixel_format: str) -> np.ndarray:
    pixels = rgb.permute(1, 2, 0).contiguous().numpy()
    if pixel_format == "rgb888":
        return pixels
    height, width, _ = pixels.shape
    planar = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420 if pixel_format == "nv12" else cv2.COLOR_RGB2YUV_YV12)
    chroma = np.stack(np.split(planar[height:].ravel(), 2), axis=1)
    return np.concatenate([planar[:height], chroma.reshape(-1, width)])[..., None]
