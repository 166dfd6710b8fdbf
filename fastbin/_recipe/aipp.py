"""The part of a recipe that Ascend's AIPP does: it makes values of the bytes that the host writes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._recipe.recipe import Recipe
from fastbin._steps.geometry import fixed_size
from fastbin._steps.host import FINISH_ON_HOST
from fastbin._steps.normalize import Arithmetic, Normalize
from fastbin._steps.stages import channels_after
from fastbin._steps.step import triple

# BT.601's narrow range, in 256ths: RGB = matrix . (YUV - bias) >> 8.
YUV_MATRIX = ((298, 0, 409), (298, -100, -208), (298, 516, 0))
YUV_BIAS = (16, 128, 128)


def for_aipp(recipe: Recipe) -> Recipe:
    """The recipe with its value steps left to the device."""
    return replace(recipe, dtype="uint8", pixel_format=recipe.pixel_format or "rgb888")


def _channels(recipe: Recipe) -> int:
    return channels_after(recipe.steps, 1 if recipe.decoder == "opencv-grey" else 3)


def aipp_terms(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The value steps as (byte - least) * gain, for each channel."""
    gain = np.ones(3)
    offset = np.zeros(3)
    for step in recipe.steps:
        if isinstance(step, Normalize):
            unit = 255 if step.form.startswith("unit") else 1
            std = np.array(triple(step.std))
            gain = gain / unit / std
            offset = (offset / unit - triple(step.mean)) / std
        elif isinstance(step, Arithmetic):
            operation = getattr(np, step.operation)
            value = triple(step.value)
            gain = operation(gain, value) if step.operation in ("multiply", "divide") else gain
            offset = operation(offset, value)
    least = np.divide(-offset, gain, out=np.where(offset, np.inf, 0), where=gain != 0) + 0.0
    return least.astype(np.float32)[: _channels(recipe)], gain.astype(np.float32)[: _channels(recipe)]


def aipp_lines(recipe: Recipe) -> Iterator[str]:
    """The file for `atc --insert_op_conf`."""
    size = fixed_size(recipe.steps)
    least, gain = aipp_terms(recipe)
    if size is None:
        raise RefusedError(
            "a static AIPP file needs one size for all images, and this recipe has none", f"{FINISH_ON_HOST}"
        )
    if recipe.layout == "cwh":
        raise RefusedError("AIPP cannot transpose the image", FINISH_ON_HOST)
    if least.min() < 0 or least.max() > 255 or np.abs(gain).max() > 65504:
        raise RefusedError(
            "AIPP takes a mean of 0 to 255 and a gain that fits float16, unlike these", f"{FINISH_ON_HOST}"
        )
    bgr = recipe.channels == "bgr"
    yuv = recipe.pixel_format != "rgb888"
    keys: dict[str, object] = {
        "aipp_mode": "static",
        "input_format": "YUV420SP_U8" if yuv else "RGB888_U8" if len(least) == 3 else "YUV400_U8",
        "src_image_size_w": size[0],
        "src_image_size_h": size[1],
    }
    # It acts before the colour conversion, so on YUV it swaps U and V.
    if recipe.pixel_format == "nv21" or (bgr and not yuv):
        keys["rbuv_swap_switch"] = "true"
    if yuv:
        keys["csc_switch"] = "true"
        rows = enumerate(YUV_MATRIX[:: -1 if bgr else 1])
        keys |= {f"matrix_r{row}c{column}": entry for row, entries in rows for column, entry in enumerate(entries)}
        keys |= {f"input_bias_{index}": bias for index, bias in enumerate(YUV_BIAS)}
    for key, numbers in (("min_chn", least), ("var_reci_chn", gain)):
        keys |= {f"{key}_{index}": np.format_float_positional(n, trim="0") for index, n in enumerate(numbers)}
    return iter(["aipp_op {", *(f"    {key}: {value}" for key, value in keys.items()), "}"])
