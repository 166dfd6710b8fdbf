"""Padding to a model's shape, inputs that follow from the geometry, and the recipe that a model's file holds."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import fastbin
from fastbin import BoxWarp, Crop, Flip, Normalize, Pad, Recipe, Resize
from fastbin._recipe.devices import padded
from fastbin._recipe.onnx_files import RECIPE_KEY
from fastbin._score.heads.frames import geometry_given
from fastbin._sources.boxes import BoxRegion
from fastbin._sources.sample import Sample
from fastbin._store.recorded import open_record
from fastbin._store.results import ResultFolder
from fastbin._store.second_inputs import unpadded_part
from tests.infer.test_infer import save_doubler, save_model, write_tensors
from tests.support import identities, save, tensors

# It makes the two photographs 12x6 and 6x9.
VARYING = Recipe(steps=[Resize(mode="short-side", side=6), Normalize(mean=0.5, std=0.5)])
SIZES = {"a": (12, 6), "b": (6, 9)}


@pytest.fixture(autouse=True)
def photographs(run):
    save("in/a.png", 48, 24)
    save("in/b.png", 18, 27)
    Path("r.toml").write_text(fastbin.dump_recipe(VARYING))


def keep_recipe(recipe):
    model = onnx.load("m.onnx")
    onnx.helper.set_model_props(model, {RECIPE_KEY: fastbin.dump_recipe(recipe)})
    onnx.save(model, "m.onnx")


def save_echo(name="pixel_mask", second="int64[1, 10, 12]", first="float[1, 3, 10, 12]"):
    save_model(f"({first} x, {second} {name}) => ({first} y, {second} z) {{ y = Identity(x) z = Identity({name}) }}")


def mask(stem):
    width, height = SIZES[stem]
    return np.pad(np.ones((1, height, width), np.int64), [(0, 0), (0, 10 - height), (0, 12 - width)])


def given(folder="out", inputs=None):
    results = ResultFolder(Path(folder))
    return geometry_given(results, inputs or results.inputs)


def check_echo(folder="out"):
    found = fastbin.open_output(folder)
    for stem, (width, height) in SIZES.items():
        wanted = np.pad(VARYING(f"in/{stem}.png"), [(0, 0), (0, 10 - height), (0, 12 - width)])
        assert found[f"{stem}_0.bin"].tobytes() == wanted.tobytes()
        assert np.array_equal(found[f"{stem}_1.bin"], mask(stem))
    assert given(folder) == {"mask"}


@pytest.mark.parametrize(
    "steps",
    [
        [Resize(mode="long-side", side=30), Pad(width=33, height=36, align="center")],
        [Crop(width=20, height=40), Pad(margins=[1, 2, 3, 4]), Flip()],
        [Pad(multiple=32), Crop(width=50, height=30, left=-3, top=5)],
    ],
)
def test_the_unpadded_part_is_where_a_white_image_lands(steps):
    rows, columns = Recipe(steps=steps)(Image.new("RGB", (47, 29), "white"))[0].nonzero()
    wanted = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert unpadded_part(Sample("a", size=(47, 29)), steps) == wanted


def test_a_box_warp_shows_the_image_around_the_box():
    steps = [BoxWarp(width=20, height=20, enlarge=2)]
    # The view is 20 pixels wide, from -4 across and from 15 down.
    assert unpadded_part(Sample("a", None, (47, 29), BoxRegion(0, 1, 20, 10, 10, score=1)), steps) == (4, 0, 20, 14)


def test_a_recipes_own_padding_is_continued():
    recipe = Recipe(steps=[Pad(multiple=4, fill=114), Normalize(mean=0.5, std=0.5)])
    tensor = padded(recipe, (9, 9))(Image.new("RGB", (3, 3)))
    assert tensor.shape == (3, 9, 9) and tensor[0, 8, 8] == tensor[0, 3, 3] != 0


@pytest.mark.parametrize("batch", [1, 3])
def test_a_model_with_a_pixel_mask_needs_no_flag(run, batch):
    save_echo(second=f"int64[{batch}, 10, 12]", first=f"float[{batch}, 3, 10, 12]")
    keep_recipe(VARYING)
    run("run", "in", "out", "--onnx", "m.onnx")
    fastbin.run("in", "python", model="m.onnx")
    fastbin.run("in", "named", VARYING, model="m.onnx")
    run("convert", "in", "bins", "--model", "m.onnx")
    run("infer", "m.onnx", "bins", "inferred")
    for folder in ("out", "python", "named", "inferred"):
        check_echo(folder)


def test_a_model_without_a_mask_is_padded_only_when_asked(run):
    save_doubler("1, 3, 10, 12")
    words = ("--recipe", "r.toml", "--onnx", "m.onnx")
    assert "with --pad-to 12x10" in run("run", "in", "out", *words, code=2).err
    run("run", "in", "out", *words, "--pad-to", "12x10")
    run("run", "in", "same", *words, "--pad-to-model")
    assert tensors("out") == tensors("same") and given() == set()
    assert np.array_equal(fastbin.open_output("out")["b_0.bin"][0, :, :9, :6], 2 * VARYING("in/b.png"))


@pytest.mark.parametrize(
    ("kind", "second", "wanted"),
    [
        ("inverse-mask", "bool[1, 1, 10, 12]", (mask("b") == 0)[None].tolist()),
        ("image-size", "float[N, 2]", [[27, 18]]),
        ("image-size-wh", "int64[2]", [18, 27]),
        ("resized-size", "int32[1, 2]", [[9, 6]]),
        ("scale", "double[1, 2]", [[9 / 27, 6 / 18]]),
        ("im-info", "double[1, 3]", [[9, 6, 9 / 27]]),
    ],
)
def test_each_kind_has_its_values(run, kind, second, wanted):
    save_echo("s", second)
    words = ("run", "in", "out", "--recipe", "r.toml", "--onnx", "m.onnx", "--pad-to-model")
    assert "--geometry-input NAME=KIND" in run(*words, code=2).err
    run(*words, "--geometry-input", f"s={kind}")
    assert fastbin.open_output("out")["b_1.bin"].tolist() == wanted and given() == {kind}
    assert "a different run" in run(*words, "--constant", "s=1", code=2).err


@pytest.mark.parametrize(
    ("second", "flags", "message"),
    [
        ("int64[1, 64, 64]", "--geometry-input s=mask", "gives 1x10x12, but the model takes int64 1x64x64"),
        ("int64[1, 2]", "--geometry-input s=scale", "int64 cannot hold these values"),
        ("int64[1, 2]", "--geometry-input t=scale", "no input named 't'"),
        ("int64[1, 2]", "--geometry-input s=size", "is not NAME=KIND"),
        ("int64[1, 2]", "--geometry-input s=image-size --constant s=1", "both --constant and --geometry-input"),
    ],
)
def test_a_kind_that_does_not_fit_is_refused(run, second, flags, message):
    save_echo("s", second)
    words = f"run in out --recipe r.toml --onnx m.onnx --pad-to-model {flags}".split()
    assert message in run(*words, code=2).err


@pytest.mark.parametrize(
    ("values", "kinds"), [(mask, {"mask"}), (lambda _: np.ones((10, 12)), set()), (lambda _: mask("a"), None)]
)
def test_a_users_own_masks_are_known_by_their_values(run, values, kinds):
    save_echo()
    run("convert", "in", "bins", "--recipe", "r.toml", "--pad-to", "12x10")
    write_tensors({f"{stem}.bin": values(stem) for stem in SIZES}, np.int64, "masks")
    run("infer", "m.onnx", "bins,masks", "out")
    run("infer", "m.onnx", "bins,masks", "out", "--limit", 1)
    assert given() == kinds


@pytest.mark.parametrize("packing", ["", "--format npy", "--batch-size 3"])
def test_convert_writes_the_folders_that_ais_bench_takes(run, packing):
    flags = f"--recipe r.toml --pad-to 12x10 {packing} --geometry-out mask=masks --geometry-out image-size:int32=sizes"
    run("convert", "in", "bins", *flags.split())
    assert tensors("masks").keys() == tensors("sizes").keys() == tensors("bins").keys()
    sizes = [np.load(path) if "npy" in packing else np.fromfile(path, np.int32) for path in Path("sizes").glob("[!.]*")]
    assert set(map(tuple, np.concatenate(sizes).reshape(-1, 2).tolist())) == {(24, 48), (27, 18)}
    save_echo(second="int64[N, 10, 12]", first="float[N, 3, 10, 12]")
    run("infer", "m.onnx", "bins,masks", "out")
    found = np.concatenate([array for name, array in fastbin.open_output("out").items() if name.endswith("_1.bin")])
    assert np.array_equal(found[:2], np.concatenate([mask("a"), mask("b")])) and given() == {"mask"}
    write_tensors({"a_0.bin": [1]}, folder="theirs")
    assert given("theirs", open_record("bins")) == {"mask", "image-size"}


def test_those_folders_follow_the_tensors_and_nothing_else_is_touched(run):
    words = ("convert", "in", "bins", "--recipe", "r.toml", "--pad-to", "12x10")
    run(*words, "--geometry-out", "mask=masks")
    before = identities("masks")
    Path("masks/b.bin").write_bytes(bytes(960))
    save_echo()
    assert "masks does not hold the mask of each tensor" in run("infer", "m.onnx", "bins,masks", "out", code=2).err
    run(*words)
    assert identities("masks")["a.bin"] == before["a.bin"] and tensors("masks")["b.bin"] == mask("b").tobytes()
    os.rename("in/a.png", "in/c.png")
    run(*words)
    assert list(tensors("masks")) == ["b.bin", "c.bin"]
    assert "add --overwrite" in run(*words, "--geometry-out", "scale=masks", code=2).err
    assert "not written by --geometry-out" in run(*words, "--geometry-out", "mask=in", "--overwrite", code=2).err
    assert "overlap" in run(*words, "--geometry-out", "mask=bins/masks", code=2).err


@pytest.mark.parametrize(
    "flags", ["", "--dtype float16", "--dtype int8 --scale 0.02", "--aipp-config aipp.cfg", "--pad-to 10"]
)
def test_device_forms_are_the_models_own_recipe(run, flags):
    save_doubler("N, 3, H, W")
    keep_recipe(fastbin.preset("imagenet", size=8))
    run("convert", "in", "bins", "--model", "m.onnx", *flags.split())
    run("infer", "m.onnx", "bins", "out")
    run("run", "in", "ran", "--onnx", "m.onnx", *flags.split())
    assert len(tensors("out")) == 2 and tensors("out") == tensors("ran")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (replace(VARYING, channels="bgr"), "its channels is bgr, not rgb"),
        (replace(VARYING, steps=VARYING.steps[:1]), "its steps are resize, not resize + normalize"),
        (replace(VARYING, steps=[VARYING.steps[0], Normalize(mean=0.4, std=0.5)]), "its normalize step has mean"),
        (replace(VARYING, steps=[*VARYING.steps, Pad(width=12, height=12, fill=1)]), "its steps are"),
    ],
)
def test_another_recipe_is_refused_unless_the_user_insists(run, other, message):
    save_doubler("N, 3, H, W")
    keep_recipe(VARYING)
    fastbin.convert("in", "bins", other)
    assert message in run("infer", "m.onnx", "bins", "out", code=2).err
    with pytest.raises(fastbin.RefusedError, match="--allow-other-recipe"):
        fastbin.run("in", "out", other, model="m.onnx")
    assert not Path("out").exists()
    run("infer", "m.onnx", "bins", "out", "--allow-other-recipe")


def test_a_model_of_bytes_is_not_given_quantised_ones(run):
    save_model("(uint8[N, 3, H, W] x) => (uint8[N, 3, H, W] y) { y = Identity(x) }")
    keep_recipe(Recipe(dtype="uint8"))
    assert "its scale is 2.0, not None" in run("run", "in", "out", "--onnx", "m.onnx", "--scale", 2, code=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run in out --onnx m.onnx", "m.onnx holds no recipe"),
        ("run in out --om m.om", "add --model with the .onnx file"),
        ("run in out -- true", "no recipe is given"),
        ("run in out --onnx m.onnx --size 8", "--size works only with --preset"),
        ("convert in out --model absent.onnx", "absent.onnx is not a file"),
        ("convert in out --model bad.onnx", "bad.onnx cannot be read"),
    ],
)
def test_a_missing_recipe_is_named(run, words, message):
    save_doubler("1, 3, 8, 8")
    for name in ("m.om", "bad.onnx"):
        Path(name).write_text("no model")
    assert message in run(*words.split(), code=2).err
