"""Messages and progress, on stderr."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

from fastbin._base.text import printable

_LOG_LINE_SECONDS = 5


def say(message: str) -> None:
    # On a terminal, first wipe the progress bar; its next update draws it again.
    wipe = "\r\x1b[K" if sys.stderr.isatty() else ""
    with contextlib.suppress(OSError):  # A log that is full, or that nobody reads, must not stop the work.
        print(f"{wipe}fastbin: {printable(message)}", file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno == logging.WARNING else "") + record.getMessage())


@contextlib.contextmanager
def showing_log(quiet: bool) -> Iterator[None]:
    log = logging.getLogger("fastbin")
    handler = _Handler()
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]


class ProgressBar(contextlib.AbstractContextManager["ProgressBar"]):
    """A bar on a terminal, and a plain line every few seconds in a log."""

    def __init__(self, unit: str, quiet: bool) -> None:
        self._unit = unit
        self._quiet = quiet
        self._bar: Any = None
        self._started = self._last_line = 0.0
        self._value = ""

    def show_value(self, name: str, value: float) -> None:
        self._value = f"{name} so far {value:.4f}"

    def __call__(self, done: int, total: int) -> None:
        if self._quiet:
            return
        now = time.monotonic()
        if not self._started:  # Not before: imports and listing would spoil the rate.
            self._started = self._last_line = now - 0.1
        if sys.stderr.isatty():
            if self._bar is None:
                from tqdm import tqdm

                scaled = self._unit == "bytes"
                self._bar = tqdm(total=total, initial=done, unit=f" {self._unit}", unit_scale=scaled, leave=False)
            self._bar.set_postfix_str(self._value, refresh=False)
            self._bar.update(done - self._bar.n)
        elif done and now - self._last_line >= _LOG_LINE_SECONDS:
            self._last_line = now
            rate = done / (now - self._started)
            minutes, seconds = divmod(round((total - done) / rate), 60)
            value = f", {self._value}" if self._value else ""
            speed = f"{rate:.2f}" if rate < 2 else f"{rate:,.0f}"
            say(f"{done:,} of {total:,} {self._unit}, {speed}/s, {minutes}:{seconds:02} left{value}")

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
