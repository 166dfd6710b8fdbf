"""Every kind of source and recipe gives the bytes of `convert` through `mount`, `run` and `stream`."""

import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import fastbin
from fastbin._store.recorded import open_record
from tests.infer.test_run import RUNNER, capsys, results  # noqa: F401
from tests.serving.test_mount import SMALL, end, mounted, needs_fuse
from tests.support import cifar_batch, digests, images, tensors

pytestmark = pytest.mark.slow

TILES = """version = 2
[[steps]]
op = "tiles"
width = 24
height = 16
"""
FUNCTION = """import numpy
def shrunk(image):
    print("called")
    return numpy.asarray(image)[::2, ::3].astype("float32")
def corner(image):
    return shrunk(image)[:5, :4]
"""


def folder():
    return "src"


def archive(form):
    return lambda: shutil.make_archive("packed", form, "src")


def parquet():
    import pyarrow.parquet

    paths = sorted(Path("src").glob("*/*"))
    rows = [{"image": {"bytes": path.read_bytes(), "path": path.name}, "label": n % 2} for n, path in enumerate(paths)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "test.parquet", row_group_size=2)
    return "test.parquet"


def cifar():
    Path("cifar").mkdir()
    Path("cifar/test_batch").write_bytes(cifar_batch(5)[0])
    return "cifar"


JOBS = {
    "tiles": (folder, "--recipe tiles.toml --names {path}_{x1}_{y1} --limit 4"),
    "batched-tiles": (folder, "--recipe tiles.toml --batch-size 4"),
    "function": (folder, "--function own.py:corner --batch-size 2"),
    "varying-function": (folder, "--function own.py:shrunk --function-varies --names path"),
    "nv12": (folder, f"{SMALL} --names path --pixel-format nv12 --aipp-config aipp.cfg"),
    "zip": (archive("zip"), "--preset facenet --names path"),
    "tar": (archive("tar"), f"{SMALL} --batch-size 2"),
    "tar.gz": (archive("gztar"), f"{SMALL} --batch-size 2"),
    "parquet": (parquet, f"{SMALL} --names index"),
    "cifar": (cifar, f"{SMALL} --batch-size 2"),
}


@pytest.fixture(params=JOBS)
def job(request, cli, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    sys.modules.pop("own", None)
    images("src/cats", 3)
    images("src/dogs", 2, (50, 20))
    Path("tiles.toml").write_text(TILES)
    Path("own.py").write_text(FUNCTION)
    make, flags = JOBS[request.param]
    source = make()
    result = cli("convert", [source], "stored", flags)
    assert result.code == 0, result.err
    return source, flags


def described(folder):
    record = open_record(folder)
    assert not record.shortfall()
    return record.recipe, {name: (record.samples(name), record.shape(name)) for name in record.names}


@needs_fuse
def test_mount(job):
    source, flags = job
    with mounted(flags, source) as process:
        assert tensors("mnt") == tensors("stored") and described("mnt") == described("stored")
        assert end(process)[0] == 0


def test_run(cli, job):
    source, flags = job
    result = cli("run", [source], "out --max-disk 200k", flags, RUNNER)
    assert result.code == 0, result.err
    assert results() == digests("stored") and described("out") == described("stored")


def test_stream(job):
    stored = fastbin.open_output("stored")
    rows = {
        image: row.tobytes()
        for name, array in stored.items()
        for image, row in zip(stored.sources(name), array if "--batch-size" in job[1] else [array], strict=False)
    }
    streamed = {names[0]: tensor.tobytes() for tensor, names, _ in fastbin.stream(job[0], stored.recipe)}
    assert rows and rows.items() <= streamed.items()


@needs_fuse
def test_a_large_compressed_tar_in_another_order_is_run_but_not_mounted(cli, monkeypatch):
    with tarfile.open("packed.tar.gz", "w:gz") as packed:
        for path in reversed(images("src", 60)):
            packed.add(path)
    monkeypatch.setattr("fastbin._sources.tars._WINDOW_BYTES", 12_000)
    cli("convert src stored", SMALL)
    assert cli("run packed.tar.gz out --max-disk 400k -j 1", SMALL, RUNNER).code == 0
    assert results() == digests("stored") and not open_record("out").shortfall()
    assert "a mount needs its images in another order" in cli("mount packed.tar.gz mnt", SMALL).err
