"""Where `--draw` finds its photographs, and where it may write."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from tests.score.cases import TINY, fails, write_result

SCORE = "score coco out --inputs bins --annotations truth.json --head boxes"
COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


@pytest.fixture
def photographs(here):
    Path("photos").mkdir()
    for index, colour in enumerate(COLOURS):
        Image.new("RGB", (64, 48), colour).save(f"photos/p{index}.png")
        write_result("out", f"p{index}", np.float32([[0, 0, 2.5, 2.5, 0.9, 0]]))
    images = [{"id": index, "file_name": f"p{index}.png", "width": 64, "height": 48} for index in range(3)]
    objects = [{"image_id": 2, "category_id": 1, "bbox": [0, 0, 32, 24]}]
    Path("truth.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1}]}))


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_photographs_come_out_of_an_archive(cli, photographs, form):
    fastbin.convert(shutil.make_archive("packed", form, "photos"), "bins", TINY)
    shutil.rmtree("photos")
    assert cli(SCORE, "--draw pictures").code == 0
    for index, colour in enumerate(COLOURS):
        drawn = Image.open(f"pictures/first-{index + 1}-p{index}.jpg")
        assert drawn.getpixel((56, 42)) == pytest.approx(colour, abs=8)


def test_pictures_replace_only_their_own_and_stay_out_of_the_source(cli, photographs):
    fastbin.convert("photos", "bins", TINY)
    Path("link").symlink_to("photos")
    for folder in ("photos", "photos/drawn", "link/drawn"):
        fails(cli(SCORE, "--overwrite --draw", folder), 2, "part of the dataset")
    assert len(list(Path("photos").iterdir())) == 3
    assert cli(SCORE, "--draw pictures").code == cli(SCORE, "--draw pictures").code == 0
    mine = Path("pictures/worst-1-p0.jpg")
    mine.write_text("mine")
    fails(cli(SCORE, "--draw pictures"), 2, mine.name, "--overwrite")
    assert mine.read_text() == "mine"
    assert cli(SCORE, "--draw pictures --overwrite").code == 0
    assert Image.open(mine).size == (64, 48)
