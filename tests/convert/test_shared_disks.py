"""File systems that lack locks, change times by themselves, lose writes, or lease their files."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastbin
from fastbin._store import sharing
from fastbin._system import flushing, machine
from tests.support import ENVIRONMENT, finish, images, leftovers, tensors, wait_until

RECIPE = fastbin.preset("bit", size=8)
CONVERT = "convert in disk/out --preset bit --size 8 --info-file disk/info"


@pytest.fixture
def cloud(here):
    pytest.importorskip("mfusepy", exc_type=(ImportError, OSError))
    images("in", 4), os.mkdir("store"), os.mkdir("disk")
    server = subprocess.Popen([sys.executable, Path(__file__).with_name("file_server.py"), "store", "disk"])
    try:
        wait_until(lambda: os.path.ismount("disk") or server.poll() is not None)
        if server.poll() is not None:
            pytest.skip("cannot mount FUSE here")
        yield
    finally:
        server.terminate()
        server.wait()


def test_times_that_the_file_system_changes_are_no_failure(cli, cloud):
    assert cli(CONVERT).code == 0 and "4 already there" in cli(CONVERT).out and cli("verify disk/out").code == 0


def test_sync_reaches_a_fuse_daemon(cli, cloud):
    assert cli(CONVERT, "--sync").code == 0
    synced = Path("synced").read_text().split()
    assert {f"/out/00{n}.bin" for n in range(4)} | {"/out/.fastbin/manifest.json"} <= set(synced)
    assert any(path.endswith(".jsonl") for path in synced) and any(path.startswith("/.info") for path in synced)


def test_a_failed_sync_vouches_for_nothing(cli, cloud):
    assert cli(CONVERT, "--no-sync").code == 0
    wanted = tensors("store/out")
    Path("failing").touch()
    result = cli(CONVERT, "--sync")
    assert result.code == 1 and "Input/output error" in result.err
    assert not any("flushed" in path.read_text() for path in Path("store/out/.fastbin/journal").iterdir())
    Path("failing").unlink()
    lost = os.stat("store/out/002.bin")
    Path("store/out/002.bin").write_bytes(bytes(lost.st_size))
    os.utime("store/out/002.bin", ns=(0, lost.st_mtime_ns))
    assert "converted 1 of 4" in cli(CONVERT, "--sync").out and tensors("store/out") == wanted


@pytest.mark.parametrize(
    ("release", "enough"), [("4.19.90-24.4.v2101.ky10", False), ("5.7.1", False), ("5.10.0", True)]
)
def test_old_kernels_get_an_fsync_for_each_file(here, monkeypatch, release, enough):
    monkeypatch.setattr("platform.release", lambda: release)
    monkeypatch.setattr(flushing, "file_system", lambda _: "ext4")
    assert flushing._syncfs_is_enough(here) == enough


@pytest.fixture
def no_locks(here, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fastbin.convert(images("in", 48)[0].parent, "whole", RECIPE, info_file="whole.info")
    monkeypatch.setattr(fcntl, "flock", flock)


def test_without_locks_shards_that_start_together_equal_a_single_run(no_locks):
    def shard(index):
        return fastbin.convert("in", "out", RECIPE, shard=(index, 6), info_file="info", overwrite=True, workers=1)

    for _ in range(4):
        with ThreadPoolExecutor(6) as pool:
            assert all(report.ok and not report.foreign for report in pool.map(shard, range(6)))
        assert tensors("out") == tensors("whole") and sorted(os.listdir("out/.fastbin"))[-1] == "manifest.json"
        assert Path("info").read_text() == Path("whole.info").read_text().replace("whole", "out")
        fastbin.convert("in", "out", RECIPE, batch_size=5, overwrite=True)  # For the next round to clear away.


def test_without_locks_runs_still_take_turns(no_locks):
    inside, seen = set(), []

    def enter(_):
        with sharing.exclusive(Path("out")):
            inside.add(threading.get_ident())
            time.sleep(0.01)
            seen.append(len(inside))
            inside.remove(threading.get_ident())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(enter, range(18)))
    assert seen == [1] * 18


def test_without_locks_only_what_has_surely_ended_is_swept(no_locks):
    with subprocess.Popen(["true"]) as ended:
        pass
    here = f"{machine.this_boot()}_{machine.this_host()}_{machine.this_process()}"
    dead, elsewhere = here.replace(f"-{os.getpid()}", f"-{ended.pid}"), "boot_host_1-1"
    alive = [f"run_{here}_a_0", f"run_{elsewhere}_b_0"]
    for name in (*alive, f"run_{dead}_c_0", f"turn_{dead}_d", f"run_{elsewhere}_idle_0", f"turn_{elsewhere}_idle"):
        os.mkdir(f"whole/.fastbin/{name}")
        os.utime(f"whole/.fastbin/{name}", (1, 1) if "idle" in name else None)
    assert fastbin.convert("in", "whole", RECIPE).ok
    assert {path.name for path in leftovers("whole")} == set(alive) and not list(Path("whole").glob("*/turn_*"))


_LEASE = """
import fcntl, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
file = os.open(sys.argv[1], os.O_RDWR)
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True)
signal.sigwait([signal.SIGIO])
"""


def test_an_image_that_a_file_server_has_leased_is_waited_for(here):
    path, pipe = images("in", 1)[0], subprocess.PIPE
    holder = subprocess.Popen([sys.executable, "-c", _LEASE, path], stdout=pipe, stderr=pipe, env=ENVIRONMENT)
    try:
        if not holder.stdout.readline():
            pytest.skip("this file system has no leases")
        assert fastbin.convert("in", "out", RECIPE).converted == 1
        assert finish(holder)[0] == 0
    finally:
        holder.send_signal(signal.SIGKILL)


@pytest.mark.parametrize(("unwritten", "one_call"), [(0, True), (10**9, False)])
def test_a_flush_leaves_other_programs_data_alone(here, monkeypatch, unwritten, one_call):
    paths = {str(path) for path in images(here / "out", 3)}
    synced, whole = set(), []
    monkeypatch.setattr(flushing, "_unwritten_bytes", lambda: unwritten)
    monkeypatch.setattr(flushing, "_syncfs_is_enough", lambda _: True)
    monkeypatch.setattr(flushing, "_syncfs", whole.append)
    monkeypatch.setattr(flushing, "sync_path", synced.add)
    flushing.Flush([here / "out"]).wait()
    assert (whole, synced) == (([here / "out"], set()) if one_call else ([], paths | {str(here / "out"), str(here)}))
