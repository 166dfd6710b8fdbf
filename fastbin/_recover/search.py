"""From measured views to the simplest recipe that gives them, coarse to fine."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._recipe.recipe import Recipe
from fastbin._recover import geometries
from fastbin._recover.alignment import Alignment
from fastbin._recover.fills import completed
from fastbin._recover.geometries import Shaping
from fastbin._recover.trials import Judge, Trial, levels, variants, with_resamplers
from fastbin._recover.values import Points, ValueFit, approximate, ladder, solve
from fastbin._recover.wording import differences
from fastbin._steps.framing import Crop, Flip, Pad
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import ValueStep
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Spec

_ROUNDING_NOISE = 0.8  # Levels. Another pass order or grey formula moves a patch by less.
_LOOSE = 3.0
_MOST_CHAINS = 1000
_MOST_LOOSE = 60
_MOST_WHOLE_TRIES = 16
_LADDER_PIXELS = 300_000


@dataclass
class Found:
    recipe: Recipe
    trial: Trial
    values: ValueFit
    misses: float  # The share of the views' values that differ.
    error: float  # In levels, on the patches.
    is_placed: bool  # Whether the geometry puts every image where it was measured.
    rivals: Sequence[Trial] = ()  # All that fit the patches.


def gives_tensor(recipe: Recipe, view: Alignment) -> bool:
    return _misses(recipe, view) == 0


def _misses(recipe: Recipe, view: Alignment) -> float:
    try:
        ours = recipe(view.sample.pixels(recipe.decoder))
    except FastbinError:
        return 1.0
    theirs = view.tensor if recipe.layout == "hwc" else view.tensor.transpose(2, 0, 1)
    if ours.shape != theirs.shape:
        return 1.0
    if recipe.zero_point:  # A view holds levels.
        ours = (ours.astype(np.int16) - recipe.zero_point).astype(np.uint8)
    with np.errstate(all="ignore"):
        theirs = theirs.astype(ours.dtype, copy=False)
        bits = f"u{ours.itemsize}"
    return np.count_nonzero(ours.view(bits) != theirs.view(bits)) / ours.size


def _moves(recipe: Recipe) -> Shaping:
    """Its resizes, crops, pads and flips, with no fill."""
    moves = (step for step in recipe.steps if isinstance(step, Resize | Crop | Pad | Flip))
    return tuple(replace(step, fill=0) if isinstance(step, Crop | Pad) else step for step in moves)


def _changes(trial: Trial, prior: Recipe) -> float:
    """Another rule or step is more of a change than another number."""
    greys = [step for step in prior.steps if isinstance(step, Grey)]
    bare = replace(prior, steps=[*greys, *_moves(prior)])
    aspects = differences(trial.recipe(trial.steps(), prior.layout, "float32"), bare)
    return sum(2.5 if aspect.startswith(("size rule", "step ")) else 1 for aspect in aspects)


class Search:
    """Of the recipes that fit, it prefers the nearest to `prior`, and otherwise the simplest."""

    def __init__(self, spec: Spec, prior: Recipe | None = None) -> None:
        self.spec = spec
        self._prior = prior
        self._judges: list[Judge] = []
        self._solved: dict[tuple[object, ...], ValueFit] = {}

    @property
    def views(self) -> list[Alignment]:
        return [judge.view for judge in self._judges]

    def add(self, view: Alignment) -> None:
        self._judges.insert(0, Judge(view))  # The newest has refuted a recipe, so it refutes the most.
        self._solved.clear()

    def best(self) -> Found:
        best = None
        for chains, is_placed in self._rounds():
            if found := self._among(chains, is_placed):
                if not found.misses:
                    return found
                best = min(best or found, found, key=lambda each: (self._badness(each.trial), each.misses))
        if best is None:
            raise FastbinError(f"no resize, crop or pad of {self.views[0].sample.image} resembles its tensor")
        return best

    def _rounds(self) -> Iterator[tuple[list[Shaping], bool]]:
        """The chains that fit every measurement; then those that fit loosely, or fit all but one."""
        views = self.views
        seen: dict[tuple[object, ...], list[float]] = {}
        loose: dict[tuple[object, ...], list[Shaping]] = {}
        if self._prior:
            yield [chain for chain in [_moves(self._prior)] if self._is_placed(chain)], True
        for family in geometries.families(views):
            tight = []
            known = set(seen)
            for chain in dict.fromkeys(family):
                places = tuple(geometries.placement(chain, view.size) for view in views)
                if places in known:  # A simpler chain does the same, and has been tried.
                    continue
                if places not in seen:
                    seen[places] = sorted(map(geometries.distance, places, views))
                if seen[places][-1] <= 1:
                    tight.append(chain)
                elif seen[places][-2 if len(views) > 2 else -1] <= _LOOSE:
                    loose.setdefault(places, []).append(chain)
            yield tight[:_MOST_CHAINS], True
        nearest = sorted(loose, key=lambda places: sum(min(gap, 2 * _LOOSE) for gap in seen[places]))[:_MOST_LOOSE]
        yield [chain for places in loose if places in nearest for chain in loose[places][:8]], False
        yield [geometries.loosest(views)], False

    def _is_placed(self, chain: Shaping) -> bool:
        return all(geometries.distance(geometries.placement(chain, view.size), view) <= 1 for view in self.views)

    def _among(self, chains: list[Shaping], is_placed: bool) -> Found | None:
        trials = [trial for chain in chains for trial in with_resamplers(chain)]
        for judge in self._judges:
            errors = [judge.rough(trial) for trial in trials]
            bound = max(_ROUNDING_NOISE, 1.1 * min(errors, default=0))
            trials = [trial for trial, error in zip(trials, errors, strict=True) if error <= bound]
        grey = all(j.is_grey for j in self._judges)
        floats = any(j.has_floats for j in self._judges)
        trials = [each for trial in trials for each in variants(trial, self.spec.channels, grey, floats)]
        exact = [trial for trial in trials if not any(judge.fine(trial) for judge in self._judges)]
        if not trials:
            return None
        order = self._distinct(exact) if exact else [min(trials, key=self._badness)]
        best = None
        for trial in order:
            with contextlib.suppress(FastbinError):
                found = replace(self._whole(trial, is_placed or bool(exact)), rivals=exact)
                best = min(best or found, found, key=lambda each: each.misses)
                if not found.misses:
                    break
        return best

    def _error(self, trial: Trial) -> float:
        return sum(min(judge.fine(trial), 255) for judge in self._judges) / len(self._judges)

    def _badness(self, trial: Trial) -> tuple[int, float]:
        """One damaged file must not outweigh those that fit."""
        return sum(bool(judge.fine(trial)) for judge in self._judges), self._error(trial)

    def _distinct(self, trials: list[Trial]) -> Iterator[Trial]:
        """The preferred one of each group that does the same to all the views."""
        if prior := self._prior:
            trials = sorted(trials, key=lambda trial: _changes(trial, prior))
        seen: set[tuple[object, ...]] = set()
        for trial in trials:
            pixels = [view.sample.pixels(trial.decoder) for view in self.views]
            effects = tuple((id(each), trial.effect_on((each.shape[1], each.shape[0]))) for each in pixels)
            if (key := (effects, *map(type, trial.geometry))) not in seen and len(seen) < _MOST_WHOLE_TRIES:
                seen.add(key)
                yield trial

    def recipe(self, trial: Trial, values: ValueFit) -> Recipe:
        dtype = "float32" if self.spec.dtype == "float64" else self.spec.dtype
        recipe = trial.recipe(completed(trial.steps(), values.chain, self.views), self.spec.layout, dtype)
        scale, zero_point = self.spec.quantisation or (None, 0)
        return replace(recipe, scale=scale, zero_point=zero_point)

    def _whole(self, trial: Trial, is_placed: bool) -> Found:
        error = self._error(trial)
        if (key := (trial.channels, trial.early, trial.late, error)) not in self._solved:
            self._solved[key] = self._values(trial)
        recipe = self.recipe(trial, values := self._solved[key])
        misses = sum(_misses(recipe, view) for view in self.views) / len(self.views)
        return Found(recipe, trial, values, misses, error, is_placed)

    def _values(self, trial: Trial) -> ValueFit:
        if "int" in self.spec.dtype:
            return ValueFit((), True)
        dtype = "float32" if self.spec.dtype == "float64" else self.spec.dtype
        exact = [judge.view for judge in self._judges if not judge.fine(trial)]
        views = exact or [judge.view for judge in self._judges if math.isfinite(judge.fine(trial))]
        if not views:
            raise RefusedError("its pixel values do not rise with the tensor's values")
        preferred = tuple(s for s in self._prior.steps if isinstance(s, ValueStep)) if self._prior else ()
        ours = []
        theirs = []
        for view in views:
            step = math.ceil(view.inner.width * view.inner.height / _LADDER_PIXELS)
            ours.append(levels(trial, view, view.inner)[::step])
            theirs.append(view.inner.of(view.tensor)[::step])
        channels = [
            Points(*(np.concatenate([part[..., channel].ravel() for part in parts]) for parts in (ours, theirs)))
            for channel in range(self.spec.channels)
        ]
        with np.errstate(all="ignore"):
            channels = [Points(x, y.astype(dtype, copy=False)) for x, y in channels]
        ladders = (None if trial.gives_floats else ladder(y, float(x.mean())) for x, y in channels)
        if len(rungs := list(itertools.takewhile(bool, ladders))) == len(channels):
            return solve([points for points in rungs if points], preferred)
        spread = np.linspace(0, len(channels[0].levels) - 1, 512 if exact else 20_000).astype(int)
        some = [Points(x[spread], np.nan_to_num(y[spread], posinf=0, neginf=0)) for x, y in channels]
        return solve(some, preferred) if exact else approximate(some)
