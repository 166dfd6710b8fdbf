"""Turns tensors back into pictures."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._recipe.devices import device_pixels, model_input
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import ValueStep
from fastbin._store.foreign import ForeignFolder
from fastbin._store.recorded import RecordedFolder, open_tensors

_GAP = 2


def as_planes(tensor: np.ndarray, layout: str) -> np.ndarray:
    return tensor if layout == "chw" else tensor.swapaxes(-1, -2) if layout == "cwh" else np.moveaxis(tensor, -1, -3)


def colour_of(label: int) -> tuple[int, ...]:
    """Neighbouring classes get distant hues."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.85, 1))


def pixel_values(planes: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Undoes the normalisation, without rounding."""
    if planes.itemsize == 1 and recipe.scale is not None:
        planes = model_input(recipe, planes)
    elif planes.itemsize == 1:
        return planes.view(np.uint8).astype(np.float32)
    ends = np.array([[[0] * 3, [255] * 3]], np.float32)
    for step in recipe.steps:
        if isinstance(step, ValueStep) or (isinstance(step, Grey) and step.weights):
            ends = step._apply(ends)
    black, white = ends[0, :, : planes.shape[-3], None, None].astype(np.float32)
    return (planes - black) * (255 / (white - black))


def _coloured(ids: np.ndarray) -> np.ndarray:
    """RGB planes, with id 0 in black."""
    present, places = np.unique(ids, return_inverse=True)
    palette = np.array([colour_of(int(each)) if each else (0, 0, 0) for each in present], np.uint8)
    return np.moveaxis(palette[places.reshape(ids.shape)], -1, 0)


def read_tensors(
    path: Path, recipe: Recipe | None, shape: tuple[int, ...] | None, dtype: str | None
) -> Iterator[tuple[Path, np.ndarray, Recipe | None]]:
    """A file, or a folder's files in natural order, as arrays, with their recipe if one is given or recorded."""
    if not (whole := path.is_dir()) and not path.is_file():
        raise RefusedError(f"{path} is not a file", "give one .bin or .npy tensor, or a folder of them")
    place = path if whole else path.parent
    stated = shape or (recipe.shape if recipe else None)
    dtype = dtype or (recipe.dtype if recipe else "float32")
    opened = open_tensors(place, dtype, stated)
    recorded = opened if isinstance(opened, RecordedFolder) else None
    foreign = ForeignFolder(opened.path if whole else place, dtype, stated) if recorded else opened
    assert isinstance(foreign, ForeignFolder)
    if whole and not foreign.names:
        raise RefusedError(f"{path} holds no .bin or .npy file", "give a folder of tensors")
    for name in foreign.names if whole else [path.name]:
        if recorded and not (recipe or shape) and name in recorded:
            tensor = recorded.array(name)
            if whole and recorded.packing.batch_size:  # Without the batch's padding.
                tensor = tensor[: len(recorded.samples(name))]
            yield foreign.path / name, tensor, recorded.recipe
        else:
            yield foreign.path / name, foreign.array(name), recipe


def pictures(tensor: np.ndarray, recipe: Recipe | None) -> Iterator[np.ndarray]:
    """The RGB pixels of each image. Without a recipe, the values are stretched from black to white."""
    tensor = tensor[None] if tensor.ndim == 2 else tensor
    if recipe and function_of(recipe):
        tensor = tensor if recipe.scale is None else model_input(recipe, tensor)
        recipe = None
    if tensor.ndim not in (3, 4) or not tensor.size or not {tensor.shape[-3], tensor.shape[-1]} & {1, 3}:
        raise RefusedError(f"shape {tensor.shape} is not an image", "it needs 1 or 3 channels, first or last")
    if tensor.dtype.kind not in "fiu":
        raise FastbinError(f"dtype {tensor.dtype} cannot be drawn", "give a tensor of numbers")
    images = tensor.reshape(-1, *tensor.shape[-3:])
    if recipe and recipe.pixel_format:
        yield from (_device_picture(image, recipe.pixel_format) for image in images)
        return
    fitting = [layout for layout, axis in (("chw", -3), ("cwh", -3), ("hwc", -1)) if tensor.shape[axis] in (1, 3)]
    low, high = value_range(tensor) if recipe is None and tensor.itemsize > 1 else (0, 255)
    for planes in as_planes(images, recipe.layout if recipe and recipe.layout in fitting else fitting[0]):
        with np.errstate(all="ignore"):
            if recipe and recipe.decoder == "mask":
                planes = _coloured(planes[0])
            elif recipe or planes.itemsize == 1:
                planes = pixel_values(planes, recipe or Recipe())
            else:
                planes = (planes.astype(np.float32) - low) * (255 / (high - low or 1))
        planes = planes[::-1] if recipe and recipe.channels == "bgr" else planes
        yield np.moveaxis(np.nan_to_num(planes).round().clip(0, 255), 0, -1).astype(np.uint8)


def _device_picture(image: np.ndarray, pixel_format: str) -> np.ndarray:
    rows, width, channels = image.shape
    fits = channels in (1, 3) if pixel_format == "rgb888" else channels == 1 and not rows % 3 and not width % 2
    if image.dtype != np.uint8 or not fits:
        form = "height,width,3" if pixel_format == "rgb888" else "height*3/2,width,1"
        raise RefusedError(
            f"{pixel_format} is uint8 of shape {form}, not {image.dtype} {image.shape}", "check the flags"
        )
    return device_pixels(image, pixel_format)


def grid(images: Sequence[np.ndarray]) -> np.ndarray:
    """Rows first, on white."""
    height, width = (max(image.shape[axis] for image in images) + _GAP for axis in (0, 1))
    columns = math.ceil(math.sqrt(len(images)))
    sheet = np.full((math.ceil(len(images) / columns) * height - _GAP, columns * width - _GAP, 3), 255, np.uint8)
    for index, image in enumerate(images):
        sheet[index // columns * height :, index % columns * width :][: image.shape[0], : image.shape[1]] = image
    return sheet


def value_range(tensor: np.ndarray) -> tuple[float, float]:
    """The least and greatest finite value."""
    low = float(tensor.min())
    high = float(tensor.max())
    if math.isfinite(high - low):
        return low, high
    finite = tensor[np.isfinite(tensor)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
