"""Lets several readers, each of which wants to drive the loop, share one pass over a model's outputs."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Any, NamedTuple, TypeVar

from fastbin._system.threads import Pool

_R = TypeVar("_R")
_GRACE_SECONDS = 1.0


class _Request(NamedTuple):
    work: Callable[[], Any]
    turn: tuple[int, int] | None
    answer: Future[Any]


class Lockstep:
    """The readers get a thread each. What they ask for runs on the caller's, to which a device may be bound."""

    def __init__(self) -> None:
        self._owner = threading.current_thread()
        self._messages = queue.SimpleQueue[_Request | Future[Any]]()
        self._open: set[Future[Any]] = set()
        self._ended = False
        self._lock = threading.Lock()

    def ask(self, work: Callable[[], _R], turn: tuple[int, int] | None = None) -> _R:
        """With a `turn` it waits for all readers. The lowest comes first, and is worked once for all who want it."""
        if threading.current_thread() is self._owner:
            return work()
        answer = Future[_R]()
        with self._lock:
            if self._ended:
                raise CancelledError
            self._open.add(answer)
        self._messages.put(_Request(work, turn, answer))
        return answer.result()

    def run(self, readers: Sequence[Callable[[], Any]]) -> list[Any]:
        """Each begins when the one before has looked around and waits for its first turn."""
        pool = Pool(len(readers))
        started: list[Future[Any]] = []
        waiting: list[_Request] = []
        running = 0
        try:
            while running or len(started) < len(readers):
                if running > len(waiting):
                    message = self._messages.get()
                    if isinstance(message, Future):
                        message.result()
                        running -= 1
                    elif message.turn is None:
                        self._serve([message])
                    else:
                        waiting.append(message)
                elif len(started) < len(readers):
                    started.append(pool.submit(readers[len(started)]))
                    started[-1].add_done_callback(self._messages.put)
                    running += 1
                else:
                    turn = min(request.turn for request in waiting if request.turn)
                    self._serve([request for request in waiting if request.turn == turn])
                    waiting = [request for request in waiting if request.turn != turn]
            return [each.result() for each in started]
        finally:
            with self._lock:
                self._ended = True
            for answer in self._open:
                answer.cancel()
            wait(started, _GRACE_SECONDS)  # So that they remove the files that they have begun.
            pool.shutdown(wait=False, cancel_futures=True)

    def _serve(self, requests: list[_Request]) -> None:
        value = requests[0].work()
        for request in requests:
            with self._lock:
                self._open.remove(request.answer)
            request.answer.set_result(value)
