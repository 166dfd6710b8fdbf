"""Hands a recipe's value table to the kernel, with arithmetic in its place where that gives every entry."""

import functools

import numpy as np

from fastbin._kernels import records
from fastbin._kernels.placements import Values, Window, bit_patterns, resizing
from fastbin._kernels.prepared import PreparedImage, render
from fastbin._steps.normalize import Normalize, ValueStep
from fastbin._steps.spec import Spec
from fastbin._steps.step import triple
from fastbin._steps.values import PIXEL_VALUES, final_values, is_clipped


@functools.lru_cache(maxsize=64)
def kernel_values(steps: tuple[ValueStep, ...], spec: Spec) -> Values:
    table = kernel_bits(PIXEL_VALUES, steps, spec)[:, : spec.channels]
    if "int" in spec.dtype:
        return Values(spec, table, records.COPY if spec.item_bytes == 1 and not spec.quantisation else records.LOOK_UP)
    with np.errstate(all="ignore"):
        terms = _terms(steps[-1] if steps and isinstance(steps[-1], Normalize) else Normalize(form="plain")).astype(
            np.float32
        )
        wanted = (table if spec.layout == "hwc" else table.T).tobytes()
        # The last try multiplies by a gain that is one float32, as some OpenCV versions do.
        for form, keep_gain_rest in ((records.SHIFT, True), (records.SCALE, True), (records.SCALE, False)):
            terms[-1] *= keep_gain_rest
            if _all_levels(values := Values(spec, table, form, terms)) == wanted:
                return values
    return Values(spec, table, records.LOOK_UP)


def kernel_bits(pixels: np.ndarray, steps: tuple[ValueStep, ...], spec: Spec) -> np.ndarray:
    """What rows of three channels become, as bit patterns."""
    bits = bit_patterns(final_values(pixels, steps, spec.dtype, spec.quantisation))
    if spec.quantisation:
        clipped = is_clipped(final_values(pixels, steps, "float32"), spec.dtype, spec.quantisation)
        return bits | clipped.astype(np.uint32) << records.CLIPPED_BIT
    return bits


def _terms(step: Normalize) -> np.ndarray:
    """Scale, mean and gain per channel, each as a float32 and what that leaves over."""
    mean, std = (np.array(triple(v), step.precision).astype(np.float64) for v in (step.mean, step.std))
    scale = np.full(3, {"unit": 1 / 255, "unit-v2": float(np.float32(1 / 255))}.get(step.form, 1.0))
    # Levels minus a whole number are exact, so then only the second subtraction rounds.
    mean_head = np.round(mean) if step.precision == "float64" else mean
    scale_head = scale.astype(np.float32)
    gain_head = (1 / std).astype(np.float32)
    return np.array([scale_head, scale - scale_head, mean_head, mean - mean_head, gain_head, 1 / std - gain_head])


def _all_levels(values: Values) -> bytes:
    """What the kernel makes, on this CPU, of a row that holds every level."""
    size = (256, 1)
    spec = values.spec
    ramp = np.arange(256, dtype=np.uint8).repeat(spec.channels).reshape(1, 256, -1)
    placement = resizing(values, size, size, Window(columns=256, rows=1), records.NEAREST)
    return render(PreparedImage(ramp, False, placement), np.empty(spec.shape(size), spec.dtype)).tobytes()
