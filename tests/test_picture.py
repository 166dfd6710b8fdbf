"""Every step's picture in `show` lies where its geometry says."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from fastbin import Arithmetic, Cast, Crop, Grey, Pad, Recipe, Resize, Tiles, Warp

SPOT = 60, 44  # The centre of a white square on a grey image.
RECIPES = {
    **{name: fastbin.preset(name, size=128) for name in ("dbnet", "centernet", "superpoint", "srcnn", "swin-tiles")},
    "expressions": Recipe(steps=[Crop(width="w - 11", height="h // 2", left="w // 16", top=9)], dtype="int32"),
    "tensor resize": Recipe(steps=[Resize(resampler="torchvision-bicubic", width=90, height=200)]),
    "factor": Recipe(
        steps=[Cast(), Resize(resampler="opencv-linear", mode="factor", factor=1.37), Cast(dtype="uint8")]
    ),
    "warp": Recipe(steps=[Warp(width=70, height=90, center_x=50, center_y="h / 3", span=80), Grey(channels=3)]),
    "borders": Recipe(steps=[Pad(margins=(9, 20, 0, 1), border="reflect"), Pad(multiple=64, border="edge")]),
    "chain": Recipe(steps=[Arithmetic(operation="multiply", value=(-2, 3, 0.5))], layout="cwh", dtype="float16"),
    "tiles": Recipe(steps=[Resize(width=320, height=240), Tiles(width=200, height=160, stride=50)], layout="hwc"),
}


def spotted(mode):
    image = Image.new(mode, (160, 120), (100,) * 3 if mode == "RGB" else 0)
    image.paste((255,) * 3 if mode == "RGB" else 7, (SPOT[0] - 6, SPOT[1] - 6, SPOT[0] + 6, SPOT[1] + 6))
    return image


def centre(where):
    rows, columns = where.nonzero()
    return columns.mean() + 0.5, rows.mean() + 0.5


@pytest.mark.parametrize("name", RECIPES)
def test_the_spot_is_drawn_where_the_geometry_puts_it(cli, name):
    for folder, mode in (("in", "RGB"), ("masks", "L")):
        Path(folder).mkdir()
        spotted(mode).save(f"{folder}/a.png")
    Path("r.toml").write_text(fastbin.dump_recipe(RECIPES[name]))
    flags = "--geometry-file g.jsonl --masks masks --mask-out ids --mask-fill 0"
    assert cli(f"convert in out --recipe r.toml {flags}").code == 0
    at = json.loads(Path("g.jsonl").read_text().splitlines()[name == "tiles"])
    wanted = pytest.approx((SPOT[0] * at["scale_x"] + at["offset_x"], SPOT[1] * at["scale_y"] + at["offset_y"]), abs=1)
    assert cli(f"show out/{at['file']} -o image.png").code == cli(f"show ids/{at['file']} -o mask.png").code == 0
    image, mask = np.asarray(Image.open("image.png")), np.asarray(Image.open("mask.png"))
    assert image.shape == mask.shape == (at["height"], at["width"], 3)
    assert np.median(image) == 100 and image.max() == 255
    assert centre(image.min(axis=2) > 177) == wanted and centre(mask.max(axis=2) > 200) == wanted
