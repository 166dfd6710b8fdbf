"""Why old files differ from a folder's: recovers their recipe, and says how that differs from the folder's."""

from collections.abc import Sequence
from pathlib import Path

from fastbin._base.errors import FastbinError
from fastbin._recipe.recipe import function_of
from fastbin._recover.diagnosis import notes
from fastbin._recover.forms import Hints
from fastbin._recover.recovery import from_samples
from fastbin._recover.samples import Example, Pair
from fastbin._recover.wording import differences
from fastbin._sources import open_source
from fastbin._sources.sample import Sampling
from fastbin._store.recorded import RecordedFolder
from fastbin._verify.findings import spread

_MOST_FILES = 500
_PROOF_PAIRS = 8


def likely_cause(record: RecordedFolder, differing: Sequence[tuple[str, Path]], images: str | None) -> str | None:
    """`differing` are the folder's files with their partners. None for a recipe that recovery does not cover."""
    recipe = record.recipe
    if (
        function_of(recipe)
        or record.sampling != Sampling()
        or recipe.scale
        or recipe.pixel_format
        or recipe.decoder == "mask"
    ):
        return None
    try:
        reader = open_source(record.manifest.source.found_again(images))
        places = {name: index for index, name in enumerate(reader.names)}
        samples = [
            Example(reader, Pair(places[image.name], theirs, slot, record.packing.slots(len(members))))
            for name, theirs in spread(list(differing), _MOST_FILES)
            for members in [record.samples(name)]
            for slot, image in enumerate(members)
            if image.name in places
        ]
        if not samples:
            return "unknown, as the source no longer has their images; give their location with --images"
        recovery = from_samples(samples, Hints(), _PROOF_PAIRS, prior=recipe)
    except FastbinError as error:
        return f"unknown, as {error}"
    changes = differences(recovery.recipe, recipe)
    if recovery.spec.dtype == "float64":
        changes["dtype"] = "float64", recipe.dtype
    parts = [f"{aspect} is {theirs} there, {ours} here" for aspect, (theirs, ours) in changes.items()]
    if parts and not recovery.mismatches:
        parts[-1] += " (that gives their bytes)"
    elif parts:
        parts[-1] += " (the nearest recipe, which is not exact)"
    return "; ".join([*parts, *notes(recovery)]) or None
