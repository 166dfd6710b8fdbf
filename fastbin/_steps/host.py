"""The steps that are left for the host when a device makes the values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._steps.normalize import ValueStep
from fastbin._steps.stages import fill_of
from fastbin._steps.step import Step
from fastbin._steps.tiles import Tiles
from fastbin._steps.values import final_values, value_table

FINISH_ON_HOST = "write finished tensors instead, without --aipp-config and --pixel-format"


def host_steps(steps: Sequence[Step], bgr: bool) -> tuple[Step, ...]:
    """The steps that make the RGB bytes. A fill after a value step becomes the byte that has its value."""
    kept: list[Step] = []
    values: list[ValueStep] = []
    for step in steps:
        if isinstance(step, ValueStep):
            values.append(step)
            continue
        changed: Any = step
        if values and (fill := fill_of(step)):
            equal = value_table(values, "float32") == final_values(np.array([fill]), (), "float32")
            levels = equal.argmax(axis=0).tolist()
            if not equal.any(axis=0).all() or (isinstance(step, Tiles) and len(set(levels)) > 1):
                raise RefusedError(
                    f"the {step._op} step fills with {fill[0]:g} after normalising, and no byte has that value; "
                    + FINISH_ON_HOST
                )
            changed = replace(changed, fill=levels[0] if isinstance(step, Tiles) else levels)
        if bgr and isinstance(getattr(changed, "fill", None), tuple):
            changed = replace(changed, fill=changed.fill[::-1])
        kept.append(changed)
    return tuple(kept)
