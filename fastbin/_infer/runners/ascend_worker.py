"""Runs an .om model on one Ascend device: ascend_worker.py MODEL DEVICE SOCKET MEMORY, the last two as descriptors.

This is a program for CANN's Python. It must run on Python 3.7 with NumPy and ais_bench alone.
Each message is a line of JSON. The tensors lie in the shared memory.
"""

import contextlib
import json
import mmap
import os
import signal
import socket
import sys
from typing import Any

_PR_SET_PDEATHSIG = 1


def describe(value: Any) -> Any:
    datatype = getattr(value.datatype, "value", value.datatype)
    shape = [int(size) for size in value.shape]
    return {"name": value.name, "datatype": int(datatype), "shape": shape, "size": int(getattr(value, "size", 0))}


def version() -> Any:
    with contextlib.suppress(Exception):
        return __import__("importlib.metadata").metadata.version("ais_bench")
    with contextlib.suppress(Exception):  # Python 3.7.
        return __import__("pkg_resources").get_distribution("ais_bench").version
    return None


def serve(model: str, device: int, channel: Any, memory: int) -> None:
    def send(**message: Any) -> None:
        channel.write(json.dumps(message).encode() + b"\n")
        channel.flush()

    stage = "import"
    session = None
    try:
        import numpy as np
        from ais_bench.infer.interface import InferSession  # type: ignore[import-not-found]

        stage = "load"
        session = InferSession(device, model)
        inputs = [describe(value) for value in session.get_inputs()]
        send(inputs=inputs, outputs=[describe(value) for value in session.get_outputs()], version=version())
        stage = "run"
        layout = json.loads(channel.readline() or "[]")
        shared = mmap.mmap(memory, 0) if layout else None
        arrays = [np.ndarray(shape, dtype, shared, offset) for shape, dtype, offset in layout]
        places = arrays[len(inputs) :]
        while channel.readline():
            outputs = [np.asarray(each) for each in session.infer(arrays[: len(inputs)])]
            if [(each.dtype, each.size) for each in outputs] != [(each.dtype, each.size) for each in places]:
                found = ", ".join(f"{each.dtype} {each.shape}" for each in outputs)
                raise ValueError(f"the outputs are {found}, which is not what the model declares")
            for index, place in enumerate(places):
                place[...] = outputs[index].reshape(place.shape)
            send()
    except Exception as error:
        send(stage=stage, error=f"{type(error).__name__}: {error}")
    finally:
        if session is not None and hasattr(session, "free_resource"):
            session.free_resource()


def main() -> None:
    # This folder has an onnxruntime.py, which must not hide the package.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != here]
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Ends with fastbin, even while the device hangs.
    device, channel, memory = map(int, sys.argv[2:])
    with socket.socket(fileno=channel) as connection:
        serve(sys.argv[1], device, connection.makefile("rwb"), memory)


if __name__ == "__main__":
    main()
