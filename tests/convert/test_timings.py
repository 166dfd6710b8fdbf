"""What a run says has limited it."""

import time
from types import SimpleNamespace

import pytest

from fastbin import _sinks
from fastbin._convert import timings
from fastbin._sources.files import FileReader
from tests.support import images


@pytest.mark.parametrize(
    ("user", "system", "spent", "stage"),
    [
        (9, 1, {"decoding": 8}, "decoding"),
        (2, 8, {"decoding": 1}, "writing"),
        (2, 8, {"decoding": 9}, "decoding"),  # The page faults of huge images.
        (2, 1, {"decoding": 2, "writing": 7}, "writing"),
        (2, 1, {"decoding": 2, "reading": 6, "writing": 1}, "reading"),
        (2, 1, {"decoding": 2}, "decoding"),  # Other programs had the core.
    ],
)
def test_ten_seconds_of_one_core(monkeypatch, user, system, spent, stage):
    cpu = [SimpleNamespace(user=0, system=0), SimpleNamespace(user=user, system=system)]
    monkeypatch.setattr(timings, "os", SimpleNamespace(times=iter(cpu).__next__))
    monkeypatch.setattr(timings, "perf_counter", iter([0, 10]).__next__)
    run = timings.StageTimings(1)
    run.add(1, 500, read_bytes=20, **spent)
    assert run.bottleneck() == (stage, 2 if stage == "reading" else 50)


@pytest.mark.parametrize(
    ("owner", "method", "words"),
    [(FileReader, "read", "limited by reading"), (_sinks.WRITERS["write"], "write", "limited by writing")],
)
@pytest.mark.slow
def test_the_summary_names_a_slow_disk(cli, here, monkeypatch, owner, method, words):
    images("in", 1)
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: time.sleep(1.5) or original(*args))
    summary = cli("convert in out --preset bit --writer write").out
    assert words in summary and "MB/s" in summary
