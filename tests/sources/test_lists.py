import json
import os
import resource
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastbin._sources import annotations, rows
from tests.sources.cases import BIT, SMALL, labels, listing, names, pack, shuffled
from tests.support import finish, images, save, start, tensors


@pytest.fixture
def two(here):
    return [BIT(save(f"val/{name}", seed=seed)).tobytes() for seed, name in enumerate(["a.jpg", "b.JPEG"])]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("filename,label\na.jpg,golden retriever\nb.JPEG,cat\n", ["golden retriever", "cat"]),
        ("a.jpg golden retriever\nb.JPEG cat\n", ["golden retriever", "cat"]),
        ('a.jpg,"tench, Tinca"\nb.JPEG,cat\n', ["tench, Tinca", "cat"]),
        (",filename,y\n0,a.jpg,3\n1,b.JPEG,4\n", [3, 4]),
        ("\tfilename\ty\n7\ta.jpg\t3\n5\tb.JPEG\t4\n", [3, 4]),
        ("label,filename\n0,a.jpg\n1,b.JPEG\n", [0, 1]),
        ("id;file;width;class\n9;a.jpg;50;3\n8;b.JPEG;50;4\n", [3, 4]),
        ("filename,fold,label\na.jpg,1,\nb.JPEG,2,\n", [None, None]),
        ("filename,label,note\na.jpg,3,\nb.JPEG,4,blurred\n", [3, 4]),
        ("3 a.jpg\n4 b.JPEG\n", [3, 4]),
        ("a.jpg,3\nb.JPEG 4\n", [3, 4]),
        ('"3,a.jpg"\n"4,b.JPEG"\n', [3, 4]),
        ("file,y\na.jpg,3\nfile,y\nb.JPEG,4\n", [3, 4]),
        ("1 a.jpg\n2 b.JPEG\n", [None, None]),
        ("a.jpg\tn07\t0\t3\t44\t32\nb.JPEG\tn09\t2\t5\t17\t19\n", [None, None]),
        ("0 ./val/a.jpg 50 40\n1 ./val/b.JPEG 50 40\n", [None, None]),
        ("a\nb\n", [None, None]),
        ("a -1\nb  1\n", [-1, 1]),
        ("ImageId,PredictionString\na,n07\nb,n09\n", ["n07", "n09"]),
        ("ImageId,PredictionString\na,n07 1 2 30 31 \nb,n09 4 5 20 21 n09 1 1 5 5\n", ["n07", "n09"]),
        ("ImageId,PredictionString\na,n07 1 2 30 31 n09 1 1 5 5\nb,n09 4 5 20 21\n", [None, None]),
        ("/a.jpg 3\ndata/images/b.JPEG 4\n", [3, 4]),
        ("C:\\My Data\\a.jpg 3\nC:\\My Data\\b.JPEG 4\n", [3, 4]),
        ("cat /old/a.jpg\ndog /old/b\n", ["cat", "dog"]),
        ("a.jpg,http://example.invalid/a.jpg\nb.JPEG,http://example.invalid/b.JPEG\n", [None, None]),
    ],
)
def test_the_column_that_names_images_is_found(two, content, wanted):
    Path("list").write_text(content)
    assert listing("list", images="val") == list(zip(["a.jpg", "b.JPEG"], wanted, two, strict=True))


def test_doubt_about_labels_stops_only_a_job_that_needs_them(cli, two):
    Path("list").write_text("a.jpg\tn07\t3\nb.JPEG\tn09\t5\n")
    assert cli("convert list out --images val", SMALL).code == 0
    result = cli("convert list out --images val --label-file l", SMALL)
    assert result.code == 2 and "list, line 1" in result.err and "--label-column" in result.err
    assert "2 already there" in cli("convert list out --images val --label-file l --label-column 2", SMALL).out
    assert Path("l").read_text() == "a.bin n07\nb.bin n09\n" and cli("verify out").code == 0


def test_two_image_columns_need_a_choice(cli, two):
    Path("list").write_text("image,mask,y\na.jpg,b.JPEG,1\n")
    assert "columns 1 and 2 both name images" in cli("convert list out --images val", SMALL).err
    for column in ("mask", 2):
        assert listing("list", images="val", image_column=column, label_column="y") == [("b.JPEG", 1, two[1])]
    assert "has no column 'x'" in cli("convert list out --images val --image-column x", SMALL).err


def test_numbers_that_are_also_stems(cli):
    for stem in range(4):
        save(f"{stem}.jpg")
    Path("list").write_text("1.jpg 2\n0.jpg 3\n")
    assert labels("list") == [2, 3]
    Path("list").write_text("gone.jpg 2\nlost.jpg 3\n")
    assert "such as 'gone.jpg', names an image" in cli("convert list out", SMALL).err
    Path("list").write_text("3,1\n2,1\n1,0\n0,0\n")
    assert names("list") == ["3.jpg", "2.jpg", "1.jpg", "0.jpg"]
    Path("list").write_text("1,2\n0,3\n")
    assert "--image-column" in cli("convert list out", SMALL).err and names("list", image_column=2) == [
        "2.jpg",
        "3.jpg",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [("b\na\n", ["val/a.jpg", "val/a.png"]), ("/x/train/b.JPEG\n/x/test/b.JPEG\n", ["train/b.JPEG", "test/b.JPEG"])],
)
def test_what_fits_twice_is_refused_with_both_names(cli, two, content, words):
    save("val/a.png")
    Path("list").write_text(content)
    result = cli("convert list out --images val --names index", SMALL)
    assert result.code == 2 and all(word in result.err for word in words)


@pytest.mark.parametrize(
    "content", ["gone\nb\n", "0001 3\nb 4\n", "gone/a.jpg\nsub/b.jpg\n", "/old/gone.jpg\n/old/a.jpg"]
)
def test_a_missing_image_keeps_its_place(cli, two, content):
    save("val/sub/b.jpg")
    Path("list").write_text(content)
    result = cli("convert list out --images val --names index", SMALL)
    assert result.code == 1 and "is missing" in result.err and list(tensors("out")) == ["1.bin"]


def test_a_long_list_of_which_one_image_is_there(cli, two):
    Path("list").write_text("".join("a.jpg\n" if row == 501 else f"x{row}.jpg\n" for row in range(3000)))
    assert "3,000 images" in cli("convert list out --images val --dry-run", SMALL).out


@pytest.mark.parametrize(
    ("name", "saved", "on_disk"),
    [
        *(("a/配置.jpg", saved, "utf-8") for saved in ("utf-16-le", "utf-16-be")),
        *(("Müller/é 1.jpg", saved, "utf-8") for saved in ("cp1252", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig")),
        ("Müller.jpg", "cp1252", "utf-8"),
        ("汽车/京A.jpg", "gbk", "utf-8"),
        ("汽车/京A.jpg", "gbk", "gbk"),
        ("汽车/京A.jpg", "utf-8", "gbk"),
        ("a.jpg copy, 2.jpg", "ascii", "ascii"),
    ],
)
def test_names_are_found_however_the_list_and_the_disk_spell_them(here, name, saved, on_disk):
    path = save(os.fsdecode(name.encode(on_disk)))
    Path("list").write_bytes(f"{name}\r\n".encode(saved))
    assert listing("list") == [(str(path), None, BIT(path).tobytes())]


def test_gbk_that_is_also_utf_8_is_pointed_out(cli):
    save("a.jpg"), save("猫/b.jpg")
    Path("list").write_bytes("a.jpg\n猫/b.jpg\n".encode("gbk"))
    result = cli("convert list out", SMALL)
    assert result.code == 1 and "save the list as UTF-8" in result.err


def test_a_binary_file_is_no_list(cli):
    Path("list").write_bytes(b"\x7fELF\2\1\1" + bytes(range(256)))
    assert "not a text file" in cli("convert list out", SMALL).err


def annotate(path, entries, size=(40, 30)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = [
        {"coco_url" if "://" in name else "file_name": name, "width": size[0], "height": size[1]} for name in entries
    ]
    Path(path).write_text(json.dumps({"images": rows}))


def test_annotation_forms(here):
    wanted = [
        BIT(save(f"coco/{name}", seed=seed)).tobytes() for seed, name in enumerate(["val2017/1.jpg", "test2017/2.jpg"])
    ]
    annotate(
        "coco/annotations/lvis_v1_val.json",
        [f"http://example.invalid/{n}" for n in ("val2017/1.jpg", "test2017/2.jpg")],
    )
    annotate("coco/annotations/image_info_test-dev2017.json", ["..\\..\\upload\\4\\2.jpg"])
    for folder in (None, "coco"):
        assert [row[2] for row in listing("coco/annotations/lvis_v1_val.json", images=folder)] == wanted
    assert listing("coco/annotations/image_info_test-dev2017.json") == [("2.jpg", None, wanted[1])]


def test_annotations_take_the_folder_whose_sizes_fit(cli):
    right = save("set/valid/1.jpg")
    save("set/images/1.jpg", 90, 70)
    annotate("set/valid/_annotations.coco.json", ["1.jpg"])
    command = f"convert set/valid/_annotations.coco.json out {SMALL}"
    assert "using the images in set/valid" in cli(command).err and tensors("out") == {"1.bin": BIT(right).tobytes()}
    save("set/images/1.jpg", seed=1)
    result = cli(command)
    assert result.code == 2 and "set/images and set/valid" in result.err
    annotate("set/valid/_annotations.coco.json", ["1.jpg"], (8, 9))
    assert "is 40x30, not 8x9" in cli(command).err and cli(command).code == 2
    result = cli(command, "--images set/valid")
    assert result.code == 0 and "may belong to other images" in result.err


def test_annotations_read_cocos_zip(cli):
    paths = images("val2017", 2, (40, 30))
    wanted = {f"{path.stem}.bin": BIT(path).tobytes() for path in paths}
    Path("coco").mkdir()
    pack("coco/val2017.zip", shuffled("val2017"))
    annotate("coco/annotations/instances_val2017.json", [path.name for path in paths])
    for output, flags in (("given", "--images coco/val2017.zip"), ("found", "")):
        assert cli("convert coco/annotations/instances_val2017.json", output, flags, SMALL).code == 0
        assert tensors(output) == wanted and cli("verify", output).code == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("caption", ["plain", "{", '"images": [{"file_name": "b.JPEG"}]'])
def test_large_annotations_give_the_top_images_wherever_blocks_end(two, monkeypatch, encoding, caption):
    save("val/猫.jpg")
    rows = [{"file_name": name, "tags": [{"a": [1]}], "pad": "x" * 200} for name in ("猫.jpg", "a.jpg")]
    table = {
        "info": {"caption": caption, "images": [{"file_name": "b.JPEG"}]},
        "images": rows,
        "annotations": [{}] * 99,
    }
    Path("big.json").write_text(json.dumps(table, ensure_ascii=False), encoding)
    for size in (7, 64, 100, 333):
        monkeypatch.setattr(annotations, "_BLOCK_BYTES", size)
        assert names("big.json", images="val") == ["猫.jpg", "a.jpg"]


@pytest.mark.parametrize(
    ("command", "head", "message"),
    [
        ("convert big out --preset bit", b"\x7fELF\2\1\1", "limit of 1 GB"),
        ("convert big out --preset bit", b"a.jpg 1\n" * 1000, "limit of 1 GB"),
        ("convert big.json out --preset bit", b"[1, 2], " * 1000, "limit of 16 GB"),
        ("convert val out --recipe big", b"# recipe\n" * 1000, "limit of 1 MB"),
    ],
    ids=["binary", "list", "annotations", "recipe"],
)
def test_a_huge_file_is_refused_unread(two, command, head, message):
    for name in ("big", "big.json"):
        Path(name).write_bytes(head)
        os.truncate(name, 19 * 10**9)
    run = start(*command.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)))
    code, _, err = finish(run)
    assert code == 2 and message in err


_NAMES = st.sampled_from(["a.jpg", "d/b.JPEG", "a.jpg.png", "/x/a-1.tif", "a.jpgx", "a b.jpg", "#a.jpg", "é.jpg", "a"])
_AFTER = st.sampled_from(["", " 7", "\t-1", ",cat", " 7 8", "  7", " 7 ", ";7", " b.jpg", ',"a, b"', " 7.0"])


@given(st.lists(st.tuples(_NAMES, _AFTER).map("".join), min_size=1, max_size=3))
def test_plain_lines_are_split_at_once_as_they_are_one_by_one(lines):
    layout = rows.Layout("", 0, True)
    if (split := layout.split_plain("\n".join(lines))) is None:
        assert not {"a.jpg 7", "d/b.JPEG,cat"}.issuperset(lines)
    else:
        assert [(entry, rows.ENTRY + rest) for entry, rest in split] == [layout.split(rows.tidied(x)) for x in lines]


def test_plain_blocks_keep_their_place_and_their_line_numbers_among_others(cli, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 40)
    listed = [f"val/{path.name}" for path in images("val", 30)]
    lines = ["file label", *(f"{name} {number}" for number, name in enumerate(listed))]
    lines[12:12] = ["", "# a comment", "file label"]
    Path("list.txt").write_text("\n".join(lines))
    assert [row[:2] for row in listing("list.txt")] == list(zip(listed, range(30), strict=True))
    Path("list.txt").write_text("\n".join([*lines, "what is this"]))
    assert "line 35: 'what is this' names no image" in cli("convert list.txt out", SMALL).err
