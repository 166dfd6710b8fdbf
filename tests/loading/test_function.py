"""A user's own function in the place of a recipe."""

import importlib
import json
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from fastbin._loading.function import function_input
from fastbin._sources import Source, open_source
from tests.support import cifar_batch, finish, images, noise, save, start, tensors

CODE = """
import numpy as np
from PIL import Image, ImageFilter, ImageOps
from gain import GAIN

def blurred(image):
    print("chatter")
    return np.asarray(image.filter(ImageFilter.BLUR).resize((9, 7)), np.float32).transpose(2, 0, 1) * GAIN

def picky(image):
    return blurred(image) if image.width != 40 else 1 / 0

def upright(image):
    return np.asarray(ImageOps.exif_transpose(image))

def rows(image):
    return np.asarray(image)[:, :5, None].repeat(6, 2).astype(np.int16)

def late(image):
    return np.zeros((3, 4, 4 + (image.width == 42)))

def head(path):
    return np.fromfile(path, np.uint8, 5).astype(np.int64)

def pair(image):
    return {"pixels": image}
"""
MODULES = ("prep", "gain")


@pytest.fixture
def prep(here, monkeypatch):
    monkeypatch.setattr("sys.path", [str(here), *sys.path])
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    Path("prep.py").write_text(textwrap.dedent(CODE))
    Path("gain.py").write_text("GAIN = 0.1\n")
    images("in", 5)
    yield importlib.import_module("prep")
    for name in MODULES:
        sys.modules.pop(name, None)


def by_hand(function):
    return {f"{path.stem}.bin": function(Image.open(path).convert("RGB")).tobytes() for path in Path("in").iterdir()}


@pytest.mark.parametrize("writer", ["write", "mmap", "direct"])
@pytest.mark.parametrize("name", ["blurred", "upright", "rows"])
def test_the_files_are_what_the_function_returns(cli, prep, name, writer):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(noise(20, 10)).save("in/turned.jpg", exif=exif)
    result = cli(f"convert in out --function prep:{name} --writer {writer}")
    assert result.code == 0 and f"not fused: prep:{name}" in result.out and "chatter" not in result.out
    assert tensors("out") == by_hand(getattr(prep, name))
    assert fastbin.open_output("out")["001.bin"].shape == getattr(prep, name)(Image.open("in/001.jpg")).shape
    assert "6 file(s) equal" in cli(f"verify out --function prep:{name}").out


def test_verify_runs_no_code_that_is_not_named(cli, prep):
    cli("convert in out --function prep:blurred")
    result = cli("verify out")
    assert result.code == 2 and "add --function prep:blurred" in result.err
    Path("out/000.bin").write_bytes(Path("out/001.bin").read_bytes())
    assert "differs: 1" in cli("verify out --function prep:blurred").out


def test_an_exception_fails_that_one_image(cli, prep):
    result = cli("convert in out --function prep:picky --json")
    (failure,) = json.loads(result.out)["failures"]
    assert result.code == 1 and failure["image"].endswith("000.jpg") and "ZeroDivisionError" in failure["reason"]
    assert len(tensors("out")) == 4


@pytest.mark.parametrize("changed", MODULES)
def test_changed_code_is_another_job(cli, prep, changed):
    assert cli("convert in out --function prep:blurred --shard 0/2").code == 0
    assert "3 already there" in cli("convert in out --function prep:blurred").out
    with open(f"{changed}.py", "a") as file:
        file.write("GAIN = 0.2\n")
    for name in MODULES:
        del sys.modules[name]
    result = cli("convert in out --function prep:blurred")
    assert result.code == 2 and "a different job: recipe step 1's code was" in result.err
    assert "differs from this job's" in cli("verify out --function prep:blurred").err
    assert cli("convert in out --function prep:blurred --overwrite").code == 0
    assert tensors("out") == by_hand(sys.modules["prep"].blurred)


def test_a_shape_that_varies_late_needs_the_flag(cli, prep):
    result = cli("convert in out --function prep:late")
    assert result.code == 1 and "002.jpg: prep:late gave 3x4x5, not 3x4x4" in result.err
    assert cli("convert in out --function prep:late --function-varies --overwrite").code == 0
    assert tensors("out") == by_hand(prep.late)


def test_a_path_need_not_be_an_image_or_a_file(cli, prep):
    Path("scan.dcm").write_text("DICOM...")
    Path("list.txt").write_text("scan.dcm\n")
    assert cli("convert list.txt out --function prep:head --function-takes path --format npy").code == 0
    assert np.load("out/scan.npy").tolist() == list(b"DICOM") and cli("verify out --function prep:head").code == 0
    Path("cifar").mkdir()
    Path("cifar/test_batch").write_bytes(cifar_batch(2)[0])
    with function_input(open_source(Source("cifar10", "cifar", "test")), 1, "path") as path:
        assert Image.open(path).size == (32, 32)


def test_batches_streams_dtypes_and_run(cli, prep):
    wanted = np.stack([prep.blurred(Image.open(path)) for path in sorted(Path("in").iterdir())])
    assert cli("convert in out --function prep:blurred --batch-size 5 --dtype float16 --format npy").code == 0
    assert np.load("out/0.npy").tobytes() == wanted.astype(np.float16).tobytes()
    recipe = fastbin.from_function(prep.blurred)
    assert next(fastbin.stream("in", recipe, batch_size=5)).tensors.tobytes() == wanted.tobytes()
    assert recipe("in/000.jpg").tobytes() == wanted[0].tobytes()
    copy = ["sh", "-c", 'cp "$0"/*.bin "$1"', "{inputs}", "{outputs}"]
    assert finish(start("run", "in", "results", "--function", "prep:upright", "--", *copy))[0] == 0
    assert tensors("results") == by_hand(prep.upright)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("prep:absent", "cannot be imported"),
        ("prep:GAIN", "cannot be called"),
        ("prep:pair", "gave a dict with no numbers"),
        ("prep:upright --batch-size 2", "cannot be batched"),
        ("prep:blurred --layout hwc", "--layout does not apply to a function"),
        ("prep:blurred --geometry-file g", "leave out --geometry-file"),
    ],
)
def test_refusals(cli, prep, flags, message):
    result = cli(f"convert in out --function {flags}")
    assert result.code == 2 and message in result.err and not Path("out").exists()


def test_a_recipe_file_names_no_code(cli, prep):
    Path("r.toml").write_text('version = 2\n[[steps]]\nop = "function"\nname = "prep:blurred"\n')
    save("in/a.jpg")
    assert "runs no code" in cli("convert in out --recipe r.toml").err
    with pytest.raises(fastbin.RefusedError, match="no name at the top"):
        fastbin.from_function(lambda image: image)
