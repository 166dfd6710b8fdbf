"""Searches on a few pairs, proves on others, and searches again with a pair that refutes the recipe."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._recipe.presets import PRESETS, preset
from fastbin._recipe.recipe import Recipe, is_tiled, pinned, resamplers
from fastbin._recover import proof
from fastbin._recover.alignment import Alignment, PartlyShownError, measure
from fastbin._recover.forms import Hints, check_hints, check_whole, find_specs, read_tensor
from fastbin._recover.pairing import Pairing, old_files, pairings
from fastbin._recover.proof import Mismatch
from fastbin._recover.samples import Example, Pair, by_differing_size
from fastbin._recover.search import Found, Search, gives_tensor
from fastbin._recover.undecided import deciding, judge_rivals, undecided
from fastbin._sources import Reader
from fastbin._steps.spec import Spec

PROOF_PAIRS = 32
_FIRST_VIEWS = 4
_MOST_FAILURES = 4
_MOST_ROUNDS = 10
_MOST_HEADERS = 2000


@dataclass
class Recovery:
    found: Found
    spec: Spec  # Of the old files.
    searched: list[Example]
    held_out: list[Example]  # Compared, and never shown to the search.
    mismatches: list[Mismatch]
    preset: tuple[str, int | None] | None = None  # With its --size.
    undecided: dict[str, list[str]] = field(default_factory=dict)
    #: Images of the source that have no old file, and whose bytes an undecided choice changes.
    deciding: list[str] = field(default_factory=list)

    @property
    def recipe(self) -> Recipe:
        return pinned(self.found.recipe)

    @property
    def exact(self) -> bool:
        return not self.mismatches and self.spec.dtype == self.recipe.dtype


class UnrelatedError(FastbinError):
    """The files do not hold pictures of the images that they were paired with."""

    def __init__(self, message: str, aligned: int = 0) -> None:
        super().__init__(message)
        self.aligned = aligned


def recover(
    reader: Reader, folder: Path, hints: Hints, proof_pairs: int | None, progress: Callable[[int, int], None]
) -> tuple[Pairing, Recovery]:
    check_hints(hints)
    files = old_files(folder)
    failures = []
    for pairing in pairings(reader, files, hints):
        if len(pairing.pairs) < 2:
            continue
        samples = [Example(reader, pair) for pair in pairing.pairs]
        paired = {pair.image for pair in pairing.pairs}
        unpaired = [Example(reader, Pair(image, folder)) for image in range(len(reader.names)) if image not in paired]
        try:
            recovery = from_samples(samples, hints, proof_pairs or PROOF_PAIRS, progress, unpaired=unpaired)
        except UnrelatedError as error:
            failures.append((error, pairing.way))
            continue
        compared = {*recovery.searched, *recovery.held_out}
        rest = (proof.size_mismatch(recovery.recipe, s, recovery.spec.dtype) for s in samples if s not in compared)
        found = filter(None, [*recovery.mismatches, *rest, proof.padding_mismatch(samples[-1])])
        recovery.mismatches = list({each.detail: each for each in found}.values())
        if not (recovery.mismatches or hints.shape or files[0].suffix.lower() == ".npy"):
            proof.check_not_cut(recovery.recipe, recovery.searched)
        return pairing, recovery
    if not failures:
        raise RefusedError(
            f"fewer than two of the files in {folder}, such as {files[0].name}, pair with images, such as "
            f"{reader.names[0]}, by name or by order",
            "the search needs one pair and the check another, so give more of the images that they were made from",
        )
    failure, way = max(failures, key=lambda each: each[0].aligned)
    raise FastbinError(
        f"no recipe: {failure}. Files were paired by {way}. Check that they are whole and were made from these images",
        "a list file gives the images in another order, and --shape and --dtype avoid the guessing",
    )


def from_samples(
    samples: Sequence[Example],
    hints: Hints,
    proof_pairs: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
    prior: Recipe | None = None,
    unpaired: Sequence[Example] = (),
) -> Recovery:
    """Of the recipes that fit, the nearest to `prior` wins. With a prior, no pair has to be held out."""
    scanned = samples[:: len(samples) // max(_MOST_HEADERS, 2 * proof_pairs) + 1]
    queue = by_differing_size(scanned, _FIRST_VIEWS + _MOST_FAILURES + _MOST_ROUNDS + min(proof_pairs, _MOST_HEADERS))
    queue += sorted(set(scanned).difference(queue), key=lambda sample: sample.pair)
    spare = 0 if prior else max(len(queue) // 3, 1)
    search = _begin(queue, min(_FIRST_VIEWS, max(len(queue) - spare, 1)), hints, prior)
    dtype = search.spec.dtype
    best = None
    for _ in range(_MOST_ROUNDS):
        found, name = _best(search, prior)
        searched = [view.sample for view in search.views]
        unused = [sample for sample in queue if sample not in searched]
        held_out = list(dict.fromkeys([*deciding(found, unused[:_MOST_HEADERS]), *unused]))[:proof_pairs]
        if best and found.misses:  # The last pair fits no recipe that the others do.
            break
        best = Recovery(found, search.spec, searched, held_out, [], name)
        compare = functools.cache(functools.partial(proof.mismatch, found.recipe, dtype=dtype))
        if found.misses:
            break
        failing = list(itertools.islice(filter(compare, _counted(held_out, progress)), _MOST_FAILURES))
        if not failing and not prior:
            verdict = judge_rivals(found, search, [*searched, *held_out, *samples], unpaired)
            failing = [verdict.refuting] if verdict.refuting else []
            held_out += [each for each in (*verdict.confirming, *failing) if each not in (*searched, *held_out)]
            best.deciding = verdict.open_images
        if not (view := next(_views(iter(failing), search.spec, hints), None)):
            break
        search.add(view)
    assert best
    best.mismatches = list(filter(None, map(compare, _counted([*best.held_out, *best.searched], progress))))
    if best.exact:
        best.undecided = undecided(best.found, search, [*best.searched, *best.held_out])
    return best


def _counted(samples: list[Example], progress: Callable[[int, int], None]) -> Iterator[Example]:
    for done, sample in enumerate(samples):
        progress(done, len(samples))
        yield sample


def _views(samples: Iterator[Example], spec: Spec, hints: Hints) -> Iterator[Alignment]:
    for sample in samples:
        with contextlib.suppress(FastbinError):
            yield measure(sample, read_tensor(sample, spec, hints))


def _begin(queue: list[Example], count: int, hints: Hints, prior: Recipe | None) -> Search:
    """A few blank images or damaged files do not stop it."""
    tried = queue[: count + _MOST_FAILURES]
    failures = []
    try:
        specs = find_specs(tried, hints)
    except FastbinError as error:
        raise UnrelatedError(str(error)) from None
    for spec in specs:
        search = Search(spec, prior)
        errors: dict[Example, FastbinError] = {}
        for sample in tried:
            if len(search.views) == count or len(errors) > (_MOST_FAILURES if spec is specs[0] else 1):
                break
            try:
                search.add(measure(sample, read_tensor(sample, spec, hints)))
            except FastbinError as error:
                errors[sample] = error
        if len(search.views) >= min(count, len(errors)):
            return search
        failures.append((*next(iter(errors.items())), len(search.views)))
    sample, cause, aligned = max(failures, key=lambda each: isinstance(each[1], PartlyShownError))
    try:
        check_whole(sample, specs[0].dtype)
    except FastbinError as error:
        cause = error
    raise UnrelatedError(str(cause), aligned)


def _best(search: Search, prior: Recipe | None) -> tuple[Found, tuple[str, int | None] | None]:
    """The search's recipe, or a preset that gives the same."""
    found = search.best()
    for name, recipe in () if prior else _presets(found.recipe, search.views[0]):
        if all(gives_tensor(recipe, view) for view in search.views):
            like = {(recipe.decoder, each) for each in resamplers(recipe)}
            rivals = (trial for trial in found.rivals if (trial.decoder, trial.resampler) in like)
            own = (trial for trial in rivals if search.recipe(trial, found.values) == recipe)
            return replace(found, recipe=recipe, misses=0, trial=next(own, found.trial)), name
    return found, None


def _presets(like: Recipe, view: Alignment) -> Iterator[tuple[tuple[str, int | None], Recipe]]:
    height, width, channels = view.tensor.shape
    shape = (height, width, channels) if like.layout == "hwc" else (channels, height, width)
    for name, original in PRESETS.items():
        size = max(width, height) if original.shape and max(original.shape) != max(width, height) else None
        with contextlib.suppress(RefusedError):
            recipe = replace(
                preset(name, size=size), layout=like.layout, dtype=like.dtype, pillow_order=like.pillow_order
            )
            if recipe.shape in (None, shape) and not is_tiled(recipe):
                yield (name, size), recipe
