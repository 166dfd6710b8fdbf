"""Sizes and positions: where each step puts the image. Scales are doubles, and their order matters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fastbin._errors import ImageError, RefusedError
from fastbin._recipe.steps import Crop, Flip, Pad, Resize, Step

Size = tuple[int, int]  # width, height

_ROUND: dict[str, Callable[[float], int]] = {
    "down": int,
    "half-up": lambda value: int(value + 0.5),
    "half-even": round,
}


def resized_size(step: Resize, width: int, height: int) -> Size:
    if step.mode == "exact":
        return step.width, step.height
    if step.mode == "fit":
        scale, to_whole = min(step.width / width, step.height / height), _ROUND[step.rounding]
        size = min(to_whole(width * scale), step.width), min(to_whole(height * scale), step.height)
    elif width <= height:
        size = _resized_sides(step, width, height)
    else:
        size = _resized_sides(step, height, width)[::-1]
    if 0 in size:
        raise ImageError(
            f"a {width}x{height} image would be resized to {size[0]}x{size[1]}, and a side cannot be 0; "
            "crop the image or remove it"
        )
    return size


def _resized_sides(step: Resize, short: int, long: int) -> Size:
    to_whole = _ROUND[step.rounding]
    if step.mode == "long-side":
        return to_whole(step.side * short / long), step.side
    if step.mode == "capped":
        scale = min(step.side / short, step.max_side / long)
        return to_whole(short * scale), to_whole(long * scale)
    if step.mode == "detectron":
        new_long = int(step.side / short * long)
        scale = min(step.max_side / new_long, 1.0) if new_long else 1.0
        return int(step.side * scale + 0.5), int(new_long * scale + 0.5)
    new_long = to_whole(step.side * long / short)
    if step.mode == "torchvision" and new_long > step.max_side:
        return int(step.max_side * step.side / new_long), step.max_side
    return step.side, new_long


def reframe(step: Crop | Pad, width: int, height: int) -> tuple[int, int, int, int]:
    """The new width and height, and where the old top left corner lands."""
    if isinstance(step, Crop):
        x, y = _crop_shift(step, width, step.width), _crop_shift(step, height, step.height)
        return step.width, step.height, x, y
    if step.margins:
        left, top, right, bottom = step.margins
        return left + width + right, top + height + bottom, left, top
    if step.multiple:
        gap_x, gap_y = -width % step.multiple, -height % step.multiple
    else:
        gap_x, gap_y = step.width - width, step.height - height
    if min(gap_x, gap_y) < 0:
        raise ImageError(
            f"at {width}x{height} the image does not fit the {step.width}x{step.height} box of the pad step; "
            "resize or crop before padding"
        )
    x, y = (gap_x // 2, gap_y // 2) if step.align == "center" else (0, 0)
    return width + gap_x, height + gap_y, x, y


def _crop_shift(step: Crop, old: int, new: int) -> int:
    return (new - old) // 2 if new > old else -_ROUND[step.rounding]((old - new) / 2)


@dataclass
class Mapping:
    """Takes a source point to the tensor: x * scale_x + offset_x. A flip makes scale_x negative."""

    width: int
    height: int
    scale_x: float = 1.0
    scale_y: float = 1.0
    offset_x: float = 0.0
    offset_y: float = 0.0

    @property
    def size(self) -> Size:
        return self.width, self.height


def mapping(steps: Sequence[Step], width: int, height: int) -> Mapping:
    at = Mapping(width, height)
    for step in steps:
        if isinstance(step, Resize):
            size = resized_size(step, at.width, at.height)
            x, y = size[0] / at.width, size[1] / at.height
            at = Mapping(*size, at.scale_x * x, at.scale_y * y, at.offset_x * x, at.offset_y * y)
        elif isinstance(step, Crop | Pad):
            at.width, at.height, left, top = reframe(step, at.width, at.height)
            at.offset_x += left
            at.offset_y += top
        elif isinstance(step, Flip):
            at.scale_x, at.offset_x = -at.scale_x, at.width - at.offset_x
    return at


def fixed_size(steps: Sequence[Step]) -> Size | None:
    """The final size, if every image gets the same one."""
    for index, step in enumerate(steps):
        if isinstance(step, Crop | Pad | Resize) and step.width and getattr(step, "mode", "") != "fit":
            try:
                return mapping(steps[index + 1 :], step.width, step.height).size
            except ImageError as error:
                raise RefusedError(f"no image can pass this recipe: {error}") from None
    return None
