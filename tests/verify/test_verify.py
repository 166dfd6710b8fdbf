import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from tests.support import images, python, save

RECIPE = fastbin.preset("imagenet", size=56)
CONVERT = "convert in out --preset imagenet --size 56"


@pytest.fixture
def paths(cli):
    paths = images("in", 5, (150, 110))
    assert cli(CONVERT).code == 0
    return paths


def test_one_flipped_bit_fails_and_names_the_file(cli, paths):
    assert cli("verify out") == (0, "5 file(s) equal to the reference\n", "")
    content = bytearray(Path("out/003.bin").read_bytes())
    content[4 * (56 * 56 + 2 * 56 + 7)] ^= 1
    Path("out/003.bin").write_bytes(content)
    result = cli("verify out")
    assert result.code == 1 and "differs: out/003.bin: first at [1, 2, 7]" in result.out and "1 of 9,408" in result.out


def test_reports_missing_extra_and_wrongly_sized_files_even_outside_the_sample(cli, paths):
    Path("out/000.bin").rename("out/old.bin")
    Path("out/001.bin").write_bytes(b"short")
    result = cli("verify out --sample 1 --json")
    found = {(problem["kind"], problem["file"]) for problem in json.loads(result.out)["problems"]}
    assert found == {("missing", "out/000.bin"), ("extra", "out/old.bin"), ("wrong size", "out/001.bin")}
    assert result.code == 1 and json.loads(result.out)["equal"] == 1


def test_notices_a_changed_source_and_works_from_anywhere(cli, paths, monkeypatch):
    save(paths[1], 150, 110, seed=99)
    monkeypatch.chdir("out")
    result = cli("verify .")
    assert result.code == 1 and "differs: 001.bin" in result.out


@pytest.mark.parametrize("order", ["12.1", "12.2", "13.0"])
def test_follows_the_recorded_pass_order(cli, order):
    save("in/a.png", 333, 700)
    cli("convert in out --preset bit --pillow-order", order)
    assert json.loads(Path("out/.fastbin/manifest.json").read_text())["recipe"]["pillow_order"] == order
    assert cli("verify out").code == 0


def test_expects_only_what_a_limit_asked_for(cli, paths):
    cli("convert in part --preset bit --batch-size 2 --limit 3")
    result = cli("verify part")
    assert result.code == 0 and "first 3 images" in result.out


def test_refuses_a_foreign_folder(cli, paths):
    result = cli("verify in")
    assert result.code == 2 and "give a folder that fastbin wrote" in result.err


def changed(index, **changes):
    steps = list(RECIPE.steps)
    steps[index] = replace(steps[index], **changes)
    return replace(RECIPE, steps=steps)


OLD_SCRIPTS = [
    ("channels is bgr there, rgb here; normalize mean is (0.406, 0.456, 0.485)", lambda path: RECIPE(path)[::-1]),
    ("channels is bgr there, rgb here (that gives their bytes)", replace(RECIPE, channels="bgr")),
    ("layout is hwc there, chw here (that", replace(RECIPE, layout="hwc")),
    ("dtype is float64 there, float32 here", lambda path: RECIPE(path).astype(np.float64)),
    ("dtype is float16 there, float32 here (that", replace(RECIPE, dtype="float16")),
    ("normalize precision is float64 there, float32 here (that", changed(2, precision="float64")),
    ("resize resampler is opencv-linear there, pillow-bilinear here (that", changed(0, resampler="opencv-linear")),
    ("resize resampler is pillow-bicubic there, pillow-bilinear here (that", changed(0, resampler="pillow-bicubic")),
    ("resize side is 62 there, 64 here (that", changed(0, side=62)),
    ("crop rounding is down there, half-even here (that", changed(1, rounding="down")),
    (
        "normalize mean is 0.43 there, (0.485, 0.456, 0.406) here; normalize std is 0.27",
        changed(2, mean=0.43, std=0.27),
    ),
    ("crop width is 50 there, 56 here (that", changed(1, width=50)),
]


@pytest.mark.parametrize(("cause", "script"), OLD_SCRIPTS)
@pytest.mark.slow
def test_against_names_the_likely_cause(cli, paths, cause, script):
    shutil.copytree("out", "old")
    Path("old/002.bin").write_bytes(script(paths[2]).tobytes())
    result = cli("verify out --against old")
    assert result.code == 1 and "differs: out/002.bin" in result.out and f"likely cause: {cause}" in result.out
    assert "4 file(s) equal" in result.out


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("{name}", "{stem}"), ("stem", "{name}"), ("index", "{stem}"), ("stem", "in_{number:04d}"), ("index", "{number}")],
)
def test_against_pairs_files_whatever_names_them(cli, ours, theirs):
    for number, name in enumerate(["ant", "bee", "cat"]):
        save(f"in/{name}.JPEG", seed=number)
    cli("convert in ours --preset bit --size 16 --names", ours)
    cli("convert in theirs --preset bit --size 16 --names", theirs)
    assert cli("verify ours --against theirs")[:2] == (0, "3 file(s) equal to theirs\n")


def test_against_needs_the_images_only_for_the_cause(cli, paths):
    cli(CONVERT.replace("out", "old"), "--layout hwc")
    Path("in").rename("moved")
    result = cli("verify out --against old")
    assert result.code == 1 and "differs: 5" in result.out and "with --images" in result.out
    assert "layout is hwc" in json.loads(cli("verify out --against old --images moved --json").out)["cause"]


def test_against_needs_no_torch_and_the_reference_says_what_to_install(paths):
    shutil.copytree("out", "old")
    code = "import sys; sys.modules['torch'] = None; from fastbin._cli import main; sys.exit(main())"
    assert python(code, "verify", "out", "--against", "old").returncode == 0
    Path("old/004.bin").rename("old/009.bin")
    assert "missing: 1" in python(code, "verify", "out", "--against", "old").stdout
    result = python(code, "verify", "out")
    assert result.returncode == 2 and "[verify]" in result.stderr


class TestShow:
    @pytest.mark.parametrize("flags", ["", "--layout hwc --dtype float16", "--no-normalize --dtype int8 --format npy"])
    def test_undoes_normalisation_and_channel_order(self, cli, flags):
        path = save("in/a.png", 40, 40)
        cli("convert in out --preset retinamask --size 40", flags)
        result = cli("show", next(Path("out").glob("a.*")), "-o a.png")
        assert result.code == 0 and "40x40" in result.out and "values from" in result.out
        assert Image.open("a.png").tobytes() == Image.open(path).tobytes()

    def test_draws_a_foreign_batch_as_a_grid(self, cli):
        paths = [save(f"{n}.png", 16, 16, n) for n in range(3)]
        Path("x.bin").write_bytes(b"".join(map(fastbin.preset("bit", size=16), paths)))
        assert "3x3x16x16 float32" in cli("show x.bin -o grid.png --preset bit --size 16").out
        assert Image.open("grid.png").crop((0, 18, 16, 34)).tobytes() == Image.open(paths[2]).tobytes()
        assert cli("show x.bin -o grid.png --shape 3,16,16").code == 0

    @pytest.mark.parametrize(("flags", "message"), [("", "give --preset"), ("--preset bit", "not a whole number")])
    def test_refuses_what_it_cannot_shape(self, cli, flags, message):
        Path("x.bin").write_bytes(bytes(100))
        result = cli("show x.bin -o x.png", flags)
        assert result.code == 2 and message in result.err
