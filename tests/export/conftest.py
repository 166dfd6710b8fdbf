import sys

import pytest

from fastbin._cli import main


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
