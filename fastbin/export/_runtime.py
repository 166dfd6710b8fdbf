"""Opens ONNX files in onnxruntime, the same way for the export's checks and for inference."""

from pathlib import Path

import onnxruntime


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The arena grows in powers of two and keeps what it took: gigabytes for RetinaMask.
    options.enable_cpu_mem_arena = False
    # Callers report errors themselves, so only fatal ones are logged.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
