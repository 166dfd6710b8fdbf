"""Which image a box in a file belongs to."""

import json
from pathlib import Path

import pytest

import fastbin
from tests.sources.cases import labels
from tests.support import save


def write(files, box=(1, 1, 9, 9)):
    """Each file has one box, whose category is the file's position."""
    images = [{"id": number, "file_name": name} for number, name in enumerate(files)]
    boxes = [{"image_id": number, "category_id": number, "bbox": box} for number in range(len(files))]
    Path("boxes.json").write_text(json.dumps({"images": images, "annotations": boxes}))


@pytest.mark.parametrize(
    ("source", "files", "wanted"),
    [
        ("val", ["train/1.jpg", "val/1.jpg", "train/2.jpg"], [1]),
        ("cam2", ["old\\cam1\\1.jpg", "old\\cam2\\2.jpg", "old\\cam2\\1.jpg"], [2, 1]),
        ("copy", ["/old/photos/2.jpg", "1.jpg"], [1, 0]),
    ],
)
def test_an_image_gets_no_boxes_of_its_namesake_in_another_folder(here, source, files, wanted):
    save(f"{source}/1.jpg"), save(f"{source}/2.jpg")
    write(files)
    assert labels(source, boxes="boxes.json") == wanted


@pytest.mark.parametrize(
    ("files", "box", "message"),
    [
        (["train/1.jpg"], (1, 1, 9, 9), "belongs to a different split"),
        (["a/1.jpg", "b/1.jpg"], (1, 1, 9, 9), "may both be 1.jpg"),
        (["1.jpg"], (0.1, 0.2, 0.5, 0.4), "the boxes are fractions"),
    ],
)
def test_boxes_that_may_mean_something_else_are_refused(here, files, box, message):
    save("val/1.jpg")
    write(files, box)
    with pytest.raises(fastbin.RefusedError, match=message):
        labels("val", boxes="boxes.json")
