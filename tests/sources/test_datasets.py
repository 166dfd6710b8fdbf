import shutil
from pathlib import Path

import pytest
from PIL import Image

import fastbin
from fastbin._sources.datasets import coco_table
from fastbin._sources.voc import VOC_CLASSES
from fastbin._sources.yolo import split_holding
from tests.sources.cases import BIT, SMALL, names
from tests.support import save, tensors


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def objects(table, *keys):
    return [tuple(each[key] for key in ("image_id", "category_id", *keys)) for each in table["annotations"]]


@pytest.fixture
def yolo(here):
    for seed, name in enumerate(["val/a.jpg", "val/b.png", "val/empty.jpg", "train/a.jpg"]):
        save(f"set/images/{name}", 64, 32, seed)
    write("set/labels/val/a.txt", "1 0.5 0.25 0.25 0.5\r\n" * 2)
    write("set/labels/val/b.txt", "0 0 0 0.5 0 0.5 1\n")
    write("set/labels/train/a.txt", "2 0.5 0.5 1 1\n")
    write("set/data.yaml", "path: /old/set\ntrain: images/train\nval: images/val\nnames: [no, 007, van]\n")


@pytest.mark.parametrize("path", ["set/data.yaml", "set/labels/val", "set/labels"])
def test_a_yolo_dataset_as_a_table_and_as_a_source(cli, yolo, path):
    table = coco_table(path)
    files = ["a.jpg", "b.png", "empty.jpg"]
    assert table["images"] == [{"id": n, "file_name": x, "width": 64, "height": 32} for n, x in enumerate(files, 1)]
    assert [each["name"] for each in table["categories"]] == ["no", "007", "van"] and table["classes"] == "stated"
    assert objects(table, "bbox", "area") == [(1, 1, [24, 0, 16, 16], 256), (2, 0, [0, 0, 32, 32], 512)]
    assert table["annotations"][1]["segmentation"] == [[0, 0, 32, 0, 32, 32]]
    assert cli("convert", path, "out", SMALL).code == 0 and cli("verify out").code == 0
    assert list(tensors("out").values()) == [BIT(f"set/images/val/{name}").tobytes() for name in files]
    assert "3 already there" in cli("convert", path, "out", SMALL).out
    shutil.move("set/images/val", "moved")
    assert cli("verify out --images moved").code == 0


def test_yolo_splits(yolo):
    for path in ("set/data.yaml", "set/labels"):
        assert split_holding(path, "set/images/train") == "train" and split_holding(path, "set") is None
        assert objects(coco_table(path, "train"), "bbox") == [(1, 2, [0, 0, 64, 32])]
        assert names(path, split="train") == ["a.jpg"]
    write("set/val.txt", "./images/val/b.png\n")
    write("set/data.yaml", "val: [val.txt, ../images/train]\nnc: 3\n")
    assert names("set/data.yaml") == ["train/a.jpg", "val/b.png"]
    assert objects(coco_table("set/data.yaml")) == [(1, 2), (2, 0)]
    assert coco_table("set/labels/val")["classes"] == "numbers"


def test_yolo_keypoints_on_a_turned_photograph(here):
    exif = Image.Exif()
    exif[274] = 6
    Path("images").mkdir()
    Image.new("RGB", (64, 32)).save("images/a.jpg", exif=exif)
    write("labels/a.txt", "0 0.5 0.5 1 1 0.25 0.5 2 0 0 0\n")
    write("data.yaml", "val: images\nkpt_shape: [2, 3]\nnames:\n  0: person\n")
    wanted = [(1, 0, [0, 0, 32, 64], [8, 32, 2, 0, 0, 0], 1)]
    assert objects(coco_table("data.yaml"), "bbox", "keypoints", "num_keypoints") == wanted
    Path("data.yaml").unlink()
    write("labels/a.txt", "0 0.5 0.5 0.8 0.8 0.25 0.5 0 0\n")
    with pytest.raises(fastbin.RefusedError, match="polygons or keypoints"):
        coco_table("labels")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 0.5 0.5 1 1", "'3' is not one of"),
        ("0 32 16 10 10", "outside 0 to 1"),
        ("0 nan 0.5 1 1", "outside 0 to 1"),
        ("0 0.5 0.5 1 1 0.9", "has 6 numbers"),
        ("0 0.5 x 1 1", "not all numbers"),
    ],
)
def test_a_bad_yolo_line_is_refused_by_its_number(yolo, line, message):
    write("set/labels/val/b.txt", f"\n{line}\n")
    with pytest.raises(fastbin.RefusedError, match=f"b.txt, line 2.*{message}"):
        coco_table("set/data.yaml")


def xml(name, size=(40, 30), difficult=0, more=""):
    box = "<bndbox><xmin>1</xmin><ymin>3</ymin><xmax>10</xmax><ymax>7.0</ymax></bndbox>"
    return (
        f"<annotation>{more}<filename>stale.jpg</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><part><name>hand</name>{box}</part><name>{name}</name><difficult>{difficult}</difficult>{box}</object>"
        "</annotation>"
    )


def test_voc_as_a_table_and_as_a_source(cli):
    paths = [save("voc/JPEGImages/1.jpg"), save("voc/JPEGImages/2.png", seed=1)]
    write("voc/Annotations/1.xml", '<?xml version="1.0" encoding="GBK"?>\n' + xml("汽车", difficult=1), "gbk")
    write("voc/Annotations/2.xml", xml("dog", (0, 0)))
    write("voc/ImageSets/Main/test.txt", "2\n")
    table = coco_table("voc/Annotations")
    assert table == coco_table("voc") and table["classes"] == "names"
    assert [tuple(each.values()) for each in table["images"]] == [(1, "1.jpg", 40, 30), (2, "2.png", 40, 30)]
    assert table["categories"] == [{"id": 0, "name": "dog"}, {"id": 1, "name": "汽车"}]
    assert objects(table, "bbox", "difficult") == [(1, 1, [0, 2, 10, 5], 1), (2, 0, [0, 2, 10, 5], 0)]
    assert cli("convert voc/Annotations out", SMALL).code == 0 and cli("verify out").code == 0
    assert list(tensors("out").values()) == [BIT(path).tobytes() for path in paths]
    assert names("voc/Annotations", split="test") == ["2.png"]
    write("voc/Annotations/2.xml", xml("dog")[:-5])
    assert "2.xml: not valid XML" in cli("convert voc/Annotations out", SMALL).err


def test_a_part_of_the_voc_challenge_keeps_its_twenty_classes(here):
    write("xml/1.xml", xml("dog", more="<source><database>The VOC2007 Database</database></source>"))
    table = coco_table("xml")
    assert tuple(each["name"] for each in table["categories"]) == VOC_CLASSES and objects(table) == [(1, 11)]


def test_other_paths_are_no_such_dataset_and_a_folder_of_images_stays_one(here):
    save("in/a.jpg")
    write("a.json", "{}")
    assert [coco_table(path) for path in ("in", "a.json", "gone")] == [None] * 3
    save("in/b.jpg")
    write("in/a.xml", xml("dog"))
    assert names("in") == ["a.jpg", "b.jpg"] and len(coco_table("in")["images"]) == 1


def test_a_voc_class_has_one_number_in_every_split_and_spelling(here):
    for number, name in enumerate(["ant", "e\u0301meu", "\xe9meu", "fox"]):
        write(f"voc/Annotations/{number}.xml", xml(name))
    write("voc/ImageSets/Main/val.txt", "1\n2\n3\n")
    assert objects(coco_table("voc", "val")) == [(1, 2), (2, 2), (3, 1)]


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("set/data.yaml", "set/labels/val/a.txt"),
        ("set/data.yaml", "set/val.txt"),
        ("set/labels", "set/labels/val/a.txt"),
        ("voc/Annotations --split val", "voc/ImageSets/Main/val.txt"),
    ],
)
def test_a_datasets_own_text_files_are_never_replaced(cli, yolo, source, file):
    write("set/val.txt", "./images/val/a.jpg\n")
    write("set/data.yaml", "val: val.txt\nnc: 3\n")
    save("voc/JPEGImages/1.jpg")
    write("voc/Annotations/1.xml", xml("dog"))
    write("voc/ImageSets/Main/val.txt", "1\n")
    before = Path(file).read_bytes()
    result = cli(f"convert {source} out --overwrite --list-file {file}", SMALL)
    assert result.code == 2 and "is an input" in result.err and Path(file).read_bytes() == before
