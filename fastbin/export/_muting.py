"""Keeps libraries' C++ code, which writes past `sys.stdout` and `sys.stderr`, off the terminal."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

STDOUT = 1
STDERR = 2


@contextmanager
def muted(descriptor: int) -> Iterator[None]:
    with open(os.devnull, "wb") as nowhere, os.fdopen(os.dup(descriptor), "wb") as original:
        os.dup2(nowhere.fileno(), descriptor)
        try:
            yield
        finally:
            os.dup2(original.fileno(), descriptor)
