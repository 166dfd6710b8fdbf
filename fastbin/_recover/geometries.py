"""The chains of crops, pads, a resize and a flip that put the images where they were measured."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastbin._base.errors import ImageError
from fastbin._recover.alignment import Alignment
from fastbin._recover.size_rules import Resized, computed_rules, near, plain_rules
from fastbin._steps.framing import Crop, Flip, Pad
from fastbin._steps.geometry import geometry_of
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Size
from fastbin._steps.step import Geometry, Length, Step

Shaping = tuple[Step, ...]
_Rules = Callable[[Sequence[Resized], Size | None], Iterator[Resize]]
_ALIGNS = ("top-left", "center")
_MULTIPLES = (128, 64, 32, 28, 16, 14, 8, 4, 2)


class Resizing(NamedTuple):
    start: tuple[Any, ...]  # The fields of the Geometry before it.
    size: Size
    factor: float | str


class Position(NamedTuple):
    """The same for chains that do the same to an image."""

    at: tuple[Any, ...]  # The fields of the last Geometry.
    resizing: Resizing | None


def families(views: Sequence[Alignment]) -> Iterator[Iterator[Shaping]]:
    """The usual chains, then those with a computed size, then those that crop or pad before they resize."""
    yield _chains(views, (), plain_rules)
    yield _chains(views, (), computed_rules)
    for steps in _before_resizing(views):
        yield (chain for step in steps for chain in _chains(views, (step,), plain_rules))


@functools.lru_cache(maxsize=1 << 14)
def _resolved(step: Step, size: Size) -> Step:
    """Expressions are slow, and many chains share a step. None here uses the image's first size."""
    return step._resolved(size, size)


def placement(steps: Sequence[Step], size: Size) -> Position | None:
    """None if an image of this size cannot pass."""
    at = Geometry(*size)
    resizing = None
    try:
        for step in steps:
            before = at
            at = _resolved(step, at.size)._map(at)
            if isinstance(step, Resize) and at.size != before.size:
                resizing = Resizing(tuple(vars(before).values()), at.size, step.factor)
    except ImageError:
        return None
    return Position(tuple(vars(at).values()), resizing)


def _size_after(steps: Sequence[Step], size: Size) -> Size | None:
    placed = placement(steps, size)
    return placed.at[:2] if placed else None


def distance(placed: Position | None, view: Alignment) -> float:
    """From the measurement, in units of what that can be trusted to."""
    return view.distance(Geometry(*placed.at)) / (0.7 + 0.1 * view.blur) if placed else math.inf


def loosest(views: Sequence[Alignment]) -> Shaping:
    """For when no rule fits: the first image's own resize, in a frame that takes any."""
    at = views[0].at
    width, height = views[0].size
    size = {"width": max(round(width * abs(at.scale_x)), 1), "height": max(round(height * at.scale_y), 1)}
    flip = [Flip()] if at.scale_x < 0 else []
    left = -round(min(at.offset_x, at.offset_x + width * at.scale_x))
    top = -round(at.offset_y)
    resize = Resize(width=size["width"], height=size["height"])
    return resize, *flip, Crop(width=at.width, height=at.height, left=left, top=top)


def _chains(views: Sequence[Alignment], before: Shaping, rules: _Rules) -> Iterator[Shaping]:
    try:
        sizes = [_resized(view, geometry_of(before, *view.size).size) for view in views]
    except ImageError:
        return
    frames = [view.at.size for view in views]
    endings = list(dict.fromkeys(_endings(views)))
    flipped = 2 * sum(view.at.scale_x < 0 for view in views) > len(views)
    fitting: dict[tuple[Size, ...], list[Shaping]] = {}  # Many rules give the same sizes.
    resizes: list[Shaping] = [()] if rules is plain_rules and not before else []
    if len(views) > 1 and before and _only([size.before for size in sizes]):  # Then every rule is an exact size.
        resizes += [(rule,) for rule in rules(sizes, None) if rule.mode == "exact"]
    else:
        resizes += [(rule,) for rule in rules(sizes, _only(frames))]
    for resize in resizes:
        if (given := _sizes_given(resize, sizes)) is None:
            continue
        if given not in fitting:
            fitting[given] = [ending for ending in endings if _ends_in(ending, given, frames)]
        for ending in fitting[given]:
            chain = (*before, *resize, *ending)
            if flipped:
                yield from ((*chain[:place], Flip(), *chain[place:]) for place in range(len(chain), -1, -1))
            else:
                yield chain


def _resized(view: Alignment, size: Size) -> Resized:
    width = size[0] * abs(view.at.scale_x)
    height = size[1] * view.at.scale_y
    return Resized(
        size, width, height, (1.2 + 0.2 * view.blur) * max(width / view.shown.width, height / view.shown.height, 1)
    )


def _sizes_given(resize: Shaping, sizes: Sequence[Resized]) -> tuple[Size, ...] | None:
    """None unless they are near the measured ones. One of several may have been measured wrongly."""
    given = []
    spare = len(sizes) > 2
    for size in sizes:
        if not (new := _size_after(resize, size.before)):
            return None
        if max(abs(new[0] - size.width), abs(new[1] - size.height)) > size.slack:
            if not spare:
                return None
            spare = False
        given.append(new)
    return tuple(given)


def _ends_in(ending: Shaping, sizes: Sequence[Size], frames: Sequence[Size]) -> bool:
    """With no step that leaves every image as it is."""
    if any(_size_after(ending, size) != frame for size, frame in zip(sizes, frames, strict=True)):
        return False
    stages = [[_size_after(ending[:count], size) for size in sizes] for count in range(len(ending) + 1)]
    return all(before != after for before, after in itertools.pairwise(stages))


def _only(sizes: Sequence[Size]) -> Size | None:
    return sizes[0] if len(set(sizes)) == 1 else None


def _crops(width: Length, height: Length) -> Iterator[Crop]:
    yield from (Crop(width=width, height=height, rounding=each) for each in ("half-even", "down", "half-up"))
    yield Crop(width=width, height=height, left=0, top=0)


def _pads(width: Length, height: Length) -> Iterator[Pad]:
    return (Pad(width=width, height=height, align=align) for align in _ALIGNS)


def _framings(frames: Sequence[Size]) -> Iterator[Step]:
    """The single steps that could end in these sizes."""
    if frame := _only(frames):
        yield from _pads(*frame)
        yield from _crops(*frame)
    elif all(width == height for width, height in frames):
        yield from _pads("long", "long")
        yield from _crops("short", "short")
    for multiple in (n for n in _MULTIPLES if math.gcd(*itertools.chain(*frames)) % n == 0):
        yield from (Pad(multiple=multiple, align=align) for align in _ALIGNS)
        if not frame:
            yield from _crops(f"w - w % {multiple}", f"h - h % {multiple}")


def _endings(views: Sequence[Alignment]) -> Iterator[Shaping]:
    frames = [view.at.size for view in views]
    yield ()
    yield from ((step,) for step in _framings(frames))
    borders = [
        (left, top, view.at.width - left - width, view.at.height - top - height)
        for view in views
        for left, top, width, height in [view.shown]
    ]
    left, top, right, bottom = map(min, zip(*borders, strict=True))
    if not (left or top or right or bottom):
        return
    inner = [(width - left - right, height - top - bottom) for width, height in frames]
    pads = [step for step in _framings(frames) if isinstance(step, Pad)]
    if size := _only(inner):
        yield from itertools.product(_crops(*size), pads)
    # The second is for a flip that comes after them.
    for margins in (Pad(margins=(left, top, right, bottom)), Pad(margins=(right, top, left, bottom))):
        yield (margins,)
        yield from ((step, margins) for step in _framings(inner))
    if left or top:
        yield from ((Pad(margins=(left, top, left, top)), step) for step in _framings(frames))


def _before_resizing(views: Sequence[Alignment]) -> Iterator[list[Step]]:
    """In groups of steps that are alike."""
    # In the image's own pixels: what shows of it, and the whole tensor.
    shown = [(view.shown.width / abs(view.at.scale_x), view.shown.height / view.at.scale_y) for view in views]
    frames = [(view.at.width / abs(view.at.scale_x), view.at.height / view.at.scale_y) for view in views]
    slack = 1.5 + max(0.4 * view.blur / min(abs(view.at.scale_x), view.at.scale_y) for view in views)
    yield [*_crops("short", "short"), *_pads("long", "long")]
    for size in dict.fromkeys([*_steady(frames, slack), *_steady(shown, slack)]):
        yield [*_crops(*size), *_pads(*size)]
    measured = statistics.median(min(part) / min(view.size) for part, view in zip(shown, views, strict=True))
    for share in dict.fromkeys([0.875, round(measured, 2), round(measured, 3)]):
        if share < 0.99 and abs(share - measured) < 0.01:
            yield [
                *_crops(f"floor(short * {share})", f"floor(short * {share})"),
                *_crops(f"floor(w * {share})", f"floor(h * {share})"),
                Crop(width=f"w - 2 * floor((w - w * {share}) / 2)", height=f"h - 2 * floor((h - h * {share}) / 2)"),
            ]
    gaps = [(frame[0] - view.size[0], frame[1] - view.size[1]) for frame, view in zip(frames, views, strict=True)]
    yield [Pad(margins=(x, y, x, y)) for x, y in _steady([(x / 2, y / 2) for x, y in gaps], slack)]
    if steady := _steady(shown, slack):  # A second crop, after the resize, hides the size of the first.
        sides = [side for side in range(max(steady[0]), min(2 * max(steady[0]), 2048)) if not (side % 16 and side % 50)]
        yield [crop for side in sides for crop in itertools.islice(_crops(side, side), 2)]


def _steady(sizes: Sequence[tuple[float, float]], slack: float) -> list[Size]:
    """The whole sizes that all of these could be."""
    width, height = map(statistics.median, zip(*sizes, strict=True))
    if max(max(abs(x - width), abs(y - height)) for x, y in sizes) > 2 * slack or max(width, height) > 8192:
        return []
    if abs(width - height) < slack:
        return [(side, side) for side in near((width + height) / 2, slack)]
    return list(itertools.product(near(width, slack), near(height, slack)))
