import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import fastbin
from fastbin._convert import conversion as run
from fastbin._store import journal
from fastbin._system import machine
from tests.support import identities, images, save, tensors

CONVERT = "convert in out --preset bit --size 16 --info-file info"
BATCHED = f"{CONVERT} --batch-size 3"


@pytest.fixture
def paths(here):
    return images("in", 8)


def rewritten(cli, command, code=0):
    before = identities("out")
    assert cli(command).code == code
    return sorted(name for name, _ in identities("out").items() - before.items())


def assert_as_if_fresh(cli, command):
    cli(command.replace("out", "fresh").replace("file info", "file fresh.info"))
    assert tensors("out") == tensors("fresh")
    assert Path("info").read_text() == Path("fresh.info").read_text().replace("fresh", "out")


def test_only_missing_cut_overwritten_and_changed_files_are_made_again(cli, paths):
    cli(CONVERT)
    assert rewritten(cli, CONVERT) == []
    Path("out/001.bin").unlink()
    os.truncate("out/002.bin", 10)
    Path("out/003.bin").write_bytes(bytes(3 * 16 * 16 * 4))
    save(paths[4], seed=99)
    assert rewritten(cli, CONVERT) == ["001.bin", "002.bin", "003.bin", "004.bin"]
    assert_as_if_fresh(cli, CONVERT)


def test_sources_swapped_with_equal_size_and_time_are_noticed(cli):
    for seed, name in enumerate("ab"):
        os.utime(save(f"in/{name}.bmp", seed=seed), (1, 1))
    cli(CONVERT)
    for old, new in ("ac", "ba", "cb"):
        os.rename(f"in/{old}.bmp", f"in/{new}.bmp")
    assert rewritten(cli, CONVERT) == ["a.bin", "b.bin"]


def test_own_tensors_go_with_their_image_and_foreign_ones_stay(cli, paths):
    Path("out").mkdir()
    for name in ("000.bin", "theirs.bin"):
        Path("out", name).write_bytes(b"old")
    assert "000.bin was not written by fastbin" in cli(CONVERT).err and tensors("out")["000.bin"] == b"old"
    cli(CONVERT, "--overwrite")
    paths[1].unlink()
    paths[2].write_bytes(b"")
    result = cli(CONVERT, "--json")
    report = json.loads(result.out)["outputs"][0]
    assert (result.code, report["removed"], report["foreign"]) == (1, 2, ["theirs.bin"]) and "theirs.bin" in result.err
    assert tensors("out")["theirs.bin"] == b"old"
    Path("out/theirs.bin").unlink()
    assert_as_if_fresh(cli, CONVERT)


def test_batches_follow_added_and_removed_images(cli, paths):
    cli(BATCHED)
    save("in/004a.jpg", seed=50)
    assert rewritten(cli, BATCHED) == ["1.bin", "2.bin"]
    for path in paths[4:]:
        path.unlink()
    assert rewritten(cli, BATCHED) == ["1.bin"]
    assert_as_if_fresh(cli, BATCHED)


@pytest.mark.parametrize(("flags", "again"), [("--batch-size 2", ["1.bin"]), ("--names index", [])])
def test_a_changed_label_rewrites_a_batch_but_not_a_lone_image(cli, paths, flags, again):
    command = f"convert list out --preset bit --size 16 {flags}"
    Path("list").write_text("in/000.jpg 0\nin/001.jpg 1\nin/002.jpg 2\n")
    cli(command)
    Path("list").write_text("in/000.jpg 0\nin/001.jpg 1\nin/002.jpg 9\n")
    assert rewritten(cli, command) == again
    output = fastbin.open_output("out")
    assert [label for name in output for label in output.labels(name)] == [0, 1, 9]


def test_a_limits_padded_batch_is_completed_later_and_never_cut_again(cli, paths):
    assert rewritten(cli, f"{BATCHED} --limit 4") == ["0.bin", "1.bin"]
    assert rewritten(cli, f"{BATCHED} --limit 4") == []
    assert rewritten(cli, BATCHED) == ["1.bin", "2.bin"]
    assert rewritten(cli, f"{BATCHED} --limit 4") == []
    assert rewritten(cli, f"{BATCHED} --limit 4 --overwrite") == ["0.bin"]
    assert_as_if_fresh(cli, BATCHED)


@pytest.mark.parametrize("part", ["--limit 2", "--shard 0/2", "--limit 2 --overwrite"])
def test_a_part_of_a_job_deletes_only_what_is_stale(cli, paths, part):
    cli(CONVERT)
    paths[-1].unlink()
    result = cli(CONVERT, part)
    assert list(tensors("out")) == [f"00{n}.bin" for n in range(7)] and "1 old tensor(s) removed" in result.out
    assert len(Path("info").read_text().splitlines()) == 7


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (f"{CONVERT} --dtype float16", "dtype was float32 and is now float16"),
        (
            f"{CONVERT} --size 8",
            "job: recipe step 1's width was 16 and is now 8; recipe step 1's height was 16 and",
        ),
        (BATCHED, "batch_size was not set and is now 3"),
        (CONVERT.replace(" in ", " other "), "the source was"),
    ],
)
def test_a_different_job_needs_overwrite(cli, paths, other, difference):
    images("other", 2)
    cli(CONVERT)
    before = tensors("out")
    result = cli(other)
    assert result.code == 2 and difference in result.err and tensors("out") == before
    Path("out/theirs.bin").write_bytes(b"old")
    assert cli(other, "--overwrite").code == 0
    Path("out/theirs.bin").unlink()
    assert_as_if_fresh(cli, other)


def test_a_library_that_changes_the_bytes_makes_a_different_job(cli, paths, monkeypatch):
    for preset in ("mmdet", "yolo"):
        cli(f"convert in {preset} --preset {preset} --size 32")
    monkeypatch.setattr("cv2.__version__", "3.0.0")
    assert "is now 3.0.0" in cli("convert in mmdet --preset mmdet --size 32").err
    assert "8 already there" in cli("convert in yolo --preset yolo --size 32").out


def test_on_arm_opencvs_linear_resize_depends_on_its_version(cli, paths, monkeypatch):
    monkeypatch.setattr("fastbin._steps.resize.platform", SimpleNamespace(machine=lambda: "aarch64"))
    assert cli("convert in out --preset yolo --size 32").code == 0
    monkeypatch.setattr("cv2.__version__", "3.0.0")
    result = cli("convert in out --preset yolo --size 32")
    assert result.code == 2 and "opencv was" in result.err


def test_a_function_depends_on_every_recorded_library(cli, paths, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("as_it_is.py").write_text("import numpy\ndef pixels(image):\n    return numpy.asarray(image.resize((4, 4)))\n")
    assert cli("convert in out --function as_it_is:pixels").code == 0
    monkeypatch.setattr("numpy.__version__", "1.0.0")
    assert "and is now 1.0.0" in cli("convert in out --function as_it_is:pixels").err


def test_a_source_that_is_gone_removes_nothing(cli, paths):
    cli(CONVERT)
    shutil.rmtree("in")
    Path("in").mkdir()
    assert cli(CONVERT).code == 2 and len(tensors("out")) == 8


@pytest.mark.parametrize(("flags", "trusted"), [("--no-sync", False), ("", True), ("--no-sync --shard 0/1", True)])
def test_only_flushed_files_are_trusted_unread(cli, paths, reread, flags, trusted):
    cli(CONVERT, flags)
    assert reread == []
    assert (rewritten(cli, CONVERT), len(reread)) == ([], 0 if trusted else 8)


def test_a_flush_vouches_for_no_earlier_run(cli, paths, reread):
    cli(CONVERT, "--no-sync")
    paths[1].write_bytes(paths[0].read_bytes())
    cli(CONVERT, "--shard 1/2")
    reread.clear()
    assert rewritten(cli, CONVERT) == [] and sorted(reread) == [f"00{number}.bin" for number in (0, 2, 4, 6)]


def test_a_long_run_flushes_as_it_goes(cli, paths, reread, monkeypatch):
    monkeypatch.setattr(run, "_CHECKPOINT_SECONDS", -1)
    note_flush, start_flush = journal.Journal.note_flush, journal.Journal.start_flush
    monkeypatch.setattr(journal.Journal, "start_flush", lambda self: (start_flush(self), note_flush(self, wait=True)))
    cli(CONVERT, "--no-sync")
    monkeypatch.setattr(machine, "this_boot", lambda: "next boot")
    assert rewritten(cli, CONVERT) == [] == reread


def test_journals_are_compacted_without_losing_what_they_vouch_for(cli, paths, reread, monkeypatch):
    for _ in range(3):
        cli(CONVERT, "--overwrite --sync")
    assert len(os.listdir("out/.fastbin/journal")) == 1
    monkeypatch.setattr(machine, "this_boot", lambda: "next boot")
    assert rewritten(cli, CONVERT) == [] == reread


def test_a_tensor_removed_during_the_run_is_no_success(paths):
    def remove(*_):
        Path("out/000.bin").unlink(missing_ok=True)

    report = fastbin.convert("in", "out", "bit", progress=remove)
    assert not report.ok and "changed during the run" in report.failures[0].reason


def test_a_copied_folder_is_still_its_jobs(cli, paths):
    cli(CONVERT.replace("out", "first"))
    shutil.copytree("first", "out", copy_function=shutil.copy)
    result = cli(CONVERT, "--dtype float16 --limit 2")
    assert result.code == 2 and "a different job" in result.err


def test_a_limit_removes_the_stale_batches_beyond_it(cli, paths):
    cli(BATCHED)
    paths[0].unlink()
    assert cli(BATCHED, "--limit 3").code == 0 and list(tensors("out")) == ["0.bin"]


def test_a_manifest_that_a_power_cut_left_empty_means_starting_over(cli, paths):
    cli(CONVERT)
    Path("out/.fastbin/manifest.json").write_bytes(bytes(700))
    result = cli(BATCHED)
    assert result.code == 2 and "lost its manifest, and holds 8 tensor(s) of a different job" in result.err
    assert len(rewritten(cli, CONVERT)) == 8
    Path("out/.fastbin/manifest.json").unlink()
    assert cli(BATCHED, "--overwrite").code == 0
    assert_as_if_fresh(cli, BATCHED)
