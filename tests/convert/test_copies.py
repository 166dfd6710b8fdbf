"""Folders that are copied, moved or tampered with: times raise a doubt, and digests settle it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._store.recorded import open_record
from tests.support import cifar_batch, identities, images, save, tensors

CONVERT = "convert in out --preset bit --size 16"


@pytest.fixture
def paths(here):
    return images("in/cat", 4) + images("in/dog", 0)


def copy_without_times(folder):
    os.rename(folder, "original")
    shutil.copytree("original", folder, copy_function=shutil.copy)
    shutil.rmtree("original")


def converted(cli, *command):
    result = cli(*command, "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)["converted"]


def overwrite_keeping_times(path, content):
    before = os.stat(path)
    Path(path).write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_overwriting_a_copy_with_another_batch_size_leaves_no_old_file(cli, paths):
    cli(CONVERT, "--batch-size 1")
    copy_without_times("out")
    assert converted(cli, CONVERT, "--batch-size 3 --overwrite") == 4 and list(tensors("out")) == ["0.bin", "1.bin"]


@pytest.mark.parametrize("parts", [[""], ["--shard 0/2", "--shard 1/2"]])
def test_a_copy_loses_the_tensors_and_labels_of_removed_images(cli, parts):
    paths, faces = images("in/a", 4, (8, 8)), "faces --crop_dir in --batch_size 1 --save_dir"
    cli(faces, "out")
    copy_without_times("out")
    paths[1].unlink()
    assert [cli(faces, "out", part).code for part in parts] == [0] * len(parts)
    cli(faces, "fresh")
    assert all(tensors(f"out/{name}") == tensors(f"fresh/{name}") for name in os.listdir("fresh"))


def test_a_stale_tensor_that_someone_changed_is_neither_deleted_nor_passed(cli, paths):
    cli(CONVERT)
    paths[0].unlink()
    overwrite_keeping_times("out/000.bin", Path("out/001.bin").read_bytes())
    for flags, code in (("", 1), ("--size 8 --overwrite", 2)):
        result = cli(CONVERT, flags)
        assert result.code == code and "changed after fastbin wrote it" in result.err and len(tensors("out")) == 4


def test_a_tensor_replaced_by_one_of_its_size_and_time_is_made_again(cli, paths):
    cli(CONVERT)
    wanted = tensors("out")
    overwrite_keeping_times("out/000.bin", wanted["001.bin"])
    assert converted(cli, CONVERT) == 1 and tensors("out") == wanted


@pytest.mark.parametrize(
    "flags",
    [
        "--preset retinamask --size 96 --writer direct",
        "--preset retinamask --size 96 --writer mmap --dtype float16 --layout hwc",
        "--preset yolo --size 32 --writer write --batch-size 3 --format npy",
        "--preset bit --size 7 --no-normalize --dtype uint8 --batch-size 3 --last-batch short",
        "--preset facenet --format npy",
        "--preset dbnet",
        "--preset superpoint",
        "--preset imagenet --size 32 --pixel-format nv12 --dtype uint8",
    ],
)
@pytest.mark.slow
def test_a_copy_is_read_once_and_not_converted_but_any_changed_byte_is(cli, paths, reread, flags):
    command = f"convert in out {flags}"
    assert converted(cli, command) == 4
    copy_without_times("out")
    copy_without_times("in")
    assert converted(cli, command) == 0 == converted(cli, command) and sorted(reread) == list(tensors("out"))
    name, wanted = list(tensors("out").items())[-1]
    for place in (0, len(wanted) // 2, len(wanted) - 1):
        overwrite_keeping_times(f"out/{name}", wanted[:place] + bytes([wanted[place] ^ 128]) + wanted[place + 1 :])
        assert converted(cli, command) == 1 and tensors("out")[name] == wanted


def test_a_moved_source_and_output_are_kept_and_verified(cli, paths):
    Path("in/cat/large.bmp").write_bytes(save("large.bmp", 1000, 900).read_bytes())  # It is read in pieces.
    cli(CONVERT)
    before = identities("out")
    shutil.copytree("in", "elsewhere")
    shutil.rmtree("in")
    os.rename("out", "moved")
    result = cli("verify moved")
    assert result.code == 2 and "--images" in result.err and cli("verify moved --images elsewhere").code == 0
    assert converted(cli, "convert elsewhere moved --preset bit --size 16") == 0 and identities("moved") == before
    assert cli("verify moved").code == 0


def test_a_moved_cifar_is_kept(cli):
    Path("in").mkdir()
    Path("in/test_batch").write_bytes(cifar_batch(3)[0])
    command = "cifar10 --save_path out --label_path labels --dataset_path"
    assert converted(cli, command, "in") == 3
    os.rename("in", "elsewhere")
    assert cli("verify out --images elsewhere").code == 0 and converted(cli, command, "elsewhere") == 0


def test_another_source_with_the_same_names_sizes_and_times_is_a_different_job(cli):
    for seed, folder in enumerate(("in", "other")):
        os.utime(save(f"{folder}/a.bmp", seed=seed), (1, 1))
    cli(CONVERT)
    result = cli(CONVERT.replace(" in ", " other "))
    assert result.code == 2 and "the source was" in result.err


def test_what_a_power_cut_spoiled_is_refused_by_readers_and_made_again(cli, paths):
    cli(CONVERT)
    wanted = tensors("out")
    # As after a power cut, the content changes and the recorded times still fit.
    overwrite_keeping_times("out/002.bin", bytes(len(wanted["002.bin"])))
    (journal,) = Path("out/.fastbin/journal").iterdir()
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    for line in (line for line in lines if "names" in line):
        line["ctimes"] = [os.stat(f"out/{name}").st_ctime_ns for name in line["names"]]
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines if "names" in line))
    with pytest.raises(fastbin.RefusedError, match=r"002\.bin was changed"):
        open_record("out").checked_names(None, False)
    assert converted(cli, CONVERT) == 1 and tensors("out") == wanted


def documented_digest(content, row_bytes):
    """From the description in docs/format.md."""
    sums = np.zeros(32, np.uint32)
    for number, start in enumerate(range(0, len(content), row_bytes)):
        row, state = content[start : start + row_bytes], np.zeros(32, np.uint32)
        for block in np.frombuffer(row + bytes(-len(row) % 128), "<u4").reshape(-1, 32):
            state = (state + block) * np.uint32(0x2C1B3C6D)
            state ^= state >> 15
        sums += state * np.uint32(2 * number + 1)
    digest = 0
    for word in sums.view("<u8").tolist():
        digest = (digest + word) * 0x5851F42D4C957F2D % 2**64
    return digest - (digest >> 63 << 64)


def test_the_digests_are_the_documented_ones(cli):
    source = save("in/a.bmp", 200, 150).read_bytes()
    cli("convert in out --preset retinamask --size 96")
    line = json.loads(next(Path("out/.fastbin/journal").iterdir()).read_text().splitlines()[0])
    assert line["source_digests"] == [documented_digest(source, 65536)]
    assert line["digests"] == [documented_digest(tensors("out")["a.bin"], line["row_bytes"][0])]
