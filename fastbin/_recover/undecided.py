"""The other recipes that fit: pairs that tell them apart, and the choices that none of the pairs decides."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastbin._base.errors import FastbinError
from fastbin._recipe.recipe import Recipe
from fastbin._recover.proof import mismatch
from fastbin._recover.samples import Example, Header
from fastbin._recover.search import Found, Search
from fastbin._recover.trials import Trial
from fastbin._recover.wording import differences, geometry_words
from fastbin._steps.resize import RESAMPLERS

_MOST_RIVALS = 60
_MOST_CHOICES = 3
_MOST_DECIDING = 8
# Sizes on which rules that are not the same rule come apart.
_PROBES = [(40 + 97 * n % 1900, 40 + 211 * n % 1700) for n in range(150)] + [(3000, 200), (20, 3000)]
# Scaled from 2048 to any usual length, some of these other sides end on a half, where only the rounding decides.
_PROBES += [(2048, 2048 + odd * 2**power) for odd in (-3, -1, 1, 3) for power in range(10)]


def _kinds(trial: Trial) -> list[str]:
    return sorted(step._op for step in trial.geometry)


def _near_rivals(found: Found) -> list[Trial]:
    """Those that differ in one choice."""

    def apart(trial: Trial) -> int:
        mine = vars(found.trial)
        other = vars(trial)
        changed = {key for key in mine if mine[key] != other[key]}
        if bool(trial.resampler) != bool(found.trial.resampler):  # A resize that no view shows.
            is_plain = trial.resampler in ("", RESAMPLERS[0]) and changed <= {"geometry", "resampler", "pillow_order"}
            return 1 if is_plain else 2
        if _kinds(trial) != _kinds(found.trial):  # Such as a crop that pads: other words for the same.
            return 2
        return len({"grey" if key in ("early", "late") else key for key in changed})

    return [trial for trial in found.rivals if apart(trial) == 1][:_MOST_RIVALS]


def _effect(trial: Trial, sample: Example) -> Any:
    """Equal for trials that are sure to give this image the same bytes."""
    if (header := sample.header) is None:
        return trial
    decoder = trial.decoder if header.decoders_may_differ or trial.decoder == "opencv-grey" else ""
    return decoder, trial.effect_on(header.size)


def deciding(found: Found, samples: Sequence[Example]) -> list[Example]:
    """For each rival, a pair whose header says that it may refute it."""
    rivals = _near_rivals(found)
    chosen = []
    for sample in {sample.header: sample for sample in reversed(samples)}.values():
        own = _effect(found.trial, sample)
        if len(alike := [rival for rival in rivals if _effect(rival, sample) == own]) < len(rivals):
            chosen.append(sample)
        if not (rivals := alike):
            break
    return chosen[:_MOST_DECIDING]


def undecided(found: Found, search: Search, samples: Sequence[Example]) -> dict[str, list[str]]:
    """For each open choice, what the recipe has and then what else gives every compared byte."""
    choices = {"dtype": ["uint8", "int8"]} if found.recipe.dtype == "uint8" else {}
    own = [_effect(found.trial, sample) for sample in samples]
    probed = [found.trial.effect_on(size) for size in _PROBES] if found.rivals else []
    for rival in _near_rivals(found):
        if rival.geometry != found.trial.geometry and all(
            rival.effect_on(size) == effect for size, effect in zip(_PROBES, probed, strict=True)
        ):
            continue
        with contextlib.suppress(FastbinError):
            recipe = search.recipe(rival, found.values)
            changes = differences(found.recipe, recipe)
            if len(changes) != 1:
                changes = {"steps": (geometry_words(found.recipe), geometry_words(recipe))}
            ((aspect, (ours, theirs)),) = changes.items()
            listed = choices.get(aspect, [ours])
            unsure = (sample for sample, effect in zip(samples, own, strict=True) if _effect(rival, sample) != effect)
            is_new = len(listed) < _MOST_CHOICES and theirs not in listed
            if is_new and not any(mismatch(recipe, sample, search.spec.dtype) for sample in unsure):
                choices[aspect] = [*listed, theirs]
    return choices


class Verdict(NamedTuple):
    """What all of a source's images show of the recipes that fit the compared pairs."""

    confirming: list[Example]  # Pairs that rule out another recipe.
    refuting: Example | None  # A pair that rules out this one.
    open_images: list[str]  # Images with no old file, to which a recipe that is left gives other bytes.


def judge_rivals(found: Found, search: Search, pairs: Sequence[Example], unpaired: Sequence[Example]) -> Verdict:
    """Reads every header, and makes tensors only where two recipes do something else to an image."""
    groups = [_by_header(pairs), _by_header(unpaired)]
    own = {header: _effect(found.trial, members[0]) for group in groups for header, members in group.items()}
    confirming: list[Example] = []
    open_images: dict[Example, None] = {}

    def differing(rival: Trial, recipe: Recipe, group: dict[Header | None, list[Example]]) -> Iterator[Example]:
        for header, members in group.items():
            if _effect(rival, members[0]) != own[header]:
                yield from (each for each in members if _tensor(found.recipe, each) != _tensor(recipe, each))

    for rival in found.rivals:
        try:
            recipe = search.recipe(rival, found.values)
        except FastbinError:
            continue
        # Most rivals fall to a pair that has already ruled out another.
        known = differing(rival, recipe, _by_header(confirming))
        if pair := next(itertools.chain(known, differing(rival, recipe, groups[0])), None):
            if pair not in confirming and mismatch(found.recipe, pair, search.spec.dtype):
                return Verdict(confirming, pair, [])
            confirming += [pair] * (pair not in confirming)
        elif len(open_images) < _MOST_DECIDING:
            open_images |= dict.fromkeys(itertools.islice(differing(rival, recipe, groups[1]), _MOST_DECIDING))
    return Verdict(confirming, None, [each.image for each in open_images][:_MOST_DECIDING])


def _by_header(samples: Sequence[Example]) -> dict[Header | None, list[Example]]:
    groups: dict[Header | None, list[Example]] = {}
    for sample in samples:
        groups.setdefault(sample.header, []).append(sample)
    return groups


def _tensor(recipe: Recipe, sample: Example) -> bytes | None:
    try:
        return recipe(sample.encoded()).tobytes()
    except FastbinError:
        return None
