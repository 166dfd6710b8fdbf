"""`fastbin bench`. Nothing here depends on how fast anything is."""

import json
import os
from pathlib import Path

import pytest

import fastbin
from fastbin._base.errors import missing_extra
from fastbin._bench import contestants, rival
from fastbin._recipe.presets import PRESETS
from tests.support import images, python, save

BENCH = "bench in --seconds 1 --max-disk 3M --json"


@pytest.mark.parametrize(
    "flags",
    ["--preset imagenet --size 32", "--preset facenet", "--recipe tiles.toml", "--preset yolo --size 32 -j 1,3"],
)
@pytest.mark.slow
def test_it_gives_rates_compares_bytes_and_leaves_nothing(cli, monkeypatch, flags):
    images("in", 5)
    Path("tiles.toml").write_text(fastbin.dump_recipe(fastbin.Recipe(steps=[fastbin.Tiles(width=24, height=24)])))
    used, compare = [], contestants.Contestants.first_difference

    def watched(self):
        used.append(sum(path.stat().st_size for path in Path().glob(".fastbin-bench-*/*/*.bin")))
        return compare(self)

    monkeypatch.setattr(contestants.Contestants, "first_difference", watched)
    result = cli(BENCH, flags)
    table = json.loads(result.out)
    assert (result.code, table["identical"], sorted(os.listdir())) == (0, True, ["in", "tiles.toml"])
    rates = table["images_per_second"]
    assert table["speedup"] == pytest.approx(rates["fastbin"] / rates["dataloader"]) and rates["floor"]
    assert len(table["runs"]) == len(used) == 1 + ("-j" in flags) and 0 < max(used) <= 3_000_000


def test_other_bytes_give_exit_1(cli, monkeypatch):
    images("in", 2)
    tensor_of = rival.tensor_of
    monkeypatch.setattr(rival, "tensor_of", lambda recipe, file: tensor_of(recipe, file) + 1)
    result = cli(BENCH, "--preset bit --size 8")
    assert result.code == 1 and json.loads(result.out)["identical"] is False and "000.jpg" in result.err


def test_a_bad_image_is_named(cli):
    images("in", 2)[1].write_text("no image")
    result = cli(BENCH, "--preset bit --size 8")
    assert result.code == 1 and "001.jpg" in result.err and os.listdir() == ["in"]


def test_without_torchvision_it_says_what_to_install_and_gives_the_rest(here):
    images("in", 2)
    code = "import sys; sys.modules['torch'] = None; from fastbin._cli import main; sys.exit(main())"
    result = python(code, *BENCH.split(), "--preset", "bit", "--size", "8")
    table = json.loads(result.stdout)
    assert result.returncode == 0 and "[verify]" in result.stderr and table["speedup"] is None
    assert table["images_per_second"]["fastbin"] and table["images_per_second"]["floor"]


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"hrnet"}))
def test_the_rival_gives_each_presets_bytes(here, name):
    with open(save("a.jpg", 333, 301), "rb") as file:
        assert rival.tensor_of(PRESETS[name], file).tobytes() == PRESETS[name]("a.jpg").tobytes()


@pytest.mark.parametrize(
    ("origin", "wanted"),
    [
        ({"url": "file:///a/b.whl"}, "'fastbin[verify] @ file:///a/b.whl'"),
        ({"url": "ssh://h/r", "vcs_info": {"vcs": "git", "commit_id": "1f"}}, "'fastbin[verify] @ git+ssh://h/r@1f'"),
    ],
)
def test_a_missing_extra_is_installed_from_where_fastbin_came(here, monkeypatch, origin, wanted):
    Path("fastbin-1.dist-info").mkdir()
    Path("fastbin-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(here)
    assert wanted in missing_extra("verify", ImportError()).fix
