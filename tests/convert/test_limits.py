"""Runs that are short of memory, threads, descriptors or inodes."""

import os
import resource
import threading
from pathlib import Path

import pytest
from PIL import Image

from fastbin._convert import space
from fastbin._system.memory import MemoryBudget
from tests.support import ENVIRONMENT, finish, images, mounted, save, start, tensors

CONVERT = "convert in out --preset bit --size 128"


@pytest.mark.slow
def test_strips_that_a_resize_makes_huge_fit_into_a_small_address_space(here):
    images("in", 12, (8000, 4))
    Image.new("1", (50_000_000, 1)).save("in/line.png")
    limit, environment = (3 << 30, 3 << 30), ENVIRONMENT | {"FASTBIN_MEMORY_MB": "500"}
    command = "convert", "in", "out", "--preset", "mlperf", "-j", 32
    run = start(*command, environment=environment, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit))
    code, out, err = finish(run)
    assert code == 1 and "converted 12 of 13" in out and "line.png: 50000000x1 has a side above the limit" in err


def test_verify_stays_within_the_budget(cli, crowding, monkeypatch):
    from fastbin._verify import folder

    for number in range(6):
        save(f"in/{number}.bmp", 1000, 1000)
    cli(CONVERT)
    most, budget = crowding(folder, "reference"), MemoryBudget(40_000_000)
    monkeypatch.setattr(folder, "memory_budget", lambda: budget)
    assert cli("verify out -j 32").code == 0 and max(most) == 2
    Path(next(Path("out/.fastbin/journal").iterdir())).unlink()  # Then no record tells the sizes.
    assert cli("verify out -j 32").code == 0 and max(most) == 2


def test_verify_does_not_blame_a_tensor_for_a_lack_of_memory(cli, monkeypatch):
    import torch

    images("in", 1)
    cli(CONVERT)
    for greedy in (bytearray, torch.empty):
        monkeypatch.setattr("fastbin._verify.folder.reference", lambda *_, greedy=greedy: greedy(1 << 55))
        result = cli("verify out")
        assert (result.code, result.out) == (1, "") and "out of memory" in result.err


@pytest.mark.parametrize("writer", ["direct", "write"])
@pytest.mark.parametrize("most", [0, 1, 3])
def test_a_run_goes_on_with_the_threads_that_can_start(cli, monkeypatch, most, writer):
    paths, begin, before = images("in", 40), threading.Thread.start, set(threading.enumerate())

    def begin_if_allowed(thread):
        if len(set(threading.enumerate()) - before) >= most:
            raise RuntimeError("can't start new thread")
        begin(thread)

    monkeypatch.setattr(threading.Thread, "start", begin_if_allowed)
    assert cli(CONVERT, "-j 16 --writer", writer).code == 0 == cli("verify out -j 16").code
    assert len(tensors("out")) == len(paths)


def test_too_few_descriptors_are_named_at_every_stage(cli):
    images("in", 20)
    cli(CONVERT.replace("out", "whole"), "--sync")
    before, failures = resource.getrlimit(resource.RLIMIT_NOFILE), 0
    for spare in range(60):
        lowest = os.dup(0)
        os.close(lowest)
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + spare, before[1]))
        try:
            result = cli(CONVERT, "-j 4 --sync --info-file info")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
        if not result.code:
            break
        failures += 1
        assert "Too many open files" in result.err and "ulimit -n" in result.err, spare
    assert failures > 3 and tensors("out") == tensors("whole")


def test_a_lack_of_inodes_is_not_called_a_lack_of_space(cli, monkeypatch):
    images("in", 40)
    command = CONVERT.replace("out", "disk/out")
    with mounted("tmpfs", 50, ",nr_inodes=30"):
        result = cli(command)
        assert result.code == 2 and "inodes left" in result.err and "larger batch size" in result.err
        with monkeypatch.context() as patch:  # As if they had run out after the check.
            patch.setattr(space, "free_inodes", lambda _: 1000)
            result = cli(command)
        assert result.code == 1 and "no inodes left" in result.err
        assert cli(command, "--batch-size 10 --overwrite").code == 0
