"""Bounds the memory of the onnxruntime sessions that onnxsim opens."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from unittest import mock

import onnxruntime


@contextmanager
def outputs_copied() -> Iterator[None]:
    """For sessions that a library opens itself, whose arena cannot be turned off.

    An output keeps its session's whole arena alive. onnxsim holds the outputs of three sessions at once,
    which for RetinaMask is 1.8 GB each.
    """
    run = onnxruntime.InferenceSession.run

    def run_and_copy(*arguments: object, **options: object) -> object:
        return deepcopy(run(*arguments, **options))

    with mock.patch.object(onnxruntime.InferenceSession, "run", run_and_copy):
        yield
