"""The command under what a shell or a scheduler can do to it: closed streams, early signals, huge numbers."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support import finish, images, python, start

CONVERT = ["convert", "in", "out", "--preset", "bit", "--size", "8"]


def _full(number):
    os.dup2(os.open("/dev/full", os.O_WRONLY), number)


def _unread(number):
    reading, writing = os.pipe()
    os.close(reading)
    os.dup2(writing, number)


@pytest.mark.parametrize("spoil", [os.close, _full, _unread])
@pytest.mark.slow
def test_a_stderr_that_takes_nothing_changes_neither_the_work_nor_the_exit_code(cli, spoil):
    paths = images("in", 3)
    paths[0].write_bytes(b"")
    paths[1].write_bytes(paths[1].read_bytes()[:-20] + b"\xff\xd9")  # libjpeg warns of it on descriptor 2.
    code, out, _ = finish(start(*CONVERT, "--json", preexec_fn=lambda: spoil(2)))
    assert (code, json.loads(out)["converted"], json.loads(cli("verify out --json").out)["equal"]) == (1, 2, 2)
    assert finish(start("convert", "none", *CONVERT[2:], preexec_fn=lambda: spoil(2))) == (2, "", "")


@pytest.mark.parametrize(
    ("spoil", "code", "message"),
    [(os.close, 0, ""), (_unread, 1, ""), (_full, 1, "fastbin: No space left on device; free some space\n")],
)
def test_a_result_that_cannot_be_printed(here, spoil, code, message):
    images("in", 1)
    assert finish(start(*CONVERT, preexec_fn=lambda: spoil(1))) == (code, "", message)
    assert Path("out/000.bin").exists()


_INTERRUPTED_IMPORT = """
import os, runpy, signal, sys, time
module, how = sys.argv.pop(1), sys.argv.pop(1)
class Finaliser:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
class Finder:
    def find_spec(self, name, *_):
        if name == module and how == "in a finaliser":
            Finaliser()
            time.sleep(30)
        elif name == module:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if how != "disguised":
                    raise
            raise ImportError("initialisation failed")
sys.meta_path.insert(0, Finder())
runpy.run_module("fastbin", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "how", "code"),
    [
        ("argparse", "plain", -signal.SIGINT),  # A shell shows 130 for this too.
        ("numpy", "plain", 130),
        ("numpy", "disguised", 130),
        ("cv2", "in a finaliser", 130),
    ],
)
def test_ctrl_c_during_start_up_ends_quietly(here, module, how, code):
    images("in", 1)
    result = python(_INTERRUPTED_IMPORT, module, how, *CONVERT)
    assert result.returncode == code and "Traceback" not in result.stderr and not Path("out").exists()


def test_a_file_that_the_users_function_leaves_open_gets_its_lines(here):
    images("in", 3)
    Path("noting.py").write_text(
        "import numpy\nnotes = open('notes.txt', 'w')\n"
        "def tensor(image):\n    notes.write('seen\\n')\n    return numpy.zeros((3, 2, 2), 'float32')\n"
    )
    assert finish(start("convert", "in", "out", "--function", "noting:tensor"))[0] == 0
    assert Path("notes.txt").read_text().count("seen") >= 3
