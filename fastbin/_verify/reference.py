"""A recipe through real torchvision, Pillow and OpenCV, one step at a time on the whole image."""

import tempfile
from typing import IO, Any

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode, functional, v2

from fastbin._base.user_code import call, import_object
from fastbin._recipe.recipe import Recipe, function_of, installed_pillow_order
from fastbin._sources.sample import WHOLE, Region
from fastbin._steps.box_warp import BoxWarp
from fastbin._steps.framing import Crop, Flip, Pad
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import ValueStep
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Size
from fastbin._steps.step import Step, unknown_step
from fastbin._steps.tiles import Tiles
from fastbin._steps.warp import Warp
from fastbin._verify import reference_sizes as sizes
from fastbin._verify.reference_values import in_dtype, stored, values


def open_image(file: IO[bytes], decoder: str) -> Image.Image:
    if decoder == "mask":
        with Image.open(file) as mask:
            return mask.copy()
    if decoder.startswith("pillow"):
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened) if "exif" in decoder else opened
            if not decoder.endswith("on-white"):
                return image.convert("RGB")
            clear = "A" in image.getbands() or "transparency" in image.info
            page = Image.new("RGBA", image.size, (255,) * 4)
            page.alpha_composite((image if clear else image.convert("RGB")).convert("RGBA"))
            return page.convert("RGB")
    flags = cv2.IMREAD_GRAYSCALE if decoder == "opencv-grey" else cv2.IMREAD_COLOR
    flags |= cv2.IMREAD_IGNORE_ORIENTATION if decoder == "opencv-no-exif" else 0
    # Through a copy, because cv2.imread crashes on a path that is not UTF-8, and an image may have no path.
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(file.read())
        copy.flush()
        pixels = cv2.imread(copy.name, flags)
        if pixels is None:  # imread fails on a TIFF that lies on its side.
            pixels = cv2.imdecode(np.fromfile(copy.name, np.uint8), flags)
    if pixels is None:
        raise OSError("OpenCV cannot decode it")
    return Image.fromarray(pixels if decoder == "opencv-grey" else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def reference(recipe: Recipe, image: Image.Image, region: Region = WHOLE) -> np.ndarray:
    """The tensor of an image as `open_image` gives it. With tiles, all of them along a first axis."""
    box = sizes.box_of(region, image.size)
    if region != WHOLE and not any(isinstance(step, BoxWarp) for step in recipe.steps):
        image = image.crop(sizes.window_of(region, image.size))
    if (function := function_of(recipe)) and function.takes == "path" and region != WHOLE:
        with tempfile.TemporaryDirectory() as folder:
            Image.fromarray(np.asarray(image)).save(path := f"{folder}/box.png")
            return called(recipe, path)
    if function:
        return called(recipe, image)
    if recipe.decoder == "mask":
        tensor = torch.from_numpy(np.array(image.getdata() if image.mode == "1" else image, np.int32))
        tensor = (tensor.clamp(0, 1) if image.mode == "1" else tensor).reshape(1, image.height, image.width)
    else:
        tensor = functional.pil_to_tensor(image)
    tensor = tensor.flip(0) if recipe.channels == "bgr" else tensor
    left_to_device: list[ValueStep] = []
    for step in recipe.steps:
        keys = sizes.keys_of(step, _size(tensor), image.size)
        if isinstance(step, Crop | Pad | Warp | BoxWarp | Tiles):
            keys.fill = _levels_of(np.resize(keys.fill or 0.0, 3).tolist(), left_to_device, keys)
        if isinstance(step, Tiles):
            return np.stack([stored(tile, recipe) for tile in _tiles(tensor, keys)])
        if isinstance(step, BoxWarp):
            tensor = _warp(tensor, keys, sizes.box_matrix(keys, box))
        elif not isinstance(step, ValueStep):
            tensor = _after(tensor, step, keys, recipe.pillow_order)
        elif recipe.pixel_format:
            left_to_device.append(step)
        else:
            tensor = values(tensor, step)
    return stored(tensor, recipe)


def called(recipe: Recipe, argument: Image.Image | str) -> np.ndarray:
    """What the recipe's function gives, in the recipe's dtype."""
    function = function_of(recipe)
    assert function
    result = call(import_object(function.name), argument)
    tensor = result.detach().cpu() if isinstance(result, torch.Tensor) else torch.from_numpy(np.array(result))
    if tensor.dtype == torch.float64 and recipe.dtype == "float16":  # torch would round twice.
        return np.atleast_1d(tensor.numpy().astype(np.float16))
    return np.atleast_1d(in_dtype(tensor, recipe).contiguous().numpy())


def _after(tensor: torch.Tensor, step: Step, keys: Any, pillow_order: str) -> torch.Tensor:
    if isinstance(step, Resize):
        return _resize(tensor, keys, pillow_order)
    if isinstance(step, Crop):
        return _crop(tensor, keys)
    if isinstance(step, Pad):
        return _pad(tensor, sizes.margins(keys, _size(tensor)), keys.fill, keys.border)
    if isinstance(step, Flip):
        return functional.hflip(tensor)
    if isinstance(step, Grey):
        return _grey(tensor, step).expand(step.channels, -1, -1)
    if isinstance(step, Warp):
        k = keys.width / keys.span
        shifts = keys.width / 2 - k * keys.center_x, keys.height / 2 - k * keys.center_y
        return _warp(tensor, keys, np.array([[k, 0, shifts[0]], [0, k, shifts[1]]]))
    raise unknown_step(step, "the reference")


def _size(tensor: torch.Tensor) -> Size:
    return tensor.shape[2], tensor.shape[1]


def _array(tensor: torch.Tensor) -> np.ndarray:
    """As Pillow and OpenCV hold an image."""
    return tensor.permute(1, 2, 0).squeeze(2).contiguous().numpy()


def _tensor(image: np.ndarray | Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _levels_of(fill: list[float], steps: list[ValueStep], keys: Any) -> list[float]:
    """The bytes of which a device's `steps` make this fill."""
    if not steps or getattr(keys, "border", "constant") != "constant":
        return fill
    ramp = torch.arange(256, dtype=torch.uint8).expand(3, 1, 256)
    for step in steps:
        ramp = values(ramp, step)
    return [plane[0].tolist().index(float(np.float32(value))) for plane, value in zip(ramp, fill, strict=True)]


def _opencv_method(resampler: str) -> int:
    return getattr(cv2, f"INTER_{resampler.partition('-')[2].upper()}")


def _resize(tensor: torch.Tensor, step: Any, order: str) -> torch.Tensor:
    library, name = step.resampler.split("-")
    if step.mode == "factor":
        k = step.factor
        return _tensor(cv2.resize(_array(tensor), None, fx=k, fy=k, interpolation=_opencv_method(step.resampler)))
    w, h = _size(tensor)
    width, height = sizes.resized(step, *_size(tensor))
    if library == "opencv":
        return _tensor(cv2.resize(_array(tensor), (width, height), interpolation=_opencv_method(step.resampler)))
    mode = InterpolationMode(name)
    if library == "torchvision":
        parts = tensor.split(1) if width == height == 1 else [tensor]  # torch fails on one pixel of three channels.
        return torch.cat([v2.functional.resize(p.contiguous(), [height, width], mode, antialias=True) for p in parts])
    image = Image.fromarray(_array(tensor))
    if order not in ("installed", installed_pillow_order()):
        tall = {"12.1": False, "12.2": h > 100 * w, "13.0": h - height > 2 * (w - width)}[order]
        image = functional.resize(image, [height, w] if tall and height < h else [h, width], mode)
    return _tensor(functional.resize(image, [height, width], mode))


def _warp(tensor: torch.Tensor, step: Any, matrix: np.ndarray) -> torch.Tensor:
    source = _array(tensor.float() if tensor.dtype == torch.int32 else tensor)
    size = (step.width, step.height)
    method = _opencv_method(step.resampler)
    return _tensor(cv2.warpAffine(source, matrix, size, flags=method, borderValue=step.fill)).to(tensor.dtype)


def _grey(tensor: torch.Tensor, step: Grey) -> torch.Tensor:
    if step.method == "pillow":
        return _tensor(functional.to_grayscale(Image.fromarray(_array(tensor))))
    if step.method == "weighted":
        terms = tensor.float() * torch.tensor(step.weights, dtype=torch.float32)[:, None, None]
        return (terms[0] + terms[1] + terms[2])[None]
    return _tensor(cv2.cvtColor(_array(tensor), cv2.COLOR_RGB2GRAY if step.method == "opencv" else cv2.COLOR_BGR2GRAY))


def _crop(tensor: torch.Tensor, step: Any) -> torch.Tensor:
    width, height = _size(tensor)
    left = sizes.crop_start(step.left, width, step.width, step.rounding)
    top = sizes.crop_start(step.top, height, step.height, step.rounding)
    return _box(tensor, left, top, step)


def _tiles(tensor: torch.Tensor, step: Any) -> list[torch.Tensor]:
    width, height = _size(tensor)
    lefts = sizes.tile_starts(width, step.width, step.stride)
    tops = sizes.tile_starts(height, step.height, step.stride)
    return [_box(tensor, left, top, step) for top in tops for left in lefts]


def _box(tensor: torch.Tensor, left: int, top: int, step: Any) -> torch.Tensor:
    """The step's width by its height from that corner, with its fill outside the image."""
    width, height = _size(tensor)
    if left >= width or top >= height or left + step.width <= 0 or top + step.height <= 0:
        tensor, left, top, width, height = tensor[:, :1, :1], 1, 1, 1, 1  # Just beside one pixel is as good.
    margins = [max(n, 0) for n in (-left, -top, left + step.width - width, top + step.height - height)]
    tensor = _pad(tensor, margins, step.fill) if any(margins) else tensor
    return functional.crop(tensor, max(top, 0), max(left, 0), step.height, step.width)


def _pad(tensor: torch.Tensor, margins: list[int], fill: list[float], border: str = "constant") -> torch.Tensor:
    if border == "constant":
        return torch.stack([functional.pad(plane, margins, value) for plane, value in zip(tensor, fill, strict=False)])
    left, top, right, bottom = margins  # NumPy's, as torch reflects no further than the image is wide.
    mode: Any = border
    return torch.from_numpy(np.pad(tensor.numpy(), ((0, 0), (top, bottom), (left, right)), mode))
