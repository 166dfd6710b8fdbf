"""A real Dask scheduler and worker processes, on the loopback address."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ENVIRONMENT, digests, finish, images, leftovers, save, start, wait_until

pytestmark = pytest.mark.slow

JOB = ["convert", "in", "out", "--preset", "yolo", "--size", "256", "--batch-size", "3", "--info-file", "info"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.mkdir()
        self._start("dask_scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "s.json")
        wait_until(lambda: (folder / "s.json").exists() and (folder / "s.json").read_text().endswith("}"))
        self.address = json.loads((folder / "s.json").read_text())["address"]

    def _start(self, module, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            *arguments,
        ]
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as file:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT, stderr=file))
        return log

    def add_worker(self, *arguments):
        options = "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0", "--local-directory", "."
        log = self._start("dask_worker", self.address, *options, *arguments)
        wait_until(lambda: "Registered to" in log.read_text())
        return self.processes[-1]


@pytest.fixture
def cluster(here):
    cluster = Cluster(here / "cluster")
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_a_run_that_loses_a_worker_equals_a_local_run(cli, cluster):
    images("in", 600)[7].write_bytes(b"")
    assert cli(JOB).code == 1
    wanted = digests("out"), Path("info").read_text()
    Path("out").rename("local")
    doomed = cluster.add_worker()
    run = start(*JOB, "--scheduler", cluster.address)
    wait_until(lambda: any(Path("out").glob("*.bin")))
    doomed.kill()
    assert len(digests("out")) < len(wanted[0])
    cluster.add_worker(), cluster.add_worker()
    code, out, err = finish(run)
    assert code == 1 and "007.jpg: the file is empty" in err and "converted 597 of 600" in out
    assert (digests("out"), Path("info").read_text()) == wanted and not leftovers("out")


def test_a_worker_whose_libraries_change_the_bytes_is_refused(cli, cluster):
    images("in", 2)
    (cluster.folder / "old_opencv.py").write_text("import cv2\ncv2.__version__ = '3.0.0'\n")
    cluster.add_worker("--preload", "old_opencv.py")
    result = cli("convert in out --preset mmdet --size 32 --scheduler", cluster.address)
    assert result.code == 2 and "opencv 3.0.0 instead of" in result.err and not Path("out").exists()
    assert cli("convert in out --preset bit --scheduler", cluster.address).code == 0
    assert cli("verify out").code == 0


def test_a_worker_that_holds_the_code_from_before_an_edit_is_named(cluster):
    images("in", 1)
    cluster.add_worker()
    results = []
    for factor in (1, 33):
        for folder in (Path(), cluster.folder):
            (folder / "fn.py").write_text(f"import numpy\ndef f(image): return numpy.asarray(image, 'f4') * {factor}\n")
        results.append(finish(start("convert", "in", factor, "--function", "fn:f", "--scheduler", cluster.address)))
    assert [code for code, _, _ in results] == [0, 2] and not Path("33").exists()
    assert "a different version of fn:f" in results[1][2] and "restart the workers" in results[1][2]


def test_a_scheduler_that_is_down_is_named(cli, cluster, monkeypatch):
    images("in", 1)
    cluster.processes[0].kill()
    cluster.processes[0].wait()
    monkeypatch.setattr("fastbin._convert.cluster._CONNECT_SECONDS", 1)
    result = cli("coco in --scheduler", cluster.address)
    assert result.code == 2 and f"no Dask scheduler answers at {cluster.address}" in result.err


def test_a_run_whose_workers_are_all_gone_says_so_and_ends(cli, cluster, monkeypatch):
    images("in", 2)
    (cluster.folder / "dies.py").write_text(
        "import os, fastbin._convert.cluster as c, time\nc.make_files = lambda *_: (time.sleep(1), os._exit(1))\n"
    )
    cluster.add_worker("--preload", "dies.py")
    monkeypatch.setattr("fastbin._convert.cluster._GIVE_UP_SECONDS", 3)
    result = cli("convert in out --preset bit --scheduler", cluster.address)
    assert result.code == 1 and "has lost all its workers; waiting" in result.err and "workers are gone" in result.err
    assert not leftovers("out")


def test_a_task_undoes_dasks_trimming_of_memory(cli, cluster, monkeypatch):
    """Dask's nanny sets the variable. With it, every image is decoded into pages that must be faulted in anew."""
    from distributed import Client

    def faults():
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    count, command = 200, "convert in out --preset bit --size 8 --overwrite -j 1 --scheduler"
    original = save("in/0.jpg", 640, 480)
    for number in range(1, count):
        os.link(original, f"in/{number}.jpg")
    monkeypatch.setitem(ENVIRONMENT, "MALLOC_TRIM_THRESHOLD_", "65536")
    cluster.add_worker()
    with Client(cluster.address, set_as_default=False) as client:
        assert cli(command, cluster.address, "--limit 10").code == 0
        before = client.submit(faults, pure=False).result()
        assert cli(command, cluster.address).code == 0
        pages_per_image = 640 * 480 * 3 // 4096
        assert client.submit(faults, pure=False).result() - before < count * pages_per_image / 4
