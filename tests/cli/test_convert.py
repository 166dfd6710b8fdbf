import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from fastbin._recipe.presets import PRESETS
from tests.support import ENVIRONMENT, finish, images, save, start, tensors

BIT = fastbin.preset("bit", size=16)
SMALL = "--preset bit --size 16"


@pytest.fixture
def tree(here):
    return [save(f"in/{name}", seed=seed) for seed, name in enumerate(["cat/1.jpg", "cat/2.jpg", "dog/x/1.png"])]


def test_a_collision_suggests_path_names(cli, tree):
    result = cli("convert in out", SMALL)
    assert result.code == 2 and "--names path" in result.err
    assert cli("convert in out --names path --label-file labels --list-file list --info-file info", SMALL).code == 0
    names = ["cat_1.bin", "cat_2.bin", "dog_x_1.bin"]
    assert tensors("out") == {name: BIT(path).tobytes() for name, path in zip(names, tree, strict=True)}
    assert Path("labels").read_text() == "cat_1.bin 0\ncat_2.bin 0\ndog_x_1.bin 1\n"
    assert Path("list").read_text().split() == [f"out/{name}" for name in names]
    assert Path("info").read_text().splitlines()[2] == "2 out/dog_x_1.bin 16 16"


@pytest.mark.parametrize(("last", "rows"), [("pad", 2), ("short", 1), ("drop", 0)])
def test_the_last_batch(cli, tree, last, rows):
    result = cli("convert in out --batch-size 2 --format npy --last-batch", last, SMALL)
    assert np.load("out/0.npy").tobytes() == np.stack([BIT(path) for path in tree[:2]]).tobytes()
    if rows:
        assert np.load("out/1.npy").tobytes() == np.stack([BIT(tree[2]), np.zeros(BIT.shape, "f4")][:rows]).tobytes()
    else:
        assert list(tensors("out")) == ["0.npy"] and "1 image(s) do not fill a batch" in result.err
    assert cli("verify out").code == 0


def test_dtypes_and_layout(cli, tree):
    pixels = np.asarray(Image.open(tree[0]).resize((16, 16), Image.Resampling.BILINEAR))
    for flags, wanted in {
        "--dtype float16": BIT(tree[0]).astype(np.float16),
        "--dtype int8 --no-normalize --layout hwc": pixels,
        "--dtype uint8 --no-normalize": pixels.transpose(2, 0, 1),
        "--no-normalize --layout HWC": pixels.astype(np.float32),
    }.items():
        assert cli("convert in out --names index --overwrite", SMALL, flags).code == 0
        assert tensors("out")["0.bin"] == wanted.tobytes()


def test_varying_shapes_are_recorded_per_file_and_not_batched(cli):
    save("in/a.png", 9, 7), save("in/b.png", 20, 30)
    result = cli("convert in out --preset facenet --batch-size 2")
    assert result.code == 2 and "varies by image" in result.err
    assert cli("convert in out --preset facenet --info-file info").code == 0
    assert {name: t.shape for name, t in fastbin.open_output("out").items()} == {
        "a.bin": (3, 7, 9),
        "b.bin": (3, 30, 20),
    }
    assert Path("info").read_text() == "0 out/a.bin 9 7\n1 out/b.bin 20 30\n"


def test_geometry_maps_a_box_back(cli):
    pixels = np.zeros((50, 100, 3), np.uint8)
    pixels[10:20, 30:60] = 255
    Path("in").mkdir()
    Image.fromarray(pixels).save("in/a.png")
    cli("convert in out --preset yolo --size 200 --geometry-file geometry")
    at = json.loads(Path("geometry").read_text())
    rows, columns = np.nonzero(fastbin.open_output("out")["a.bin"][0] > 0.5)
    assert [(x - at["offset_x"]) / at["scale_x"] for x in (columns.min(), columns.max() + 1)] == [30, 60]
    assert [(y - at["offset_y"]) / at["scale_y"] for y in (rows.min(), rows.max() + 1)] == [10, 20]
    assert (at["image"], at["image_width"], at["image_height"]) == ("a.png", 100, 50)


@pytest.mark.parametrize(
    "content",
    [
        "my dog.jpg 7\n猫/b.png 3\n".encode(),
        "\ufeffpath,label\r\n\r\nmy dog.jpg,7\r\n猫\\b.png,3".encode(),
        '# made by hand\n"my dog.jpg";"7"\n猫/b.png;3.0\n'.encode("utf-16"),
        "my\xa0dog.jpg 7.000E+00\n猫/b.png 3\n".encode(),
        "文件\t标签\nmy dog.jpg\t7\n猫/b.png\t3\n".encode("gbk"),
    ],
    ids=["clean", "csv", "utf-16", "pasted", "gbk"],
)
def test_a_list_file_reads_the_same_however_it_was_saved(cli, content):
    paths = [save("data/my dog.jpg"), save("data/猫/b.png", seed=1)]
    Path("data/list.txt").write_bytes(content)
    assert cli("convert data/list.txt out --batch-size 2", SMALL).code == 0
    output = fastbin.open_output("out")
    assert output.labels("0.bin") == [7, 3] and output["0.bin"].tobytes() == b"".join(map(BIT, paths))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("in/000.jpg 1\nin/001.jpg\n", "list, line 2: the label is missing"),
        ("in/000.jpg\tin/001.jpg\n", "list: columns 1 and 2 both name images"),
        ("in/000.jpg 1 2\n", "list, line 1: any of several columns"),
        ("in/000.jpg\nthe end\n", "list, line 2"),
        ("000.jpg\n", "--images"),
        ("in/000.jpg 1\nin/000.jpg 1\n", "--names index"),
        ("\n", "list is empty"),
        ("\0\0\0\1", "not a text file"),
    ],
)
def test_a_bad_list_is_refused(cli, content, message):
    images("in", 2)
    Path("list").write_text(content)
    result = cli("convert list out --label-file labels", SMALL)
    assert result.code == 2 and message in result.err


def test_a_stray_word_among_numeric_labels_is_pointed_out(cli):
    images("in", 2)
    Path("list").write_text("in/000.jpg 1\nin/001.jpg two\n")
    assert "list, line 2: 'two' is not a whole number" in cli("convert list out", SMALL).err
    Path("list").write_text("in/000.jpg 1\nin/001.jpg n/a\n")
    result = cli("convert list other --label-file labels", SMALL)
    assert result.code == 2 and "list, line 2: the label is n/a" in result.err


def test_chinese_names_and_labels_work_under_an_ascii_locale(here):
    save("猫.jpg")
    Path("list").write_text("猫.jpg 猫\n")
    environment = ENVIRONMENT | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = start("convert", "list", "out", *SMALL.split(), "--label-file", "labels", environment=environment)
    assert finish(run)[0] == 0 and Path("labels").read_text() == "猫.bin 猫\n"


def test_annotations_find_their_images_in_cocos_layout(cli):
    paths = images("coco/val2017", 3)
    Path("coco/annotations").mkdir()
    table = {"info": {}, "images": [{"id": 1, "file_name": paths[n].name} for n in (2, 0)], "annotations": [{"id": 1}]}
    Path("coco/annotations/instances_val2017.json").write_text(json.dumps(table), "utf-8-sig")
    assert cli("convert coco/annotations/instances_val2017.json out --names index", SMALL).code == 0
    assert list(tensors("out").values()) == [BIT(paths[n]).tobytes() for n in (2, 0)]


@pytest.mark.parametrize("names", ["stem", "path"])
@pytest.mark.parametrize("source", ["list.txt", "list.json"])
def test_dots_in_listed_names_write_nothing_outside_the_folder(cli, source, names):
    save("a/up.jpg")
    Path("a/b").mkdir()
    Path("a/b/list.txt").write_text("../b/../up.jpg\n")
    Path("a/b/list.json").write_text('{"images": [{"file_name": "../b/../up.jpg"}]}')
    assert cli(f"convert a/b/{source} deep/out --names {names}", SMALL).code == 0
    assert [path.parent for path in Path().rglob("*.bin")] == [Path("deep/out")]


def test_awkward_names_are_converted_and_warned_about(cli):
    stems = ["a b", "x.1", "x.2", "图片", os.fsdecode(b"\xcd\xbc"), "\x1b[2Jz"]
    paths = [save(f"in/{stem}.jpg", seed=seed) for seed, stem in enumerate(stems)]
    result = cli("convert in out --info-file info", SMALL)
    assert result.code == 0 and tensors("out") == {f"{path.stem}.bin": BIT(path).tobytes() for path in paths}
    assert all(text in result.err for text in ("ais_bench refuses", "up to the first dot", "split on spaces"))
    assert "\x1b" not in result.err and b"out/\xcd\xbc.bin" in Path("info").read_bytes()
    assert "6 already there" in cli("convert in out", SMALL).out and cli("verify out").code == 0


@pytest.mark.parametrize("target", ["..", ".", "../dog"])
def test_a_loop_of_links_is_refused(cli, tree, target):
    Path("in/cat/again").symlink_to(target)
    Path("in/dog/back").symlink_to("../cat")
    result = cli("convert in out --names path", SMALL)
    assert result.code == 2 and "links back" in result.err


def test_a_printed_preset_is_a_recipe_file(cli, tree):
    assert [line.split()[0] for line in cli("presets").out.splitlines()] == list(PRESETS)
    Path("mine.toml").write_text(cli("presets bit --size 16").out, "utf-16", newline="\r\n")
    assert cli("convert in out --recipe mine.toml --names index").code == 0
    assert tensors("out")["2.bin"] == BIT(tree[2]).tobytes()


def test_a_transform_is_looked_up_from_the_current_folder(cli, tree, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("my_steps.py").write_text("from torchvision.transforms import *\nt = Compose([Resize(20), ToTensor()])\n")
    assert cli("convert in out --transform my_steps:t --names index").code == 0
    assert tensors("out")["0.bin"] == __import__("my_steps").t(Image.open(tree[0])).numpy().tobytes()
    result = cli("convert in out --transform my_steps:other")
    assert result.code == 2 and "no attribute 'other'" in result.err


def test_a_class_folder_that_also_holds_tensors_is_still_a_class(cli, tree):
    cli("convert in/cat in/cat", SMALL), cli("convert in/cat in/bins", SMALL)
    assert cli("convert in out --names index --label-file labels", SMALL).code == 0
    assert Path("labels").read_text() == "0.bin 0\n1.bin 0\n2.bin 1\n"
    result = cli("convert in in/0out --names index", SMALL)
    assert result.code == 2 and "among its classes" in result.err


def test_a_linked_class_that_is_gone_is_refused(cli, tree):
    Path("in/bird").symlink_to("../unmounted")
    result = cli("convert in out --names index", SMALL)
    assert result.code == 2 and "in/bird is a broken link" in result.err


@pytest.mark.parametrize("target", ["out/0.bin", "out/.fastbin/manifest.json", "in/cat/1.jpg", "data", "r.toml", "in"])
def test_a_text_file_never_replaces_an_input_or_a_tensor(cli, tree, target):
    Path("r.toml").write_text(fastbin.dump_recipe(BIT))
    Path("data").write_bytes(b"\1\0\2")
    result = cli("convert in out --recipe r.toml --names index --overwrite --list-file", target)
    assert result.code == 2 and "name" in result.err and not Path("out").exists()


def test_a_mistyped_first_row_keeps_its_place(cli):
    images("in", 2)
    Path("list").write_text("in/000.jp 1\nin/001.jpg 2\n")
    result = cli("convert list out --names index", SMALL)
    assert result.code == 1 and "000.jp: the file is missing" in result.err and list(tensors("out")) == ["1.bin"]
