"""The fused resize against the libraries themselves. Only torchvision's needs torch, so the rest runs anywhere."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import fastbin
from fastbin import Recipe, Resize
from fastbin._pixels.pipeline import FusedPipeline
from fastbin._recipe.recipe import pipeline_of
from tests.strategies import sides, sizes
from tests.support import noise

PILLOW = ["bilinear", "bicubic", "lanczos", "nearest"]
EXTREMES = [
    ((1, 1), (1, 1)),
    ((1, 1), (300, 200)),
    ((1, 5000), (7, 9)),
    ((5000, 1), (9, 7)),
    ((3, 4000), (3, 1)),
    ((2500, 1700), (33, 17)),
    ((640, 480), (320, 240)),
    ((640, 427), (1344, 896)),
    ((333, 500), (224, 224)),
    ((2, 2), (4001, 3)),
]


def resized(pixels, resampler, size, order="installed"):
    step = Resize(resampler=resampler, width=size[0], height=size[1])
    return Recipe(steps=[step], layout="hwc", dtype="uint8", pillow_order=order)(pixels).tobytes()


def by_library(pixels, resampler, size):
    library, name = resampler.split("-")
    if library == "opencv":
        return cv2.resize(pixels, size, interpolation=getattr(cv2, f"INTER_{name.upper()}")).tobytes()
    return Image.fromarray(pixels).resize(size, Image.Resampling[name.upper()]).tobytes()


RESAMPLERS = [f"pillow-{name}" for name in PILLOW] + [f"opencv-{n}" for n in ("linear", "area", "cubic", "nearest")]


@pytest.mark.parametrize("resampler", RESAMPLERS)
class TestEqualsTheLibrary:
    @given(old=sizes, new=st.tuples(sides, sides), seed=st.integers(0, 3))
    def test_on_generated_sizes(self, resampler, old, new, seed):
        pixels = noise(*old, seed)
        assert resized(pixels, resampler, new) == by_library(pixels, resampler, new)

    @pytest.mark.parametrize(("old", "new"), EXTREMES)
    def test_on_extreme_sizes(self, resampler, old, new):
        pixels = noise(*old)
        assert resized(pixels, resampler, new) == by_library(pixels, resampler, new)


@given(old=sizes, new=st.tuples(sides, sides), order=st.sampled_from(["12.1", "12.2", "13.0"]))
@example(old=(3, 300), new=(9, 50), order="12.2")
@example(old=(3, 301), new=(9, 50), order="12.2")
@example(old=(50, 100), new=(40, 80), order="13.0")
@example(old=(50, 101), new=(40, 80), order="13.0")
def test_a_pinned_order_equals_two_single_axis_resizes(old, new, order):
    (w, h), (width, height) = old, new
    vertical_first = height < h and {"12.1": False, "12.2": h > 100 * w, "13.0": h - height > 2 * (w - width)}[order]
    image = Image.fromarray(noise(w, h))
    halfway = image.resize((w, height) if vertical_first else (width, h), Image.Resampling.BILINEAR)
    wanted = halfway.resize(new, Image.Resampling.BILINEAR).tobytes()
    assert resized(np.asarray(image), "pillow-bilinear", new, order) == wanted


@given(new=st.tuples(st.integers(32, 400), st.integers(1, 99)), more=st.tuples(sides, sides), grey=st.booleans())
@example(new=(1001, 3), more=(1, 2), grey=True)  # The first cell covers under a thousandth of its second pixel.
def test_shrinking_by_area(new, more, grey):
    pixels = noise(new[0] + more[0], new[1] + more[1], more[0])
    pixels = pixels[..., 0].copy() if grey else pixels
    step = Resize(resampler="opencv-area", width=new[0], height=new[1])
    recipe = Recipe(steps=[step], decoder="opencv-grey" if grey else "opencv", layout="hwc", dtype="uint8")
    assert recipe(pixels).tobytes() == by_library(pixels, "opencv-area", new)


def test_the_pass_order_changes_bytes():
    pixels = noise(333, 500)
    assert len({resized(pixels, "pillow-bilinear", (224, 224), order) for order in ("12.1", "13.0")}) == 2


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("form", ["unit", "plain"])
@given(mean=st.floats(-130, 130), std=st.one_of(st.just(1.0), st.floats(0.05, 130)))
def test_every_level_gets_numpys_value(dtype, layout, form, mean, std):
    pixels = np.arange(3 * 277).astype(np.uint8).reshape(1, 277, 3)
    means, stds = np.float32([mean, mean / 2, 3]), np.float32([std, 1, std * 3])
    wanted = (pixels / np.float32(255 if form == "unit" else 1) - means) / stds
    wanted = (wanted.transpose(2, 0, 1) if layout == "chw" else wanted).astype(dtype)
    step = fastbin.Normalize(form=form, mean=means.tolist(), std=stds.tolist())
    assert Recipe(steps=[step], layout=layout, dtype=dtype)(pixels).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("resampler", RESAMPLERS)
@given(old=sizes, new=st.tuples(sides, sides), seed=st.integers(0, 3))
def test_the_kernel_serves_one_channel(resampler, old, new, seed):
    grey = noise(*old, seed)[..., 0].copy()
    step = Resize(resampler=resampler, width=new[0], height=new[1])
    recipe = Recipe(steps=[step], decoder="opencv-grey", dtype="uint8")
    assert isinstance(pipeline_of(recipe), FusedPipeline)
    assert recipe(grey).tobytes() == by_library(grey, resampler, new)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
class TestEqualsTorchvision:
    def check(self, pixels, name, new):
        torch = pytest.importorskip("torch")
        from torchvision.transforms import InterpolationMode, v2

        wanted = v2.Resize(new[::-1], InterpolationMode(name))(torch.from_numpy(pixels).permute(2, 0, 1))
        assert resized(pixels, f"torchvision-{name}", new) == wanted.permute(1, 2, 0).numpy().tobytes()

    @given(old=sizes, new=st.tuples(sides, sides), seed=st.integers(0, 3))
    def test_on_generated_sizes(self, name, old, new, seed):
        self.check(noise(*old, seed), name, new)

    @pytest.mark.parametrize(("old", "new"), EXTREMES)
    def test_on_extreme_sizes(self, name, old, new):
        self.check(noise(*old), name, new)
