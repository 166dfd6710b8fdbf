from pathlib import Path

import pytest

import fastbin
from fastbin._sources.classes import class_count, number_classes
from tests.sources.cases import labels
from tests.support import save


def numbers(content, words=("n02", "n07")):
    Path("classes").write_text(content, "utf-8")
    return number_classes("classes", words, [])


@pytest.mark.parametrize(
    "content",
    [
        *(f"{top}n01\nn02\nn03\nn07\n\n" for top in ("", "class\n", "name\n", "# my classes\n", "Classes:\n")),
        *(f"{odd}\nn02\n{more}\nn07" for odd in ("", "#", ",", '"', "[blank]", "{") for more in ("n03", "#", ",")),
        "n01 tench, Tinca tinca\nn02 goldfish\nn03 shark\nn07 Boeing 747\n",
        "n01,n02,n03,n07\n",
        "class,id\nn07,3\nn02,1\n",
        "id,name,group\n1,n02,0\n3,n07,1\n",
        "Our classes\n\nname;ID;count\nn02;1;900\n;;\nn07;3;800\n",
        "class_index,class,height,width\n1,n02,224,224\n3,n07,224,224\n",
        ",name,label\n0,n02,1\n1,n07,3\n",
        "name,r,g,b\nn01,0,0,0\nn02,128,0,0\nn03,0,9,0\nn07,64,0,5\n",
        "wnid\tname\nn01\ta\nn02\tb\nn03\tc\nn07\td\n",
        "animal,count\nn01,2\nn02,0\nn03,1\nn07,3\n",
        "n01 class a\nn02 class b\nn03\nn07\n",
        "1,n02,224\n3,n07,224\n",
        "3: n07\n1: n02\n",
        "n02 1 gold fish\nn03 2 shark\nn07 3 hen\n",
        "n01 0\nn02 1\nsea lion 2\nn07 3\n",
        '{"1": ["n02", "goldfish"], "3": ["n07", "hen"]}',
        '{"n02": 1, "n07": 3}',
        '{"id2label": {"1": "n02", "3": "n07"}, "size": 5}',
        '["n01", "n02", "n03", "n07"]',
        "{1: 'n02, goldfish',\n 3: 'n07'}",
        "path: pets\nval: images/val\nnames:\n  1: n02\n  3: n07\n",
        "nc: 4\nnames: ['n01', n02, no, n07]  # Four.\n",
        "val: x\nnames:\n- n01\n- n02\n- n03\n- n07\n",
    ],
)
def test_a_class_file_gives_the_numbers_that_a_person_reads(here, content):
    assert numbers(content) == [1, 3] and class_count("classes") == 4


@pytest.mark.parametrize(
    ("content", "words", "wanted"),
    [
        ("Boeing 747\nAirbus 320\nglider\n", ["glider", "Airbus 320"], [2, 1]),
        ("class 1\nclass 2\n", ["class 2"], [1]),
        ("id card\npassport\n", ["passport"], [1]),
        ("hot dog\ndog\n", ["dog"], [1]),
        ("label,name\n0,20\n1,0\n", ["0"], [1]),
        ("3\n007\n5\n", [7, "3"], [1, 0]),
        ("cat\nlabel\ndog\n", ["cat", "dog"], [0, 2]),
    ],
)
def test_numbers_and_other_words_in_names(here, content, words, wanted):
    assert numbers(content, words) == wanted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("5,n02,0\n6,n07,1\n", "'n02' is class 5 by the column 1, and 0 by the column 3"),
        ("name,id,trainId\nn02,7,0\nn07,8,1\n", "7 by the column 'id', and 0 by the column 'trainId'"),
        ("name,weight\nn02,7\nn07,30\n", "and 0 by its line"),
        ("n02 Boeing 747\nn07 Airbus 320\n", "and 0 by its line"),
        ("n01\n\nn02\nn07\n", "if blank lines do not count"),
        ("#classes of ours\nn02\nn07\n", "is not a class"),
        *((f"{top}\nn02\nn07\n", "is a heading") for top in ("My class list", "[classes]", "2 classes")),
        ("synset_id,words\nn02,fish\nn07,hen\n", "is a heading"),
        *((f"{top}\nn02\nn07\n", "is not a class") for top in ("name\n----", "// ours", "ANIMALS = [")),
        ("animal,n_train\nn02,7\nn07,30\n", "and 0 by its line"),
        ("No.,name,class\n1,n02,0\n2,n07,1\n", "1 by the column 'No.', and 0 by the column 'class'"),
        ("n02 128 0 0\nn07 0 64 128\n", "128 by the column 2, and 0 by the column 3"),
        ("2\nn02\nn07\n", "the 2 at the top"),
        ("n02,n07\nn01,n03\n", "both 'n02' and 'n07' the number 0"),
        ("1,n02\n2,n03\nx,n07\n", "lacks the class 'n07'"),
        ("0 hot n02\n1 n07\n", "lacks the class 'n02'"),
        ("item {\n id: 1\n name: 'n02'\n}\n", "lacks the class"),
        ("n02\nn07\nn02\n", "both 0 and 2"),
        ("nc: 3\nnames: [n02, n07]\n", "but nc is 3"),
        ('{"n02": [1}', "not valid"),
        ('[{"a": 1}]', "not a table of classes"),
        ("\n", "holds no classes"),
    ],
)
def test_a_class_file_with_two_readings_or_none_is_refused(here, content, message):
    with pytest.raises(fastbin.RefusedError, match=message):
        numbers(content)


def test_classes_that_share_a_stated_number_are_pointed_out(here, caplog):
    save("val/n02/1.jpg"), save("val/n07/2.jpg")
    Path("classes").write_text("id,name\n4,n02\n4,n07\n")
    assert labels("val", classes="classes") == [4, 4] and "both 'n02' and 'n07' the number 4" in caplog.text
