"""What a device does with a tensor before the model sees it."""

import numpy as np

from fastbin._recipe.aipp import YUV_BIAS, YUV_MATRIX, aipp_terms
from fastbin._recipe.recipe import Recipe


def model_input(recipe: Recipe, tensor: np.ndarray) -> np.ndarray:
    """The float32 input, in the recipe's layout, that a device makes of a tensor or a batch of this recipe."""
    if recipe.scale is not None:  # ONNX's DequantizeLinear.
        return (tensor.astype(np.float32) - np.float32(recipe.zero_point)) * np.float32(recipe.scale)
    if not recipe.pixel_format:
        return tensor.astype(np.float32, copy=False)
    levels = device_pixels(tensor, recipe.pixel_format)[..., :: -1 if recipe.channels == "bgr" else 1]
    least, gain = aipp_terms(recipe)
    values = (levels.astype(np.float32) - least) * gain
    if recipe.layout != "hwc":
        values = np.moveaxis(values, -1, -3)
    return np.ascontiguousarray(values.swapaxes(-1, -2) if recipe.layout == "cwh" else values)


def device_pixels(tensor: np.ndarray, pixel_format: str) -> np.ndarray:
    """Height x width x RGB, after AIPP's colour conversion."""
    if pixel_format == "rgb888":
        return tensor
    height = tensor.shape[-3] * 2 // 3
    chroma = tensor[..., height:, :, 0].reshape(*tensor.shape[:-3], height // 2, -1, 2)
    chroma = chroma[..., :: 1 if pixel_format == "nv12" else -1].repeat(2, -3).repeat(2, -2)
    yuv = np.concatenate([tensor[..., :height, :, :], chroma], -1).astype(np.int32) - np.array(YUV_BIAS, np.int32)
    return (yuv @ np.array(YUV_MATRIX, np.int32).T >> 8).clip(0, 255).astype(np.uint8)
