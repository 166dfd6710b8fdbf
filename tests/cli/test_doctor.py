import errno
import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import fastbin
from fastbin._kernels import loader
from tests.support import ROOT


def doctor(cli, *words, code=0):
    result = cli("doctor --json", *words)
    assert result.code == code, result.err
    return json.loads(result.out)


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_it_names_the_versions_that_load_and_leaves_nothing(cli, here, monkeypatch):
    monkeypatch.setenv("FASTBIN_MEMORY_MB", "500")
    facts = doctor(cli, "not/made/yet")
    assert facts["versions"]["fastbin"] == fastbin.__version__
    assert (facts["libraries"]["numpy"], facts["libraries"]["cv2"]) == (np.__version__, cv2.__version__)
    assert {"numba", "torch"} <= facts["packages"].keys()
    assert facts["settings"]["FASTBIN_MEMORY_MB"] == "500"
    assert facts["folder"]["path"] == str(here.resolve())
    assert os.listdir() == []
    rows = [line.split() for line in cli("doctor").out.splitlines()]
    assert ["numpy", np.__version__] in rows
    assert ["locks", "yes"] in rows


def test_it_says_whether_the_kernels_are_compiled_without_compiling_them(cli, here, monkeypatch):
    monkeypatch.setenv("FASTBIN_CACHE_DIR", str(here / "cache"))
    monkeypatch.setenv("TMPDIR", str(here))
    monkeypatch.setattr(loader, "compile_kernels", lambda: b"code")
    before = doctor(cli)["kernels"]
    assert (before["cache"], before["compiled"]) == (str(here / "cache"), False)
    assert os.environ.get("FASTBIN_CPU") or {"sse2", "neon"} & set(before["features"])
    loader._object_code()
    assert doctor(cli)["kernels"] == before | {"compiled": True}


@pytest.mark.parametrize(
    ("ability", "module", "call", "number"),
    [("locks", fcntl, "flock", errno.ENOSYS), ("direct_io", os, "write", errno.EINVAL)],
)
def test_what_a_file_system_refuses_is_no_problem(cli, monkeypatch, ability, module, call, number):
    monkeypatch.setattr(module, call, failing(number))
    assert doctor(cli)["folder"][ability] is False


def test_a_file_system_that_fills_holes_is_noticed(cli, monkeypatch):
    assert doctor(cli)["folder"]["holes"] is True
    monkeypatch.setattr(os, "fsync", lambda file: os.pwrite(file, b"1" * os.fstat(file).st_size, 0))
    assert doctor(cli)["folder"]["holes"] is False


def test_missing_fuse_comes_with_its_fix(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mfusepy", None)
    folder = doctor(cli)["folder"]
    assert folder["fuse"] is False
    assert "[mount]" in folder["fuse_advice"]


def test_a_folder_that_cannot_be_written_is_a_problem_and_a_file_is_refused(cli, monkeypatch):
    Path("file").touch()
    assert "is not a folder" in cli("doctor file").err
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    assert "No space left" in doctor(cli, code=1)["problems"][0]
    assert os.listdir() == ["file"]


def test_it_works_where_numpy_is_broken(here):
    Path("numpy.py").write_text("raise AttributeError('_ARRAY_API not found')")
    command = [sys.executable, "-m", "fastbin", "doctor"]
    result = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert result.returncode == 1
    assert "fastbin: numpy cannot be imported (AttributeError: _ARRAY_API not found)" in result.stderr
    assert "Traceback" not in result.stderr
    assert "file system" in result.stdout
