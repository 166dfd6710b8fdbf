import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from fastbin._cli import main
from fastbin._kernels import loader

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FASTBIN_TEST_EXAMPLES", 200)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# nohup and background jobs start with these ignored. Children inherit that, and fastbin honours it.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """Otherwise the first test on a machine finds the compiler's notice on stderr."""
    loader._object_code()


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("FASTBIN_TEST_DATA"):
        pytest.skip("FASTBIN_TEST_DATA is not set")
    return Path(os.environ["FASTBIN_TEST_DATA"]).resolve()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(here, capsys):
    """Runs a command line in an empty folder. Text is split on spaces; paths and lists are taken whole."""

    def run(*parts):
        words = []
        for part in parts:
            words += part.split() if isinstance(part, str) else part if isinstance(part, list) else [str(part)]
        try:
            code = main(words)
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Runs a fastbin command in `tmp_path`, requires its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run_command(*arguments, code=0):
        capfd.readouterr()
        try:
            result = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            result = stop.code
        printed = capfd.readouterr()
        assert result == code, printed.err
        return printed

    return run_command
