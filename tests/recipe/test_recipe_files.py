import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbin
from fastbin._recipe import stored
from tests.mutation import mutated
from tests.strategies import mask_recipes, recipes, second_recipes
from tests.support import images, noise

STEP = "version = 1\n[[steps]]\n"
SECOND = STEP.replace("1", "2")
CROP = SECOND + 'op = "crop"\nheight = 9\nwidth = '
SECOND_PRESETS = ["dbnet", "centernet", "superpoint", "srcnn", "swin-tiles"]


@given(recipe=st.one_of(recipes(), second_recipes(tiled=True), mask_recipes()))
def test_a_dumped_recipe_loads_back(here, recipe):
    Path("r.toml").write_text(fastbin.dump_recipe(recipe))
    assert fastbin.load_recipe("r.toml") == recipe


@pytest.mark.parametrize(
    ("width", "message"), [("w / 3", "width is 6.66"), ("w - h", "width is 0"), ("w // (h - 20)", "no value")]
)
def test_an_expression_fails_only_the_images_that_it_gives_no_length(width, message):
    recipe = fastbin.Recipe(steps=[fastbin.Crop(width=width, height=2)])
    with pytest.raises(fastbin.ImageError, match=f"at 20x20.*{message}"):
        recipe(noise(20, 20))
    assert recipe(noise(30, 21)).shape[1] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "version is missing"),
        ("version = 3", "version is 3"),
        ("version = ", "not valid TOML"),
        ('version = 1\nlayuot = "chw"', "unknown key 'layuot' (did you mean 'layout'?); the keys are: version,"),
        ("version = 1\ndtype = 32", "dtype is 32; the choices are: float32, float16, uint8, int8"),
        ("version = 1\n[steps]", "[[steps]]"),
        (STEP + 'op = "blur"', "step 1: op is 'blur'; the choices are: arithmetic, box-warp, cast, crop, flip, grey"),
        (STEP + 'op = "crop"\nwidth = "9"\nheight = 9', "width is '9'; it must be a whole number"),
        (STEP + 'op = "crop"\nwidth = 9', "height is missing"),
        (STEP + 'op = "crop"\nwidth = 9\nheight = 0', "height is"),
        (STEP + 'op = "resize"\nmode = "short-side"\nside = 9\nwidth = 9', "width has no meaning"),
        (STEP + 'op = "normalize"\nstd = [1, 0, 1]', "no entry can be 0"),
        (STEP + 'op = "normalize"\nmean = [1, 2]', "mean is [1, 2]"),
        (STEP + 'op = "pad"\nmultiple = 8\nfill = 0.5', "from 0 to 255"),
        (STEP + 'op = "normalize"\n[[steps]]\nop = "resize"\nwidth = 9\nheight = 9', "must come before"),
        ('dtype = "uint8"\n' + STEP + 'op = "normalize"', "dtype uint8 cannot hold"),
        ('dtype = "float16"\n' + STEP + 'op = "normalize"\nstd = 1e-9', "dtype float16 cannot hold"),
        (CROP + '"w +"', "cannot be read"),
        (CROP + '"width / 2"', "which holds width; an expression has numbers, w, h,"),
        (CROP + '"w ** 99"', "which holds another operator"),
        (CROP + '"w.real"', "which holds w.real"),
        (CROP + '"open(w)"', "which holds open"),
        (CROP + f'"w{" + 1" * 100}"', "the limit for an expression is 400"),
        (SECOND + 'op = "tiles"\nwidth = 9\nheight = 9\n[[steps]]\nop = "flip"', "must be the last"),
        (SECOND + 'op = "grey"\n[[steps]]\nop = "normalize"\nmean = [1, 2, 3]', "give one number"),
        ('decoder = "mask"\n' + SECOND + 'op = "resize"\nwidth = 9\nheight = 9', "only a nearest resampler"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, text, message):
    images("in", 1)
    Path("r.toml").write_text(text)
    result = cli("convert in out --recipe r.toml")
    assert result.code == 2 and message in result.err and not Path("out").exists()


@given(
    table=st.sampled_from(["yolo", "imagenet", "detectron", *SECOND_PRESETS]).flatmap(
        lambda name: mutated(stored.to_table(fastbin.preset(name, size=32)))
    )
)
def test_any_mangled_recipe_runs_or_is_refused(table):
    try:
        recipe = stored.from_table(json.loads(json.dumps(table)))
        assert recipe(noise(20, 20)).dtype == recipe.dtype
    except fastbin.FastbinError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("name", "size", "lengths"), [("imagenet", 299, [341, 299]), ("detectron", 672, [400, 666, 672])]
)
def test_size_scales_a_presets_lengths_truncated(name, size, lengths):
    steps = fastbin.preset(name, size=size).steps
    assert [n for step in steps for key in ("side", "max_side", "width") if (n := getattr(step, key, 0))] == lengths
