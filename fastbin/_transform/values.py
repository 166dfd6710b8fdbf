"""Hands a recipe's value table to the kernel, with arithmetic in its place where that gives every entry."""

import functools

import numpy as np

from fastbin._kernels import calls, records
from fastbin._recipe.steps import Normalize, triple
from fastbin._recipe.values import value_table


def bit_patterns(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(f"u{values.itemsize}")


@functools.lru_cache(maxsize=64)
def values_record(steps: tuple[Normalize, ...], dtype: str, layout: str) -> np.ndarray:
    table = bit_patterns(value_table(steps, dtype))
    record = np.zeros(1, records.VALUES)
    record["table"], record["item_bytes"], record["interleaved"] = table.T, table.itemsize, layout == "hwc"
    if "int" in dtype:
        record["form"] = records.COPY
        return record
    with np.errstate(all="ignore"):
        terms = _terms(steps[-1] if steps else Normalize(form="plain")).astype(np.float32)
    lanes = np.arange(3 * records.LANES).reshape(3, -1)
    channel_of_lane = lanes % 3 if layout == "hwc" else lanes // records.LANES
    record["terms"] = terms[:, channel_of_lane].transpose(1, 0, 2)
    wanted = (table if layout == "hwc" else table.T).tobytes()
    # The last try multiplies by a gain that is one float32, as some OpenCV versions do.
    for form, keep_gain_rest in ((records.SHIFT, True), (records.SCALE, True), (records.SCALE, False)):
        record["form"] = form
        record["terms"][0, :, -1] *= keep_gain_rest
        if _all_levels(record, table.nbytes) == wanted:
            return record
    record["form"] = records.LOOK_UP
    return record


def _terms(step: Normalize) -> np.ndarray:
    """Scale, mean and gain per channel, each as a float32 and what that leaves over."""
    mean, std = (np.array(triple(v), step.precision).astype(np.float64) for v in (step.mean, step.std))
    scale = np.full(3, {"unit": 1 / 255, "unit-v2": float(np.float32(1 / 255))}.get(step.form, 1.0))
    # Levels minus a whole number are exact, so then only the second subtraction rounds.
    mean_head = np.round(mean) if step.precision == "float64" else mean
    scale_head, gain_head = scale.astype(np.float32), (1 / std).astype(np.float32)
    return np.array([scale_head, scale - scale_head, mean_head, mean - mean_head, gain_head, 1 / std - gain_head])


def _all_levels(values: np.ndarray, size: int) -> bytes:
    """What the kernel makes, on this CPU, of a row that holds every level."""
    ramp, out = np.arange(256, dtype=np.uint8).repeat(3), np.empty(size, np.uint8)
    place = np.zeros(1, records.PLACEMENT)
    place["values"], place["filter"] = values.ctypes.data, records.NEAREST
    place[["resized_width", "columns", "width"]] = 256
    place[["resized_height", "rows", "height"]] = 1
    sample = ramp.ctypes.data, len(ramp), 256, 1, False, place.ctypes.data, out.ctypes.data
    calls.render(np.array([sample], records.SAMPLE))
    return out.tobytes()
