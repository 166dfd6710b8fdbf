"""Sizes the measurement to its time and its disk, runs it, and reports."""

import contextlib
import importlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fastbin._base.errors import RefusedError, missing_extra
from fastbin._base.text import show_bytes
from fastbin._bench.contestants import Contestants
from fastbin._bench.timing import Times, interleaved
from fastbin._options.bench import BenchOptions
from fastbin._recipe.recipe import Recipe
from fastbin._sources import Reader, Source, open_source
from fastbin._sources.sample import Region, region_option
from fastbin._system.disks import file_system, free_bytes
from fastbin._system.machine import usable_cpus

_log = logging.getLogger("fastbin")
_USUAL_DISK = 2 * 10**9
_ROUNDS = 3
_TRIAL_PARTS = 10
_MOST_IMAGES = 20_000
_BLOCK = 4096
_PREFETCHED = 2  # Batches that each of a DataLoader's workers keeps in shared memory.


def bench(path: str, recipe: Recipe, options: BenchOptions) -> dict[str, Any]:
    """The table that `--json` prints. The keys of the last number of workers stand at its top too."""
    source = open_source(Source.at(path, options))
    if region_option(source.source.options)[0] is not Region:
        raise RefusedError("the DataLoader here takes whole images", "leave out --boxes")
    rival = _has_rival()
    counts = options.workers or [usable_cpus()]
    done = 0

    def step() -> None:
        nonlocal done
        done += 1
        if options.progress:
            options.progress(done, len(counts) * _ROUNDS)

    with _scratch(source, options) as scratch, _without_notes():
        free = free_bytes(scratch)
        budget = int(min(options.max_disk, 0.9 * free) if options.max_disk else min(_USUAL_DISK, free / 2))
        runs = [
            _race(source, recipe, workers, scratch, budget, options.seconds / len(counts), rival, step)
            for workers in counts
        ]
        place = {"folder": str(scratch.parent), "file_system": file_system(scratch), "max_disk": budget}
    identical = all(run["identical"] for run in runs) if rival else None
    return runs[-1] | {"ok": identical is not False, "identical": identical, **place, "runs": runs}


def _has_rival() -> bool:
    try:
        importlib.import_module("fastbin._bench.rival")
    except ImportError as error:
        _log.warning("no DataLoader is timed: %s", missing_extra("verify", error))
        return False
    return True


@contextlib.contextmanager
def _scratch(source: Reader, options: BenchOptions) -> Iterator[Path]:
    place = Path(options.scratch or ".").resolve()
    if not options.scratch:
        root = Path(source.root).resolve()
        place = root.parent if source.labels and place.is_relative_to(root) else place  # Not among its classes.
        place = place if os.access(place, os.W_OK | os.X_OK) else Path(tempfile.gettempdir())
    if not place.is_dir() or not os.access(place, os.W_OK | os.X_OK):
        raise RefusedError(f"{place} is not a writable folder", "give another with --scratch")
    with tempfile.TemporaryDirectory(prefix=".fastbin-bench-", dir=place, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextlib.contextmanager
def _without_notes() -> Iterator[None]:
    """Warnings about the scratch folder's names would come with every round. Errors stay."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    _log.addFilter(is_error)
    try:
        yield
    finally:
        _log.removeFilter(is_error)


def _programs(contestants: Contestants, rival: bool, workers: int) -> dict[str, Callable[[], float]]:
    programs = {"fastbin": contestants.fastbin_to_disk, "floor": contestants.floor}
    programs["fastbin_in_memory"] = contestants.fastbin_in_memory
    if rival:
        programs["dataloader"] = contestants.dataloader_to_disk
        # A container often has 64 MB there, and a DataLoader dies when that is full.
        shared = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0
        if (_PREFETCHED * workers + 2) * contestants.batch_bytes < shared / 2:
            programs["dataloader_in_memory"] = contestants.dataloader_in_memory
    return programs


def _race(
    source: Reader,
    recipe: Recipe,
    workers: int,
    scratch: Path,
    budget: int,
    seconds: float,
    rival: bool,
    step: Callable[[], None],
) -> dict[str, Any]:
    began = time.monotonic()
    with contextlib.closing(Contestants(source, recipe, min(len(source.names), 8), workers, scratch)) as few:
        each = few.file_bytes() / len(few.images.names) + _BLOCK
    # Two programs' files are there at once.
    if not (most := min(int(0.45 * budget / each), _MOST_IMAGES)):
        raise RefusedError(f"one image's tensors take {show_bytes(each)}", "give a --max-disk of three times that")
    count = min(max(4 * workers, 8), most)
    # The first trial's few images show mostly fixed costs, so a second one takes a small part of the time.
    for rounds in (_TRIAL_PARTS, _ROUNDS):
        with contextlib.closing(Contestants(source, recipe, count, workers, scratch)) as trial:
            programs = _programs(trial, rival, workers)
            trial.fastbin_in_memory()  # Compiles the kernels, if need be.
            per_image = sum(program() for program in programs.values()) / count
        left = max(seconds - (time.monotonic() - began), seconds / 4)
        count = max(min(int(left / (rounds * per_image)), most), count)
        while count > 1 and Contestants(source, recipe, count, workers, scratch).file_bytes() > budget / 2:
            count = int(0.8 * count)  # Sizes vary by image.
    with contextlib.closing(Contestants(source, recipe, count, workers, scratch)) as contestants:
        programs = _programs(contestants, rival, workers)
        differing: list[str | None] = []

        def ours() -> float:
            took = contestants.fastbin_to_disk()
            step()
            return took

        def theirs() -> float:
            took = contestants.dataloader_to_disk()
            if not differing:
                differing.append(contestants.first_difference())
            return took

        times = interleaved(programs | {"fastbin": ours} | ({"dataloader": theirs} if rival else {}), _ROUNDS)
        assert contestants.report
        return _table(times, count) | {
            "workers": workers,
            "images": count,
            "identical": differing == [None] if rival else None,
            "first_difference": differing[0] if differing else None,
            "limited_by": contestants.report.limited_by,
        }


def _table(times: dict[str, Times], count: int) -> dict[str, Any]:
    names = ("fastbin", "dataloader", "floor", "fastbin_in_memory", "dataloader_in_memory")
    rates = {name: count / times[name].median if name in times else None for name in names}

    def ratio(slow: str, fast: str) -> float | None:
        return times[slow].median / times[fast].median if slow in times else None

    return {
        "speedup": ratio("dataloader", "fastbin"),
        "speedup_in_memory": ratio("dataloader_in_memory", "fastbin_in_memory"),
        "time_over_floor": ratio("fastbin", "floor"),
        "images_per_second": rates,
    }
