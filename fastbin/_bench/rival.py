"""A recipe as a careful user would write it with torchvision, in a DataLoader."""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import IO, Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import InterpolationMode, functional

from fastbin._recipe.recipe import Recipe, installed_pillow_order
from fastbin._steps.framing import Crop, Pad
from fastbin._steps.normalize import Normalize
from fastbin._steps.resize import Resize
from fastbin._steps.step import Step, triple
from fastbin._verify import reference_sizes as sizes
from fastbin._verify.reference import open_image, reference
from fastbin._verify.reference_values import stored


def tensor_of(recipe: Recipe, file: IO[bytes]) -> np.ndarray:
    """The usual steps are done as torchvision's own transforms do them. Others go through the reference."""
    image = open_image(file, recipe.decoder)
    steps = list(recipe.steps)
    in_pillow = recipe.decoder != "mask" and recipe.pillow_order in ("installed", installed_pillow_order())
    if not in_pillow or recipe.pixel_format or any(step._expressions() for step in steps):
        return reference(recipe, image)
    while steps and (changed := _on_image(image, steps[0])):
        image = changed
        del steps[0]
    if image.mode == "RGB" and (tensor := _normalized(image, steps, recipe.channels)) is not None:
        return stored(tensor, recipe)
    return reference(_with_steps(recipe, len(steps)), image)


@functools.lru_cache(maxsize=16)
def _with_steps(recipe: Recipe, last: int) -> Recipe:
    return replace(recipe, steps=recipe.steps[len(recipe.steps) - last :])


def _on_image(image: Image.Image, step: Any) -> Image.Image | None:
    if isinstance(step, Resize) and step.resampler.startswith("pillow"):
        width, height = sizes.resized(step, *image.size)
        return functional.resize(image, [height, width], InterpolationMode(step.resampler.removeprefix("pillow-")))
    if isinstance(step, Crop):
        keys = sizes.keys_of(step, image.size, image.size)
        left = sizes.crop_start(keys.left, image.width, keys.width, keys.rounding)
        top = sizes.crop_start(keys.top, image.height, keys.height, keys.rounding)
        if min(left, top) >= 0 and left + keys.width <= image.width and top + keys.height <= image.height:
            return functional.crop(image, top, left, keys.height, keys.width)
    return None


def _normalized(image: Image.Image, steps: Sequence[Step], channels: str) -> torch.Tensor | None:
    """A normalisation, and perhaps a pad after it: in place, a plane at a time, into the padded tensor."""
    match steps:
        case [Normalize(form="unit" | "plain") as step]:
            margins, fill = [0] * 4, triple((0.0,) * 3)
        case [Normalize(form="unit" | "plain") as step, Pad(border="constant") as pad]:
            margins, fill = sizes.margins(pad, image.size), triple(pad.fill or (0.0,) * 3)
        case _:
            return None
    left, top, right, bottom = margins
    pixels = functional.pil_to_tensor(image)
    tensor = torch.empty(3, top + image.height + bottom, left + image.width + right)
    real = getattr(torch, step.precision)
    for channel, (mean, std) in enumerate(zip(triple(step.mean), triple(step.std), strict=True)):
        plane = pixels[2 - channel if channels == "bgr" else channel].to(real)
        plane = plane.div_(255) if step.form == "unit" else plane
        plane.sub_(torch.tensor([mean], dtype=real))
        if any(margins):
            tensor[channel] = fill[channel]
        plane = plane if std == 1 else plane.div_(torch.tensor([std], dtype=real))
        tensor[channel, top : top + image.height, left : left + image.width] = plane
    return tensor


def data_loader(
    batches: Iterable[list[int]], work: Callable[[list[int]], Any], workers: int, persistent: bool = False
) -> DataLoader:
    """Gives what `work` makes of each batch of indices, in a forked worker."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # More workers than cores may be what is asked for.
        return DataLoader(
            range(1 << 62),  # type: ignore[arg-type]
            batch_sampler=batches,
            collate_fn=work,
            num_workers=workers,
            multiprocessing_context="fork",
            persistent_workers=persistent,
            worker_init_fn=lambda _: cv2.setNumThreads(0),
        )
