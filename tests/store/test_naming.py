"""Names, the batch axis, label files, and presets with other sizes and moments."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from timm.data import create_transform

import fastbin
from tests.support import cifar_batch, images, noise, save, tensors

CONVERT = "convert in out --preset imagenet --size 16"


@pytest.fixture
def tree(here):
    for seed, name in enumerate(["cat/z.1.jpg", "cat/zz.png", "dog/a.jpg"]):
        save(f"in/{name}", seed=seed)


def lines(path):
    return Path(path).read_text().splitlines()


@pytest.mark.parametrize(
    ("pattern", "stems"),
    [
        ("input_{index:05d}", ["input_00000", "input_00001", "input_00002"]),
        ("{folder}_{stem}", ["cat_z.1", "cat_zz", "dog_a"]),
        ("{number:02}-{path}{{}}", ["01-cat_z.1{}", "02-cat_zz{}", "03-dog_a{}"]),
    ],
)
def test_a_pattern_names_the_files(cli, tree, pattern, stems):
    assert cli(f"{CONVERT} --names {pattern}").code == 0
    assert fastbin.convert("in", "plain", fastbin.preset("imagenet", size=16), names="index").ok
    assert tensors("out") == dict(zip([f"{stem}.bin" for stem in stems], tensors("plain").values(), strict=True))
    assert "3 already there" in cli(f"{CONVERT} --names {pattern}").out
    assert cli("verify out").code == 0
    assert cli(CONVERT).code == 2
    assert json.loads(Path("out/.fastbin/manifest.json").read_text())["format"] == 2


def test_a_numbered_pattern_keeps_the_order_of_batches(cli):
    images("in/a", 23)
    assert cli(CONVERT, "--names b{index} --batch-size 2 --list-file list").code == 0
    assert lines("list") == [f"out/b{index}.bin" for index in range(12)]
    assert cli("verify out").code == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--names input", "a pattern such as"),
        ("--names {idx}", "index, number, stem"),
        ("--names {}", "index, number, stem"),
        ("--names {stem.upper}", "index, number, stem"),
        ("--names {index", "cannot be read"),
        ("--names {{x}}", "needs a field"),
        ("--names sub/{stem}", "no slash"),
        ("--names {stem:05d}", "only pad numbers"),
        ("--names {index:999}", "only pad numbers"),
        ("--names {index}.npy", "--format npy"),
        ("--names {folder}", "add {index}"),
        ("--names {stem}_{tile}", "makes none"),
        ("--names {stem} --batch-size 2", "batch files are numbered"),
        ("--names " + "{index:099}" * 3, "255 bytes"),
        ("--batch-axis", "--format npy"),
        ("--labels-only", "--label-file"),
        ("--mean 1,2", "a list of three"),
        ("--std 0", "divisor"),
        ("--size 0x5", "WIDTHxHEIGHT"),
        ("--preset detectron --size 64x32", "is square"),
        ("--preset dbnet --mean 1", "fastbin presets dbnet"),
    ],
)
def test_a_wrong_flag_is_refused(cli, tree, flags, cause):
    code, _, err = cli(CONVERT, flags)
    assert code == 2 and cause in err and not Path("out").exists()


def test_the_batch_axis_is_that_of_numpy_save(cli, tree):
    assert "(1x3x16x16 float32)" in cli(CONVERT, "--format npy --batch-axis").out
    np.save("wanted.npy", fastbin.preset("imagenet", size=16)("in/dog/a.jpg")[None])
    assert tensors("out")["a.npy"] == Path("wanted.npy").read_bytes()
    assert fastbin.open_output("out")["a.npy"].shape == (1, 3, 16, 16)
    assert cli("verify out").code == 0
    assert cli(CONVERT, "--format npy").code == 2


def test_labels_alone_follow_the_files(cli, tree):
    assert cli(CONVERT, "--label-file labels --labels-only --list-file list").code == 0
    assert (lines("labels"), lines("list")) == (["1", "0", "0"], ["out/a.bin", "out/z.1.bin", "out/zz.bin"])
    Path("in/cat/zz.png").write_bytes(b"broken")
    assert cli(CONVERT, "--label-file labels --labels-only --names in_{index} --overwrite").code == 1
    assert lines("labels") == ["0", "0", "1"]
    assert "no labels" in cli("convert in/dog flat --preset bit --label-file other --labels-only").err


def test_the_dataset_commands_write_side_files(cli):
    for folder in ("crops/a", "crops/b", "veri/image_query", "veri/image_test"):
        save(f"{folder}/0007_c001_00000001_0.jpg", 32, 32)
    Path("test_batch").write_bytes((cifar := cifar_batch(3))[0])
    assert cli("coco crops/a bins --input_size 32 --info-file info --list-file list").code == 0
    assert lines("info") == ["0 bins/0007_c001_00000001_0.bin 32 32"] and len(lines("list")) == 1
    assert cli("faces --crop_dir crops --save_dir faces --label-file labels").code == 0
    assert lines("labels") == ["0.bin 0", "1.bin 1"]
    assert cli("veri --root . --list-file list.txt --aipp-config veri.cfg").code == 0
    assert lines("list_gallery.txt") == ["./prep_dataset_gallery/0.bin"] and len(lines("list_query.txt")) == 1
    assert "src_image_size_w: 256" in Path("veri.cfg").read_text()
    assert cli("cifar10 --dataset_path . --save_path cifar --label_path bare --label-file named").code == 0
    assert lines("named") == [f"{index}.bin {label}" for index, label in enumerate(cifar[2])]
    assert [cli(f"verify {folder}").code for folder in ("bins", "faces", "prep_dataset_query", "cifar")] == [0] * 4


def test_a_preset_takes_a_width_a_height_and_moments(cli):
    Path("r.toml").write_text(cli("presets imagenet --size 70x42 --mean 0.1 0.2 0.3 --std 0.5").out)
    theirs = create_transform((3, 42, 70), mean=(0.1, 0.2, 0.3), std=(0.5,) * 3)
    for size in [(101, 67), (40, 90)]:
        image = Image.fromarray(noise(*size))
        assert fastbin.load_recipe("r.toml")(image).tobytes() == theirs(image).numpy().tobytes()
    assert fastbin.preset("imagenet", size=(112, 112)) == fastbin.preset("imagenet", size=112)
    assert "in pixel values" in cli("presets mmdet --mean 0.485,0.456,0.406").err
    assert "works only with --preset" in cli("convert . out --recipe r.toml --std 2").err


@pytest.mark.parametrize("name", ["retinamask", "mlperf", "reid", "yolo", "dbnet", "centernet", "superpoint", "srcnn"])
def test_a_width_and_height_are_the_tensors(name):
    recipe = fastbin.preset(name, size=(48, 20))
    wanted = {"chw": np.s_[1:], "hwc": np.s_[:2], "cwh": np.s_[:0:-1]}[recipe.layout]
    assert recipe(noise(30, 90)).shape[wanted] == recipe(noise(90, 30)).shape[wanted] == (20, 48)


def test_superpoint_crops_to_the_new_aspect():
    pixels = noise(90, 90)
    recipe = fastbin.preset("superpoint", size=(90, 30))
    assert recipe(pixels).tobytes() == recipe(pixels[:30]).tobytes()


def test_a_preset_of_bytes_takes_a_mean_in_levels():
    pixels, mean = noise(50, 40), np.array([123.68, 116.78, 103.94], np.float32)
    wanted = fastbin.preset("mlperf")(pixels).astype(np.float32) - mean
    assert fastbin.preset("mlperf", mean=mean.tolist())(pixels).tobytes() == wanted.tobytes()
