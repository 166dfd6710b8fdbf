"""Runs tasks on threads while the calling thread stays free for progress and for Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from fastbin._engine.resources import usable_cpus

_T = TypeVar("_T")
_R = TypeVar("_R")
_PIECE_ITEMS = 2048
_TICK_SECONDS = 0.1
_GRACE_SECONDS = 1.0


def leave_signals_to_main_thread() -> None:
    """A signal could otherwise cut short a system call in the kernels."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD})


def run_tasks(
    tasks: Iterator[_T], work: Callable[[_T], None], workers: int, stop: np.ndarray, tick: Callable[[], None]
) -> None:
    """Returns when all is done. After an error or an interrupt it sets `stop` and raises that."""
    taking, ended = threading.Lock(), threading.Semaphore(0)
    errors: list[BaseException] = []

    def worker() -> None:
        leave_signals_to_main_thread()
        try:
            while not stop[0]:
                with taking:
                    task = next(tasks, None)
                if task is None:
                    break
                work(task)
        except BaseException as error:
            errors.append(error)
            stop[0] = 1
        finally:
            ended.release()

    # Daemons, because one may be deep in a huge image when the user wants out.
    threads = [threading.Thread(target=worker, name="fastbin", daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            while not ended.acquire(timeout=_TICK_SECONDS):
                tick()
    except BaseException:
        stop[0] = 1
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))
        raise
    if errors:
        raise errors[0]


def map_pieces(work: Callable[[list[_T]], _R], items: list[_T]) -> list[_R]:
    """Each piece's result, in order. For system calls by the thousand, which threads can wait for side by side."""
    if len(items) <= _PIECE_ITEMS:
        return [work(items)]
    starts, results = range(0, len(items), _PIECE_ITEMS), {}

    def one(start: int) -> None:
        results[start] = work(items[start : start + _PIECE_ITEMS])

    run_tasks(iter(starts), one, min(usable_cpus(), len(starts)), np.zeros(1, np.int64), lambda: None)
    return [results[start] for start in starts]
