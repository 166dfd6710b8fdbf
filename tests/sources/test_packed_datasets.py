import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from PIL import Image, ImageOps
from pyarrow import parquet

import fastbin
from fastbin._sources import Source, open_source
from fastbin._sources.parquet_files import is_part
from tests.sources.cases import BIT, SMALL, labels, listing, names
from tests.support import cifar_batch, encoded, smooth, tensors

FILES = [encoded(smooth(30 + seed, 20, seed)) for seed in range(9)]


def write(path, rows=range(9), name="{}.jpg", **columns):
    """As the `datasets` library does."""
    pictures = [{"bytes": FILES[row], "path": name and name.format(row)} for row in rows]
    features = {"image": {"_type": "Image"}, "breed": {"_type": "ClassLabel", "names": ["cat", "dog", "hen"]}}
    table = pyarrow.table({"id": list(rows), "image": pictures, "breed": [row % 3 for row in rows], **columns})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, path, row_group_size=2)


def test_a_folder_of_parquet_files(cli):
    write("set/data/test-00000-of-00002.parquet", range(5)), write("set/data/test-00001-of-00002.parquet", range(5, 9))
    assert listing("set") == [(f"{row}.jpg", row % 3, BIT(FILES[row]).tobytes()) for row in range(9)]
    write("set/data/train-00000-of-00002.parquet", range(2))
    assert "splits test, train; choose one with --split" in cli("convert set out", SMALL).err
    result = cli("convert set other --split train", SMALL)
    assert result.code == 2 and "lacks file 1" in result.err and "--include '*'" in result.err
    assert names("set", split="train", include="*") == ["0.jpg", "1.jpg"]
    for shard in ("0/2", "1/2"):
        assert cli("convert set out --split test --shard", shard, SMALL).code == 0
    assert list(tensors("out").values()) == [BIT(file).tobytes() for file in FILES] and cli("verify out").code == 0
    os.utime("set/data/test-00000-of-00002.parquet", (1, 1))
    assert "9 already there" in cli("convert set out --split test", SMALL).out


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        (["test/0000", "test/0001"], ["test_hard/0000", "train/0000"]),
        (["test"], ["test_hard", "hard_test", "test2017", "test_2014"]),
        ([f"data/test-0000{n}-of-00002-{str(n) * 15}f" for n in (0, 1)], ["data/test.clean-00000-of-00001"]),
        (["mnist-test_1", "mnist-test_2"], ["mnist-train_1"]),
        ([f"test/part-0000{n}-0a1b2c3d-1111-2222-3333-444455556666-c000.snappy" for n in (0, 1)], ["train/part-0"]),
        (["en/partial-test/0000"], ["en/partial-train/0000"]),
    ],
)
def test_only_the_files_of_one_split_are_joined(cli, chosen, others):
    for row, name in enumerate(chosen + others):
        write(f"set/{name}.parquet", [row])
    assert names("set", split="test") == [f"{row}.jpg" for row in range(len(chosen))]
    assert "choose one with --split" in cli("convert set out", SMALL).err
    assert is_part(f"set/{chosen[0]}.parquet") == (len(chosen) > 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["animals/test/0000", "vehicles/test/0000"], "several datasets"),
        (["a/test", "b/test"], "several datasets"),
        (["test/0000", "test/0002"], "lacks file 1"),
        (["test/0001"], "lacks file 0"),
        (["test-00001-of-00002"], "lacks file 0"),
        (["test-00000-of-00001", "test-00000-of-00002", "test-00001-of-00002"], "two different sets"),
        (["test", "test-00000-of-00001"], "two different sets"),
        (["test_hard"], "holds the splits test_hard"),
        (["test/fold_1", "test/fold_2"], "holds the splits fold_1, fold_2"),
    ],
)
def test_mixed_or_incomplete_sets_are_refused(cli, files, message):
    for name in files:
        write(f"set/{name}.parquet", [0])
    result = cli("convert set out --split test", SMALL)
    assert result.code == 2 and message in result.err


def test_a_footer_is_parsed_once_however_many_groups_it_has(here, monkeypatch):
    write("a.parquet")
    parsed = []
    real = parquet.ParquetFile
    monkeypatch.setattr(parquet, "ParquetFile", lambda *a, **k: parsed.append("metadata" not in k) or real(*a, **k))
    reader = open_source(Source.at("a.parquet"))
    assert [reader.open(row).read() for row in range(9)] == FILES and sum(parsed) == 3


def test_a_group_that_is_small_on_disk_stays_small_or_is_refused(cli, monkeypatch):
    table = pyarrow.table({"image": [FILES[0]] * 5000})
    parquet.write_table(table, "shared.parquet")
    reader = open_source(Source.at("shared.parquet"))
    assert reader.open(4999).read() == FILES[0]
    assert reader.cache.images(reader.groups[0], "image").nbytes < table.nbytes / 50
    monkeypatch.setattr("fastbin._sources.parquet_groups.usable_memory", lambda: table.nbytes)
    for encoding in ("PLAIN", "DELTA_BYTE_ARRAY"):
        parquet.write_table(table, "a.parquet", use_dictionary=False, column_encoding=encoding, compression="zstd")
        result = cli("convert a.parquet out", SMALL)
        assert result.code == 2 and "row group above the limit" in result.err


def test_parquet_names_labels_and_columns(cli):
    write("a.parquet", name=None, mask=FILES[::-1])
    assert "images in image and mask" in cli("convert a.parquet out", SMALL).err
    assert listing("a.parquet", image_column="mask", label_column="id")[1] == ("1", 1, BIT(FILES[7]).tobytes())
    write("a.parquet", name="same.jpg")
    Path("classes").write_text("hen\ndog\ncat\n")
    assert names("a.parquet")[:2] == ["0", "1"] and sorted(labels("a.parquet", sample=3)) == [0, 1, 2]
    assert labels("a.parquet", classes="classes")[:3] == [2, 1, 0]
    write("a.parquet", breed=[-1] * 9)
    assert "hides the labels" in cli("convert a.parquet out --label-file l", SMALL).err


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_models_own_preprocessing_turns_parquet_images_upright_as_datasets_does(cli, dtype):
    Path("plain").mkdir()
    exif = Image.Exif()
    exif[0x112] = 6
    Path("plain/a.jpg").write_bytes(encoded(smooth(30, 20), exif=exif))
    parquet.write_table(pyarrow.table({"image": [Path("plain/a.jpg").read_bytes()]}), "set.parquet")
    Path("model").mkdir()
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    Path("model/preprocessor_config.json").write_text(json.dumps(settings))
    recipe = fastbin.from_model("model")
    stored, upright = Image.open("plain/a.jpg"), ImageOps.exif_transpose(Image.open("plain/a.jpg"))
    for source, image in (("set.parquet", upright), ("plain", stored)):
        wanted = recipe(encoded(np.asarray(image), "PNG"))
        assert cli(f"convert {source} out --model model --overwrite --dtype", dtype).code == 0
        assert list(tensors("out").values()) == [wanted.astype(dtype).tobytes()]
        assert next(iter(fastbin.stream(source, recipe))).tensors.tobytes() == wanted.tobytes()


def test_bad_parquet(cli, monkeypatch):
    write("a.parquet", range(2), image=[{"bytes": FILES[0], "path": "a.jpg"}, {"bytes": None, "path": "b.jpg"}])
    result = cli("convert a.parquet out", SMALL)
    assert (
        result.code == 1 and "row 1 (b.jpg): the row holds no image" in result.err and list(tensors("out")) == ["a.bin"]
    )
    os.truncate("a.parquet", 500)
    assert "cannot be read as Parquet" in cli("convert a.parquet out", SMALL).err
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "[parquet] extra" in cli("convert a.parquet out", SMALL).err


def tensors_of(pixels):
    return [BIT(image).tobytes() for image in pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)]


def test_cifar10_under_convert(cli):
    content, pixels, wanted = cifar_batch(5)
    Path("data/cifar-10-batches-py").mkdir(parents=True)
    Path("data/cifar-10-batches-py/test_batch").write_bytes(content)
    assert listing("data") == list(zip("01234", wanted, tensors_of(pixels), strict=True))
    assert cli("convert data out --preset inception --sample 3").code == 0 and cli("verify out").code == 0
    assert "holds no CIFAR-10 train data" in cli("convert data other --split train", SMALL).err


@pytest.mark.parametrize("version", ["python", "binary"])
def test_cifar100(cli, version):
    pixels, fine, coarse, folder = cifar_batch(3)[1], [99, 0, 42], [19, 3, 0], Path(f"cifar-100-{version}")
    folder.mkdir()
    if version == "python":
        (folder / "train").write_bytes(pickle.dumps({"data": pixels, "fine_labels": fine, "coarse_labels": coarse}, 2))
    else:
        (folder / "train.bin").write_bytes(np.column_stack([coarse, fine, pixels]).astype(np.uint8).tobytes())
    archives = [shutil.make_archive(name, "gztar", base_dir=folder) for name in (str(folder), "renamed")]
    for source in (folder, *archives):
        assert listing(source, split="train") == list(zip("012", fine, tensors_of(pixels), strict=True))
    assert labels(folder, split="train", label_column="coarse") == coarse
    assert cli("convert", folder, "out --split train --batch-size 2", SMALL).code == 0 and cli("verify out").code == 0
