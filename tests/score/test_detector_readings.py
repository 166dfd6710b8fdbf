"""A perfect detector scores 1, by proof or with a flag that its refusal gives, whatever its conventions."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._store.second_inputs import write_second_inputs
from tests.score.cases import fails, report_of, write_result
from tests.score.detectors import BOX, IN_TENSOR, SCORE, annotate, centred, write_outputs

PARENT = [{"id": 0, "name": "tools"}, *({"id": n, "name": f"t{n}", "supercategory": "tools"} for n in (1, 2, 3))]
PETS = [{"id": 17, "name": "cat"}, {"id": 18, "name": "dog"}]


def assert_perfect(cli, flags, advice=None):
    """With `advice`, the call must be refused first, and name that among other readings."""
    if advice:
        refused = cli(SCORE, flags)
        fails(refused, 2, advice)
        assert len(set(re.findall(r"--[\w-]+ [\w-]+", refused.err))) > 1
    assert report_of(cli(SCORE, flags, advice or ""))["box"][0] == pytest.approx(1)


def yolo(head, label, classes, anchors=84, unit=1):
    table = np.full((anchors * (3 if head == "yolov5" else 1), 4 + classes), 0.0003)
    table[:, :4] = np.random.default_rng(0).uniform(4, 60, (len(table), 4))
    table[0, :4] = centred(IN_TENSOR)
    table[0, 4 + label] = 0.9
    table[:, :4] /= unit
    return [np.float32(np.insert(table, 4, 1, axis=1) if head == "yolov5" else table.T)]


def rows(label, box=IN_TENSOR):
    return [np.float32([[*box, 0.9, label]])]


@pytest.mark.parametrize("head", ["yolov5", "yolov8"])
@pytest.mark.parametrize(
    "categories, objects, labels, classes, advice",
    [
        ([1, 5, 9], [1, 5, 9], [0, 1, 2], 3, None),
        ([3, 1, 2], [1, 2, 3], [0, 1, 2], 3, "--numbering sorted-0"),
        ([3, 1, 2], [1, 2, 3], [1, 2, 0], 3, "--numbering 0"),
        (PARENT, [1, 2, 3], [0, 1, 2], 3, None),
        (PARENT, [1, 2, 3], [1, 2, 3], 4, None),
        (PETS, [17, 18], [15, 16], 80, None),
        ([17, 18], [17, 18], [15, 16], 80, "--numbering coco"),
        ([1, 2], [1, 2], [0, 1], 3, "--numbering 0"),
        ([1, 2], [1, 2], [1, 2], 3, "--numbering 1"),
        ([0, 1, 2], [0, 1], [0, 1], 2, "--numbering 0"),
    ],
)
def test_yolos_classes(cli, head, categories, objects, labels, classes, advice):
    annotate(categories, objects)
    write_outputs(yolo(head, label, classes) for label in labels)
    assert_perfect(cli, f"--head {head}", advice)


@pytest.mark.parametrize("head", ["yolov5", "yolov8"])
@pytest.mark.parametrize(
    "anchors, form, advice", [(84, "bin", None), (60, "npy", None), (60, "bin", "--num-classes 2")]
)
def test_yolo_in_fractions(cli, head, anchors, form, advice):
    annotate([1, 2], [1, 2])
    write_outputs((yolo(head, label, 2, anchors, unit=64) for label in (0, 1)), form=form)
    if advice:
        fails(cli(SCORE, "--head", head), 2, advice)
    assert_perfect(cli, f"--head {head} {advice or ''}")


def test_a_zeroed_result_is_not_scored(cli):
    annotate([1], [1, 1])
    write_outputs([yolo("yolov8", 0, 1), [np.zeros((5, 84), np.float32)]])
    fails(cli(SCORE, "--head yolov8"), 1, "1_0.bin", "zeros")


@pytest.mark.parametrize(
    "categories, objects, labels, advice",
    [
        ([1, 2, 3], [1, 2, 3], [0, 1, 2], None),
        ([1, 2, 3], [1, 2, 3], [1, 2, 3], None),
        ([1, 2, 3], [1, 2], [1, 2], "--numbering 1"),
        ([1, 2, 3], [2, 3], [1, 2], "--numbering 0"),
        ([2, 5, 9], [2, 9], [2, 9], None),
        ([2, 5, 9], [2, 9], [1, 8], None),
        (PARENT, [1, 2, 3], [0, 1, 2], "--numbering id-1"),
        ([3, 1, 2], [1, 2, 3], [0, 1, 2], "--numbering sorted-0"),
    ],
)
def test_the_labels_of_finished_boxes(cli, categories, objects, labels, advice):
    annotate(categories, objects)
    write_outputs(map(rows, labels))
    assert_perfect(cli, "--head boxes", advice)


def test_labels_by_their_names(cli):
    annotate([1, 2, 3], [1, 2])
    write_outputs(map(rows, [2, 0]))
    Path("names.txt").write_text("kind 2\nother\nkind 1\n")
    assert_perfect(cli, "--head boxes --classes names.txt")
    Path("names.txt").write_text("kind 2\nother\n")
    fails(cli(SCORE, "--head boxes --classes names.txt"), 2, "kind 1")


def detr(label, logits, box=IN_TENSOR / 64, no_object=None, rest=-6.0):
    table = np.float32(np.random.default_rng(0).normal(rest, 0.3, (10, logits)))
    if no_object is not None:
        table[1:, -1] = no_object
    table[0, label] = 7
    boxes = np.full((10, 4), 0.03, np.float32)
    boxes[0] = centred(box)
    return table, boxes


@pytest.mark.parametrize(
    "logits, first, shape, advice",
    [
        (3, 0, {}, None),
        (4, 1, {}, None),
        (4, 0, {"no_object": 5}, None),
        (5, 1, {"no_object": 5}, None),
        (4, 0, {"no_object": -1}, "--activation softmax"),
        (4, 1, {"rest": 1}, "--activation sigmoid"),
    ],
)
def test_detrs_activation(cli, logits, first, shape, advice):
    annotate([1, 2, 3], [1, 2, 3])
    write_outputs(detr(first + n, logits, **shape) for n in range(3))
    assert_perfect(cli, "--head detr --box-units fractions", advice)


@pytest.mark.parametrize(
    "given, masked, advice",
    [
        ({"pixel_mask": ["mask"]}, True, None),
        ({"pixel_mask": ["constant"]}, False, None),
        (None, True, "--box-units unpadded-fractions"),
        (None, False, "--box-units fractions"),
    ],
)
def test_detrs_boxes_on_a_padded_tensor(cli, given, masked, advice):
    annotate(PETS, [17, 18])
    if given:
        write_second_inputs(Path("bins"), given)
    write_outputs(detr(id, 92, BOX / (128, 64, 128, 64) if masked else IN_TENSOR / 64, 5) for id in (17, 18))
    assert_perfect(cli, "--head detr", advice)


FORMS = {
    "yolov7": lambda box, n: [[[0, *box, n, 0.9]] * 6],
    "label then score": lambda box, n: [[[*box, n, 0.9]]],
    "detection output": lambda box, n: [[[0, n, 0.9, *box], [-1, 0, 0, 0, 0, 0, 0]]],
    "scores before labels": lambda box, n: [[box], [0.9], np.int64([n])],
    "boxes last": lambda box, n: [[0.9], np.int32([n]), [box]],
    "labels first": lambda box, n: [np.int64([n]), [[*box, 0.9]]],
    "count first": lambda box, n: [np.int32([1]), [box, box / 4], [0.9, 0.95], np.int32([n, 0])],
    "count last": lambda box, n: [[box, box / 4], [n, 0], [0.9, 0.95], [1]],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_forms_of_finished_boxes(cli, form):
    annotate([1, 2, 3], [1, 2, 3])
    outputs = (FORMS[form](IN_TENSOR, n) for n in range(3))
    write_outputs([np.float32(one) if isinstance(one, list) else one for one in each] for each in outputs)
    assert_perfect(cli, "--head boxes")


def test_a_batchs_rows_go_to_their_images(cli):
    annotate([1, 2], [1, 2], batch_size=2)
    write_result("out", 0, np.float32([[1, *IN_TENSOR, 1, 0.9], [0, *IN_TENSOR, 0, 0.8], [1, 3, 3, 9, 9, 0, 0.1]]))
    assert_perfect(cli, "--head boxes")
    write_result("out", 0, np.float32([[0, 0.9, *IN_TENSOR], [0, 0.1, 3, 3, 9, 9], [1, 0.8, *IN_TENSOR]]))
    write_result("out", 0, np.int32([2, 1]), 1)
    assert_perfect(cli, "--head boxes", "--box-units tensor")


@pytest.mark.parametrize("given, padding", [(None, 0), ("image-size", 0), ("scale", 0), ("scale", 32)])
def test_a_model_that_knows_the_image_gives_its_pixels(cli, given, padding):
    """One that has only the scale cannot take away the padding above the image."""
    stretched = fastbin.Recipe(steps=[fastbin.Resize(width=64, height=64)])
    annotate([1], [1], recipe=stretched if (given, padding) == ("scale", 0) else None)
    if given:
        write_second_inputs(Path("bins"), {"second": [given]})
    write_outputs([[np.float32([[0, 0.9, *np.add(BOX, (0, padding, 0, padding))]]), np.int32([1])]])
    assert_perfect(cli, "--head boxes", None if given else "--box-units image")


def test_boxes_that_cannot_be_in_the_tensor(cli):
    annotate([1], [1])
    write_outputs([[np.float32([[*BOX, 0.9, 0], [100, 9, 120, 30, 0.1, 0]])]])
    assert_perfect(cli, "--head boxes", "--box-units image")


@pytest.mark.parametrize("order, units", [([0, 1, 2, 3], "fractions"), ([1, 0, 3, 2], "yx-fractions")])
def test_finished_boxes_in_fractions(cli, order, units):
    annotate([1], [1])
    write_outputs([rows(0, IN_TENSOR[order] / 64)])
    assert_perfect(cli, "--head boxes", f"--box-units {units}")


def test_rows_that_are_no_corners(cli):
    annotate([1], [1])
    write_outputs([rows(0, [40, 40, 9, 9])])
    fails(cli(SCORE, "--head boxes"), 1, "0_0.bin", "--postprocess")


def test_annotations_as_other_tools_write_them(cli):
    table = annotate([1], [1, 1])
    table["categories"][0]["id"] = "car"
    for image, entry in zip(table["images"], table["annotations"], strict=True):
        image |= {"id": f"street {image['id']}", "coco_url": f"val/{image.pop('file_name')}", "width": None}
        entry |= {"image_id": image["id"], "category_id": "car", "iscrowd": None, "area": None}
    Path("truth.json").write_text(json.dumps(table))
    write_outputs(map(rows, [0, 0]))
    assert_perfect(cli, "--head boxes --detections found.json")
    written = [(one["image_id"], one["category_id"]) for one in json.loads(Path("found.json").read_text())]
    assert written == [("street 1", "car"), ("street 2", "car")]


@pytest.mark.parametrize("annotations", ["data.yaml", "labels/test"])
def test_a_yolo_dataset_by_the_split_that_was_converted(here, annotations):
    annotate([1], [1, 1])
    Path("images/val").mkdir(parents=True)
    Path("bins_images").rename("images/test")
    Path("labels/test").mkdir(parents=True)
    Path("data.yaml").write_text("val: images/val\ntest: images/test\nnames: [car, van]\n")
    for n in range(2):
        Path(f"labels/test/{n}.txt").write_text(f"{n} 0.375 0.5 0.5 0.75\n")
    fastbin.convert("images/test", "split", fastbin.preset("yolo", size=64))
    write_outputs(yolo("yolov8", n, 2) for n in range(2))
    report = fastbin.score("coco", "out", inputs="split", annotations=annotations, head="yolov8")
    assert report["box"][0] == pytest.approx(1)
    for name in ("labels/test/0.txt", "images/test/0.jpg"):
        with pytest.raises(fastbin.RefusedError, match="is an input"):
            fastbin.score(
                "coco", "out", inputs="split", annotations=annotations, head="yolov8", detections=name, overwrite=True
            )


@pytest.mark.parametrize("head", ["mmdet-masks", "yolov8-seg", "yolov8-pose"])
def test_an_image_without_detections(cli, head):
    table = annotate([1], [1, 1])
    for entry in table["annotations"]:
        entry |= {"segmentation": [[16, 8, 80, 8, 80, 56, 16, 56]], "keypoints": [40, 20, 2] * 17}
    Path("truth.json").write_text(json.dumps(table))
    outputs = []
    for count in (0, 1):
        (anchors,) = yolo("yolov8", 0, 1)
        anchors[4, 0] *= count
        extras = np.float32(np.tile([[20], [26], [1]], (17, 84)))
        boxes = np.float32([[*IN_TENSOR, 0.9]])[:count]
        outputs.append(
            {
                "mmdet-masks": [boxes, np.zeros(count, int), np.ones((count, 1, 28, 28), np.float32)],
                "yolov8-seg": [np.vstack([anchors, extras[:32]]), np.ones((32, 16, 16), np.float32)],
                "yolov8-pose": [np.vstack([anchors, extras])],
            }[head]
        )
    write_outputs(outputs, form="npy")
    report = report_of(cli(SCORE, "--head", head))
    assert report["box"][1] == report["keypoints" if "pose" in head else "mask"][1] == pytest.approx(51 / 101)


def test_detections_replace_only_their_own(cli):
    annotate([1], [1])
    write_outputs([rows(0)])
    Path("train.json").write_text("{}")
    fails(cli(SCORE, "--head boxes --detections train.json"), 2, "--overwrite")
    fails(cli(SCORE, "--head boxes --detections out/0_0.bin --overwrite"), 2, "is an input")
    assert Path("train.json").read_text() == "{}"
    assert_perfect(cli, "--head boxes --detections train.json --overwrite")
    assert_perfect(cli, "--head boxes --detections train.json")
    assert json.loads(Path("train.json").read_text())[0]["bbox"] == [16, 8, 64, 48]


@pytest.mark.parametrize(
    "box, words",
    [([8, 20, 32, 24], "x, y, width, height"), (IN_TENSOR[[1, 0, 3, 2]], "y1, x1, y2, x2")],
)
def test_other_forms_of_boxes_are_not_scored_as_corners(cli, box, words):
    annotate([1], [1, 1, 1])
    write_outputs([rows(0, box)] * 3)
    fails(cli(SCORE, "--head boxes"), 2, words, "--postprocess")


def test_image_pixels_that_lie_inside_the_tensor_are_asked_about(cli):
    annotate([1], [1, 1, 1], recipe=fastbin.preset("yolo", size=256))
    write_outputs([rows(0, BOX)] * 3)
    assert_perfect(cli, "--head boxes", "--box-units image")
    assert report_of(cli(SCORE, "--head boxes --box-units tensor"))["box"][0] == 0


def test_annotations_may_name_an_image_in_another_unicode_form(cli):
    table = annotate([1], [1])
    table["images"][0]["file_name"] = "Jose\u0301.jpg"
    Path("truth.json").write_text(json.dumps(table))
    write_result("named", "Jos\u00e9", rows(0, BOX)[0])
    assert fastbin.score("coco", "named", annotations="truth.json", head="boxes")["box"][0] == pytest.approx(1)


def test_a_function_that_returns_image_pixels_is_asked_about(here):
    annotate([1], [1, 1, 1], recipe=fastbin.preset("yolo", size=256))
    write_outputs([rows(0, BOX)] * 3)
    given = {"inputs": "bins", "annotations": "truth.json", "postprocess": lambda outputs, _: outputs[0].reshape(1, 6)}
    with pytest.raises(fastbin.FastbinError, match="--box-units image"):
        fastbin.score("coco", "out", **given)
    assert fastbin.score("coco", "out", box_units="image", **given)["box"][0] == pytest.approx(1)
