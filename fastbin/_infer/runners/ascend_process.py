"""The process that holds the model on one Ascend device, as fastbin sees it."""

import contextlib
import json
import math
import mmap
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._store.result_record import TensorSpec

PYTHON_FIX = "Give the Python that has ais_bench with --python PATH, and source CANN's set_env.sh first"
_RESUME = "Finished results are kept. Check the device with `npu-smi info`, and run the same command again"
_POLL_SECONDS = 0.2
_EXIT_SECONDS = 3


def _nameless_memory() -> IO[bytes]:
    """The system frees it with the last process that has it open, however that ends."""
    with contextlib.suppress(AttributeError, OSError):  # An old glibc or kernel lacks it.
        return open(os.memfd_create("fastbin"), "r+b")
    return tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


class DeviceProcess:
    """One thread at a time may use it, and another may `close` it meanwhile."""

    def __init__(self, python: str, model: str, device: int) -> None:
        self._python = python
        self._model = model
        self._device = device
        self._arrays: list[np.ndarray] = []
        self._failure: FastbinError | None = None
        self._busy = True
        with contextlib.ExitStack() as stack:
            self._memory = stack.enter_context(_nameless_memory())
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._socket, theirs = map(stack.enter_context, socket.socketpair())
            self._socket.settimeout(_POLL_SECONDS)
            descriptors = (theirs.fileno(), self._memory.fileno())
            program = Path(__file__).with_name("ascend_worker.py")
            try:
                # In a session of its own, Ctrl-C reaches only fastbin, which then ends it.
                self._process = subprocess.Popen(
                    [python, str(program), os.path.abspath(model), str(device), *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            except OSError as error:
                raise RefusedError(f"cannot start {python}: {error.strerror}", PYTHON_FIX) from error
            theirs.close()
            self._resources = stack.pop_all()

    def __str__(self) -> str:
        return f"the worker for device {self._device} (process {self._process.pid})"

    def share(self, specs: Sequence[TensorSpec]) -> None:
        """Gives each input and output its place in the shared memory."""
        layout: list[tuple[Any, str, int]] = []
        end = 0
        for spec in specs:
            layout.append((spec.shape, spec.dtype, end))
            size = math.prod(layout[-1][0]) * np.dtype(spec.dtype).itemsize
            end += size + -size % mmap.PAGESIZE
        os.posix_fallocate(self._memory.fileno(), 0, end)  # A page that could not be had later would be a SIGBUS.
        shared = mmap.mmap(self._memory.fileno(), end)
        self._arrays = [np.ndarray(shape, dtype, shared, offset) for shape, dtype, offset in layout]
        self._send(layout)

    def run(self, inputs: Sequence[np.ndarray], seconds: int) -> list[np.ndarray]:
        arrays = self._arrays
        if self._failure:
            raise self._failure
        try:
            for place, tensor in zip(arrays, inputs, strict=False):
                place[...] = tensor.reshape(place.shape)
            self._busy = True
            self._send("run")
            self.answer(seconds)
        except FastbinError as error:
            self._failure = error  # A late answer must not pass for the next batch's.
            raise
        return [array.copy() for array in arrays[len(inputs) :]]

    def _send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` finds out why.
            self._socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def answer(self, seconds: int) -> dict[str, Any]:
        line = b""
        deadline = time.monotonic() + seconds
        while not line.endswith(b"\n"):
            ended = self._process.poll() is not None  # Its children may keep the socket open.
            try:
                part = self._socket.recv(1 << 16)
            except TimeoutError:
                if ended:
                    raise self._death() from None
                if time.monotonic() > deadline:
                    raise FastbinError(
                        f"{self} did not respond within {seconds} s",
                        f"{_RESUME}. If the model needs longer, raise --device-timeout",
                    ) from None
                continue
            except OSError:
                part = b""
            if not part:
                raise self._death()
            line += part
        self._busy = False
        message = json.loads(line)
        if "error" in message:
            raise self._error(message["stage"], " ".join(message["error"].split())[:400])
        return message

    def _error(self, stage: str, text: str) -> FastbinError:
        if stage == "import":
            return RefusedError(f"{self._python} cannot import NumPy and ais_bench ({text})", PYTHON_FIX)
        if stage == "load":
            return RefusedError(
                f"ais_bench cannot load {self._model} on device {self._device} ({text}){self._last_words()}",
                "Check with `npu-smi info` that the device exists, and that atc made the model for its chip",
            )
        return FastbinError(f"{self} failed ({text}){self._last_words()}", _RESUME)

    def _death(self) -> FastbinError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        code = self._process.returncode or 0
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        return FastbinError(f"{self} died ({how}){self._last_words()}", _RESUME)

    def _last_words(self) -> str:
        with contextlib.suppress(ValueError, OSError, IndexError):  # The log is closed or empty.
            log = self._log.fileno()
            tail = os.pread(log, 400, max(0, os.fstat(log).st_size - 400))
            return f"; it last printed: {tail.decode(errors='replace').strip().splitlines()[-1]}"
        return ""

    def close(self) -> None:
        """An idle worker gets a moment to free the device."""
        self._failure = self._failure or FastbinError(f"{self} was stopped")
        self._arrays = []
        with self._resources:
            try:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    self._socket.shutdown(socket.SHUT_RDWR)
                    self._process.wait(0 if self._busy else _EXIT_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                with contextlib.suppress(subprocess.TimeoutExpired):  # A process inside a stuck driver cannot end.
                    self._process.wait(_EXIT_SECONDS)
