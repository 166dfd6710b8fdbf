"""`score psnr` against scikit-image."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import fastbin
from fastbin import Crop, Flip, Grey, Normalize, Pad, Recipe, Tiles
from tests.score.cases import converted, fails, report_of, write_batches, write_result
from tests.support import smooth

NAMES = ["a.png", "b.png"]
SIZES = [(20, 14), (16, 24)]
UNIT = Recipe(steps=[Normalize()])
SCORE = "score psnr out --inputs bins --truth truth"


def restored(recipe=UNIT, scale=2, **options):
    """Writes the inputs and the truth. Gives the truth, and noisy copies of it as float32 pixel values."""
    converted(NAMES, recipe=recipe, sizes=SIZES, **options)
    Path("truth").mkdir()
    truths = [smooth(scale * width, scale * height, seed=width) for width, height in SIZES]
    for name, truth in zip(NAMES, truths, strict=True):
        Image.fromarray(truth).save(f"truth/{name}")
    random = np.random.default_rng(0)
    return truths, [np.float32(one + random.normal(0, 3 + 4 * n, one.shape)) for n, one in enumerate(truths)]


def write(images, form="bin", axes=(2, 0, 1)):
    for name, image in zip("ab", images, strict=True):
        write_result("out", name, image.transpose(axes)[None], form=form)


def as_bytes(image):
    return image.clip(0, 255).round()


def assert_metrics(report, images, truths):
    pairs = [(np.float64(ours), np.float64(theirs)) for ours, theirs in zip(images, truths, strict=True)]
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": -1}
    psnr = np.mean([peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs])
    ssim = np.mean([structural_similarity(*pair, data_range=255, **wang) for pair in pairs])
    assert (report["psnr"], report["ssim"]) == (pytest.approx(psnr, abs=1e-4), pytest.approx(ssim, abs=1e-6))


@pytest.mark.parametrize(
    "flags, change",
    [
        ("", as_bytes),
        ("--rounding truncate", lambda image: image.clip(0, 255).astype(np.uint8)),
        ("--rounding clip", lambda image: image.clip(0, 255)),
        ("--rounding none", lambda image: image),
        ("--border 3", lambda image: as_bytes(image)[3:-3, 3:-3]),
        ("--space luma", lambda image: rgb2ycbcr(as_bytes(image).astype(np.uint8))[..., :1]),
        ("--space luma-256", lambda image: 16 + as_bytes(image) @ [[65.738], [129.057], [25.064]] / 256),
    ],
)
def test_the_three_switches(cli, flags, change):
    truths, images = restored()
    write([image / 255 for image in images])
    report = report_of(cli(SCORE, "--json", flags))
    assert_metrics(report, map(change, images), map(change, truths))
    assert [each["image"] for each in report["worst"]] == ["b.png", "a.png"]


def test_the_inputs_range_order_layout_flip_and_padding_are_undone(cli):
    mean, std = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.3])
    steps = [Flip(), Normalize(mean=mean.tolist(), std=std.tolist()), Pad(width=24, height=24, align="center")]
    truths, images = restored(Recipe(steps=steps, channels="bgr", layout="hwc"), batch_size=2)
    outputs = np.full((2, 48, 48, 3), 9, np.float32)
    outputs[0, 10:38, 4:44], outputs[1, :, 8:40] = ((one[:, ::-1, ::-1] / 255 - mean) / std for one in images)
    write_batches("out", outputs, 2)
    assert_metrics(report_of(cli(SCORE, "--json --draw pictures")), map(as_bytes, images), truths)
    assert Image.open("pictures/worst-1-b.jpg").size == (4 * 32, 48)


def test_a_crop_is_compared_with_its_part_of_the_truth(cli):
    truths, images = restored(Recipe(steps=[Crop(width=12, height=12, left=2, top=1)]))
    write([image[2:26, 4:28] for image in images])
    parts = [[one[2:26, 4:28] for one in each] for each in (map(as_bytes, images), truths)]
    assert_metrics(report_of(cli(SCORE, "--json")), *parts)


def test_tiles_are_joined(cli):
    truths, images = restored(Recipe(steps=[Tiles(width=16, height=16, stride=8)]), batch_size=1)
    wide = np.pad(images[0], ((0, 4), (0, 0), (0, 0)))
    tiles = np.array([wide[:, :32], wide[:, 8:], images[1][:32], images[1][16:]])
    write_batches("out", tiles.transpose(0, 3, 1, 2), 1)
    assert_metrics(report_of(cli(SCORE, "--json")), map(as_bytes, images), truths)


@pytest.mark.parametrize(
    "change, axes, flags",
    [
        (lambda image: image, (2, 0, 1), "--range=0,255"),
        (lambda image: image / 127.5 - 1, (2, 0, 1), "--range=-1,1"),
        (lambda image: image[..., ::-1] / 255, (2, 0, 1), "--channels bgr"),
        (lambda image: image / 255, (0, 1, 2), "--layout hwc"),
    ],
)
def test_an_output_in_another_form_is_refused_until_that_is_stated(cli, change, axes, flags):
    truths, images = restored()
    write(map(change, images), axes=axes)
    fails(cli(SCORE), 2, f"dB with {flags};")
    assert_metrics(report_of(cli(SCORE, "--json", flags)), map(as_bytes, images), truths)


def test_bytes_need_no_range_and_floats_without_a_recipe_do(cli):
    truths, images = restored()
    write([as_bytes(image).astype(np.uint8) for image in images], "npy", (0, 1, 2))
    assert_metrics(report_of(cli("score psnr out --truth truth --json")), map(as_bytes, images), truths)
    write([truth.astype(np.float32) for truth in truths], "npy")
    fails(cli("score psnr out --truth truth"), 2, "--range 0,255")
    report = report_of(cli("score psnr out --truth truth --json --range 0,255"))
    assert (report["psnr"], report["ssim"]) == (math.inf, pytest.approx(1))


def test_one_channel_is_the_recipes_grey_or_is_asked_about(cli):
    truths, _ = restored(Recipe(steps=[Grey(), Normalize()]), scale=1)
    greys = [np.asarray(Image.fromarray(truth).convert("L"))[..., None] for truth in truths]
    write([np.float32(grey ^ 3) / 255 for grey in greys])
    assert_metrics(report_of(cli(SCORE, "--json --draw pictures")), [grey ^ 3 for grey in greys], greys)
    converted(NAMES, "colour", recipe=UNIT, sizes=SIZES)
    command = "score psnr out --inputs colour --truth truth --json"
    fails(cli(command), 2, "one channel", "--space luma")
    lumas = [rgb2ycbcr(truth)[..., :1] for truth in truths]
    assert_metrics(report_of(cli(command, "--space luma")), [grey ^ 3 for grey in greys], lumas)


def test_a_function_gives_the_image(here):
    truths, images = restored()
    write([1 - image / 255 for image in images], "npy")

    def score(function):
        return fastbin.score("psnr", "out", inputs="bins", truth="truth", postprocess=function)

    assert_metrics(score(lambda outputs, _: 1 - outputs[0]), map(as_bytes, images), truths)
    with pytest.raises(fastbin.FastbinError, match=r"result for a\.png: that has 2x28x40"):
        score(lambda outputs, _: outputs[0][:2])
    with pytest.raises(fastbin.FastbinError, match=r"invalid result for a\.png .*NoneType"):
        score(lambda *_: None)


def test_truth_that_does_not_fit(cli):
    truths, images = restored()
    write([image / 255 for image in images])
    fails(cli(SCORE, "--border 14"), 2, "leaves nothing of truth/a.png")
    fails(cli(SCORE, "--draw truth/pictures"), 2, "part of the dataset")
    Image.fromarray(truths[1].swapaxes(0, 1)).save("truth/b.png")
    fails(cli(SCORE), 1, "b.png is 48x32", "b_0.bin")
    Image.fromarray(truths[1][..., 0].astype(np.uint16)).save("truth/b.png")
    fails(cli(SCORE), 1, "b.png", "more than 8 bits")
    Path("truth/b.png").unlink()
    fails(cli(SCORE), 2, "no true images for b.png")


def test_div2k_names(here):
    Path("truth").mkdir()
    Image.new("RGB", (4, 4), (9, 9, 9)).save("truth/0801.png")
    write_result("out", "0801x2", np.full((1, 3, 4, 4), 10, np.uint8), form="npy")
    report = fastbin.score("psnr", "out", truth="truth")
    assert report["psnr"] == pytest.approx(20 * math.log10(255)) and "ssim" not in report
