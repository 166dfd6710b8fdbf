"""The digests of what the original ModelZoo scripts write."""

import hashlib
import platform
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from tests.support import digests

pytestmark = pytest.mark.slow

PRESETS = ["imagenet", "imagenet-bicubic", "inception", "aipp", "reid", "mlperf", "yolo", "mmdet", "detectron"]
COCO = "coco --image_src_path {data}/coco/val2017 --bin_file_path bins"
CIFAR = "cifar10 --dataset_path {data}/cifar10 --save_path bins --label_path label.txt"
CASES = [
    *(("coco", f"{COCO} --writer {w} --workers {n}") for w in ("direct", "mmap", "write") for n in (1, 2, 32)),
    *((f"veri-batch{n}", f"veri --root {{data}} --test-batch {n}") for n in (1, 4)),
    *((f"faces-batch{n}", f"faces --crop_dir {{data}}/faces --save_dir out --batch_size {n}") for n in (1, 4)),
    *((f"cifar10-batch{n}", f"{CIFAR} --batch_size {n}") for n in (1, 8)),
    *(
        (f"preset-{name}", f"convert {{data}}/coco/val2017 bins --preset {name}" + " --size 1280" * (name == "yolo"))
        for name in PRESETS
    ),
]


SWIN_NAMES = "{stem}-{x1},{y1},{x2},{y2}-{image_height},{image_width},3-1,{full_height},{full_width}"
SECOND_PRESETS = {
    "dbnet": ["--format", "npy", "--batch-axis"],
    "centernet": [],
    "superpoint": ["--names", "coco_{stem}"],
    "srcnn": [],
    "swin-tiles": ["--names", SWIN_NAMES],
}


@pytest.mark.parametrize("name", SECOND_PRESETS)
def test_the_presets_of_version_2_are_the_original_scripts(cli, shared, name):
    old_opencv, ipp = cv2.__version__.startswith("4."), cv2.ipp.useIPP()
    if name != "srcnn" and (platform.machine() != "x86_64" or (old_opencv and name == "swin-tiles")):
        pytest.skip("no digests were taken with this OpenCV")
    variant = {"dbnet": "" if ipp else ".noipp", "centernet": ".opencv4" if old_opencv else ""}.get(name, "")
    assert (
        cli("convert", shared / "data/coco/val2017", f"bins --preset {name} --limit 12", SECOND_PRESETS[name]).code == 0
    )
    lines = (shared / f"golden/preset-{name}{variant}.sha256").read_text().splitlines()
    assert digests("bins") == {file: digest for digest, file in map(str.split, lines)}


@pytest.mark.parametrize(("golden", "command"), CASES, ids=[f"{n}-{case[0]}" for n, case in enumerate(CASES)])
def test_the_files_are_the_original_scripts(cli, shared, golden, command):
    assert cli([word.format(data=shared / "data") for word in command.split()]).code == 0
    wanted = {name: digest for digest, name in map(str.split, (shared / f"golden/{golden}.sha256").open())}
    assert {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in wanted} == wanted
    assert {str(path) for path in Path().rglob("*.bin")} <= wanted.keys()


def test_hrnet_is_the_authors_loader(cli, shared):
    if platform.machine() != "x86_64" or cv2.__version__.startswith("4."):
        pytest.skip("no digests were taken with this OpenCV")
    subprocess.run([sys.executable, shared / "scoring/make_pose.py", ".", "1"], check=True)
    annotations = "annotations/person_keypoints_val2017.json"
    assert cli(f"convert {annotations} bins --boxes keypoints --preset hrnet --names {{index:012d}}").code == 0
    lines = (shared / "scoring/pose-seed1.sha256").read_text().splitlines()
    assert digests("bins") == {Path(file).name: digest for digest, file in map(str.split, lines)}
