"""The step that makes several tensors of one image."""

from dataclasses import dataclass

from fastbin._base import checks
from fastbin._base.errors import ImageError
from fastbin._steps.framing import Crop
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Step

_MAX_TILES = 100_000
# What a file's name can say of a tile: its number and box, and the sizes of the image and of what is cut up.
TILE_FIELDS = ("tile", "x1", "y1", "x2", "y2", "image_width", "image_height", "full_width", "full_height")


@dataclass(frozen=True, kw_only=True)
class Tiles(Step, op="tiles"):
    """Cut into tiles, rows first. The last of a row ends at the edge; an image smaller than a tile gets `fill`."""

    width: int = 0
    height: int = 0
    stride: int = 0  # By default the tiles touch.
    fill: float = 0.0

    def __post_init__(self) -> None:
        for key in ("width", "height", "stride") if self.stride else ("width", "height"):
            object.__setattr__(self, key, checks.length(key, getattr(self, key) or None))
        object.__setattr__(self, "fill", checks.per_channel("fill", [self.fill])[0])

    def _grid(self, size: Size) -> Size:
        columns, rows = (
            -(-max(side - tile, 0) // (self.stride or tile)) + 1
            for side, tile in zip(size, (self.width, self.height), strict=True)
        )
        if columns * rows > _MAX_TILES:
            raise ImageError(f"it would make {columns * rows:,} tiles, above the limit of {_MAX_TILES:,}", "use fewer")
        return columns, rows

    def _resolved(self, size: Size, original: Size, tile: int = 0) -> Crop:
        row, column = divmod(tile, self._grid(size)[0])
        left = min(column * (self.stride or self.width), max(size[0] - self.width, 0))
        top = min(row * (self.stride or self.height), max(size[1] - self.height, 0))
        return Crop(width=self.width, height=self.height, left=left, top=top, fill=self.fill)

    def _map(self, at: Geometry) -> Geometry:
        return self._resolved(at.size, at.size)._map(at)

    def _fixed_size(self) -> Size:
        return self.width, self.height
