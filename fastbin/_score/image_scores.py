"""What each image adds to a metric, and how sure the difference between two models' metrics is."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastbin._sources.sample import Sample

_Z = statistics.NormalDist().inv_cdf(0.975)
_GROUPS = 30
_FEWEST = 5


class ImageScores(NamedTuple):
    """Of a metric's first key. That is the mean of `values`, unless there is `of_subsets`."""

    samples: Sequence[Sample]
    values: np.ndarray  # Higher is better. Booleans for right and wrong.
    describe: Callable[[int], str]  # What the model answered for one of them.
    #: The metric on each of these subsets, which are masks of the samples.
    of_subsets: Callable[[list[np.ndarray]], Sequence[float]] | None = None


def shortfall(baseline: np.ndarray | float, model: np.ndarray | float) -> np.ndarray:
    """`baseline` less `model`, and 0 where both are infinite, as a perfect image's PSNR is."""
    with np.errstate(invalid="ignore"):
        return np.where(np.equal(baseline, model), 0.0, np.subtract(baseline, model, dtype=float))


def drop_interval(baseline: ImageScores, model: ImageScores, drop: float) -> tuple[float, float] | None:
    """The paired 95% interval of `drop`, had other images been drawn. None where too few images say too little."""
    count = len(model.values)
    if count < _FEWEST or not math.isfinite(drop):
        return None
    if baseline.of_subsets and model.of_subsets:
        error, freedom = _grouped_jackknife(baseline.of_subsets, model.of_subsets, count)
    elif model.values.dtype == bool:
        return _bonett_price(baseline.values, model.values)
    else:
        error, freedom = float(shortfall(baseline.values, model.values).std(ddof=1)) / math.sqrt(count), count - 1
    reach = _student(freedom) * error
    return (drop - reach, drop + reach) if math.isfinite(reach) else None


def _bonett_price(baseline: np.ndarray, model: np.ndarray) -> tuple[float, float]:
    """One lost and one gained image are added, so a few images that all agree claim no certainty."""
    lost = np.count_nonzero(baseline & ~model) + 1
    gained = np.count_nonzero(model & ~baseline) + 1
    count = len(model) + 2
    middle = (lost - gained) / count
    reach = _Z * math.sqrt(lost + gained - (lost - gained) ** 2 / count) / count
    return max(float(middle - reach), -1.0), min(float(middle + reach), 1.0)


def _grouped_jackknife(
    baseline: Callable[[list[np.ndarray]], Sequence[float]],
    model: Callable[[list[np.ndarray]], Sequence[float]],
    count: int,
) -> tuple[float, int]:
    """The standard error and its degrees of freedom, from the drops with one group of images left out at a time."""
    groups = min(count, _GROUPS)
    members = np.random.default_rng(0).permutation(count) % groups
    subsets = [members != group for group in range(groups)]
    drops = np.subtract(baseline(subsets), model(subsets))
    return math.sqrt((groups - 1) * drops.var()), groups - 1


def _student(freedom: int) -> float:
    """The 97.5% quantile of Student's t by its Cornish-Fisher series, which is within 0.1% from 4 degrees on."""
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
