"""The form of a tensor."""

from dataclasses import dataclass

Size = tuple[int, int]  # width, height
Quantisation = tuple[float, int]  # scale, zero point
DTYPES = ("float32", "float16", "uint8", "int8", "int32", "int64")
# A user's function may also give the others.
ITEM_BYTES = {
    **{"float32": 4, "float16": 2, "uint8": 1, "int8": 1, "int32": 4, "int64": 8},
    **{"float64": 8, "int16": 2, "uint16": 2, "uint32": 4, "uint64": 8, "bool": 1},
}
YUV_FORMATS = ("nv12", "nv21")
WIDTH = -1
HEIGHT = -2


@dataclass(frozen=True)
class Spec:
    """All that says how an image of some size lies in memory or in a file."""

    channels: int
    dtype: str
    layout: str  # chw, hwc, cwh, one of YUV_FORMATS, or free.
    quantisation: Quantisation | None = None
    axes: tuple[int, ...] = ()  # The shape of the free layout, with WIDTH and HEIGHT where the size goes.

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def planes(self) -> int:
        return self.channels if self.layout == "chw" else 1

    def shape(self, size: Size) -> tuple[int, ...]:
        width, height = size
        if self.layout == "chw":
            return self.channels, height, width
        if self.layout == "cwh":
            return self.channels, width, height
        if self.layout == "free":
            return tuple({WIDTH: width, HEIGHT: height}.get(axis, axis) for axis in self.axes)
        return (height * 3 // 2, width, 1) if self.layout in YUV_FORMATS else (height, width, self.channels)

    def row_bytes(self, size: Size) -> int:
        """Of one row of one plane."""
        return size[0] if self.layout in YUV_FORMATS else size[0] * self.channels // self.planes * self.item_bytes

    def nbytes(self, size: Size) -> int:
        count = size[0] * size[1] * self.channels
        return count // 2 if self.layout in YUV_FORMATS else count * self.item_bytes
