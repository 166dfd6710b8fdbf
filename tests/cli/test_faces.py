import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional

from tests.support import identities, save, tensors

FILES = ["b/1.png", "b/10.JPG", "b/2.bmp", "b/sub/0.png", "b/sub-2/0.png", "b/sub/x/0.png", "A/z.jpeg", ".h/1.png"]
FACES = "faces --crop_dir in --save_dir out"


@pytest.fixture(autouse=True)
def dataset(here):
    for number, name in enumerate([*FILES, "Id_10/a.png", "Id_2/a.png", "b/left-out.gif", "loose.png"]):
        save(f"in/{name}", 24, 20, number)
    Path("in/linked").symlink_to("A")


def by_dataloader(batch_size):
    folder = ImageFolder("in", lambda image: (functional.to_tensor(np.float32(image)) - 127.5) / 128)
    images, labels = {}, {}
    for index, (x, y) in enumerate(DataLoader(folder, batch_size)):
        images[f"{index}.bin"] = torch.cat([x, x.new_zeros(batch_size - len(x), *x.shape[1:])]).numpy().tobytes()
        labels[f"{index}.bin"] = y.numpy().tobytes()
    return images, labels


def written():
    return tensors("out/xb_results"), tensors("out/yb_results")


@pytest.mark.parametrize("flags", ["-j 1", "-j 5 --writer mmap"])
@pytest.mark.parametrize("batch_size", [1, 3, 11, 16])
def test_equals_the_dataloader_over_image_folder(cli, batch_size, flags):
    assert cli(FACES, f"--batch_size {batch_size}", flags).code == 0
    assert written() == by_dataloader(batch_size)
    assert cli("verify out").code == 0


@pytest.mark.parametrize("workers", [1, 8])
def test_a_batch_of_mixed_sizes_names_the_odd_file(cli, workers):
    images, labels = by_dataloader(4)
    save("in/.h/1.png", 30, 20)
    result = cli(FACES, f"--batch_size 4 -j {workers}")
    assert result.code == 1 and result.err.count("it is") == 1 and ".h/1.png: it is 30x20" in result.err
    del images["0.bin"], labels["0.bin"]
    assert written() == (images, labels)


def test_sizes_may_differ_without_batches(cli):
    save("in/.h/1.png", 30, 20)
    assert cli(FACES).code == 0
    assert written() == by_dataloader(1)


def test_a_new_class_rewrites_the_shifted_labels_and_a_removed_one_takes_its_files(cli):
    cli(FACES, "--batch_size 2")
    save("in/B/1.png", 24, 20)
    assert cli(FACES, "--batch_size 2").code == 0 and written() == by_dataloader(2)
    shutil.rmtree("in/b")
    assert cli(FACES, "--batch_size 2").code == 0 and written() == by_dataloader(2)


@pytest.mark.parametrize("checked_per_thread", [2, 2048])
def test_a_damaged_or_lost_label_file_is_found_and_written_again(cli, monkeypatch, checked_per_thread):
    monkeypatch.setattr("fastbin._system.threads._PIECE_ITEMS", checked_per_thread)
    cli(FACES)
    before = identities("out/xb_results")
    Path("out/yb_results/3.bin").write_bytes(bytes(8))
    Path("out/yb_results/5.bin").unlink()
    result = cli("verify out")
    assert result.code == 1 and "yb_results/3.bin are wrong" in result.out and "missing: out/yb_results/5" in result.out
    assert cli(FACES).code == 0 and written() == by_dataloader(1)
    assert {name for name, _ in identities("out/xb_results").items() - before.items()} == {"3.bin", "5.bin"}


def test_an_empty_class_is_refused_as_image_folder_does(cli):
    Path("in/nobody").mkdir()
    result = cli(FACES)
    assert result.code == 2 and "nobody counts as a class" in result.err


@pytest.mark.parametrize("against", ["", "--against old"])
def test_a_sampled_verify_still_checks_every_size_and_label_file(cli, against):
    cli(FACES)
    shutil.copytree("out", "old")
    assert cli("verify out --sample 1", against).code == 0
    Path("out/xb_results/0.bin").write_bytes(b"cut")
    shutil.rmtree("out/yb_results")
    result = cli("verify out --sample 1", against)
    assert result.code == 1 and "wrong size: 1" in result.out and "missing: 11" in result.out
