import os
import pickle
import shutil
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

import fastbin
from fastbin._sources import Source, open_source, tars
from tests.sources.cases import BIT, SMALL, labels, listing, names, pack, shuffled
from tests.support import encoded, finish, identities, images, noise, save, start, tensors

FORMS = ["stored.zip", "a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"]
COPY = "import shutil, sys; shutil.copytree(*sys.argv[1:], dirs_exist_ok=True, ignore=lambda *_: ['.fastbin'])"


@pytest.fixture
def tree(here):
    for seed, name in enumerate(
        ["cat/z.jpg", "cat/a/1.png", "cat-x/猫.jpg", "cat/a-b/2.jpg", "dog/bare", ".git/3.jpg"]
    ):
        save(f"set/{name}", seed=seed)
    for name in ("README", "dog/._z.jpg", "empty/notes.txt"):
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).write_text("no image")
    return [*shuffled("set"), ("__MACOSX/set/._cat", b"fork")]


@pytest.mark.parametrize("form", FORMS)
def test_an_archive_is_its_unpacked_folder(cli, tree, form):
    pack(form, tree)
    assert listing(form) == listing("set") and len(names(form)) == 5
    assert listing(f"{form}/cat") == listing(f"{form}/set/cat/") == listing("set/cat")
    cli("convert set wanted --batch-size 2", SMALL)
    for shard in ("0/2", "1/2"):
        assert cli("convert", form, "out --batch-size 2 --shard", shard, SMALL).code == 0
    assert tensors("out") == tensors("wanted") and cli("verify out").code == 0
    before = identities("out")
    os.utime(form, (1, 1))
    assert "5 already there" in cli("convert", form, "out --batch-size 2", SMALL).out and identities("out") == before
    assert cli("verify out --images set").code == 0
    reader = pickle.loads(pickle.dumps(open_source(Source.at(form))))
    with reader.open(0) as file:
        assert file.read() == Path("set/cat/z.jpg").read_bytes()


@pytest.mark.parametrize("form", ["a.zip", "a.tar", "a.tar.gz"])
def test_run_reads_an_archive(cli, form):
    images("in", 3)
    pack(form, shuffled("in"))
    cli("convert in wanted", SMALL)
    run = start("run", form, "results", *SMALL.split(), "--", sys.executable, "-c", COPY, "{inputs}", "{outputs}")
    assert finish(run)[0] == 0
    assert sorted(tensors("results").values()) == sorted(tensors("wanted").values())


@pytest.mark.parametrize("form", ["stored.zip", "a.tar", "a.tar.gz"])
def test_a_member_swapped_for_one_of_its_size_is_converted_again(cli, form):
    first, second = (encoded(noise(9, 9, seed), "BMP") for seed in (0, 2))
    pack(form, [("a.bmp", first), ("b.bmp", first)])
    cli("convert", form, "out", SMALL)
    pack(form, [("a.bmp", first), ("b.bmp", second)])
    assert (
        "converted 1 of 2" in cli("convert", form, "out", SMALL).out
        and tensors("out")["b.bin"] == BIT(second).tobytes()
    )


@pytest.mark.parametrize("form", ["a.zip", "a.tar"])
def test_names_that_lead_outside_stay_inside(cli, form):
    content = encoded(noise(9, 9))
    pack(form, [("../../up.jpg", content), ("/root/x.jpg", content), ("./a/../b.jpg", content)])
    assert cli("convert", form, "deep/out --names path", SMALL).code == 0
    assert sorted(map(str, Path().rglob("*.bin"))) == [f"deep/out/{name}.bin" for name in ("a_b", "root_x", "up")]


def test_links_are_followed_only_within_the_archive(cli):
    path, outside = save("in/a.jpg"), save("outside.jpg")
    os.link(path, "in/hard.jpg"), os.symlink("hard.jpg", "in/soft.jpg"), os.symlink(outside.resolve(), "in/out.jpg")
    shutil.make_archive("a", "tar", base_dir="in")
    result = cli("convert a.tar out", SMALL)
    assert result.code == 1 and "a.tar/in/out.jpg: the file is missing" in result.err
    assert tensors("out") == dict.fromkeys(["a.bin", "hard.bin", "soft.bin"], BIT(path).tobytes())


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_archive_is_refused(cli, tree, form):
    pack(form, tree)
    os.truncate(form, os.path.getsize(form) // 3)
    result = cli("convert", form, "out", SMALL)
    assert result.code == 2 and f"{form} is damaged or incomplete" in result.err


@pytest.mark.parametrize("damage", ["cut", "overwritten", "zeroed"])
def test_a_tar_that_ends_early_at_a_header_is_refused(cli, tree, damage):
    pack("a.tar", tree)
    with tarfile.open("a.tar") as archive:
        at, content = archive.getmembers()[4].offset, Path("a.tar").read_bytes()
    rest = {"cut": b"", "overwritten": b"x" * 512 + content[at + 512 :], "zeroed": bytes(512) + content[at + 512 :]}
    Path("a.tar").write_bytes(content[:at] + rest[damage])
    assert "damaged or incomplete" in cli("convert a.tar out", SMALL).err


def test_a_damaged_or_oversized_member_fails_alone(cli):
    good, bad = (encoded(noise(9, 9, seed), "BMP") for seed in (0, 2))
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name, content in {"good.bmp": good, "bad.bmp": bad, "huge.bmp": good}.items():
            archive.writestr(name, content)
        archive.getinfo("huge.bmp").file_size = 5 << 30
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(bad, bad[:-9] + bytes(9)))
    result = cli("convert a.zip out", SMALL)
    assert result.code == 1 and list(tensors("out")) == ["good.bin"]
    assert "bad.bmp: the archive is damaged" in result.err and "huge.bmp: the file is above the limit" in result.err


@pytest.mark.parametrize("form", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_member_larger_than_a_read(here, form):
    content = encoded(noise(1000, 800), "BMP")
    pack(form, [("a.bmp", content)])
    assert listing(form) == [("a.bmp", None, BIT(content).tobytes())]


@pytest.fixture
def passes(here, monkeypatch):
    """How often a compressed tar was opened."""
    opened, stream = [], tars.CompressedTar._stream
    monkeypatch.setattr(tars.CompressedTar, "_stream", lambda self: opened.append(1) or stream(self))
    images("in", 120, (64, 64))
    pack("a.tar.gz", shuffled("in"))
    return opened


def test_a_compressed_tar_that_fits_takes_one_pass(cli, passes):
    assert cli("convert a.tar.gz out --batch-size 7", SMALL).code == 0 and len(passes) == 1


def test_a_large_compressed_tar_is_read_forwards_or_refused(cli, passes, monkeypatch):
    monkeypatch.setattr(tars, "_WINDOW_BYTES", os.path.getsize("a.tar.gz") // 3)
    cli("convert in wanted", SMALL)
    assert cli("convert a.tar.gz out -j 1", SMALL).code == 0 and len(passes) == 2
    assert tensors("out") == tensors("wanted") and cli("verify out -j 1").code == 0
    assert "gzip -dk" in cli("convert a.tar.gz batches --batch-size 7", SMALL).err
    with pytest.raises(fastbin.RefusedError, match="a stream needs"):
        fastbin.stream("a.tar.gz", BIT)
    pack("sorted.tar.gz", sorted(shuffled("in")))
    assert listing("sorted.tar.gz") == listing("in")


@pytest.mark.parametrize("form", ["a.zip", "a.tar", "a.tar.gz"])
@pytest.mark.parametrize("folders", [("", "", ""), ("x/", "y/", "y/")])
def test_webdataset_labels(cli, form, folders):
    keys = [folder + key for folder, key in zip(folders, "abc", strict=True)]
    members = [
        (f"{key}.{suffix}", encoded(noise(9, 9))) for key, suffix in zip(keys, ["jpg", "0.jpg", "jpg"], strict=True)
    ]
    members += [(f"{key}.cls", label) for key, label in zip(keys, [b"7", b"3\n", b" " * 11 + b"70"], strict=True)]
    pack(form, members)
    assert labels(form) == [7, 3, 70] and not open_source(Source.at(form)).source.numbers_folders
    assert cli("convert", form, "out --label-file l", SMALL).code == 0 and cli("verify out").code == 0
    assert Path("l").read_text().split()[1::2] == ["7", "3", "70"]
    assert "3 already there" in cli("convert", form, "out --label-file l", SMALL).out
    for last in ([], [(members[-1][0], b"")]):
        pack(form, members[:-1] + last)
        result = cli("convert", form, "other --label-file m", SMALL)
        assert result.code == 2 and "c.cls" in result.err


class _StoredName(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.stored, self.flag_bits


@pytest.mark.parametrize(
    ("encoding", "field", "classes"),
    [
        ("gbk", None, ["猫", "狗", "鸟"]),
        ("gbk", None, ["誠实", "汽车", "乗客"]),
        ("gbk", None, ["乗", "誠"]),
        ("gbk", "stale", ["猫", "狗", "鸟"]),
        ("utf-8", None, ["猫", "crème"]),
        ("cp932", "right", ["ねこ", "表"]),
        ("cp437", "right", ["Müller", "crème"]),
    ],
)
def test_a_zip_from_windows_gives_its_folders_names_and_labels(here, encoding, field, classes):
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for seed, name in enumerate(classes):
            path = save(f"pets/{name}/{name}.jpg", seed=seed)
            info = _StoredName(str(seed))
            info.stored = str(path).replace("/", "\\").encode(encoding)
            if field:
                value = str(path).encode() if field == "right" else b"old.jpg"
                checksum = zlib.crc32(info.stored) + (field == "stale")
                info.extra = struct.pack("<HHBL", 0x7075, len(value) + 5, 1, checksum) + value
            archive.writestr(info, path.read_bytes())
    assert listing("pets.zip") == listing("pets")
    assert listing(f"pets.zip/{classes[0]}") == listing(f"pets/{classes[0]}")


def test_classes_in_an_unknown_encoding_get_no_numbers(cli):
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for name in ("âne", "élan"):  # Their bytes sort the other way.
            info = _StoredName(name)
            info.stored = f"{name}/1.jpg".encode("cp437")
            archive.writestr(info, save("1.jpg").read_bytes())
    result = cli("convert pets.zip out --names index --label-file labels", SMALL)
    assert result.code == 2 and "their order is unknown" in result.err
