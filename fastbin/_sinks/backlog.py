"""Writes that are under way, bounded in bytes."""

from collections.abc import Callable
from concurrent.futures import Future

from fastbin._system.memory import MemoryBudget
from fastbin._system.threads import OptionalPool


class Backlog:
    """Workers do the part of a write that computes; threads of its own do the part that waits for the disk."""

    def __init__(self, most_bytes: int, threads: int) -> None:
        self._budget = MemoryBudget(most_bytes)
        self._pool = OptionalPool(threads)

    def add(self, size: int, compute: Callable[[], None], wait: Callable[[], None]) -> Future[None]:
        self._budget.take(size)
        try:
            compute()
            future = self._pool.submit(wait)
        except BaseException:
            self._budget.give_back(size)
            raise
        future.add_done_callback(lambda _: self._budget.give_back(size))
        return future

    def close(self, wait: bool) -> None:
        self._pool.shutdown(wait, cancel_futures=True)
