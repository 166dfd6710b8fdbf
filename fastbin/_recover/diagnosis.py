"""What can be said of a recovery beyond its recipe: what is certain, how far it is off, and why."""

import io
from collections.abc import Iterator

import cv2
import numpy as np
import PIL
from PIL import Image

from fastbin._base.text import show_shape
from fastbin._picture import as_planes, pictures, pixel_values
from fastbin._recipe.recipe import installed_pillow_order, resamplers
from fastbin._recover.proof import Mismatch, tensors
from fastbin._recover.recovery import Recovery
from fastbin._recover.wording import geometry_words, value_words

_PILLOWS = {"12.1": "up to 12.1", "12.2": "12.2 or 12.3", "13.0": "13.0 or later"}
_RECOGNISED = 6  # Levels. Further off, the values' offset is a guess.


def certain(recovery: Recovery) -> Iterator[str]:
    """Of an inexact recipe, the parts that the data gave by themselves."""
    found = recovery.found
    spec = recovery.spec
    recipe = recovery.recipe
    yield f"tensors of {spec.dtype}, {spec.layout}, {show_shape(recipe.shape)}"
    if found.values.exact and found.is_placed and found.error < _RECOGNISED and "int" not in spec.dtype:
        yield f"values: {value_words(recipe)}"
    if found.is_placed:
        yield f"sizes and positions, within a pixel: {geometry_words(recipe)}"


def _worst(recovery: Recovery) -> Mismatch | None:
    return max((each for each in recovery.mismatches if each.share), key=lambda each: each.share, default=None)


def _gaps(recovery: Recovery, worst: Mismatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Our tensor, theirs, and planes of the distance between them in pixel values."""
    recipe = recovery.recipe
    ours, theirs = tensors(recipe, worst.sample, recovery.spec.dtype)
    with np.errstate(all="ignore"):
        first, second = (pixel_values(as_planes(tensor, recipe.layout), recipe) for tensor in (ours, theirs))
        return ours, theirs, np.nan_to_num(np.abs(first - second), nan=255).clip(0, 255)


def difference(recovery: Recovery) -> dict[str, float] | None:
    """Of the pair in which the most values differ."""
    if (worst := _worst(recovery)) is None:
        return None
    gaps = _gaps(recovery, worst)[2]
    return {"share": worst.share, "mean_levels": float(gaps.mean()), "largest_levels": float(gaps.max())}


def picture(recovery: Recovery) -> bytes | None:
    """A PNG of that pair: the old tensor, the recipe's, and their difference, stretched so that any shows."""
    if (worst := _worst(recovery)) is None:
        return None
    ours, theirs, gaps = _gaps(recovery, worst)
    gaps = np.maximum(gaps, 1e-9 * as_planes(ours != theirs, recovery.recipe.layout)).max(axis=0)
    glow = np.where(gaps > 0, 64 + 191 * gaps / (gaps.max() or 1), 0).astype(np.uint8)
    drawn = [*pictures(theirs, recovery.recipe), *pictures(ours, recovery.recipe), glow]
    panels = [np.broadcast_to(np.atleast_3d(panel), (*glow.shape, 3)) for panel in drawn]
    content = io.BytesIO()
    Image.fromarray(np.hstack(panels)).save(content, "PNG")
    return content.getvalue()


def notes(recovery: Recovery) -> Iterator[str]:
    found = recovery.found
    recipe = recovery.recipe
    compared = len(recovery.searched + recovery.held_out)
    differing = sum(bool(m.share) for m in recovery.mismatches)
    if recipe.pillow_order not in ("installed", installed_pillow_order()) and not found.misses:
        yield (
            f"the old files did not come from Pillow {PIL.__version__}: they are resized in the pass order "
            f"of Pillow {_PILLOWS[recipe.pillow_order]}, which the recipe pins"
        )
    if found.values.from_another_opencv:
        yield (
            f"if the old script used mmcv, it ran under another OpenCV than this {cv2.__version__}, which rounds "
            "differently; the recipe spells that arithmetic out"
        )
    if recovery.spec.dtype == "float64":
        yield "the old files are float64, which fastbin does not write; they were compared after rounding to float32"
    if not (size := difference(recovery)):
        return
    if size["share"] < 1e-4 and 2 * differing <= compared and size["largest_levels"] > 1.5:
        yield "so few values differ that the files which do may be damaged"
    elif found.is_placed and size["largest_levels"] < 0.3:
        yield "the pixel values are right; the values are rounded in a way that none of the known forms gives"
    elif found.is_placed and size["largest_levels"] < 2.5 and found.values.exact and resamplers(recipe):
        library = (
            f"OpenCV than this {cv2.__version__}" if "opencv" in found.trial.resampler else "Pillow (Pillow-SIMD?)"
        )
        yield (
            f"no value is off by more than 2, so the old files probably came from another {library}, or another kind "
            "of CPU; run recover again with the old script's libraries"
        )
    elif 2 * differing < compared:
        yield "most pairs are equal, so the others may be damaged, or come from other images or another script"
    elif not found.error:
        yield (
            "the pixels are right, but one mean and std do not give all the tensors, as when each image is "
            "normalised by its own; `convert --function` can run the old script's code"
        )
    elif found.is_placed and size["mean_levels"] < 1.5 and found.values.exact:
        yield (
            "small differences everywhere: a Pillow or OpenCV with another JPEG library, images that were saved "
            "again, or a resampler that fastbin lacks"
        )
    else:
        yield (
            "the files were truncated, or the old script does something that recover does not search for; "
            "`convert --function` can run its code"
        )
