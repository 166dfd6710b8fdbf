"""The resize steps that could give the measured sizes, simplest first."""

import contextlib
import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastbin._base.errors import RefusedError
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Size

_ROUNDINGS = ("down", "half-up", "half-even")
_FUNCTIONS = ("floor", "round", "half_up", "ceil")
_USUAL_CAPS = (1333, 1024, 2048)
_NO_BOUND = 8192  # The side of a box that no image reaches.

ResizeKeys = dict[str, Any]


class Resized(NamedTuple):
    """One image's size before the resize, and its measured size after it."""

    before: Size
    width: float
    height: float
    slack: float  # By how much the measurement may be off.


def near(estimate: float, slack: float = 1.5) -> list[int]:
    """The closest whole numbers, and round ones within `slack`; round ones first."""
    nearest = round(estimate)
    reach = int(slack + 0.5)
    found = [n for n in range(nearest - reach, nearest + reach + 1) if abs(n - nearest) <= 1 or not (n % 8 and n % 10)]
    return sorted((n for n in found if n > 0), key=lambda n: (n % 8 > 0, n % 10 > 0, abs(n - estimate)))


def plain_rules(sizes: Sequence[Resized], frame: Size | None) -> Iterator[Resize]:
    """Those of recipe version 1. `frame` is the size of all the tensors, if they have one."""
    return _built(_plain(sizes, frame))


def computed_rules(sizes: Sequence[Resized], frame: Size | None) -> Iterator[Resize]:
    """Those that take a factor or expressions."""
    return _built(itertools.chain(_by_factor(sizes), _by_scale(sizes, frame), _to_multiples(sizes)))


def _built(rules: Iterator[ResizeKeys]) -> Iterator[Resize]:
    return filter(None, (_resize(**keys) for keys in rules))


@functools.lru_cache(maxsize=4096)
def _resize(**keys: Any) -> Resize | None:
    with contextlib.suppress(RefusedError):
        return Resize(resampler="opencv-linear", **keys)
    return None


class _Lengths(NamedTuple):
    """What the greatest of each measure may be."""

    widths: list[int]
    heights: list[int]
    shorts: list[int]
    longs: list[int]


def _lengths(sizes: Sequence[Resized]) -> _Lengths:
    slack = max(size.slack for size in sizes)

    def greatest(values: Sequence[float]) -> list[int]:
        return near(statistics.median(value for value in values if value > max(values) - slack), slack)

    measures = [(s.width, s.height, min(s.width, s.height), max(s.width, s.height)) for s in sizes]
    return _Lengths(*map(greatest, zip(*measures, strict=True)))


def _boxes(lengths: _Lengths, frame: Size | None) -> list[Size]:
    squares = [(side, side) for side in lengths.longs]
    return list(dict.fromkeys([*filter(None, [frame]), *squares, *itertools.product(*lengths[:2])]))


def _plain(sizes: Sequence[Resized], frame: Size | None) -> Iterator[ResizeKeys]:
    widths, heights, shorts, longs = lengths = _lengths(sizes)
    for width, height in itertools.product(widths, heights):
        yield {"width": width, "height": height}
    for side, rounding in itertools.product(shorts, _ROUNDINGS):
        yield {"mode": "short-side", "side": side, "rounding": rounding}
    for (width, height), rounding in itertools.product(_boxes(lengths, frame), _ROUNDINGS):
        yield {"mode": "fit", "width": width, "height": height, "rounding": rounding}
    for side, rounding in itertools.product(longs, _ROUNDINGS):
        yield {"mode": "long-side", "side": side, "rounding": rounding}
    unreached = [cap for cap in (*_USUAL_CAPS, _NO_BOUND) if cap > max(longs, default=0)][:1]
    for side, cap in itertools.product(shorts, [*longs, *unreached]):
        yield from ({"mode": mode, "side": side, "max_side": cap} for mode in ("torchvision", "detectron"))
        yield from ({"mode": "capped", "side": side, "max_side": cap, "rounding": each} for each in _ROUNDINGS)
    for (width, height), rounding in itertools.product(
        [*((_NO_BOUND, side) for side in heights), *((side, _NO_BOUND) for side in widths)], _ROUNDINGS
    ):
        yield {"mode": "fit", "width": width, "height": height, "rounding": rounding}


def _both_sides(template: str) -> ResizeKeys:
    return {"width": template.format(side="w"), "height": template.format(side="h")}


def _by_factor(sizes: Sequence[Resized]) -> Iterator[ResizeKeys]:
    measured = statistics.median((size.width + size.height) / sum(size.before) for size in sizes)
    for factor in dict.fromkeys(round(measured + nudge, digits) for digits in (1, 2, 3) for nudge in (0, 0.001)):
        yield from (_both_sides(f"{function}({{side}} * {factor:g})") for function in _FUNCTIONS)
        yield {"mode": "factor", "factor": factor}
    if (divisor := round(1 / measured)) > 1:
        yield _both_sides(f"{{side}} // {divisor}")


def _by_scale(sizes: Sequence[Resized], frame: Size | None) -> Iterator[ResizeKeys]:
    widths, heights, shorts, longs = lengths = _lengths(sizes)
    least_short = near(min(min(size.width, size.height) for size in sizes))
    least = near(min(size.width for size in sizes))[:1], near(min(size.height for size in sizes))[:1]
    for function in _FUNCTIONS:
        for height in heights[:2]:  # Lines of text.
            width = f"{function}({height} * (w / h))"
            capped = [f"min({cap}, {width})" for cap in [*(frame or ())[:1], *widths[:2]]]
            yield from ({"width": each, "height": height} for each in [*capped[: bool(frame)], width, *capped])
        yield from ({"width": width, "height": f"{function}({width} * (h / w))"} for width in widths[:2])
        scales = [
            *(f"min({width} / w, {height} / h, 1)" for width, height in _boxes(lengths, frame)[:5]),
            *(f"({side} / short)" for side in shorts[:2]),
            *(f"({side} / long)" for side in longs[:2]),
            *(f"min({side} / short, 1)" for side in shorts[:2]),
            *(f"max({side} / short, 1)" for side in least_short[:2]),
            *(f"max({w} / w, {h} / h)" for w, h in [*filter(None, [frame]), *itertools.product(*least)]),
        ]
        yield from (_both_sides(f"{function}({{side}} * {scale})") for scale in scales)


def _to_multiples(sizes: Sequence[Resized]) -> Iterator[ResizeKeys]:
    def is_met(multiple: int) -> bool:
        return all(abs(side - round(side / multiple) * multiple) < 1.5 for size in sizes for side in size[1:3])

    _, _, shorts, longs = _lengths(sizes)
    least = near(min(min(size.width, size.height) for size in sizes))
    for multiple in filter(is_met, (128, 64, 32, 28, 16, 14, 8)):
        # The length that was asked for has been rounded too.
        asked = [
            [n for n in range(side - multiple, side + multiple) if n == side or not n % 50 or n in _USUAL_CAPS]
            for side in (round(sides[0] / multiple) * multiple for sides in (shorts, longs, least))
        ]
        scales = [
            *(f"({side} / short)" for side in asked[0]),
            *(f"({side} / long)" for side in asked[1]),
            *(f"min({side} / long, 1)" for side in asked[1]),
            *(f"max({side} / short, 1)" for side in asked[2]),
            *(f"min({side} / short, {cap} / long)" for side, cap in itertools.product(*asked[:2])),
        ]
        scaled = [
            "{side}",
            *(form.format(scale) for scale in scales for form in ("{{side}} * {}", "floor({{side}} * {})")),
        ]
        for side, function in itertools.product(scaled, ("round", "ceil", "floor")):
            yield _both_sides(f"max({function}({side} / {multiple}), 1) * {multiple}")
