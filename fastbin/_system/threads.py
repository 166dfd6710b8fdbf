"""Threads that leave the calling one free for progress and for Ctrl-C."""

import collections
import functools
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from fastbin._base.errors import FastbinError
from fastbin._system.machine import usable_cpus

_T = TypeVar("_T")
_R = TypeVar("_R")
_PIECE_ITEMS = 2048
_TICK_SECONDS = 0.1
_GRACE_SECONDS = 1.0


def _leave_signals_to_main_thread() -> None:
    """A signal could otherwise cut short a system call in the kernels."""
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD})


class Pool(Executor):
    """Makes do with fewer threads if no more can start."""

    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, "fastbin", _leave_signals_to_main_thread)
        self._waiting: dict[Future[Any], Callable[[], Any]] = {}
        self._has_thread = False

    def submit(self, work: Callable[..., _R], /, *args: Any, **keywords: Any) -> Future[_R]:
        # A future of our own: the executor queues the work before it starts a thread, and then returns none.
        future = Future[_R]()
        self._waiting[future] = functools.partial(work, *args, **keywords)
        try:
            self._executor.submit(self._settle, future)
            self._has_thread = True
        except RuntimeError as error:
            if "shutdown" in str(error):
                raise
            if not self._has_thread:
                self._without_thread(future)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for future in list(self._waiting) if cancel_futures else ():
            future.cancel()
        self._executor.shutdown(wait)

    def _settle(self, future: Future[Any]) -> None:
        work = self._waiting.pop(future, None)
        if work and future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    def _without_thread(self, future: Future[Any]) -> None:
        del self._waiting[future]
        raise FastbinError("no thread can start", "raise the limit on processes or memory (ulimit -u, -v)") from None


class OptionalPool(Pool):
    """For work that never waits for whoever submits it. If no thread at all can start, that one does it."""

    def _without_thread(self, future: Future[Any]) -> None:
        self._settle(future)
        if isinstance(interrupt := future.exception(), KeyboardInterrupt):
            raise interrupt


def run_threads(work: Callable[[], None], threads: int, stop: Callable[[], None], tick: Callable[[], None]) -> None:
    """Runs `work` on each thread. After an error or an interrupt it calls `stop` and raises that."""
    pool = OptionalPool(threads)
    running = list[Future[None]]()
    try:
        running += (pool.submit(work) for _ in range(threads))
        while not all(each.done() for each in running):
            if any(each.exception() for each in wait(running, _TICK_SECONDS, FIRST_EXCEPTION).done):
                stop()
                wait(running)
            tick()
    except BaseException:
        stop()
        wait(running, _GRACE_SECONDS)  # No longer: one may be deep in a huge image when the user wants out.
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    for each in running:
        each.result()


def map_pieces(work: Callable[[Sequence[_T]], _R], items: Sequence[_T], size: int | None = None) -> list[_R]:
    """Each piece's result, in order. For system calls by the thousand, which threads can wait for side by side."""
    size = size or _PIECE_ITEMS
    if len(items) <= size:
        return [work(items)]
    return list(in_order(work, (items[start : start + size] for start in range(0, len(items), size)), usable_cpus()))


def in_order(work: Callable[[_T], _R], tasks: Iterable[_T], threads: int) -> Iterator[_R]:
    """As `Executor.map`, which however would start every task at once and keep all results."""
    pool = OptionalPool(threads)
    pending = collections.deque[Future[_R]]()
    interrupted = False
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except (KeyboardInterrupt, GeneratorExit):
        interrupted = True
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)
