"""The forms of a recipe that devices need, and what a device makes of their tensors."""

import contextlib
from dataclasses import replace

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._recipe.aipp import YUV_BIAS, YUV_MATRIX, aipp_terms
from fastbin._recipe.recipe import Recipe, following_exif, function_of, is_tiled
from fastbin._recipe.stored import to_table
from fastbin._steps.framing import Pad
from fastbin._steps.geometry import fixed_size
from fastbin._steps.normalize import ValueStep
from fastbin._steps.spec import Size


def padded(recipe: Recipe, size: Size) -> Recipe:
    """With a border at the right and the bottom. It is the recipe's own padding continued, or else zeros."""
    if fixed_size(recipe.steps) == size:
        return recipe
    if function_of(recipe) or is_tiled(recipe):
        raise RefusedError("the tensors of a function or of tiles cannot be padded", "make them at the model's size")
    steps = list(recipe.steps)
    last = max((at for at, step in enumerate(steps) if not isinstance(step, ValueStep)), default=None)
    if last is not None and isinstance(own := steps[last], Pad) and own.border == "constant":
        steps.insert(last + 1, Pad(width=size[0], height=size[1], fill=own.fill))
    else:
        steps.append(Pad(width=size[0], height=size[1]))
    fixed_size(steps)  # Refuses a size that no image can fit.
    return replace(recipe, steps=steps)


def recipe_difference(given: Recipe, wanted: Recipe) -> str | None:
    """The first thing in which `given` is not `wanted`, in any dtype or pixel format and with or without padding."""
    if function_of(given):
        return "it is a function"
    if len(given.steps) == len(wanted.steps) + 1 and (size := fixed_size(given.steps)):
        with contextlib.suppress(RefusedError):
            if (larger := padded(wanted, size)).steps == given.steps:
                wanted = larger
    if following_exif(wanted).decoder == given.decoder:  # A Parquet source asks that of a published recipe.
        wanted = following_exif(wanted)
    keys = ["decoder", "channels", "layout"]
    if "int" in wanted.dtype:  # Such a model gets the bytes as they are, so they must mean the same.
        keys += ["scale", "zero_point", *["pixel_format"] * (wanted.channels == "bgr")]
    for key in keys:
        if getattr(given, key) != getattr(wanted, key):
            return f"its {key} is {getattr(given, key)}, not {getattr(wanted, key)}"
    ours = to_table(given)["steps"]
    theirs = to_table(wanted)["steps"]
    ops = [" + ".join(step["op"] for step in steps) or "none" for steps in (ours, theirs)]
    if ops[0] != ops[1]:
        return f"its steps are {ops[0]}, not {ops[1]}"
    for place, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        if given.steps[place] != wanted.steps[place]:
            keys = [key for key in one | other if one.get(key) != other.get(key)]
            values = (f"{key} {one.get(key, 'not set')}, not {other.get(key, 'not set')}" for key in keys)
            return f"its {one['op']} step has {', and '.join(values) or 'other values'}"
    return None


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
