"""Label masks keep their ids, and get their images' geometry."""

import io
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

import fastbin
from fastbin import Recipe, Resize
from fastbin._recipe.masks import mask_recipe
from fastbin._sources.truth_files import MASKS, TruthFiles
from fastbin._steps.geometry import geometry_of
from fastbin._verify.reference import reference
from tests.strategies import mask_recipes, second_recipes, sizes
from tests.support import ENVIRONMENT, finish, noise, save, start, tensors


def mask(width, height, mode="P"):
    ids = noise(width, height)[..., 0]
    image = Image.fromarray(ids.astype(np.uint16) * 257 if mode == "I;16" else ids % 21)
    if mode == "P":
        image.putpalette(noise(256, 1).tobytes())
    return image


@pytest.fixture
def pairs(here):
    Path("masks/deep").mkdir(parents=True)
    for name, size, mode in (("a", (64, 32), "P"), ("b", (30, 60), "L"), ("deep/c", (50, 50), "I;16")):
        save(f"in/{name[-1]}.jpg", *size)
        mask(*size, mode).save(f"masks/{name}.png")


@given(recipe=mask_recipes(), size=sizes, mode=st.sampled_from(["P", "L", "I;16"]))
def test_any_mask_recipe_equals_the_reference(recipe, size, mode):
    content = io.BytesIO()
    mask(*size, mode).save(content, "PNG")
    try:
        ours = recipe(content.getvalue())
    except fastbin.ImageError as error:
        assume("cannot be 0" not in str(error) and "does not fit" not in str(error))
        raise
    wanted = reference(recipe, Image.open(content))
    assert (ours.shape, ours.dtype, ours.tobytes()) == (wanted.shape, wanted.dtype, wanted.tobytes())


@given(recipe=st.one_of(second_recipes(), second_recipes(tiled=True)), size=sizes)
def test_any_recipe_gives_masks_its_own_geometry(recipe, size):
    try:
        wanted = geometry_of(recipe.steps, *size)
    except fastbin.ImageError:
        assume(False)
    assert geometry_of(mask_recipe(recipe, "int32", 255).steps, *size) == wanted


def test_masks_are_letterboxed_with_their_images(cli, pairs):
    assert cli("convert in out --preset yolo --size 32 --masks masks --mask-out ids").code == 0
    assert tensors("ids").keys() == tensors("out").keys()
    ids = fastbin.open_output("ids")
    wanted = cv2.resize(np.asarray(Image.open("masks/a.png")), (32, 16), interpolation=cv2.INTER_NEAREST)
    wanted = np.pad(wanted, ((8, 8), (0, 0)), constant_values=255).astype(np.int64)
    assert ids["a.bin"].shape == (1, 32, 32) and ids["a.bin"].tobytes() == wanted.tobytes()
    assert ids["c.bin"].max() > 60000
    assert "3 file(s) equal" in cli("verify ids").out
    mask(64, 32, "I;16").save("masks/a.png")
    out = cli("convert in out --preset yolo --size 32 --masks masks --mask-out ids").out
    assert "converted 0 of 3 images into out" in out and "converted 1 of 3 images into ids" in out


def test_tiles_of_masks_keep_their_numbers_past_a_bad_mask(cli, pairs):
    mask(10, 10).save("masks/a.png")
    Path("masks/b.png").unlink()
    flags = "--names index --masks masks --mask-out ids --mask-dtype int32 --mask-fill -1"
    result = cli(f"convert in out --preset swin-tiles --size 16 {flags}")
    assert result.code == 1 and "it is 10x10, and its image a.jpg is 64x32" in result.err
    assert "b.png, tile 0: the file is missing" in result.err
    assert (len(tensors("out")), [*tensors("ids")]) == (7, ["6.bin"])


@pytest.mark.slow
def test_tiles_and_masks_of_a_tar_that_is_read_only_forwards(cli):
    Path("masks").mkdir()
    with tarfile.open("in.tgz", "w:gz", compresslevel=1) as archive:
        for number in reversed(range(150)):
            archive.add(save(f"in/{number:03}.bmp", 120, 60 + number % 3), f"{number:03}.bmp")
            mask(120, 60 + number % 3).save(f"masks/{number:03}.png")
    flags = "--preset swin-tiles --size 16 --masks masks --mask-out"
    words = f"convert in.tgz out {flags} ids -j 1".split()
    code, _, err = finish(start(*words, environment=ENVIRONMENT | {"FASTBIN_MEMORY_MB": "1"}))
    assert code == 0, err
    assert cli(f"convert in plain {flags} plain-ids").code == 0
    assert tensors("out") == tensors("plain") and tensors("ids") == tensors("plain-ids")
    assert "450 file(s) equal" in cli("verify ids").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--masks masks", "go together"),
        ("--masks masks --mask-out out/", "a folder of their own"),
        ("--masks in --mask-out ids", "in has no masks for a.jpg"),
        ("--masks none --mask-out ids", "none is not a folder"),
        ("--masks masks --mask-out ids --mask-dtype uint8 --mask-fill -1", "uint8 cannot hold the fill -1"),
        ("--mask-fill 0", "go together"),
    ],
)
def test_refusals(cli, pairs, flags, message):
    result = cli(f"convert in out --preset bit {flags}")
    assert result.code == 2 and message in result.err and not Path("out").exists()


def test_ids_that_do_not_fit_and_colours_fail_their_mask(cli, pairs):
    save("masks/b.png", 30, 60)
    result = cli("convert in out --preset bit --masks masks --mask-out ids --mask-dtype uint8")
    assert "c.png: uint8 cannot hold its id" in result.err and "b.png: its mode is RGB" in result.err
    assert result.code == 1 and [*tensors("ids")] == ["a.bin"]


def test_a_palette_under_a_mask_like_recipe_is_warned_of(cli, pairs):
    nearest = Recipe(steps=[Resize(resampler="pillow-nearest", width=8, height=8)], dtype="uint8")
    Path("r.toml").write_text(fastbin.dump_recipe(nearest))
    assert 'write decoder = "mask"' in cli("convert masks/deep a --recipe r.toml").err
    Path("masks/deep/c.png").unlink()
    Path("masks/deep").rmdir()
    assert "a.png is a palette image" in cli("convert masks b --recipe r.toml").err
    assert not cli("convert masks c --preset bit").err and not cli("convert in d --recipe r.toml").err


def found_masks(images, masks, root="in"):
    for name in (*(f"{root}/{image}" for image in images), *(f"masks/{name}" for name in masks)):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    found = TruthFiles(MASKS, Path("masks"), root).paired(images)
    return [str(found[image]) if image in found else None for image in images]


@pytest.mark.parametrize(
    ("images", "masks", "wanted"),
    [
        ("s1/0.jpg s2/0.jpg", "s1/0.png", ["s1/0.png", None]),
        ("s2/0.jpg", "s1/0.png", [None]),
        ("0.jpg s1/0.jpg", "0.png", ["0.png", None]),
        ("0.jpg s1/0.jpg", "s1/0.png", [None, "s1/0.png"]),
        ("val_images/0.jpg", "train_masks/0.png", [None]),
        ("val_images/0.jpg", "train_masks/0.png val_masks/0.png", ["val_masks/0.png"]),
        ("s1/rgb/0.jpg s2/rgb/0.jpg", "s1/label/0.png s2/label/0.png", ["s1/label/0.png", "s2/label/0.png"]),
        ("val/s1/0.jpg val/s2/0.jpg", "s2/0.png", [None, "s2/0.png"]),
        ("JPEGImages/a.jpg cat/b.jpg", "SegmentationClass/a.png b.png", ["SegmentationClass/a.png", "b.png"]),
    ],
)
def test_folders_decide_whose_a_mask_is(here, images, masks, wanted):
    assert found_masks(images.split(), masks.split()) == wanted


@pytest.mark.parametrize("images", ["s1/0.jpg s2/0.jpg", "0.jpg 0.png"])
def test_a_mask_that_fits_two_images_is_refused(here, images):
    with pytest.raises(fastbin.RefusedError, match=r"0\.png may be the mask of .* or of"):
        found_masks(images.split(), ["0.png"])


def test_one_scene_as_the_source_takes_only_its_own_masks(here):
    Path("in/s1").mkdir(parents=True)
    assert found_masks(["0.jpg"], ["s1/0.png"], "in/s2") == [None]
    assert found_masks(["0.jpg"], ["s2/0.png"], "in/s2") == ["s2/0.png"]


def test_an_image_is_not_its_own_mask(here):
    assert found_masks(["a.png", "b.png"], ["labels/a.png"], "masks/images") == ["labels/a.png", None]


def test_an_image_without_a_mask_fails_beside_another_of_its_stem(cli):
    Path("masks").mkdir()
    mask(40, 30).save("masks/0.png")
    for name in ("0.jpg", "s2/0.jpg"):
        save(f"in/{name}")
    result = cli("convert in out --preset bit --names path --masks masks --mask-out ids")
    assert result.code == 1 and "s2/0.png: the file is missing" in result.err
    assert [*tensors("ids")] == ["0.bin"]


def test_a_mask_follows_a_box_warp(cli, pairs):
    assert cli("convert in out --preset hrnet --masks masks --mask-out ids --mask-fill -1").code == 0
    assert set(np.unique(fastbin.open_output("ids")["a.bin"])) == {-1, *range(21)}
    assert "3 file(s) equal" in cli("verify ids").out


def test_an_image_that_is_left_out_keeps_its_mask(cli):
    Path("masks").mkdir()
    mask(40, 30).save("masks/0.png")
    for name in ("0.jpg", "s2/0.jpg"):
        save(f"in/{name}")
    convert = "convert in out --preset bit --size 4 --include s2/*"
    assert cli(convert).code == 0
    Path("results").mkdir()
    np.save("results/0_0.npy", np.zeros((1, 4, 4), int))
    for command in (f"{convert} --mask-out ids", "score miou results --inputs out"):
        result = cli(command, "--masks masks")
        assert result.code == 2 and "no masks for s2/0.jpg" in result.err


def test_folders_whose_digits_are_grouped_differently_share_no_mask(here):
    save("masks/11_1/0.png")
    files = TruthFiles(MASKS, Path("masks"))
    assert not files.paired(["1_11/0.jpg"]) and files.paired(["11-1/0.jpg"]) == {"11-1/0.jpg": Path("11_1/0.png")}
