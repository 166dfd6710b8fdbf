import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import fastbin
from bench.hidden_recipes import hidden_recipe
from fastbin import Crop, Normalize, Pad, Recipe, Resize
from fastbin._recipe.presets import PRESETS
from fastbin._recipe.recipe import installed_pillow_order, pinned
from fastbin._steps.grey import Grey
from fastbin._verify.reference import open_image, reference
from tests.support import ROOT, encoded, noise, python, smooth, tensors

pytestmark = pytest.mark.slow

SIZES = [(320, 240), (213, 320), (250, 187), (320, 161), (240, 240), (301, 213), (166, 250), (283, 320), (320, 227)]
SMALL = Recipe(steps=[Resize(mode="short-side", side=70), Crop(width=60, height=60), Normalize(mean=0.41, std=0.27)])


def scene(width, height, seed):
    """Like a photograph, it has detail at every scale, and channels that mostly move together."""
    random = np.random.default_rng(seed)
    layers = [
        cv2.resize(random.normal(size=(height // n + 2, width // n + 2, 4)), (width, height), interpolation=2) * n**0.5
        for n in (2, 6, 20, 60)
    ]
    total = sum(layers)
    return (128 + 5 * total[..., :1] + 2 * total[..., 1:]).clip(0, 255).astype(np.uint8)


@pytest.fixture
def paths(here):
    Path("in").mkdir()
    paths = [Path(f"in/photo_{letter}.JPEG") for letter in "abcdefghi"]
    for seed, (path, size) in enumerate(zip(paths, SIZES, strict=True)):
        path.write_bytes(encoded(scene(*size, seed), quality=90))
    return paths


def by_reference(recipe):
    def script(path):
        with open(path, "rb") as file:
            return reference(recipe, open_image(file, recipe.decoder))

    return script


def write_old(script, paths):
    Path("old").mkdir()
    for path in paths:
        Path(f"old/{path.stem}.bin").write_bytes(script(path).tobytes())


def recovered(cli, flags="", code=0):
    result = cli("recover in old -o found.toml --json", flags)
    assert result.code == code, result
    return json.loads(result.out)


def assert_reproduces(cli, result):
    assert cli(shlex.split(result["command"])[1:]).code == 0
    assert tensors("OUT") == tensors("old")


@pytest.mark.parametrize("seed", range(8))
def test_recovers_recipes_drawn_at_random(cli, paths, seed):
    write_old(by_reference(hidden_recipe(seed)), paths)
    result = recovered(cli)
    assert len(result["held_out"]) >= 3 and not set(result["held_out"]) & set(result["searched"])
    assert_reproduces(cli, result)


@pytest.mark.parametrize("name", sorted(set(PRESETS) - {"centernet", "superpoint", "srcnn", "swin-tiles"}))
def test_names_every_preset_in_its_range_from_twelve_photographs(cli, shared, name):
    Path("in").mkdir()
    paths = [Path(shutil.copy(path, "in")) for path in sorted((shared / "data/coco/val2017").iterdir())[12:24]]
    write_old(fastbin.preset(name), paths)
    try:
        assert recovered(cli)["preset"] == name
        assert fastbin.load_recipe("found.toml") == pinned(fastbin.preset(name))
    finally:
        shutil.rmtree("old")


def as_array(path):
    return np.asarray(Image.open(path).resize((72, 56), Image.Resampling.BICUBIC))


SCRIPTS = {
    "divides, then subtracts": lambda path: as_array(path).astype(np.float32) / 127.5 - 1,
    "multiplies": lambda path: (as_array(path).astype(np.float32) - np.float32([103.94, 116.78, 123.68])) * 0.017,
    "mixes precisions": lambda path: np.float32((np.float32(as_array(path)) / 255 - [0.4, 0.45, 0.5]) / [0.21] * 1),
    "resizes floats": lambda path: cv2.resize(np.float32(cv2.imread(str(path))), (80, 64)) / 255,
    "reads grey": lambda path: cv2.resize(cv2.imread(str(path), 0), (63, 48), interpolation=cv2.INTER_AREA),
    "shifts to signed bytes": lambda path: (as_array(path).astype(np.int16) - 128).astype(np.int8),
    "widens bytes": lambda path: as_array(path).astype(np.int64),
    "weighs grey": Recipe(steps=[Resize(width=64, height=64), Grey(method="weighted", weights=(0.299, 0.587, 0.114))]),
    "fills twice": Recipe(
        steps=[
            Resize(mode="fit", width=90, height=90),
            Pad(width=90, height=90, align="center", fill=114),
            Normalize(mean=0.3),
            Pad(margins=(0, 0, 6, 6), fill=-2),
        ]
    ),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_recovers_what_scripts_do(cli, paths, script):
    write_old(SCRIPTS[script], paths)
    assert_reproduces(cli, recovered(cli))


def test_finds_round_constants_and_prints_a_recipe_file(cli, paths):
    write_old(SMALL, paths)
    code = "import sys; sys.modules['torch'] = None; from fastbin._cli import main; sys.exit(main())"
    result = python(code, "recover", "in", "old")
    assert result.returncode == 0 and "# undecided: decoder: pillow or opencv" in result.stdout
    Path("printed.toml").write_text(result.stdout)
    assert fastbin.load_recipe("printed.toml") == pinned(SMALL)


@pytest.mark.parametrize(
    "flags",
    [
        "--names {name}",
        "--names input_{stem}_x",
        "--names {folder}_{stem}",
        "--names index --limit 7",
        "--names in_{number:05d}",
        "--batch-size 4",
        "--batch-size 4 --last-batch short --names batch_{index:03d}",
        "--batch-size 4 --last-batch drop",
        "--batch-size 9",
        "--batch-size 2 --limit 5",
        "--batch-size 4 --format npy --layout hwc",
        "--format npy --batch-axis",
    ],
)
def test_the_printed_command_reproduces_names_and_batches(cli, paths, flags):
    assert cli("convert in old --preset imagenet --size 56", flags).code == 0
    result = recovered(cli)
    assert result["preset_flags"] == "--preset imagenet --size 56" + " --layout hwc" * ("hwc" in flags)
    assert_reproduces(cli, result)


def test_the_manuals_commands_run(cli, paths):
    write_old(SMALL, paths)
    Path("in").rename("val2017")
    Path("old").rename("old_bins")
    lines = re.findall(r"(?m)^fastbin (.*)", (ROOT / "docs/switching.md").read_text())
    assert [cli(line).code for line in lines] == [0, 0, 0]


def test_a_turned_image_decides_the_decoder(cli, paths):
    exif = Image.Exif()
    exif[0x0112] = 6
    paths[-1].write_bytes(encoded(scene(320, 227, 50), exif=exif))
    write_old(by_reference(replace(SMALL, decoder="opencv")), paths)
    assert "decoder" not in recovered(cli)["undecided"] and fastbin.load_recipe("found.toml").decoder == "opencv"


def test_says_what_square_images_leave_open(cli, paths):
    for seed, path in enumerate(paths):
        path.write_bytes(encoded(scene(200, 200, seed)))
    write_old(SMALL, paths)
    assert any("short-side" in choice for choice in recovered(cli)["undecided"]["size rule"])


@pytest.mark.parametrize("side", [128, 192, 256])
def test_says_that_no_image_decides_how_halves_round(cli, paths, side):
    steps = [Resize(mode="fit", width=side, height=side, rounding="half-even"), Pad(width=side, height=side)]
    write_old(by_reference(Recipe(steps=steps)), paths)
    open_choices = str(recovered(cli)["undecided"])
    assert "half-even" in open_choices and "half-up" in open_choices


def test_notices_another_pillow(cli, paths):
    order = "12.1" if installed_pillow_order() == "13.0" else "13.0"
    write_old(by_reference(Recipe(steps=[Resize(width=200, height=100)], pillow_order=order)), paths)
    assert "did not come from Pillow" in recovered(cli)["notes"][0]
    assert (fastbin.load_recipe("found.toml").pillow_order == "13.0") == (order == "13.0")


def test_notices_mmcv_under_another_opencv(cli, paths):
    mean, gain = np.float32([123.675, 116.28, 103.53]), 1 / np.float32([58.395, 57.12, 57.375]).astype(np.float64)
    here = Recipe(steps=[Normalize(form="mmcv", mean=mean.tolist(), std=(58.395, 57.12, 57.375))], layout="hwc")
    ways = [lambda x: np.float32((x - mean) * gain), lambda x: (x - mean) * np.float32(gain)]
    other = next(way for way in ways if way(as_array(paths[0])).tobytes() != here(as_array(paths[0])).tobytes())
    write_old(lambda path: other(as_array(path)), paths)
    result = recovered(cli)
    assert "another OpenCV" in result["notes"][0]
    assert_reproduces(cli, result)


def test_notices_a_resize_that_rounds_otherwise(cli, paths):
    write_old(lambda path: cv2.resize(cv2.imread(str(path)), (70, 50), interpolation=cv2.INTER_LINEAR_EXACT), paths)
    result = recovered(cli, code=1)
    assert "another OpenCV" in result["notes"][0] and result["difference"]["largest_levels"] == 1


def test_gives_the_nearest_recipe_with_what_is_certain_and_a_picture(cli, paths):
    write_old(
        lambda path: (np.float32(Image.open(path).resize((72, 56), Image.Resampling.HAMMING)) - 101.5) / 63, paths
    )
    result = cli("recover in old -o found.toml")
    assert result.code == 1 and "INEXACT: 0 of 9" in result.out and Path("found.toml").read_text().startswith("# INEX")
    assert "certain: values: normalize (form plain, mean 101.5, std 63)" in result.out
    assert "certain: sizes and positions, within a pixel: resize (width 72, height 56)" in result.out
    assert fastbin.load_recipe("found.toml").shape == (56, 72, 3)
    picture = np.asarray(Image.open("found.difference.png"))
    assert picture.shape == (56, 3 * 72, 3) and picture[:, 2 * 72 :].any()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (lambda path: noise(60, 60, 2 * ord(path.stem[-1])), "holds no picture"),
        (lambda path: np.float32(noise(60, 60, 2 * ord(path.stem[-1]))), "holds no picture"),
        (lambda path: np.zeros(10800, np.float32), "holds no picture"),
        (lambda path: np.zeros(0), "is empty"),
        (lambda path: np.ones(3, np.uint8), "holds no picture"),
        (lambda path: SMALL(scene(300, 200, ord(path.stem[-1]))), "does not show"),
        (lambda path: SMALL(path).ravel()[:-1001], "truncated"),
        (lambda path: SMALL(path).ravel()[:5400], "truncated"),
        (lambda path: as_array(path)[:28], "truncated"),
    ],
)
def test_gives_no_recipe_for_files_that_are_not_of_these_images(cli, paths, script, reason):
    write_old(script, paths)
    result = cli("recover in old -o found.toml")
    assert result.code == 1 and reason in result.err and not result.out and not Path("found.toml").exists()


@pytest.mark.parametrize("flags", ["", "--proof 1"])
@pytest.mark.parametrize(("victim", "kept"), [(0, 39104), (1, 0), (8, 39104)])
def test_one_truncated_file_fails_wherever_it_is(cli, paths, victim, kept, flags):
    write_old(SMALL, paths)
    old = Path(f"old/{paths[victim].stem}.bin")
    old.write_bytes(old.read_bytes()[:kept])
    (problem,) = recovered(cli, flags, code=1)["problems"]
    assert (
        str(old) in problem
        and ("truncated" in problem or "empty" in problem)
        and fastbin.load_recipe("found.toml") == pinned(SMALL)
    )


@pytest.mark.parametrize("victim", [0, 8])
def test_one_flipped_bit_fails(cli, paths, victim):
    write_old(SMALL, paths)
    old = Path(f"old/{paths[victim].stem}.bin")
    content = bytearray(old.read_bytes())
    content[4 * 5430] ^= 1
    old.write_bytes(content)
    (problem,) = recovered(cli, code=1)["problems"]
    assert f"{old}: 1 of 10,800 values" in problem and fastbin.load_recipe("found.toml") == pinned(SMALL)


def test_one_plane_of_three_is_no_grey_recipe(cli, paths):
    write_old(lambda path: SMALL(path)[0], paths)
    result = recovered(cli, code=1)
    assert "were truncated" in result["notes"][0] and Image.open(result["picture"]).size == (180, 60)


def test_hints_and_refusals(cli, paths):
    write_old(replace(SMALL, steps=SMALL.steps[:2], dtype="int8"), paths)
    assert recovered(cli)["undecided"]["dtype"] == ["uint8", "int8"]
    Path("found.toml").write_text(Path("found.toml").read_text() + "# mine\n")
    assert "add --overwrite" in cli("recover in old -o found.toml --dtype int8").err
    assert 'dtype = "int8"' in recovered(cli, "--dtype int8 --shape 1,3,60,60 --overwrite")["recipe"]
    assert "--shape or --dtype is wrong" in cli("recover in old --shape 3,64,64").err
    for line, reason in [("old --shape 5,5,5", "1 or 3 channels"), ("in", "holds no .bin"), ("none", "not a folder")]:
        result = cli("recover in", line)
        assert result.code == 2 and reason in result.err
    for path in paths[1:]:
        path.unlink()
    result = cli("recover in old")
    assert result.code == 2 and "fewer than two" in result.err


def test_an_open_choice_that_changes_an_image_is_named_and_its_file_decides(cli):
    big = Image.fromarray(smooth(600, 600))
    for folder in ("src", "old", "more"):
        Path(folder).mkdir()
    for n, (width, height) in enumerate([(160, 128), (128, 200), (176, 128), (128, 144), (134, 128), (128, 142)]):
        image = big.crop((40 * n, 30 * n, 40 * n + width, 30 * n + height))
        image.save(f"src/p{n}.png")
        x, y = (width // 2 - 56) // 2, (height // 2 - 56) // 2
        tensor = image.resize((width // 2, height // 2), Image.Resampling.BILINEAR).crop((x, y, x + 56, y + 56))
        np.asarray(tensor).tofile(f"{'old' if n < 4 else 'more'}/p{n}.bin")
    result = cli("recover src old -o found.toml --json")
    assert result.code == 1 and {Path(each).name for each in json.loads(result.out)["deciding"]} == {"p4.png", "p5.png"}
    shutil.copytree("more", "old", dirs_exist_ok=True)
    assert cli("recover src old -o found.toml").code == 0
    assert cli("convert src new --recipe found.toml").code == 0 and tensors("new") == tensors("old")


def test_a_deciding_pair_is_found_among_those_that_are_not_sampled(cli, monkeypatch):
    monkeypatch.setattr("fastbin._recover.recovery._MOST_HEADERS", 4)
    for folder in ("src", "old"):
        Path(folder).mkdir()
    for n in range(30):
        exif = Image.Exif()
        exif[0x112] = 6 if n == 13 else 1
        Image.fromarray(smooth(60 + n, 120 - n, n)).save(f"src/i{n:02}.jpg", exif=exif)
        turned = ImageOps.exif_transpose(Image.open(f"src/i{n:02}.jpg"))
        np.asarray(turned.resize((40, 40), Image.Resampling.BILINEAR)).tofile(f"old/i{n:02}.bin")
    assert cli("recover src old -o found.toml --proof 2").code == 0
    assert cli("convert src new --recipe found.toml").code == 0 and tensors("new") == tensors("old")
