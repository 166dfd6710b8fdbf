"""The user's command, run on one chunk at a time."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fastbin._base.errors import FastbinError, RefusedError

_PLACEHOLDER = re.compile(r"\{(inputs|outputs)\}")
_GRACE_SECONDS = 10


def _stderr() -> int:
    try:
        return sys.stderr.fileno()
    except (OSError, AttributeError):  # As in a notebook.
        return 2


class Command:
    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        self.words = words
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._began = 0.0
        self.busy_seconds = 0.0
        self.longest_call = 0.0
        if not shutil.which(words[0]):
            raise RefusedError(
                f"{words[0]} is not an executable program",
                "give the program and each of its arguments as separate words, because no shell is used",
            )
        if "outputs" not in _PLACEHOLDER.findall(" ".join(words)):
            raise RefusedError(
                "the command has no {outputs}",
                "write {inputs} where it takes its folder of tensors, "
                "and {outputs} where it takes the folder for its results",
            )

    def __str__(self) -> str:
        return shlex.join(self.words)

    def start(self, inputs: Path, outputs: Path) -> None:
        folders = {"inputs": str(inputs), "outputs": str(outputs)}
        words = [_PLACEHOLDER.sub(lambda found: folders[found[1]], word) for word in self.words]
        try:
            # In a session of its own, it and its children get an interrupt once, whoever sends it to this process.
            self._process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=_stderr(),
                stderr=subprocess.STDOUT,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            raise FastbinError(f"{words[0]} cannot be started ({error.strerror})", "check its first line") from None
        self._began = time.perf_counter()

    def has_ended(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def wait(self) -> str | None:
        """How it failed, if it did."""
        assert self._process
        code = self._process.wait()
        seconds = time.perf_counter() - self._began
        self.busy_seconds += seconds
        self.longest_call = max(self.longest_call, seconds)
        if code < 0:
            return f"{self.words[0]} was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"{self.words[0]} exited with {code}" if code else None

    def stop(self) -> None:
        if self._process is None or self.has_ended():
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
