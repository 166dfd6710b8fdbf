import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
from pathlib import Path

import pytest

import fastbin
from tests.support import ENVIRONMENT, FASTBIN, images, leftovers, python, save, tensors

SMALL = "--input_size 64"
INFO = Path("retinamask_coco2017.info")


def test_writes_a_tensor_per_image_and_the_info_file(cli):
    paths = [save("in/b.v2.JPG"), save("in/a.Png", 20, 50), save("in/no-suffix")]
    result = cli("coco --image-src-path in", SMALL)
    assert (result.code, result.out.count("\n")) == (0, 1)
    recipe = fastbin.preset("retinamask", size=64)
    assert tensors("bins") == {f"{path.stem}.bin": recipe(path).tobytes() for path in paths}
    assert INFO.read_text() == "0 ./bins/a.bin 64 64\n1 ./bins/b.v2.bin 64 64\n2 ./bins/no-suffix.bin 64 64\n"


def test_takes_folders_by_position_and_names_the_output_as_typed(cli):
    images("in", 3)
    assert cli("coco in out/x --bin_info_name meta/i.txt --limit 2", SMALL).code == 0
    assert Path("meta/i.txt").read_text() == "0 out/x/000.bin 64 64\n1 out/x/001.bin 64 64\n"


def test_the_output_may_follow_a_source_flag(cli):
    images("in", 1)
    assert cli("coco --image_src_path in out", SMALL).code == 0 and list(tensors("out")) == ["000.bin"]


def test_says_which_default_folder_it_took_or_where_it_looked(cli):
    result = cli("coco", SMALL)
    assert result.code == 2 and "./val2017, ./coco/val2017, /opt/npu/coco/val2017/" in result.err
    images("coco/val2017", 1)
    result = cli("coco", SMALL)
    assert result.code == 0 and "./coco/val2017" in result.err


def test_names_each_bad_image_and_converts_the_rest(cli):
    good = images("in", 3)
    Path("in/empty.jpg").touch()
    Path("in/cut.jpg").write_bytes(good[0].read_bytes()[:-100])
    Path("in/text.jpg").write_text("not found " * 9)
    Path("in/link.jpg").symlink_to("nowhere")
    Path("in/loop.jpg").symlink_to("loop.jpg")
    os.mkfifo("in/pipe.jpg")
    save("in/strip.png", 1, 100)
    for junk in ("Thumbs.db", ".DS_Store", "._000.jpg", "a.json", "b.TXT"):
        Path("in", junk).write_text("junk")
    result = cli("coco in --json", SMALL)
    report = json.loads(result.out)
    assert (result.code, report["ok"], report["converted"], report["passed_over"]) == (1, False, 3, 5)
    causes = {"cut": "truncated", "empty": "empty", "link": "missing", "loop": "symbolic links"}
    causes |= {"pipe": "not a regular file", "strip": "cannot be 0", "text": "not an image"}
    for failure, (name, cause) in zip(report["failures"], causes.items(), strict=True):
        assert Path(failure["image"]).stem == name and cause in failure["reason"]
        assert f"{failure['image']}: {failure['reason']}" in result.err
    assert list(tensors("bins")) == ["000.bin", "001.bin", "002.bin"]
    assert len(INFO.read_text().splitlines()) == 3 and not leftovers("bins")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere: No such file"),
        ("empty", "holds no images"),
        ("parent", "such as parent/in"),
        ("twins", "would both be written as a.bin"),
        ("parent/in --image_src_path twins", "both by position and by flag"),
        ("parent/in twins/a.jpg", "a.jpg is not a folder"),
        ("parent/in --bin_info_name parent/in/000.jpg", "an input"),
        ("parent/in --input_size 30000", "limit of 4 GiB"),
        ("parent/in --dtype uint8", "--no-normalize"),
        ("parent/in --shard 2/2", "I from 0"),
    ],
)
def test_refuses_before_any_work(cli, arguments, message):
    Path("empty").mkdir()
    images("parent/in", 1), save("twins/a.jpg"), save("twins/a.png")
    result = cli("coco", arguments)
    assert result.code == 2 and message in result.err
    assert sorted(os.listdir()) == ["empty", "parent", "twins"]


@pytest.mark.parametrize("writer", ["direct", "mmap", "write"])
def test_rows_of_padding_stay_holes(cli, writer):
    save("in/wide.jpg", 600, 150)
    assert cli("coco in --writer", writer).code == 0
    status = Path("bins/wide.bin").stat()
    assert status.st_size == 3 * 1344 * 1344 * 4
    assert status.st_blocks * 512 < 0.26 * status.st_size


def test_nothing_is_group_writable(cli):
    images("in", 1)
    umask = os.umask(0)
    try:
        cli("coco in", SMALL)
    finally:
        os.umask(umask)
    assert [path for path in (Path("bins"), *Path("bins").rglob("*")) if path.stat().st_mode & 0o022] == []


def test_quiet_prints_nothing(cli):
    images("val2017", 1)
    assert cli("coco --quiet", SMALL) == (0, "", "")


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_rate_and_time_left(here):
    images("in", 40)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    subprocess.run([*FASTBIN, "coco", "in", "-j1"], env=ENVIRONMENT, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "/40 [" in shown and "<" in shown and "images/s" in shown


def test_a_log_gets_plain_lines(cli, monkeypatch):
    monkeypatch.setattr("fastbin._cli.messages._LOG_LINE_SECONDS", 0)
    images("in", 3)
    err = cli("coco in", SMALL).err
    assert "3 of 3 images" in err and "0:00 left" in err and "\r" not in err


def test_demo_reports_speed_and_leaves_nothing(cli, here, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(here))
    result = cli("demo --count 2")
    assert result.code == 0 and "converted 2 of 2" in result.out and "images/s" in result.out
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", "numpy cv2 numba llvmlite PIL"), ("coco in --input_size 64", "torch fastbin.export numba")],
)
def test_imports_only_what_it_needs(here, command, unwanted):
    images("in", 1)
    code = (
        "import atexit, sys, fastbin._cli; atexit.register(lambda: print(*sys.modules)); sys.exit(fastbin._cli.main())"
    )
    result = python(code, *command.split())
    loaded = set(result.stdout.splitlines()[-1].split())
    assert result.returncode == 0 and "fastbin._cli" in loaded and not loaded & set(unwanted.split())
