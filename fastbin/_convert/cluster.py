"""Runs a job's files as tasks on a Dask cluster that shares the file system."""

import asyncio
import contextlib
import logging
import math
import os
import pickle
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastbin._base.errors import FastbinError, RefusedError, missing_extra
from fastbin._base.user_code import code_digest
from fastbin._convert.job import Job
from fastbin._convert.plan import Plan
from fastbin._convert.timings import Clipping
from fastbin._convert.workers import make_files
from fastbin._options.convert import WriteOptions
from fastbin._recipe.recipe import Recipe, function_of, libraries_of, tensor_bytes
from fastbin._store.manifest import installed_libraries
from fastbin._system.machine import usable_cpus
from fastbin._system.process import keep_freed_memory

_log = logging.getLogger("fastbin")
_TASK_BYTES = 4 << 30
_TASK_IMAGES = 2048
_CONNECT_SECONDS = 10
_LOOK_SECONDS = 1
_REMIND_SECONDS = 60
_GIVE_UP_SECONDS = 600


def _fingerprint(recipe: Recipe) -> dict[str, str]:
    libraries = installed_libraries()
    return {key: libraries[key] for key in ("fastbin", *sorted(libraries_of(recipe)))}


def _objection(recipe: Recipe, wanted: dict[str, str], source: str) -> str:
    """Runs on a worker: why it cannot take part, if so."""
    own = _fingerprint(recipe)
    if differences := [
        f"{key} {own.get(key)} instead of {wanted[key]}" for key in wanted if own.get(key) != wanted[key]
    ]:
        return f"has {', '.join(differences)}, which would change the bytes; install the same versions there"
    if (function := function_of(recipe)) and function.code and code_digest(function.name) != function.code:
        return (
            f"has a different version of {function.name}, because a worker never reloads a module; "
            "restart the workers, and check that they see the same files"
        )
    return "" if os.path.exists(source) else f"cannot see {source}; mount it at the same path there"


def _convert_chunk(
    job: Job, files: list[int], samples: int, options: WriteOptions, workspace: Path, wanted: dict[str, str]
) -> tuple[dict[int, str], Clipping]:
    """Runs on a worker. A second try after a lost worker writes the same bytes."""
    from distributed import get_worker

    worker = get_worker()
    # Checked again, for workers that joined late.
    if objection := _objection(job.recipe, wanted, job.reader.root):
        raise FastbinError(f"the worker {worker.address} {objection}")
    if not workspace.is_dir():
        raise FastbinError(f"the worker {worker.address} cannot see {job.folder}", "mount it at the same path there")
    own_workspace = workspace / os.urandom(6).hex()
    own_workspace.mkdir(mode=0o755)
    errors: dict[int, str] = {}
    clipping: Clipping = []
    keep_freed_memory()  # Dask starts its workers with the opposite setting.
    workers = options.workers or max(usable_cpus() // worker.state.nthreads, 1)
    with contextlib.closing(job.journal()) as journal:
        plan = Plan(job, files, samples)
        make_files(plan, own_workspace, journal, options.writer, workers, errors, lambda _: None, clipping)
        journal.flush()
    return errors, clipping


class _Watch:
    """Says so while the scheduler has no workers, and gives up if all that it had stay away."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._looked = -math.inf
        self._said = -math.inf
        self._last_seen: float | None = None

    def look(self) -> None:
        now = time.monotonic()
        if now - self._looked < _LOOK_SECONDS:
            return
        self._looked = now
        if self._client.nthreads():
            self._last_seen = now
            self._said = -math.inf
        elif self._last_seen is not None and now - self._last_seen > _GIVE_UP_SECONDS:
            raise FastbinError(
                "all of the cluster's workers are gone",
                "check their logs, start new ones, then run the same command again to finish the job",
            )
        elif now - self._said > _REMIND_SECONDS:
            self._said = now
            state = "no workers yet" if self._last_seen is None else "lost all its workers"
            _log.warning("the scheduler has %s; waiting for some", state)


class Cluster:
    def __init__(self, client: Any, job: Job) -> None:
        self._client = client
        self._job = job
        self._wanted = _fingerprint(job.recipe)
        answers = client.run(_objection, job.recipe, self._wanted, job.reader.root, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, BaseException):
                answer = f"cannot run fastbin ({answer}); install it there"
            if answer:
                raise RefusedError(f"the worker {address} {answer}")

    def make_files(
        self,
        files: list[int],
        samples: int,
        options: WriteOptions,
        workspace: Path,
        errors: dict[int, str],
        tick: Callable[[int], None],
        clipping: Clipping,
    ) -> None:
        from distributed import KilledWorker

        client = self._client
        job = self._job
        # As a task's result, not scattered: the scheduler can then restore it when its holder is lost.
        shared = client.submit(_unpacked, _packed(job), pure=False)
        running = {
            client.submit(_convert_chunk, shared, chunk, samples, options, workspace, self._wanted, pure=False): chunk
            for chunk in self._chunks(files)
        }
        done = 0
        watch = _Watch(client)
        while running:
            time.sleep(0.1)
            watch.look()
            for future in [future for future in running if future.done()]:
                try:
                    failed, clipped = future.result(timeout=1)
                except (TimeoutError, asyncio.TimeoutError):  # Its worker was lost just now, so it runs again.
                    continue
                except (KilledWorker, CancelledError) as error:
                    raise FastbinError(
                        f"the cluster gave up on a task ({type(error).__name__})",
                        "check the scheduler's and the "
                        "workers' logs, then run the same command again to finish the job",
                    ) from None
                done += sum(len(job.packing.members(file, samples)) for file in running.pop(future))
                errors.update(failed)
                clipping += clipped
            tick(done)

    def _chunks(self, files: list[int]) -> Iterator[list[int]]:
        recipe = self._job.recipe
        per_file = self._job.packing.per_file
        slots = sum(self._client.nthreads().values())
        images = min(_TASK_IMAGES, _TASK_BYTES // (tensor_bytes(recipe) or 1))
        size = max(min(images // per_file, len(files) // (4 * (slots or 8))), 1)
        return (files[start : start + size] for start in range(0, len(files), size))


def _packed(job: Job) -> bytes:
    # Workers have another current folder.
    return zlib.compress(pickle.dumps(replace(job, output=os.path.abspath(job.output))), 1)


def _unpacked(content: bytes) -> Job:
    return pickle.loads(zlib.decompress(content))


@contextlib.contextmanager
def connect(address: str, job: Job) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("cluster", error) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RefusedError(
            f"no Dask scheduler answers at {address} ({error})",
            "start one with `dask scheduler`, or correct the address",
        ) from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield Cluster(client, job)
