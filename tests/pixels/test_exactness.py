"""Whole recipes against real torchvision."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional

import fastbin
from fastbin._recipe.presets import PRESET_NAMES
from fastbin._verify.reference import reference
from tests.strategies import first_recipes, recipes, second_recipes, sizes, triples, value_steps
from tests.support import encoded, images, noise


def retinamask(image, side):
    """The ModelZoo script's arithmetic, written out so that it does not depend on the preset's data."""
    image = image.convert("RGB")
    scale = side / max(image.size)
    width, height = (min(int(length * scale), side) for length in image.size)
    tensor = functional.pil_to_tensor(functional.resize(image, [height, width])).flip(0).to(torch.float64)
    tensor = functional.normalize(tensor, [102.9801, 115.9465, 122.7717], [1.0, 1.0, 1.0]).float()
    return functional.pad(tensor, [0, 0, side - width, side - height]).numpy().tobytes()


@pytest.mark.parametrize(
    "size", [(1, 1), (1, 900), (900, 1), (333, 201), (601, 632), (640, 480), (1344, 1344), (5001, 3003), (21, 4000)]
)
@pytest.mark.slow
def test_retinamask_at_full_size(size):
    pixels = noise(*size)
    assert fastbin.preset("retinamask")(pixels).tobytes() == retinamask(Image.fromarray(pixels), 1344)


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        *((mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
        *((mode, "JPEG") for mode in ("L", "RGB", "CMYK")),
        *(("P", "GIF"), ("RGB", "BMP"), ("RGBA", "WEBP"), ("CMYK", "TIFF"), ("F", "TIFF")),
    ],
)
def test_retinamask_on_every_image_mode(mode, form):
    content = io.BytesIO()
    Image.fromarray(noise(45, 31)).convert("L" if mode == "I;16" else mode).convert(mode).save(content, form)
    wanted = retinamask(Image.open(content), 96)
    assert fastbin.preset("retinamask", size=96)(content.getvalue()).tobytes() == wanted


def test_retinamask_on_every_format_sample_that_the_reference_reads(shared):
    recipe, compared = fastbin.preset("retinamask", size=96), 0
    for path in sorted(path for path in (shared / "data/formats").rglob("*") if path.is_file()):
        try:
            with Image.open(path) as image:
                wanted = retinamask(image, 96)
        except (OSError, SyntaxError, ValueError):
            with pytest.raises(fastbin.ImageError, match=path.name):
                recipe(path)
        else:
            assert recipe(path).tobytes() == wanted, path
            compared += 1
    assert compared > 400


@pytest.mark.parametrize("name", PRESET_NAMES)
@pytest.mark.parametrize("size", [(500, 375), (333, 500), (37, 54)])
def test_presets(name, size):
    pixels, recipe = noise(*size), fastbin.preset(name)
    assert recipe(pixels).tobytes() == reference(recipe, Image.fromarray(pixels)).tobytes()


def tensor_if_any(recipe, pixels):
    try:
        return recipe(pixels)
    except fastbin.RefusedError as error:
        assert "cannot hold" in str(error)
    except fastbin.ImageError as error:
        if "float16 cannot hold" not in str(error):
            with pytest.raises(Exception, match=r"> 0|greater than 0|larger than the box|ssertion"):
                reference(recipe, Image.fromarray(pixels))
    return None


@pytest.mark.parametrize(
    "kind", [first_recipes(), second_recipes(), second_recipes(tiled=True)], ids=["first", "second", "tiled"]
)
@pytest.mark.parametrize("seed", range(2))
@given(data=st.data(), size=sizes)
def test_any_recipe_on_any_size(kind, seed, data, size):
    recipe, pixels = data.draw(kind), noise(*size, seed)
    ours = tensor_if_any(recipe, pixels)
    assume(ours is not None)
    wanted = reference(recipe, Image.fromarray(pixels))
    assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
    assert recipe.shape in (None, ours.shape[-3:])
    assert ours.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_opencvs_cubic_resize_gets_the_tensors_channel_order(channels):
    """Intel's IPP leaves so narrow an image to OpenCV's own code, which ARM uses for all."""
    recipe = fastbin.Recipe(
        steps=[fastbin.Resize(resampler="opencv-cubic", mode="short-side", side=7)], channels=channels
    )
    pixels = noise(1, 300)
    wanted = reference(recipe, Image.fromarray(pixels)).tobytes()
    assert recipe(pixels).tobytes() == recipe(encoded(pixels, "PNG")).tobytes() == wanted


def test_torchvisions_resize_to_one_pixel():
    recipe, pixels = (
        fastbin.Recipe(steps=[fastbin.Resize(resampler="torchvision-bilinear", width=1, height=1)]),
        noise(5, 300),
    )
    assert recipe(pixels).tobytes() == reference(recipe, Image.fromarray(pixels)).tobytes()


def test_the_sign_of_a_zero_fill_makes_another_recipe(here):
    plus, minus = (
        fastbin.Recipe(steps=[fastbin.Normalize(), fastbin.Pad(margins=(1, 0, 0, 0), fill=zero)])
        for zero in (0.0, -0.0)
    )
    assert [recipe(noise(3, 3))[0, 0, 0].tobytes() for recipe in (plus, minus)] == [bytes(4), b"\0\0\0\x80"]
    images("in", 1)
    fastbin.convert("in", "out", plus)
    with pytest.raises(fastbin.RefusedError, match="different job"):
        fastbin.convert("in", "out", minus)


@given(steps=st.lists(value_steps(triples), max_size=4), size=sizes)
def test_any_chain_of_values_after_a_float_stage(steps, size):
    resize = fastbin.Resize(resampler="opencv-cubic", width="w + 1", height="h")
    recipe, pixels = fastbin.Recipe(steps=[fastbin.Cast(), resize, *steps]), noise(*size)
    assert recipe(pixels).tobytes() == reference(recipe, Image.fromarray(pixels)).tobytes()


@given(
    recipe=recipes(),
    sizes=st.lists(sizes, min_size=1, max_size=4),
    writer=st.sampled_from(["direct", "mmap", "write"]),
    file_format=st.sampled_from(["bin", "npy"]),
    batched=st.booleans(),
)
def test_any_recipe_into_files(recipe, sizes, writer, file_format, batched):
    pictures = [noise(*size) for size in sizes]
    assume(all(tensor_if_any(recipe, pixels) is not None for pixels in pictures))
    wanted = [reference(recipe, Image.fromarray(pixels)) for pixels in pictures]
    batch_size = 3 if batched and recipe.shape else None
    if batch_size:
        wanted += [np.zeros_like(wanted[0])] * (-len(wanted) % 3)
        wanted = [np.stack(wanted[start : start + 3]) for start in range(0, len(wanted), 3)]
    with tempfile.TemporaryDirectory() as folder:
        for number, pixels in enumerate(pictures):
            Path(folder, f"{number}.png").write_bytes(encoded(pixels, "PNG", compress_level=0))
        fastbin.convert(folder, f"{folder}/out", recipe, writer=writer, format=file_format, batch_size=batch_size)
        for number, tensor in enumerate(wanted):
            content = io.BytesIO()
            np.save(content, tensor) if file_format == "npy" else content.write(tensor.tobytes())
            assert Path(folder, f"out/{number}.{file_format}").read_bytes() == content.getvalue()
