import collections
import os
import subprocess
from pathlib import Path

import pytest

import fastbin
from fastbin._sources import Source, open_source
from fastbin._sources.labels import labels_by_name, listed_labels
from tests.sources.cases import BIT, SMALL, labels, names
from tests.support import images, save, tensors


@pytest.fixture
def tree(here):
    return [save(f"val/{name}", seed=seed) for seed, name in enumerate(["n02/1.jpg", "n02/2.jpg", "n07/1.jpg"])]


@pytest.mark.parametrize(
    "content",
    [
        "n07/1.jpg 9\nn02/2.jpg 8\nn02/1.jpg 7\nn05/1.jpg 3\n",
        "label,path\n9,old/val/n07/1.jpg\n8,old/val/n02/2.jpg\n7,old/val/n02/1.jpg\n",
        "Width,ClassId,Path\n30,9,Val/n07/1.jpg\n30,8,Val/n02/2.jpg\n30,7,Val/n02/1.jpg\n",
        "sep=,\nid,label\nn07/1,9\n2,8\nn02/1,7\n",
        "label,id\n9,n07/1\n8,2\n7,n02/1\n",
        "D:\\train\\n02\\1.jpg,1\nD:\\val\\n02\\1.jpg,7\nD:\\val\\n02\\2.jpg,8\nD:\\val\\n07\\1.JPEG,9\n",
    ],
)
def test_labels_are_joined_by_name(tree, content):
    Path("labels").write_text(content)
    assert labels("val", labels="labels") == [7, 8, 9]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1.jpg 1\n2.jpg 2\n", "fits both n02/1.jpg and n07/1.jpg"),
        ("n02/1.jpg 1\nn02/2.jpg 2\n", "no label for 1 image(s), such as n07/1.jpg"),
        ("n02/1.jpg 1\n2.jpg 2\nn07/1.jpg 3\n2.jpg 4\n", "lines 2 and 4: n02/2.jpg has two labels"),
        ("train/n02/1.jpg 1\ntrain/n02/2.jpg 2\ntrain/n07/1.jpg 3\n", "train/n02/1.jpg belongs to a different split"),
        ("n02/1.jpg;1\nn02/2.jpg;1.000\nn07/1.jpg;3\n", "line 2: '1.000' may have decimals or a thousands"),
        ("n02/1.jpg,1\nn02/2.jpg,NaN\nn07/1.jpg,3\n", "line 2: the label is NaN"),
        ("path,note,label\nn02/1.jpg,a,1\nn02/2.jpg,b,4,2\nn07/1.jpg,c,3\n", "line 3 has more cells than the heading"),
        ("id,path\n17,n02/1.jpg\n23,n02/2.jpg\n5,n07/1.jpg\n", "the column 'id' may not hold labels"),
        ("n02/1.jpg 1,1,5,5,0\nn02/2.jpg 1,1,5,5,2\nn07/1.jpg 1,1,5,5,2\n", "is not one class"),
        ("x.jpg 1\n", "names an image of the source"),
    ],
)
def test_labels_that_do_not_fit_are_refused(cli, tree, content, message):
    Path("labels").write_text(content)
    result = cli("convert val out --names index --labels labels", SMALL)
    assert result.code == 2 and message in result.err


@pytest.mark.parametrize("line", ["{},val/{}.png", "{} val/{}.png", "{};/old/Test set/{}.png"])
def test_a_path_that_comes_last_keeps_its_label(here, line):
    Path("labels").write_text("\n".join(line.format(label, name) for label, name in ((16, "b"), (1, "a"))))
    assert labels_by_name("labels", ["a.png", "b.png"], "val", []) == [1, 16]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_labels_as_text_stay_as_written(here, separator):
    texts = ["007", "1.50", "12 Main St,  Leeds", 'say "hi"', '"open', "a 1 2 3 4"] + [",x"] * (separator == "\t")
    files = [f"{n}.jpg" for n in range(len(texts))]
    Path("labels").write_text("".join(f"{file}{separator}{text}\n" for file, text in zip(files, texts, strict=True)))
    assert labels_by_name("labels", files, "", [], as_text=True) == texts
    assert listed_labels("labels", [], [], as_text=True) == list(zip(files, texts, strict=True))


@pytest.mark.parametrize("folder", ["类{}", "seq{}/img"])
def test_joining_does_not_compare_each_entry_with_every_folder(here, monkeypatch, folder):
    calls = []
    monkeypatch.setattr("fastbin._sources.labels._parts", lambda name: calls.append(1) or name.split("/"))
    files = [f"{folder.format(n)}/{row}.png" for n in range(1000) for row in "ab"]
    Path("labels").write_text("".join(f"{file} {n}\n" for n, file in enumerate(files)), "utf-8")
    assert labels_by_name("labels", files, "", []) == list(range(2000)) and len(calls) < 10 * len(files)


def test_a_list_of_another_split_is_not_taken_by_its_tails(cli, tree):
    Path("list").write_text("/old/train/n02/1.jpg 5\n")
    result = cli("convert list out --images val", SMALL)
    assert result.code == 2 and "belongs to a different split" in result.err
    Path("list").write_text("/old/train/validation/n02/1.jpg 5\n")
    assert labels("list", images="val") == [5]


def test_classes_number_words_and_new_labels_convert_nothing(cli, tree):
    Path("words").write_text("n02/1.jpg,great dane\nn02/2.jpg,cat\nn07/1.jpg,cat\n")
    Path("classes").write_text("bird\ncat\ngreat dane\n")
    command = f"convert val out --names index --label-file l {SMALL}"
    assert cli(command).code == 0
    assert "lacks the class 'n02'" in cli(command, "--classes classes").err
    assert "3 already there" in cli(command, "--labels words --classes classes").out
    assert Path("l").read_text() == "0.bin 2\n1.bin 1\n2.bin 1\n" and cli("verify out").code == 0
    assert "give that file another name" in cli(command, "--labels words --list-file words").err


def test_numeric_folders_are_in_doubt_and_the_advice_gives_each_reading(cli):
    for name in (0, 1, 2, 10):
        save(f"FOLDER/{name}/{name}.jpg")
    problem = open_source(Source.at("FOLDER")).label_problem
    assert "10 may mean the label 10, or 2" in problem and problem in cli("convert FOLDER out", SMALL).err
    for command, wanted in zip(problem.split("`")[1::2], ([0, 1, 10, 2], [0, 1, 2, 3]), strict=True):
        subprocess.run(command, shell=True, check=True)
        assert labels("FOLDER", classes="FILE") == wanted
    assert "warning" not in cli("convert FOLDER out --classes FILE", SMALL).err


def test_folders_that_may_be_no_classes(cli, tree):
    Path("val/annotations").mkdir()
    assert labels("val") == [1, 1, 2] and not open_source(Source.at("val")).label_problem
    Path("val/annotations/a.json").touch()
    assert "may not be a class" in open_source(Source.at("val")).label_problem
    images("one/images", 2)
    assert "only class folder" in cli("convert one other", SMALL).err


@pytest.mark.parametrize(
    ("globs", "wanted"),
    [
        (["1.*"], ["n02/1.jpg", "n07/1.jpg"]),
        (["n07"], ["n07/1.jpg"]),
        (["n0[!2]/*", "**/2.jp?"], ["n02/2.jpg", "n07/1.jpg"]),
    ],
)
def test_include_keeps_order_and_labels(tree, globs, wanted):
    assert names("val", include=globs) == wanted
    assert labels("val", include=globs) == [int(name.startswith("n07")) for name in wanted]


def test_a_sample_is_repeatable_and_spread_over_the_classes(cli):
    for name, count in {"a": 30, "b": 2, "c": 8}.items():
        images(f"in/{name}", count)
    drawn = names("in", sample=10, seed=1)
    assert collections.Counter(name[0] for name in drawn) == {"a": 4, "b": 2, "c": 4} and drawn == sorted(drawn)
    assert drawn != names("in", sample=10, seed=2) and set(names("in", sample=6, seed=1)) < set(drawn)
    assert names("in/a", sample=3) == ["014.jpg", "019.jpg", "020.jpg"]  # On any machine, in any release.
    assert cli("convert in out --sample 10 --seed 1 --names index", SMALL).code == 0 and cli("verify out").code == 0
    assert list(tensors("out").values()) == [BIT(f"in/{name}").tobytes() for name in drawn]
    assert "seed was 1 and is now 2" in cli("convert in out --sample 10 --seed 2 --names index", SMALL).err


@pytest.mark.parametrize(
    "flags", ["--seed 1", "--split test", "--image-column 1", "--include *.png", "--include [z-a]"]
)
def test_a_flag_that_would_do_nothing_is_refused(cli, tree, flags):
    result = cli("convert val out --names index", flags, SMALL)
    assert result.code == 2 and flags.split()[0] in result.err


def test_convert_takes_a_list_of_paths(cli, tree):
    assert fastbin.convert(iter(tree[::-1]), "out", BIT, names="index").converted == 3
    assert list(tensors("out").values()) == [BIT(path).tobytes() for path in tree[::-1]]
    assert fastbin.convert(tree[::-1], "out", BIT, names="index").kept == 3
    os.rename("val", "moved")
    assert cli("verify out --images moved").code == 0


def test_formats_that_need_a_plugin_are_named(cli):
    save("in/good.jpg")
    Path("in/a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(200))
    Path("in/b.jxl").write_bytes(b"\xff\x0a" + bytes(200))
    result = cli("convert in out", SMALL)
    assert result.code == 1 and "a.heic: it is HEIC" in result.err and "b.jxl: it is JPEG XL" in result.err


def test_folders_may_be_nested_deeper_than_python_recurses(cli):
    path = save("1.jpg")
    try:
        for depth in range(1, 1101):
            os.mkdir("d/" * depth)
        os.link(path, "d/" * 1100 + "1.jpg")
        assert cli("convert d", "o/" * 1100, SMALL).code == 0
        assert tensors("o/" * 1100) == {"1.bin": BIT(path).tobytes()}
    finally:
        subprocess.run(["rm", "-rf", "d", "o"], check=True)  # shutil.rmtree recurses.
