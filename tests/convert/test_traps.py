"""What is allowed but seldom meant gets a warning with the fix, and side files cannot mislead."""

import os
import shutil
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from fastbin._convert import space
from tests.support import images, save

CONVERT = "convert in out --preset bit --size 8"


@pytest.fixture
def paths(here):
    save("in/dog/d.jpg")
    return images("in/cat", 3)


@pytest.mark.parametrize("source", ["in", "link"])
@pytest.mark.parametrize("flag", ["--label-file", "--info-file"])
def test_a_side_file_may_not_add_a_class_to_the_source(cli, paths, source, flag):
    os.symlink("in", "link")
    command = CONVERT.replace(" in ", f" {source} ")
    result = cli(command, flag, "in/annotations/deep/l.txt")
    assert result.code == 2 and "count as a class" in result.err and sorted(os.listdir("in")) == ["cat", "dog"]
    assert cli(command, flag, "in/l.txt").code == 0


def test_a_side_file_in_a_flat_source_changes_nothing_for_the_next_run(cli):
    images("in", 3)
    assert cli(CONVERT, "--info-file in/notes/info").code == 0
    assert "3 already there" in cli(CONVERT).out and cli("verify out").code == 0


@pytest.mark.parametrize("flag", ["--info-file", "--label-file", "--list-file", "--geometry-file"])
def test_verify_checks_the_side_files(cli, paths, flag):
    cli(CONVERT, flag, "side")
    lines = Path("side").read_text().splitlines()
    Path("side").write_text("\r\n".join(lines))
    assert cli("verify out").code == 0
    Path("side").write_text("\n".join(lines[:2] + lines[3:]))
    result = cli("verify out")
    assert result.code == 1 and "side: line 3 is not what these tensors need" in result.out
    Path("side").unlink()
    assert "missing: 1" in cli("verify out").out
    assert cli(CONVERT, flag, "side").code == cli("verify out").code == 0


def test_a_side_file_that_a_run_leaves_stale_is_named(cli, paths):
    cli(CONVERT, "--label-file labels")
    assert cli(CONVERT).err == ""
    shutil.copytree("out", "copy")
    paths[0].unlink()
    assert "labels is left from an earlier run: line 1" in cli(CONVERT).err and cli("verify out").code == 1
    # The copy never had a label file of its own.
    assert cli(CONVERT.replace("out", "copy")).err == "" and cli("verify copy").code == 0


@pytest.mark.parametrize("name", ["a\rb.jpg", "a\nb.jpg"])
def test_a_line_break_in_a_name_cannot_go_into_a_side_file(cli, name):
    save(f"in/{name}")
    result = cli(CONVERT, "--list-file list")
    assert result.code == 2 and "contains a line break" in result.err and "\r" not in result.err


@pytest.mark.parametrize("label", ["a\nb", "a\rb", "a\u2028b"])
def test_a_line_break_in_a_label_cannot_go_into_a_label_file(cli, label):
    parquet.write_table(pyarrow.table({"image": [save("a.jpg").read_bytes()], "label": [label]}), "in")
    result = cli(CONVERT, "--label-file labels")
    assert result.code == 2 and "contains a line break" in result.err and not Path("labels").exists()


@pytest.mark.parametrize(
    ("files", "classes", "wanted"),
    [(["1/a.jpg", "10/b.jpg"], range(11), "1 10"), (["cat/a.jpg", "docs/x.txt", "dog/b.jpg"], ["cat", "dog"], "0 1")],
)
def test_labels_in_doubt_go_into_no_label_file(cli, files, classes, wanted):
    for name in files:
        save(f"in/{name}")
    result = cli(CONVERT, "--label-file labels")
    assert result.code == 2 and "--classes" in result.err and not Path("labels").exists()
    Path("classes").write_text("\n".join(map(str, classes)))
    assert cli(CONVERT, "--label-file labels --labels-only --classes classes").code == 0
    assert Path("labels").read_text().split() == wanted.split()


def test_an_info_file_without_its_mark_is_known_by_its_lines(cli, paths):
    assert cli(CONVERT, "--limit 2 --info-file first").code == 0
    Path("info").write_text(Path("first").read_text())
    assert cli(CONVERT, "--info-file info").code == 0 and len(Path("info").read_text().splitlines()) == 4


def test_a_mean_in_levels_under_the_unit_form(cli, paths):
    step = 'version = 1\n[[steps]]\nop = "normalize"\nmean = [123.7, 116.3, 103.5]\nstd = 58\n'
    for form, warned in (("unit", True), ("plain", False)):
        Path("r.toml").write_text(f'{step}form = "{form}"')
        result = cli(f"convert in {form} --recipe r.toml")
        assert result.code == 0 and ('write form = "plain"' in result.err) == warned


@pytest.mark.parametrize(("dtype", "warned"), [("int8", True), ("uint8", False)])
def test_bytes_as_int8(cli, paths, dtype, warned):
    result = cli(CONVERT, "--no-normalize --dtype", dtype)
    assert result.code == 0 and ("255 reads as -1; use --dtype uint8" in result.err) == warned


@pytest.mark.parametrize(
    ("free", "code", "message"),
    [
        (4000, 0, ""),
        (3200, 0, "needs about 3.07 kB, and 3.2 kB is free"),
        (2900, 0, "needs about 3.07 kB, and 2.9 kB is free"),
        (2000, 2, "need about 3.07 kB, but only 2 kB is free"),
    ],
)
def test_a_dry_run_prints_both_sizes_when_space_is_short(cli, paths, monkeypatch, free, code, message):
    monkeypatch.setattr(space, "free_bytes", lambda _: free)
    monkeypatch.setattr(space, "file_system", lambda _: "ext4")
    result = cli(CONVERT, "--dry-run")
    assert result.code == code and message in result.err and bool(result.err) == bool(message)


@pytest.mark.parametrize(("parent", "message"), [("my data", "ais_bench refuses"), ("x.bins", "msame will mistake")])
def test_the_readers_warnings_look_at_the_absolute_path(cli, monkeypatch, parent, message):
    images(f"{parent}/in", 1)
    monkeypatch.chdir(parent)
    assert message in cli(CONVERT).err


def test_the_readers_warnings_look_at_the_real_modes(cli, paths):
    before = os.umask(0)
    try:
        assert cli(CONVERT).err == ""
    finally:
        os.umask(before)
    for path in ("out", "out/.fastbin", "out/002.bin"):
        os.chmod(path, 0o775)
        assert f"{path}, as others may write to it; use chmod -R go-w" in cli(CONVERT).err
        os.chmod(path, 0o755)
