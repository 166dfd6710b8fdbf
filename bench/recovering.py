"""`fastbin recover` on files that the independent reference made of recipes drawn at random."""

import contextlib
import functools
import io
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench.harness import CPUS, table
from bench.hidden_recipes import hidden_recipe

_PHOTOGRAPHS, _UNSEEN = 12, 6


class Outcome(NamedTuple):
    seconds: float
    failure: str  # Empty if the recipe that was written gives every old file.
    holds_elsewhere: bool = False
    left_open: bool = False  # Whether it named an open choice other than the decoder or the dtype.


def _attempt(seed, photographs, scratch):
    import torch

    import fastbin
    from fastbin._cli import main
    from fastbin._verify.reference import open_image, reference

    torch.set_num_threads(1)
    hidden = hidden_recipe(seed)
    drawn = random.Random(seed).sample(photographs, min(_PHOTOGRAPHS + _UNSEEN, len(photographs)))

    def old_bytes(path):
        with open(path, "rb") as file:
            return reference(hidden, open_image(file, hidden.decoder)).tobytes()

    with tempfile.TemporaryDirectory(dir=scratch) as name:
        images, old, written = (Path(name, part) for part in ("images", "old", "recipe.toml"))
        images.mkdir()
        old.mkdir()
        contents = {path: old_bytes(path) for path in drawn[:_PHOTOGRAPHS]}
        for path, content in contents.items():
            (images / path.name).symlink_to(path)
            (old / f"{path.stem}.bin").write_bytes(content)
        out, began = io.StringIO(), time.perf_counter()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
            code = main(["recover", str(images), str(old), "-o", str(written), "--json", "-q"])
        seconds = time.perf_counter() - began
        if not written.exists():
            return Outcome(seconds, "no recipe")
        found, result = fastbin.load_recipe(written), json.loads(out.getvalue())

    def gives(path, content):
        with contextlib.suppress(fastbin.ImageError):
            return found(path).tobytes() == content

    if code:
        return Outcome(seconds, f"inexact: {result['equal']} of {len(contents)} equal")
    if not all(gives(*each) for each in contents.items()):
        raise RuntimeError(f"recover exited 0 on recipe {seed}, but its recipe does not give the old files")
    holds = all(gives(path, old_bytes(path)) for path in drawn[_PHOTOGRAPHS:])
    return Outcome(seconds, "", holds, bool(result["undecided"].keys() - {"decoder", "dtype"}))


def recover(bench, seeds=range(1000, 1200)):
    from fastbin._recover.wording import step_words

    attempt = functools.partial(_attempt, photographs=bench.datasets.photographs, scratch=bench.scratch)
    with ProcessPoolExecutor(CPUS, multiprocessing.get_context("spawn")) as pool:
        outcomes = dict(zip(seeds, pool.map(attempt, seeds), strict=True))
    seconds = sorted(outcome.seconds for outcome in outcomes.values())
    exact = [outcome for outcome in outcomes.values() if not outcome.failure]
    elsewhere = [outcome for outcome in exact if not outcome.holds_elsewhere]
    named = sum(outcome.left_open for outcome in elsewhere)
    text = (
        f"{len(exact)} of {len(outcomes)} recipes were recovered exactly, in a median of "
        f"{statistics.median(seconds):.1f} s and at most {seconds[-1]:.1f} s. "
        f"On {_UNSEEN} further photographs, {len(elsewhere)} gave other bytes; "
        f"{named} of these had reported an undecided choice."
    )
    failures = [
        [seed, ", ".join(map(step_words, hidden_recipe(seed).steps)), outcome.failure, f"{outcome.seconds:.1f}"]
        for seed, outcome in outcomes.items()
        if outcome.failure
    ]
    return f"{text}\n\n{table(['Seed', 'Recipe not recovered', 'Result', 'Seconds'], failures)}" if failures else text
