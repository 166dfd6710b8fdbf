"""Several files per image."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from fastbin import Cast, Recipe, Resize, Tiles
from fastbin._loading import loader
from tests.support import ENVIRONMENT, finish, identities, images, noise, save, start, tensors

TILES = Tiles(width=32, height=24, stride=20, fill=7)
PLAIN = Recipe(steps=[TILES], layout="hwc", dtype="uint8")
SIZES = {"a": (72, 44), "b": (20, 30), "c": (33, 24)}
CORNERS = {"a": [(0, 0), (20, 0), (40, 0), (0, 20), (20, 20), (40, 20)], "b": [(0, 0), (0, 6)], "c": [(0, 0), (1, 0)]}


@pytest.fixture
def wanted(here):
    """Writes the images and the recipe. Gives each tile's name and pixels, cut by hand."""
    Path("r.toml").write_text(fastbin.dump_recipe(PLAIN))
    tiles = {}
    for stem, size in SIZES.items():
        pixels = np.asarray(Image.open(save(f"in/{stem}.png", *size)))
        pixels = np.pad(pixels, ((0, 24), (0, 32), (0, 0)), constant_values=7)
        tiles |= {f"{stem}_{n}.bin": pixels[y : y + 24, x : x + 32].tobytes() for n, (x, y) in enumerate(CORNERS[stem])}
    return tiles


@pytest.mark.parametrize("flags", ["--writer write -j 1", "--writer mmap -j 5", "--writer direct"])
def test_each_tile_is_a_file_with_its_geometry(cli, wanted, flags):
    result = cli(f"convert in out --recipe r.toml --geometry-file g.jsonl {flags}")
    assert "converted 10 of 10 tiles" in result.out and tensors("out") == wanted
    rows = [json.loads(line) for line in Path("g.jsonl").read_text().splitlines()]
    assert [(row["image"], row["tile"], -row["offset_x"], -row["offset_y"]) for row in rows] == [
        (f"{stem}.png", n, *corner) for stem in SIZES for n, corner in enumerate(CORNERS[stem])
    ]
    assert "10 file(s) equal" in cli("verify out").out


def test_verify_finds_a_swapped_and_a_missing_tile(cli, wanted):
    cli("convert in out --recipe r.toml")
    Path("out/a_1.bin").write_bytes(wanted["a_2.bin"])
    Path("out/c_1.bin").unlink()
    problems = json.loads(cli("verify out --json").out)["problems"]
    assert {(each["kind"], Path(each["file"]).name) for each in problems} == {
        ("differs", "a_1.bin"),
        ("missing", "c_1.bin"),
    }


def test_resume_makes_only_what_is_missing_and_drops_tiles_that_are_no_more(cli, wanted):
    assert cli("convert in out --recipe r.toml --limit 2").code == 0
    assert tensors("out").keys() == {name for name in wanted if name[0] != "c"}
    assert "only the first 2 images" in cli("verify out").out
    Path("out/a_4.bin").unlink()
    before = identities("out")
    assert "converted 3 of 10" in cli("convert in out --recipe r.toml").out
    assert tensors("out") == wanted and before.items() <= identities("out").items()
    save("in/a.png", 32, 24)
    assert "5 old tensor(s) removed" in cli("convert in out --recipe r.toml").out
    assert "5 file(s) equal" in cli("verify out").out


def test_shards_batches_and_streams_hold_the_same_tiles(cli, wanted):
    for shard in range(3):
        assert cli(f"convert in out --recipe r.toml --batch-size 4 --last-batch short --shard {shard}/3").code == 0
    assert b"".join(tensors("out").values()) == b"".join(wanted.values()) and cli("verify out").code == 0
    batches = list(fastbin.stream("in", PLAIN, batch_size=4))
    assert b"".join(batch.tensors.tobytes() for batch in batches) == b"".join(wanted.values())
    assert batches[1].names == ["a.png#4", "a.png#5", "b.png#0", "b.png#1"]
    assert [(at.offset_x, at.offset_y) for at in batches[1].geometry] == [(-20, -20), (-40, -20), (0, 0), (0, -6)]


def test_bad_images_fail_alone(cli, wanted):
    Path("in/d.png").write_text("no image")
    Path("in/e.png").write_bytes(Path("in/a.png").read_bytes()[:500])
    result = cli("convert in out --recipe r.toml --names", ["{stem}_{tile}"])
    assert (
        result.code == 1 and "d.png: not an image" in result.err and "e.png, tile 5: the image is trunc" in result.err
    )
    assert tensors("out") == wanted


def test_too_many_tiles_are_refused_for_that_image(here):
    save("in/a.png", 400, 400)
    report = fastbin.convert("in", "out", Recipe(steps=[Tiles(width=1, height=1)]))
    assert "160,000 tiles, above the limit" in report.failures[0].reason


def test_opencv_counts_the_tiles_of_the_turned_image(cli):
    exif = Image.Exif()
    exif[274] = 6
    Path("in").mkdir()
    Image.fromarray(noise(64, 24)).save("in/a.jpg", exif=exif)
    report = fastbin.convert("in", "out", Recipe(steps=[TILES], decoder="opencv"), names="{x1}_{y1}")
    assert report.ok and [*tensors("out")] == ["0_0.bin", "0_20.bin", "0_40.bin"] and cli("verify out").code == 0


def test_a_large_image_is_decoded_once_for_all_its_tasks(cli, monkeypatch):
    decode, calls = loader.decode_plain, []
    monkeypatch.setattr(loader, "decode_plain", lambda *arguments: calls.append(1) or decode(*arguments))
    save("in/a.png", 200, 200)
    steps = [Cast(), Resize(resampler="opencv-linear", width="2 * w", height="h"), Tiles(width=10, height=20)]
    assert fastbin.convert("in", "out", Recipe(steps=steps), workers=1).converted == 400
    assert len(calls) == 1 and cli("verify out").code == 0


def test_run_gives_a_command_every_tile(wanted):
    copy = ["sh", "-c", 'cp "$0"/*.bin "$1"', "{inputs}", "{outputs}"]
    assert finish(start("run", "in", "results", "--recipe", "r.toml", "--", *copy))[0] == 0
    assert tensors("results") == wanted


def test_a_listing_that_cannot_fit_is_refused_before_it_is_made_and_a_part_of_it_is_not(here, monkeypatch):
    from fastbin._sources import regions

    monkeypatch.setattr(regions, "usable_memory", lambda: 100 * regions._BYTES_PER_SAMPLE)
    images("in", 3, (40, 40))
    recipe = fastbin.Recipe(steps=[fastbin.Tiles(width=4, height=4)])
    with pytest.raises(fastbin.RefusedError, match=r"gives 300 tiles.*about 100.*--include"):
        fastbin.convert("in", "out", recipe, limit=1, dry_run=True)
    assert fastbin.convert("in", "out", recipe, include="001.jpg").converted == 100


def test_a_listing_stays_within_the_stated_budget(here):
    images("in", 2, (300, 300))
    Path("r.toml").write_text(fastbin.dump_recipe(Recipe(steps=[Tiles(width=1, height=1)])))
    environment = ENVIRONMENT | {"FASTBIN_MEMORY_MB": "150"}
    code, _, err = finish(start("convert", "in", "out", "--recipe", "r.toml", "--dry-run", environment=environment))
    assert code == 2 and "180,000 tiles" in err and "about 100,000" in err
