"""`first_release/` is what the first release wrote, with the source's path replaced. Never edit it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import fastbin
from tests.support import identities, python, tensors

STORED = Path(__file__).with_name("first_release")
CONVERT = "convert in out --preset bit --size 2 --no-normalize --dtype uint8 --batch-size 2 --pillow-order 13.0"
MANIFEST = Path("out/.fastbin/manifest.json")


@pytest.fixture
def folder(here):
    shutil.copytree(STORED / "out", "out")
    os.makedirs("in/cat")
    for number, colour in enumerate(["red", "blue", "lime"]):
        Image.new("RGB", (4, 2), colour).save(f"in/cat/{number}.bmp")


@pytest.fixture
def in_place(folder):
    """As on the machine that wrote it: the source is where the manifest says, and all times are the recorded ones."""
    MANIFEST.write_text(MANIFEST.read_text().replace("/data/in", os.path.abspath("in")))
    (journal,) = Path("out/.fastbin/journal").iterdir()
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    for line in lines[:2]:
        os.utime(f"out/{line['names'][0]}", ns=(0, line["mtimes"][0]))
        states = [os.stat(f"in/{name}") for name in line["sources"]]
        line["stamps"] = [n for state in states for n in (state.st_size, state.st_mtime_ns, state.st_ctime_ns)]
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_its_folder_opens_and_verifies_anywhere(cli, folder):
    output = fastbin.open_output("out")
    assert [output[name][:, :, 0, 0].tolist() for name in output] == [
        [[255, 0, 0], [0, 0, 255]],
        [[0, 255, 0], [0] * 3],
    ]
    assert (output.sources("1.bin"), output.labels("0.bin")) == (["cat/2.bmp"], [0, 0])
    assert cli("verify out --images in") == (0, "2 file(s) equal to the reference\n", "")


def test_its_folder_resumes(cli, in_place):
    Path("out/1.bin").unlink()
    before = identities("out")
    assert "converted 1 of 3" in cli(CONVERT).out and before.items() < identities("out").items()
    assert tensors("out") == tensors(STORED / "out")


def test_a_copy_of_its_folder_resumes_with_only_a_spoiled_file_made_again(cli, folder):
    before = identities("out")
    assert "3 already there" in cli(CONVERT).out and identities("out") == before
    Path("out/1.bin").write_bytes(bytes(24))
    assert "converted 1 of 3" in cli(CONVERT).out and tensors("out") == tensors(STORED / "out")


def test_its_tensors_are_removed_from_a_copy_for_another_job(cli, folder):
    assert cli("convert in out --preset bit --overwrite --names path").code == 0
    assert list(tensors("out")) == ["cat_0.bin", "cat_1.bin", "cat_2.bin"]


def test_its_recipe_loads():
    assert fastbin.load_recipe(STORED / "yolo.toml") == fastbin.preset("yolo")


@pytest.mark.parametrize(
    ("place", "key", "value"),
    [
        ("", "format", 99),
        ("", "compression", "zstd"),
        ("recipe", "version", 99),
        ("recipe", "gamma", 2.2),
        ("recipe", "dtype", "bfloat16"),
        ("recipe steps 0", "op", "blur"),
        ("recipe steps 0", "antialias", False),
        ("recipe steps 0", "resampler", "vips-cubic"),
        ("recipe steps 0", "mode", "golden"),
        ("source", "kind", "video"),
        ("source", "stride", 2),
        ("source", "options", {"stride": 2}),
        ("packing", "alignment", 64),
        ("packing", "format", "safetensors"),
        ("packing", "names", "hash"),
        ("packing", "names", "{frame}"),
    ],
)
def test_unknown_content_is_refused_as_newer_and_never_overwritten(cli, folder, place, key, value):
    part = table = json.loads(MANIFEST.read_text())
    for word in place.split():
        part = part[int(word) if word.isdecimal() else word]
    part[key] = value
    MANIFEST.write_text(json.dumps(table))
    for command in (CONVERT, f"{CONVERT} --overwrite", "verify out", "show out/0.bin"):
        result = cli(command)
        assert result.code == 2 and "from a newer fastbin" in result.err and "--overwrite" not in result.err
    assert tensors("out") == tensors(STORED / "out")


def test_unknown_notes_and_columns_are_ignored(cli, in_place):
    MANIFEST.write_text(json.dumps(json.loads(MANIFEST.read_text()) | {"notes": {"colour": "blue"}}))
    (journal,) = Path("out/.fastbin/journal").iterdir()
    journal.write_text(journal.read_text().replace('"names"', '"owners": ["x"], "names"'))
    assert "3 already there" in cli(CONVERT).out


_WITHOUT_LINUX = """
import mmap, os, signal, sys, time
import numpy, PIL.Image
sys.modules.update(fcntl=None, resource=None, llvmlite=None)
for module, names in {
    os: "O_PATH O_DIRECT O_DIRECTORY O_NONBLOCK O_CLOEXEC posix_fadvise statvfs sysconf sched_getaffinity",
    signal: "SIGHUP SIGALRM SIGCHLD pthread_sigmask",
    mmap: "MAP_PRIVATE MADV_HUGEPAGE",
    time: "CLOCK_BOOTTIME",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.platform = "darwin"
import fastbin
from fastbin._cli import main
print(fastbin.open_output("out")["1.bin"].shape)
print(main(["show", "out/0.bin", "-o", "0.png"]), main(sys.argv[1:]))
"""


def test_a_folder_opens_and_shows_without_linux_where_converting_is_refused(folder):
    result = python(_WITHOUT_LINUX, *CONVERT.split())
    assert result.stdout == "(2, 3, 2, 2)\nout/0.bin: 2x3x2x2 uint8, values from 0 to 255\n0 2\n", result.stderr
    assert "converting needs Linux" in result.stderr and Image.open("0.png").getpixel((0, 0)) == (255, 0, 0)
