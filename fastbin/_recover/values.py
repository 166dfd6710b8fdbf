"""The value steps that turn levels into a tensor's numbers, with the roundest constants that do so exactly."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbin._steps.normalize import Arithmetic, Normalize, ValueStep

Chain = tuple[ValueStep, ...]

# ImageNet, CLIP, CIFAR-10, MNIST and CenterNet, in shares of 255; then Caffe's and its heirs' means, in pixel values.
_SHARES = (
    *(0.485, 0.456, 0.406, 0.229, 0.224, 0.225, 0.5),
    *(0.48145466, 0.4578275, 0.40821073, 0.26862954, 0.26130258, 0.27577711),
    *(0.4914, 0.4822, 0.4465, 0.2023, 0.1994, 0.201, 0.247, 0.2435, 0.2616, 0.1307, 0.3081),
    *(0.40789655, 0.44719303, 0.47026116, 0.2886383, 0.27408165, 0.27809834),
)
_KNOWN = (
    *(0.0, 1.0, 128.0, 255.0, 256.0, 1 / 255, 1 / 127.5, 1 / 128, *_SHARES, *(round(255 * n, 10) for n in _SHARES)),
    *(103.939, 116.779, 123.68, 103.94, 116.78, 102.9801, 115.9465, 122.7717, 104.00698793, 116.66876762, 122.67891434),
)
_FEW_DIGITS = 6
_ALL_DIGITS = 13


class Points(NamedTuple):
    """Of one channel."""

    levels: np.ndarray
    values: np.ndarray  # In the tensor's dtype.


class _Form(NamedTuple):
    """A way to write gain * level + offset with two constants."""

    steps: Callable[[Any, Any], Chain]  # Of a mean and a std.
    unit: float = 1  # What levels are divided by first.
    multiplies: bool = False  # Its "std" is a factor.
    scales_first: bool = False

    def gain(self, std: float) -> float:
        """Also the std of a gain."""
        return std if self.multiplies else 1 / (self.unit * std)

    def offset_per_mean(self, std: float) -> float:
        return -1 if self.scales_first else -self.gain(std) * self.unit


def _plain(mean: Any = 0.0, std: Any = 1.0, precision: str = "float32") -> Normalize:
    return Normalize(form="plain", mean=mean, std=std, precision=precision)


def _times(factor: Any, precision: str = "float32") -> Arithmetic:
    return Arithmetic(operation="multiply", value=factor, precision=precision)


def _one_step(form: str, precision: str = "float32") -> _Form:
    unit = 255 if form.startswith("unit") else 1
    return _Form(lambda mean, std: (Normalize(form=form, mean=mean, std=std, precision=precision),), unit)


def _mmcv_spelled_out(precision: str) -> _Form:
    """OpenCV's versions multiply in different precisions."""
    return _Form(lambda mean, std: (_plain(mean), _times((1 / np.float32(std).astype(float)).tolist(), precision)))


_MMCV_ELSEWHERE = _mmcv_spelled_out("float32"), _mmcv_spelled_out("float64")
_FORMS = (
    *(_one_step(form) for form in ("unit", "plain", "unit-v2", "mmcv")),
    *(_one_step(form, "float64") for form in ("unit", "plain", "unit-v2")),
    _Form(lambda mean, std: (_plain(std=std), _plain(mean)), scales_first=True),
    _Form(lambda mean, std: (Normalize(), _plain(mean, std, "float64")), 255),
    _Form(lambda mean, std: (_plain(mean, precision="float64"), _plain(std=std))),
    _Form(lambda mean, std: (Normalize(), _plain(mean, precision="float64"), _plain(0, std, "float64")), 255),
    _Form(lambda mean, factor: (_plain(mean), _times(factor)), multiplies=True),
    _Form(lambda mean, factor: (_times(factor), _plain(mean)), multiplies=True, scales_first=True),
    *_MMCV_ELSEWHERE,
)
_MMCV = 3  # Its place among them.


class ValueFit(NamedTuple):
    chain: Chain
    exact: bool
    from_another_opencv: bool = False


def applied(chain: Chain, levels: np.ndarray, channel: int) -> np.ndarray:
    values = levels.astype(np.float32)
    for step in chain:
        values = step._values(values, channel)
    return values


def gives(chain: Chain, channels: Sequence[Points]) -> bool:
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(applied(chain, levels, channel).astype(values.dtype), values)
            for channel, (levels, values) in enumerate(channels)
        )


def ladder(values: np.ndarray, mean_level: float) -> Points | None:
    """Bytes that were normalised take at most 256 evenly spaced values. None if these do not."""
    rungs, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(rungs) > 256:  # Damage to a file leaves a few strays.
        rungs = rungs[counts > 2]
        counts = counts[counts > 2]
    if not 8 <= len(rungs) <= 256 or counts.sum() < 0.9 * values.size:
        return None
    gaps = np.diff(rungs.astype(float))
    usual = np.sort(gaps)[len(gaps) // 2]
    steps = np.round(gaps / gaps[np.abs(gaps / usual - 1) < 0.4].mean())
    levels = np.concatenate([[0], steps.cumsum()])
    if levels[-1] > 255 or not steps.all():
        return None
    lowest = np.clip(round(mean_level - np.average(levels, weights=counts)), 0, 255 - levels[-1])
    return Points(levels + lowest, rungs)


def solve(channels: Sequence[Points], preferred: Chain = ()) -> ValueFit:
    for chain in ((), preferred):
        if gives(chain, channels):
            return ValueFit(chain, True)
    for digits in (_FEW_DIGITS, _ALL_DIGITS):
        found = []
        for place, form in enumerate(_FORMS):
            constants = list(itertools.takewhile(bool, (_constants(form, points, digits) for points in channels)))
            if len(constants) == len(channels):
                means, stds = zip(*constants, strict=True)
                chain = form.steps(means, stds) if len(means) == 3 else form.steps(means[0], stds[0])
                cost = sum(map(_cost, means + stds)) + (len(chain) - 1) * len(channels)
                found.append((cost, place, ValueFit(chain, True, _is_like_mmcv(form, stds))))
        if found:
            best = min(found)[2]
            here = any(place == _MMCV for _, place, _ in found)
            return best._replace(from_another_opencv=False) if here else best
    return approximate(channels)


def _is_like_mmcv(form: _Form, stds: Sequence[float]) -> bool:
    """A float64 multiplication mostly rounds as NumPy's division does, so there only mmcv's constants tell."""
    return form in _MMCV_ELSEWHERE or (form is _FORMS[1] and sorted(stds) == [57.12, 57.375, 58.395])


def approximate(channels: Sequence[Points]) -> ValueFit:
    """Known constants where they are within the noise, and otherwise those of a straight line."""
    lines = [_line(*points) for points in channels]
    found = []
    for form in _FORMS[:2]:
        stds = [_snapped(form.gain(gain), 0.01 * abs(form.gain(gain))) for gain, _ in lines]
        means = [
            _snapped(float(np.mean(values - form.gain(std) * levels)) / form.offset_per_mean(std), 0.3 / form.unit)
            for (levels, values), std in zip(channels, stds, strict=True)
        ]
        chain = form.steps(means, stds) if len(means) == 3 else form.steps(means[0], stds[0])
        found.append((sum(map(_cost, means + stds)), chain))
    return ValueFit(min(found, key=lambda each: each[0])[1], False)


def _snapped(number: float, slack: float) -> float:
    known = min(_KNOWN, key=lambda each: abs(each - number))
    return known if abs(known - number) <= slack else float(f"{number:.5g}")


def _line(levels: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    x = levels.astype(float)
    y = values.astype(float)
    gain = float((x - x.mean()) @ (y - y.mean()) / (len(x) * x.var() + 1e-30)) or 1.0
    return gain, float(y.mean() - gain * x.mean())


def _cost(number: float) -> float:
    if number in _KNOWN:
        return 0.5 if number in (0, 1) else 1
    return len(f"{abs(number):.14e}".partition("e")[0].rstrip("0")) - 0.5


def _nearby(estimates: Sequence[float], digits: int) -> list[float]:
    rounded = [float(f"{estimate:.{n}g}") for n in range(1, digits + 1) for estimate in estimates]
    if digits == _ALL_DIGITS:
        middle = np.float32(estimates[0])
        rounded += [float(str(middle + np.float32(n) * np.spacing(middle))) for n in range(-3, 4)]
    known = [n for n in _KNOWN if abs(n - estimates[0]) <= 2e-3 * abs(n) or not n]
    return list(dict.fromkeys([*known, *rounded]))


def _constants(form: _Form, points: Points, digits: int) -> tuple[float, float] | None:
    """The roundest mean and std with which this form gives every point."""
    candidates = sorted(_candidates(form, points, digits), key=lambda pair: sum(map(_cost, pair)))
    return next((pair for pair in candidates if gives(form.steps(*pair), [points])), None)


def _candidates(form: _Form, points: Points, digits: int) -> Iterator[tuple[float, float]]:
    x = points.levels.astype(float)
    y = points.values.astype(float)
    # What rounds to each value, and what float32 arithmetic may have added to that.
    low, high = ((y + np.nextafter(points.values, points.values.dtype.type(end))) / 2 for end in (-np.inf, np.inf))
    gain, offset = _line(x, y)
    noise = 3e-7 * (abs(offset) + 255 * abs(gain))
    gains = [gain, _roomiest(x, low, high, gain)] if digits == _ALL_DIGITS or points.values.itemsize == 2 else [gain]
    for std in filter(None, _nearby([form.gain(each) for each in gains], digits)):
        scaled = form.gain(std) * x
        per_mean = form.offset_per_mean(std)
        least = (low - scaled).max()
        most = (high - scaled).min()
        if least - noise <= most + noise:
            means = _nearby([(y - scaled).mean() / per_mean, (least + most) / 2 / per_mean], digits)
            yield from ((mean, std) for mean in means if least - noise <= mean * per_mean <= most + noise)


def _roomiest(x: np.ndarray, low: np.ndarray, high: np.ndarray, gain: float) -> float:
    """The middle of the gains at which a line passes between all the bounds."""
    reach = 2 * (high - low).max() / (np.ptp(x) or 1)
    for _ in range(4):
        gains = gain + np.linspace(-reach, reach, 33)
        room = (high - gains[:, None] * x).min(axis=1) - (low - gains[:, None] * x).max(axis=1)
        if (room > 0).sum() > 2:
            return float(gains[room > 0].mean())
        gain = gains[room.argmax()]
        reach = reach / 8
    return float(gain)
