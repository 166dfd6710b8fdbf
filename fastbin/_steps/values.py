"""Value tables. Where normalising follows the uint8 geometry, it is 256 entries per channel.

Each is built with the operations that the reference applies to whole images, in the same order.
"""

from collections.abc import Sequence

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._steps.normalize import ValueStep
from fastbin._steps.spec import Quantisation

PIXEL_VALUES = np.arange(256).repeat(3).reshape(256, 3)


def value_table(steps: Sequence[ValueStep], dtype: str, quantisation: Quantisation | None = None) -> np.ndarray:
    """What each level becomes, as 256 rows of three channels."""
    return final_values(PIXEL_VALUES, steps, dtype, quantisation)


def final_values(
    pixels: np.ndarray, steps: Sequence[ValueStep], dtype: str, quantisation: Quantisation | None = None
) -> np.ndarray:
    """Rows of three channels, taken through `steps` into `dtype`."""
    if "int" in dtype and not quantisation:
        return pixels.astype(np.uint8).astype(dtype)
    with np.errstate(all="ignore"):
        values = pixels.astype(np.float32)
        for step in steps:
            values = step._apply(values)
        values = values if quantisation else values.astype(dtype)
    if not np.isfinite(values).all():
        wider = ", or choose float32" if dtype == "float16" else ""
        raise RefusedError(f"dtype {dtype} cannot hold this recipe's values", f"check mean, std and fill{wider}")
    return quantised(values, dtype, quantisation) if quantisation else values


def unclipped(values: np.ndarray, quantisation: Quantisation) -> np.ndarray:
    """ONNX's QuantizeLinear before it saturates: a float32 division, rounded half to even."""
    with np.errstate(over="ignore"):
        return np.rint(values.astype(np.float32, copy=False) / np.float32(quantisation[0])) + quantisation[1]


def quantised(values: np.ndarray, dtype: str, quantisation: Quantisation) -> np.ndarray:
    return unclipped(values, quantisation).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def is_clipped(values: np.ndarray, dtype: str, quantisation: Quantisation) -> np.ndarray:
    steps = unclipped(values, quantisation)
    return (steps < np.iinfo(dtype).min) | (steps > np.iinfo(dtype).max)
