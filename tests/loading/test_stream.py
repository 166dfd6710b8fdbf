import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import fastbin
from tests.support import images, python, tensors


@pytest.mark.parametrize(("preset", "batch_size"), [("yolo", 3), ("imagenet", 2), ("facenet", 1)])
def test_geometry_is_that_of_the_geometry_file_and_a_batch_still_unpacks_in_three(here, preset, batch_size):
    images("src", 7)
    fastbin.convert("src", "bins", preset, geometry_file="geometry")
    stored = [json.loads(line) for line in Path("geometry").read_text().splitlines()]
    streamed = []
    for batch in fastbin.stream("src", preset, batch_size=batch_size):
        _, names, _ = batch
        streamed += [asdict(each) | {"image": name} for name, each in zip(names, batch.geometry, strict=True)]
    assert streamed == [{key: row[key] for key in row.keys() - {"file", "slot"}} for row in stored]


def test_after_a_fork_an_inherited_stream_raises_and_a_new_one_works(here):
    images("src", 2, (1100, 1000))  # Large enough to need the memory budget.
    result = python(
        """
import os, signal, fastbin
from fastbin._system.memory import memory_budget
inherited = fastbin.stream("src", "imagenet")
next(inherited)
memory_budget().take(memory_budget().total)  # As a worker may have at the moment of the fork.
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
print(len(list(fastbin.stream("src", "imagenet"))))
try:
    next(inherited)
except fastbin.FastbinError as error:
    print(error)
"""
    )
    assert (result.returncode, result.stdout[:2]) == (0, "2\n") and "call fastbin.stream in the child" in result.stdout


def test_a_stream_abandoned_in_a_cycle_ends_quietly_even_on_its_own_thread(here):
    images("src", 200)
    result = python(
        """
import gc, threading, fastbin
from fastbin._loading.loader import Loader
gc.disable()
abandoned, load = threading.Event(), Loader.load
def collecting(self, work):
    if work.indices[0]:
        abandoned.wait()
        gc.collect()
    load(self, work)
Loader.load = collecting
cycle = [fastbin.stream("src", "imagenet", workers=2)]
cycle.append(cycle)
next(cycle[0])
del cycle
abandoned.set()
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join(30)
print(threading.active_count())
"""
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "1\n", "")


@pytest.mark.parametrize("last_batch", ["pad", "short", "drop"])
@pytest.mark.parametrize("part", [{}, {"limit": 10}, {"shard": (1, 2)}, {"shard": (0, 3), "limit": 11}])
def test_limit_shard_and_last_batch_give_the_files_of_convert(here, last_batch, part):
    images("src", 17)
    fastbin.convert("src", "bins", "bit", batch_size=3, last_batch=last_batch, **part)
    output = fastbin.open_output("bins")
    streamed = list(fastbin.stream("src", "bit", batch_size=3, last_batch=last_batch, **part))
    assert [batch.tensors.tobytes() for batch in streamed] == list(tensors("bins").values())
    assert [batch.names for batch in streamed] == [list(output.sources(name)) for name in output]


@pytest.mark.parametrize(("preset", "batch_size"), [("bit", 1), ("bit", 4), ("yolo", 3), ("facenet", 1)])
def test_bad_images_can_be_skipped_and_the_next_ones_fill_their_batches(here, caplog, preset, batch_size):
    paths = images("src/a", 7) + images("src/b", 7)
    bad = [paths[at] for at in (0, 5, 6, 13)]
    for path in bad:
        path.write_bytes(b"no image")
    good = [path for path in paths if path not in bad]
    failures = []
    streamed = list(fastbin.stream("src", preset, batch_size=batch_size, on_error=failures.append, workers=2))
    assert [(Path(each.image), each.reason[:12]) for each in failures] == [(here / p, "not an image") for p in bad]
    assert {len(batch.tensors) for batch in streamed[:-1]} == {batch_size}
    rows = [row for batch in streamed for row in zip(*batch, batch.geometry, strict=True)]
    for path, (tensor, name, label, geometry) in zip(good, rows, strict=True):
        assert np.array_equal(tensor, fastbin.preset(preset)(path)) and Path("src", name) == path
        assert (label, geometry.image_width) == (name[0] == "b", 40 + int(path.stem))
    assert not caplog.text
    assert sum(len(batch.names) for batch in fastbin.stream("src", preset, on_error="skip")) == len(good)
    assert all(str(path) in caplog.text for path in bad)


def test_by_default_a_bad_image_ends_the_stream_when_its_batch_is_due(here):
    images("src", 6)[5].write_bytes(b"")
    stream = fastbin.stream("src", "bit", batch_size=2)
    assert [next(stream).names[0] for _ in range(2)] == ["000.jpg", "002.jpg"]
    with pytest.raises(fastbin.ImageError, match=r"005\.jpg: the file is empty"):
        next(stream)
    with pytest.raises(fastbin.RefusedError, match="raise, skip"):
        fastbin.stream("src", "bit", on_error="ignore")
