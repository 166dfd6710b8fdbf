"""What the order of steps allows, and how far the kernel can take them."""

from collections.abc import Sequence

from fastbin._base.errors import RefusedError
from fastbin._steps.box_warp import BoxWarp, box_warp_of
from fastbin._steps.expressions import uses_original
from fastbin._steps.framing import Crop, Flip, Pad
from fastbin._steps.function import Function
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Cast, ValueStep
from fastbin._steps.step import Step
from fastbin._steps.tiles import Tiles

_BYTES_AGAIN = Cast(dtype="uint8")


def fill_of(step: Step) -> tuple[float, ...] | None:
    """The constant of a step that only moves pixels and fills what that leaves bare."""
    if isinstance(step, Tiles):
        return (step.fill,) * 3
    return step._fill() if isinstance(step, Crop) or (isinstance(step, Pad) and step.border == "constant") else None


def _makes_floats(step: Step) -> bool:
    return isinstance(step, ValueStep) or (isinstance(step, Grey) and bool(step.weights))


def ends_in_floats(steps: Sequence[Step]) -> bool:
    return any(map(_makes_floats, steps)) and _BYTES_AGAIN not in steps


def channels_after(steps: Sequence[Step], channels: int = 3) -> int:
    return next((step.channels for step in reversed(steps) if isinstance(step, Grey)), channels)


def float_stage(steps: Sequence[Step]) -> int:
    """Where the steps begin that need an image of floats. Before it, all values are a table of the bytes."""
    value_steps = 0
    late_fills = set()
    for index, step in enumerate(steps):
        if isinstance(step, ValueStep) and getattr(step, "dtype", "float32") == "float32":
            value_steps += 1
        elif value_steps and (fill := fill_of(step)):
            late_fills.add((value_steps, fill))
            if len(late_fills) > 1:
                return index
        elif _makes_floats(step) or (value_steps and not isinstance(step, Flip)):
            return index
    return len(steps)


def check_order(steps: Sequence[Step], channels: int, mask: bool) -> None:
    for index, step in enumerate(steps):
        before = steps[:index]
        floats = ends_in_floats(before)
        single = channels_after(before, channels) == 1
        if isinstance(step, Function) and len(steps) > 1:
            raise RefusedError("a function is a whole recipe", "do the other steps inside it")
        if isinstance(step, Tiles) and index < len(steps) - 1:
            raise RefusedError("tiles are cut from the finished tensor, so that step must be the last")
        if isinstance(step, BoxWarp) and index:
            raise RefusedError("a box refers to the decoded image, so the box-warp step must be the first")
        if box_warp_of(before) and any(map(uses_original, step._expressions())):
            raise RefusedError("after a box-warp step, w0 and h0 have no meaning", "use w and h")
        if _BYTES_AGAIN in before and not isinstance(step, Tiles):
            raise RefusedError("only tiles may follow a cast to uint8")
        if floats and step._needs_bytes():
            raise RefusedError(
                f"this {step._op} works on bytes, so it must come before the normalize step",
                "only OpenCV's resizes and the weighted grey work on floats",
            )
        if mask and (_makes_floats(step) or not getattr(step, "resampler", "nearest").endswith("nearest")):
            raise RefusedError("a mask keeps its ids, so it takes no value step and only a nearest resampler")
        if single and isinstance(step, Grey):
            raise RefusedError("the image has one channel already, so it takes no grey step")
        for key in ("fill", "mean", "std", "value"):
            numbers = (fill_of(step) if key == "fill" else None) or getattr(step, key, ())
            if single and len(set(numbers)) > 1:
                raise RefusedError(f"{key} is {list(numbers)}, but the image has one channel there", "give one number")
            least, most = (-(1 << 24), 1 << 24) if mask else (0, 255)
            if key == "fill" and not floats and not all(n.is_integer() and least <= n <= most for n in numbers):
                raise RefusedError(
                    f"fill is {list(numbers)}", f"before any normalize step it must be whole, from {least} to {most}"
                )
