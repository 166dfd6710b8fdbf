"""Against a stand-in for ais_bench, in a second Python that has NumPy and nothing else.

FASTBIN_TEST_ASCEND_PYTHON names another such Python, such as 3.7 with NumPy 1.
"""

import ast
import json
import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastbin
from tests.infer.onnx_models import as_bytes, record, stored, write_samples
from tests.support import ROOT, images

STAND_IN = Path(__file__).with_name("stand_in")


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cann")
    paths = [STAND_IN]
    if not (real := os.environ.get("FASTBIN_TEST_ASCEND_PYTHON")):
        venv.create(folder / "env", symlinks=True)
        real = folder / "env/bin/python"
        for path in Path(np.__file__).parents[1].glob("numpy*"):
            (folder / path.name).symlink_to(path)
        paths.append(folder)
    program = folder / "python3"
    program.write_text(f"#!/bin/sh\nPYTHONPATH='{os.pathsep.join(map(str, paths))}' exec '{real}' -B \"$@\"\n")
    program.chmod(0o755)
    return program


def save_om(shape, output, formula):
    model = {"inputs": [["x", 0, shape]], "outputs": [["y", 0, output]], "formula": formula}
    Path("m.om").write_text(json.dumps(model))


@pytest.fixture
def samples(here):
    save_om([1, 5], [1, 5], "[x * 2]")
    return write_samples(8, (5,))


def calls(kind):
    lines = Path("calls.jsonl").read_text().splitlines() if Path("calls.jsonl").exists() else []
    return [call for call in map(json.loads, lines) if call["call"] == kind]


def running():
    processes = [psutil.Process(call["pid"]) for call in calls("load") if psutil.pid_exists(call["pid"])]
    return [each for each in processes if each.status() != psutil.STATUS_ZOMBIE]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_two_devices_each_load_the_model_once_in_another_python(cli, samples, python):
    result = cli("infer m.om bins out --device 0,1 --json --python", python)
    assert json.loads(result.out)["run"] == 8
    assert stored(8) == as_bytes(samples * 2)
    assert (
        sorted(call["device"] for call in calls("load")) == [0, 1] == sorted(call["device"] for call in calls("free"))
    )
    assert len({(call["device"], call["pid"]) for call in calls("infer")}) == 2
    assert sys.prefix not in {call["python"] for call in calls("load")}
    assert record()["runtime"]["options"] == {"device": [0, 1]}
    assert not running()
    assert fastbin.infer("m.om", "bins", "out", python=python).kept == 8
    save_om([1, 5], [1, 5], "[x * 3]")
    assert "a different run" in cli("infer m.om bins out --python", python).err


def test_run_uses_python3_on_the_path_and_finds_the_batch_axis(here, python, monkeypatch):
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    save_om([3, 3, 3, 3], [3, 3, 3, 3], "[x.swapaxes(0, 1)]")
    recipe = fastbin.Recipe(steps=[fastbin.Resize(width=3, height=3)])
    wanted = [recipe(path) for path in images("in", 4)]
    fastbin.run("in", "out", recipe, model="m.om")
    assert [path.read_bytes() for path in sorted(Path("out").glob("*.bin"))] == as_bytes(wanted)


def test_an_input_with_half_the_bytes_of_its_shape_takes_nv12(cli, python):
    model = {"inputs": [["x", 4, [1, 4, 4, 3], 24]], "outputs": [["y", 4, [1, 24]]], "formula": "[x]"}
    Path("m.om").write_text(json.dumps(model))
    samples = write_samples(2, (24,), np.uint8)
    assert cli("infer m.om bins out --python", python).code == 0
    assert stored(2) == as_bytes(samples)


def test_fastbins_own_python_serves_if_it_has_ais_bench(samples, monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN))
    fastbin.infer("m.om", "bins", "out")
    assert [call["python"] for call in calls("load")] == [sys.prefix]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--device 0,2", "cannot load m.om on device 2 (RuntimeError: [107001]"),
        ("--device 0,0", "different device numbers"),
        (f"--python {sys.executable}", "cannot import NumPy and ais_bench"),
        ("--python missing", "cannot start missing"),
        ("--provider qnn", "--provider does not apply"),
    ],
)
def test_what_cannot_start_is_refused(cli, samples, python, flags, words):
    result = cli("infer m.om bins out --python", python, flags)
    assert result.code == 2 and words in result.err
    assert not running() and not Path("out").exists()


def test_a_dynamic_model_is_refused(cli, samples, python):
    save_om([-1, 5], [-1, 5], "[x]")
    result = cli("infer m.om bins out --python", python)
    assert result.code == 2 and "--input_shape" in result.err


@pytest.mark.parametrize(
    ("fault", "words"),
    [("die", "died (signal 9"), ("raise", "[507011]"), pytest.param("hang", "did not respond", marks=pytest.mark.slow)],
)
def test_a_failing_worker_is_named_and_no_finished_result_is_lost(cli, samples, python, fault, words):
    Path("fault").write_text(fault)
    result = cli("infer m.om bins out --device 0,1 --device-timeout 3 --python", python)
    assert result.code == 1 and words in result.err
    assert any(f"device {call['device']} (process {call['pid']})" in result.err for call in calls(fault))
    assert not running()
    finished = len(calls("infer"))
    Path("fault").unlink()
    assert fastbin.infer("m.om", "bins", "out", python=python).kept == finished >= 2
    assert stored(8) == as_bytes(samples * 2)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_no_process_and_no_shared_memory(samples, python, number, code):
    Path("fault").write_text("hang")
    words = [sys.executable, "-m", "fastbin", "infer", "m.om", "bins", "out", "--device", "0,1", "--python", python]
    with subprocess.Popen(words, start_new_session=True) as process:
        try:
            wait_until(lambda: len(calls("hang")) == 2)
            # Memory without a name ends with its processes.
            maps = [Path(f"/proc/{each.pid}/maps").read_text().splitlines() for each in running()]
            shared = [line for lines in maps for line in lines if " rw-s " in line]
            assert len(shared) == 2 and all(line.endswith("(deleted)") for line in shared)
            os.killpg(process.pid, number)
            assert process.wait(30) == code
        finally:
            process.kill()
    wait_until(lambda: not running())


def test_the_worker_has_the_syntax_of_python_3_7():
    ast.parse((ROOT / "fastbin/_infer/runners/ascend_worker.py").read_text(), feature_version=(3, 7))
