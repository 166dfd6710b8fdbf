"""Turns the signals that ask a command to end into KeyboardInterrupt, so that it cleans up."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_AGAIN_SECONDS = 0.01


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[list[int]]:
    """Gives a list of the signals that have come."""

    def interrupt(number: int, _: object) -> None:
        signalled.append(number)
        for each in before:  # A second signal must not cut the cleaning up short.
            signal.signal(each, signal.SIG_IGN)
        raise KeyboardInterrupt

    def on_lost_error(lost: Any) -> None:
        """An interrupt that lands in a finaliser goes no further, so it is sent again."""
        if not (signalled and isinstance(lost.exc_value, KeyboardInterrupt)):
            return report(lost)
        for each in before:
            signal.signal(each, interrupt)
        threading.Timer(_AGAIN_SECONDS, signal.pthread_kill, (threading.get_ident(), signalled[-1])).start()

    signalled: list[int] = []
    wanted = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) for number in wanted}
    report = sys.unraisablehook
    try:
        sys.unraisablehook = on_lost_error
        for number in before:
            signal.signal(number, interrupt)
        yield signalled
    finally:
        sys.unraisablehook = report
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def hangup_as_sigterm() -> Iterator[None]:
    """For commands that must clean up when their terminal closes. Not if it is ignored, as under nohup."""
    wanted = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL
    if wanted:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        if wanted:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
