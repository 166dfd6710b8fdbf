import functools
import hashlib
import http.server
import os
import pickle
import shutil
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from fastbin import RefusedError
from fastbin._sources import Source, download, open_source
from tests.support import cifar_batch, tensors

CIFAR = "cifar10 --save_path bins --label_path label.txt --dataset_path"


@pytest.fixture(autouse=True)
def dataset(here, monkeypatch):
    # No test may reach for the real archive.
    monkeypatch.setattr(download, "URL", "file:///none/cifar-10-python.tar.gz")
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    for version in ("py", "bin"):
        Path(f"{version}/cifar-10-batches-{version}").mkdir(parents=True)
    for seed, name in enumerate(["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]):
        content, pixels, labels = cifar_batch(13 - seed, seed, protocol=2 + seed % 4)
        Path("py/cifar-10-batches-py", name).write_bytes(content)
        Path(f"bin/cifar-10-batches-bin/{name}.bin").write_bytes(np.c_[np.uint8(labels), pixels].tobytes())
    Path("py/cifar-10-batches-py/batches.meta").write_bytes(pickle.dumps({"label_names": list("0123456789")}))
    shutil.make_archive("packed-py/cifar-10-python", "gztar", "py", "cifar-10-batches-py")
    shutil.make_archive("packed-bin/cifar-10-binary", "gztar", "bin", "cifar-10-batches-bin")


def by_dataloader(batch_size=1, train=False):
    steps = [transforms.Resize((128, 128)), transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
    files, lines = {}, ""
    for index, (x, y) in enumerate(DataLoader(datasets.CIFAR10("py", train, transforms.Compose(steps)), batch_size)):
        files[f"{index}.bin"] = torch.cat([x, x.new_zeros(batch_size - len(x), 3, 128, 128)]).numpy().tobytes()
        lines += " ".join(map(str, y.tolist())) + "\n"
    return files, lines


def written():
    return tensors("bins"), Path("label.txt").read_text()


@pytest.mark.parametrize("split", ["test", "train"])
@pytest.mark.parametrize("batch_size", [1, 4, 13, 64])
@pytest.mark.slow
def test_equals_the_dataloader_and_can_run_twice(cli, split, batch_size):
    for _ in range(2):
        assert cli(CIFAR, f"py --split {split} --batch_size {batch_size}").code == 0
        assert written() == by_dataloader(batch_size, split == "train")


@pytest.mark.parametrize(
    "path",
    [
        *("py/cifar-10-batches-py", "packed-py", "packed-py/cifar-10-python.tar.gz"),
        *("bin", "bin/cifar-10-batches-bin", "packed-bin", "packed-bin/cifar-10-binary.tar.gz"),
    ],
)
def test_reads_every_form(cli, path):
    assert cli(CIFAR, path, "--split train").code == 0
    assert written() == by_dataloader(train=True)


def test_the_label_file_follows_a_limit_and_then_the_whole_job(cli):
    cli(CIFAR, "py --batch_size 4 --limit 6")
    assert [len(line.split()) for line in written()[1].splitlines()] == [4, 2]
    cli(CIFAR, "py --batch_size 4 --limit 12 --shard 0/2")
    assert [len(line.split()) for line in written()[1].splitlines()] == [4, 2, 4]
    for flags in ("", "--limit 6"):
        assert cli(CIFAR, "py --batch_size 4", flags).code == 0 and written() == by_dataloader(4)


def test_a_pickle_runs_no_code(cli):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("py/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Hostile()))
    result = cli(CIFAR, "py")
    assert result.code == 2 and "test_batch" in result.err and "mkdir" in result.err
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "name",
    [
        "py/cifar-10-batches-py/test_batch",
        "bin/cifar-10-batches-bin/test_batch.bin",
        "packed-py/cifar-10-python.tar.gz",
    ],
)
@given(at=st.one_of(st.integers(0, 250), st.integers(-250, -1)), data=st.binary(max_size=4), cut=st.booleans())
def test_damaged_data_is_read_or_refused_by_name(name, at, data, cut):
    content = Path(name).read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, Path(name).name)
        path.write_bytes(content[:at] + data + (b"" if cut else content[at:][len(data) :]))
        try:
            found = open_source(Source("cifar10", folder, "test"))
        except RefusedError as error:
            assert folder in str(error)
        else:
            assert found.planes.shape == (len(found.labels), 3, 32, 32)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.path.abspath("packed-py"))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        running.url = f"http://127.0.0.1:{running.server_port}/cifar-10-python.tar.gz"
        yield running
        running.shutdown()


def test_downloads_absent_data_with_progress(cli, server, monkeypatch):
    monkeypatch.setattr(download, "MD5", hashlib.md5(Path("packed-py/cifar-10-python.tar.gz").read_bytes()).hexdigest())
    monkeypatch.setattr("fastbin._cli.messages._LOG_LINE_SECONDS", 0)
    result = cli(CIFAR, "new --url", server.url)
    assert result.code == 0 and " bytes, " in result.err
    assert written() == by_dataloader() and os.listdir("new") == ["cifar-10-python.tar.gz"]


def test_keeps_no_download_with_a_wrong_checksum(cli, server):
    result = cli(CIFAR, "new --url", server.url)
    assert result.code == 2 and "official checksum" in result.err and os.listdir("new") == []


def test_offline_says_which_file_to_put_where(cli, server):
    server.shutdown()
    server.server_close()
    result = cli(CIFAR, "new --url", server.url)
    assert result.code == 2 and "put it at new/cifar-10-python.tar.gz" in result.err


def test_the_checksum_is_torchvisions():
    assert datasets.CIFAR10.tgz_md5 == download.MD5
