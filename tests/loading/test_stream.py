import json
from dataclasses import asdict
from pathlib import Path

import pytest

import fastbin
from tests.support import images, python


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
    if work.first:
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
