"""Opens ONNX files in onnxruntime, the same way for the export's checks and for inference."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from unittest import mock

import onnxruntime


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The arena grows in powers of two and keeps what it took: gigabytes for RetinaMask.
    options.enable_cpu_mem_arena = False
    # Callers report errors themselves, so only fatal ones are logged.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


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
