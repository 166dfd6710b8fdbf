"""Settings of the whole process."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def open_standard_streams() -> None:
    """A closed one's number would go to the next file opened, and the libraries' messages into that file."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            null = open(os.devnull, mode, errors="backslashreplace")  # noqa: SIM115  (for the life of the process)
            os.set_inheritable(null.fileno(), True)
            setattr(sys, name, null)


def drop_undelivered_output() -> None:
    """Python would try again as it ends, and replace the exit code with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def keep_freed_memory() -> None:
    """Keeps freed images for the next ones, instead of faulting fresh pages in each time."""
    import ctypes

    with contextlib.suppress(AttributeError, TypeError):  # Not glibc.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 16 << 20)


@contextlib.contextmanager
def tuned_process() -> Iterator[None]:
    """Settings that suit a process which only converts, and that a library must leave to its caller."""
    import gc
    import warnings

    # No linear algebra is done, and starting a thread per core for it takes time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    import cv2

    cv2.setNumThreads(0)
    try:
        with warnings.catch_warnings(), _muted_decoders():
            warnings.filterwarnings("ignore", module="PIL")
            yield
    finally:
        # Makes all objects old without looking at them; the usual threshold would start a walk through them all.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def _muted_decoders() -> Iterator[None]:
    """libjpeg and libpng grumble on descriptor 2 without naming the file. Real failures are reported by name."""
    if sys.stderr is None or sys.stderr is not sys.__stderr__:
        yield
        return
    with open(os.dup(2), "wb", buffering=0) as kept:  # Unbuffered, so that closing it cannot fail.
        text = io.TextIOWrapper(kept, errors="backslashreplace", write_through=True)
        try:
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), 2)
            with contextlib.redirect_stderr(text):
                yield
        finally:
            os.dup2(kept.fileno(), 2)
