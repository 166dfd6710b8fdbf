"""`second_release/` is what the second release wrote, with the source's path replaced. Never edit it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from tests.support import identities

FLAGS = "--recipe recipe.toml --names x{index}"
WANTED = (np.eye(3, dtype=np.float32) - np.float32(0.4)) / np.float32(0.3)
CALLS = {
    "inferred": "infer m.onnx tensors inferred --json",
    "ran": f"run in ran {FLAGS} --json --onnx m.onnx",
    "commanded": f"run in commanded {FLAGS} --json -- sh copy.sh {{inputs}} {{outputs}}",
}


@pytest.fixture(autouse=True)
def copied(here):
    shutil.copytree(Path(__file__).with_name("second_release"), here, dirs_exist_ok=True)
    for name, colour in {"a/0": "red", "b/1": "lime", "b/2": "blue"}.items():
        os.makedirs(f"in/{name[0]}", exist_ok=True)
        Image.new("RGB", (4, 2), colour).save(f"in/{name}.bmp")


def test_its_tensors_and_recipe_open_verify_and_resume(cli):
    output = fastbin.open_output("tensors")
    assert output.recipe == fastbin.load_recipe("recipe.toml")
    assert np.array(list(output.values())).tobytes() == WANTED.tobytes()
    assert cli("verify tensors --images in").code == 0
    before = identities("tensors")
    assert "3 already there" in cli("convert in tensors", FLAGS).out and identities("tensors") == before


@pytest.mark.parametrize("folder", CALLS)
def test_its_results_open_score_and_resume(cli, folder):
    before = identities(folder)
    for _ in range(2):
        output = fastbin.open_output(folder)
        assert np.array(list(output.values())).tobytes() == WANTED.tobytes() and output.labels("x2_0.bin") == [1]
        assert fastbin.score("top-k", folder, label_offset=0)["top1"] == 2 / 3
        report = json.loads(cli(CALLS[folder]).out)
        assert (report["run"], report["kept"]) == (0, 3) and identities(folder) == before


def test_a_resume_tells_its_results_their_shape(cli):
    cli(CALLS["inferred"])
    assert fastbin.open_output("inferred")["x0_0.bin"].shape == (1, 3)
