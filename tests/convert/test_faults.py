import functools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import fastbin
from fastbin._convert import space
from fastbin._kernels.files import Files
from fastbin._loading import loader
from fastbin._sources import files
from fastbin._system.memory import MemoryBudget
from tests.support import digests, finish, images, leftovers, mounted, python, save, start, tensors, wait_until

pytestmark = pytest.mark.slow

WRITERS = ["direct", "mmap", "write"]
JOB = ["convert", "in", "out", "--preset", "retinamask", "--size", "256", "--batch-size", "3", "--info-file", "info"]


@pytest.fixture
def wanted(cli):
    """What an undisturbed run gives."""
    images("in", 400)
    assert cli(JOB).code == 0
    result = digests("out"), Path("info").read_text()
    shutil.rmtree("out")
    Path("info").unlink()
    return result


def outcome():
    return digests("out"), Path("info").read_text()


def working(run):
    wait_until(lambda: run.poll() is not None or any(Path("out/.fastbin").glob("run_*/00")))
    return run


def test_runs_killed_at_random_moments_leave_only_right_files_and_resume(wanted):
    chance, killed, partly_done = random.Random(0), 0, 0
    while killed < 20:
        # Every other run is killed soon after it starts to work, the others soon after their first tensor.
        signs = functools.partial(Path("out").glob, "*.bin" if killed % 2 else ".fastbin/run_*")
        stale = set(signs())
        run = start(*JOB, "--workers", chance.choice([1, 2, 8]), "--writer", chance.choice(WRITERS))
        wait_until(lambda run=run, stale=stale, signs=signs: run.poll() is not None or set(signs()) - stale)
        time.sleep(chance.uniform(0, 0.06))
        run.kill()
        code = finish(run)[0]
        assert code in (0, -signal.SIGKILL) and digests("out").items() <= wanted[0].items()
        killed += code != 0
        partly_done += 0 < len(digests("out")) < len(wanted[0])
        if code == 0:
            assert outcome() == wanted and not leftovers("out")
            shutil.rmtree("out")
    assert partly_done and finish(start(*JOB))[0] == 0
    assert outcome() == wanted and not leftovers("out")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_cleanly_and_says_how_to_go_on(here, number):
    images("in", 300)
    run = working(start("coco", "in", "out", "--workers", 32))
    run.send_signal(number)
    code, _, err = finish(run)
    assert code == 130 and "run the same command again" in err and "Traceback" not in err
    assert not leftovers("out") and len(list(Path("out").glob("*.bin"))) < 300


def test_runs_of_one_job_may_overlap(wanted):
    runs = [start(*JOB) for _ in range(3)]
    assert [finish(run)[0] for run in runs] == [0, 0, 0] and outcome() == wanted


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--dtype float16 --overwrite", "a different job is writing"), ("--limit 4", "different --limit")],
)
def test_a_run_that_would_write_other_bytes_cannot_join(cli, wanted, flags, message):
    run = working(start(*JOB))
    run.send_signal(signal.SIGSTOP)
    result = cli(JOB, flags)
    run.send_signal(signal.SIGCONT)
    assert result.code == 2 and message in result.err
    assert finish(run)[0] == 0 and outcome() == wanted


def test_shards_together_equal_a_single_run(cli, wanted):
    assert cli(JOB, "--shard 1/3").code == 0
    problems = json.loads(cli("verify out --json --sample 1").out)["problems"]
    assert {problem["file"] for problem in problems} == {f"out/{n}.bin" for n in range(134) if n % 3 != 1}
    runs = [start(*JOB, "--shard", f"{index}/3") for index in (0, 2)]
    assert [finish(run)[0] for run in runs] == [0, 0] and outcome() == wanted


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", ["tmpfs", "ext4", "ext2"])
def test_a_disk_that_fills_gives_a_clear_error_and_a_later_run_finishes(cli, kind, writer):
    images("in", 12)
    job = ["coco", "in", "--input_size", "640", "--writer", writer, "--bin_file_path"]
    with mounted(kind, 100):
        Path("disk/ballast").write_bytes(b"x" * 65_000_000)
        # As if the disk had filled after the estimate.
        blind = "import sys, fastbin._cli, fastbin._convert.space as s; s._MARGIN = 0; sys.exit(fastbin._cli.main())"
        result = python(blind, *job, "disk/out")
        assert result.returncode == 1 and "No space left on device; free some space" in result.stderr
        assert "Traceback" not in result.stderr and not leftovers("disk/out")
        cli(job, "whole")
        assert digests("disk/out").items() < digests("whole").items()
        Path("disk/ballast").unlink()
        assert cli(job, "disk/out").code == 0 and digests("disk/out") == digests("whole")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_system_without_preallocation_or_a_size_works(cli, writer):
    images("in", 3)
    with mounted("ramfs", 20):
        assert cli("coco in disk/out --input_size 300 --writer", writer).code == 0
        assert cli("verify disk/out").code == 0


def test_a_read_only_folder_is_refused(cli):
    images("in", 1)
    with mounted("tmpfs", 1):
        subprocess.run(["mount", "-o", "remount,ro", "disk"], check=True)
        result = cli("coco in disk/out")
    assert result.code == 2 and "read-only" in result.err


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_size_limit_is_named(here, writer):
    images("in", 2)
    limit = 1 << 20, 1 << 20
    run = start("coco", "in", "--writer", writer, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    code, _, err = finish(run)
    assert code == 1 and ".bin: File too large" in err and "ulimit -f" in err and tensors("bins") == {}


def test_a_source_that_vanishes_stops_the_run_and_costs_no_tensor(cli, monkeypatch):
    images("in", 6)
    cli("coco in --input_size 64 --limit 3")
    shutil.copytree("in", "spare")
    load = loader.Loader.load
    with monkeypatch.context() as patch:
        patch.setattr(loader.Loader, "load", lambda *args: (shutil.rmtree("in", ignore_errors=True), load(*args))[1])
        result = cli("coco in --input_size 64 -j 1")
    assert result.code == 1 and "has disappeared" in result.err and len(tensors("bins")) == 3
    os.rename("spare", "in")
    assert cli("coco in --input_size 64").code == 0 and cli("verify bins").code == 0


def test_a_dry_run_estimates_the_space_and_writes_nothing(cli):
    images("in", 4, (60, 30))
    result = cli("coco in --dry-run")
    assert "4 of 4 images" in result.out and "3x1344x1344 float32" in result.out and "43.4 MB" in result.out
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(("flags", "offers_bytes"), [("", False), ("--no-normalize", True)])
def test_a_job_that_cannot_fit_is_refused_with_the_dtypes_that_its_recipe_allows(cli, monkeypatch, flags, offers_bytes):
    images("in", 4)
    monkeypatch.setattr(space, "free_bytes", lambda _: 10**6)
    monkeypatch.setattr(space, "file_system", lambda _: "ext4")
    result = cli("coco in", flags)
    assert result.code == 2 and "--dtype float16" in result.err and ("uint8" in result.err) == offers_bytes
    assert os.listdir() == ["in"]


def test_many_workers_on_large_images_stay_within_the_budget(here, crowding, monkeypatch):
    original = save("a.bmp", 1500, 1000)
    Path("in").mkdir()
    for number in range(12):
        os.link(original, f"in/{number}.bmp")
    most = crowding(loader, "decode")
    monkeypatch.setattr(loader, "memory_budget", lambda: MemoryBudget(60_000_000))
    assert fastbin.convert("in", "out", "bit", workers=12).converted == 12
    assert max(most) == 2 and tensors("out")["0.bin"] == fastbin.preset("bit")(original).tobytes()


def test_files_that_come_from_the_disk_are_asked_for_ahead_whatever_they_are(cli, wanted, monkeypatch):
    requests, request = [], Files.request
    monkeypatch.setattr(Files, "request", lambda *arguments: requests.append(request(*arguments)))
    monkeypatch.setattr(files, "bytes_read_from_disk", lambda: 0)
    assert (cli(JOB).code, requests) == (0, [])

    monkeypatch.setattr(files, "bytes_read_from_disk", time.monotonic_ns)
    Path("in/398.jpg").unlink()
    os.mkfifo("in/398.jpg")
    Path("in/399.jpg").unlink()
    Path("in/399.jpg").symlink_to("nowhere")
    result = cli(JOB, "--overwrite")
    assert requests
    assert result.code == 1
    assert "398.jpg: not a regular file" in result.err
    assert "399.jpg: the file is missing" in result.err
    assert digests("out") == {name: digest for name, digest in wanted[0].items() if name not in ("132.bin", "133.bin")}
