"""Packs what the kernel needs to know of a tensor's geometry and values."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbin._kernels import records
from fastbin._steps.spec import Size, Spec


def bit_patterns(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(f"u{values.itemsize}")


class Values:
    """What each level becomes. `table` has 256 rows of channels; `terms`, TERMS rows for the arithmetic forms."""

    def __init__(self, spec: Spec, table: np.ndarray, form: int, terms: np.ndarray | None = None) -> None:
        self.spec = spec
        interleaved = spec.planes < spec.channels
        self._record = record = np.zeros(1, records.VALUES)
        record["table"][0, : spec.channels] = bit_patterns(table).T
        record["form"] = form
        record["item_bytes"] = spec.item_bytes
        record["channels"] = spec.channels
        record["interleaved"] = interleaved
        if terms is not None:
            lanes = np.arange(3 * records.LANES).reshape(3, -1)
            channel_of_lane = (lanes if interleaved else lanes // records.LANES) % spec.channels
            record["terms"] = terms[:, channel_of_lane].transpose(1, 0, 2)
        self.address = record.ctypes.data


class Window(NamedTuple):
    """The part of a resized image that shows, and where it lies on the canvas."""

    first_column: int = 0
    first_row: int = 0
    columns: int = 0
    rows: int = 0
    flip: bool = False
    left: int = 0
    top: int = 0


class Placement:
    """How one pass makes a tensor of `size`."""

    def __init__(self, size: Size, values: Values | None, **fields: int) -> None:
        self._values = values
        fields["values"] = values.address if values else 0
        self._record = np.array([tuple(fields.pop(name, 0) for name in _FIELDS)], records.PLACEMENT)
        assert not fields
        self.address = self._record.ctypes.data
        self.size = size
        planes, height, stored_rows, self.row_bytes = self._record[_EXTENT][0].item()
        self.nbytes = planes * height * self.row_bytes
        self.extent = self.row_bytes, self.nbytes
        self.stored_bytes = planes * stored_rows * self.row_bytes  # The other rows stay holes in a file.


_FIELDS = records.PLACEMENT.names or ()
_EXTENT = ["planes", "height", "stored_rows", "row_bytes"]


def resizing(
    values: Values, size: Size, resized: Size, window: Window, kind: int, order: int = 0, fill: Sequence[int] = ()
) -> Placement:
    """A resize with the filter `kind`, whose window lands on a canvas of `size`. `fill` holds bit patterns."""
    return Placement(
        size,
        values,
        filter=kind,
        pass_order=order,
        resized_width=resized[0],
        resized_height=resized[1],
        width=size[0],
        height=size[1],
        zero_fill=not any(fill),
        planes=values.spec.planes,
        row_bytes=values.spec.row_bytes(size),
        first_stored=0 if any(fill) else window.top,
        stored_rows=size[1] if any(fill) else window.rows,
        **window._asdict(),
        **{f"fill_{channel}": bits for channel, bits in enumerate(fill)},
    )


@functools.lru_cache(maxsize=1024)
def copying(size: Size, rows: int, row_bytes: int) -> Placement:
    """For a tensor that is finished."""
    extent = {"planes": 1, "height": rows, "stored_rows": rows, "row_bytes": row_bytes}
    return Placement(size, None, filter=records.FINISHED, width=row_bytes, **extent)
