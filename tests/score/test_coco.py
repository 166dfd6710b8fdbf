"""The heads against torchvision and plain NumPy, and hotcoco's metrics against pycocotools'."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as mask_tools
from pycocotools.coco import COCO
from torchvision.ops import batched_nms, box_convert

import fastbin
from bench.rivals import scoring as plain
from fastbin._score.heads.nms import nms
from tests.score.cases import converted, fails, report_of, write_batches, write_result

SIZES = [(200, 150), (131, 197), (160, 160), (240, 101), (180, 120)]
NAMES = [f"{index}.jpg" for index in range(len(SIZES))]
CATEGORIES = [7, 2, 11]
SCORE = "score coco out --annotations truth.json --detections found.json"


@pytest.fixture
def truth(here):
    """Boxes of all three sizes, a crowd, an image without objects, and ids that are not in order."""
    random, images, objects = np.random.default_rng(0), [], []
    for index, (width, height) in enumerate(SIZES):
        images.append({"id": 90 - index, "file_name": NAMES[index], "width": width, "height": height})
        for number in range(6 * (index != 2)):
            w, h = random.uniform(0.1, 0.9, 2) * (width, height)
            x, y = random.uniform(0, 1, 2) * (width - w, height - h)
            outline = [[x, y, x + w, y, x + w, y + h, x + w / 5, y + h]]
            if crowd := number == 5:
                code = mask_tools.frPyObjects(outline, height, width)[0]
                outline = code | {"counts": code["counts"].decode()}
            objects.append(
                {"id": len(objects) + 1, "image_id": 90 - index, "category_id": CATEGORIES[number % 3]}
                | {"bbox": [x, y, w, h], "area": w * h * 0.9, "iscrowd": int(crowd), "segmentation": outline}
            )
    categories = [{"id": number, "name": f"kind {number}"} for number in CATEGORIES]
    table = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    Path("truth.json").write_text(json.dumps(table))
    return table


def guesses(truth, index, count):
    """Corner boxes near an image's objects, the places of their categories, and scores that often tie."""
    random = np.random.default_rng(index)
    objects = [one for one in truth["annotations"] if one["image_id"] == 90 - index] or truth["annotations"][:2]
    which, noise = random.integers(0, len(objects), count), random.uniform(0, 0.4, count)
    boxes = np.array([one["bbox"] for one in objects])[which]
    boxes += random.normal(0, 1, (count, 4)) * noise[:, None] * np.tile(boxes[:, 2:], 2)
    boxes[:, 2:] = boxes[:, :2] + np.abs(boxes[:, 2:])
    return boxes, np.where(noise < 0.3, which % 3, random.integers(0, 3, count)), (1 - 2 * noise).round(2)


def found_in(index):
    entries = [one for one in json.loads(Path("found.json").read_text()) if one["image_id"] == 90 - index]
    boxes = np.array([one["bbox"] for one in entries]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes, [one["category_id"] for one in entries], [one["score"] for one in entries]


def assert_metrics_are_pycocotools(report, kinds=("bbox",)):
    wanted = plain.evaluate(COCO("truth.json"), json.loads(Path("found.json").read_text()), kinds)
    for key, metrics in wanted.items():
        assert 0.02 < metrics[0] < 1
        assert report[key] == pytest.approx(metrics, abs=1e-9)


def retinamask_outputs(truth, index):
    boxes, places, scores = guesses(truth, index, 400)
    masks = np.random.default_rng(index).uniform(0.4, 1, (400, 28, 28))
    boxes *= 256 / max(SIZES[index])
    return np.float32(boxes), np.int32(places + 1), np.float32(scores), np.float32(masks)


@pytest.fixture
def retinamask(truth):
    converted(NAMES, recipe=fastbin.preset("retinamask", size=256), sizes=SIZES)
    for index in range(len(NAMES)):
        for number, output in enumerate(retinamask_outputs(truth, index)):
            write_result("out", index, output, number)


def test_retinamask_gives_the_plain_scripts_detections_and_metrics(cli, truth, retinamask, monkeypatch):
    monkeypatch.setattr("fastbin._score.coco_evaluation._IMAGES_PER_UPDATE", 2)
    report = report_of(cli(SCORE, "--inputs bins --head retinamask --json"))
    wanted = [one for image in truth["images"] for one in plain.detections("out", image, CATEGORIES, side=256)]
    assert json.loads(Path("found.json").read_text()) == wanted
    assert_metrics_are_pycocotools(report, ("bbox", "segm"))


def test_retinamask_in_batches_of_float16(here, truth, retinamask):
    wanted = fastbin.score("coco", "out", inputs="bins", annotations="truth.json", head="retinamask")
    converted(NAMES, "pairs", recipe=fastbin.preset("retinamask", size=256), sizes=SIZES, batch_size=2)
    outputs = zip(*(retinamask_outputs(truth, index) for index in range(len(NAMES))), strict=True)
    for number, rows in enumerate(outputs):
        write_batches("halves", np.float16(rows), 2, output=number, pad=False)
    report = fastbin.score("coco", "halves", inputs="pairs", annotations="truth.json", head="retinamask")
    assert report["dtype"] == "float16"
    assert report["mask"] + report["box"] == pytest.approx(wanted["mask"] + wanted["box"], abs=0.02)


def test_a_part_is_scored_as_that_part(cli, truth, retinamask):
    whole = report_of(cli(SCORE, "--inputs bins --head retinamask --json"))
    truth["images"].append({"id": 1, "file_name": "more.jpg", "width": 9, "height": 9})
    truth["annotations"].append(truth["annotations"][0] | {"id": 99, "image_id": 1})
    Path("truth.json").write_text(json.dumps(truth))
    part = report_of(cli(SCORE, "--inputs bins --head retinamask --json"))
    assert part == whole | {"part": "5 of the 6 images in truth.json"}


def test_drawing(cli, retinamask):
    result = cli(SCORE, "--inputs bins --head retinamask --draw pictures --expect mask=0.99")
    assert result.code == 1 and "mask is 0." in result.err and "AP50" in result.out
    assert len(list(Path("pictures").glob("first-*"))) == 5 and list(Path("pictures").glob("worst-1-*"))
    drawn, original = (np.int16(Image.open(path)) for path in ("pictures/first-1-0.jpg", "bins_images/0.jpg"))
    assert np.abs(drawn - original).mean() > 20
    Path("bins_images").rename("moved")
    fails(cli(SCORE, "--inputs bins --head retinamask --draw pictures"), 2, "0.jpg", "--images")
    assert cli(SCORE, "--inputs bins --head retinamask --draw pictures --images moved").code == 0


@pytest.mark.parametrize(
    "change, code, cause",
    [
        (lambda table: table["images"][1].update(width=7), 2, "1.jpg was 131x197"),
        (lambda table: table["images"].pop(), 2, "no images named 4.jpg"),
        (lambda table: table.pop("categories"), 2, "'categories' is missing"),
        (lambda table: table["annotations"][3].update(bbox=[np.inf, 0, 1, 1]), 2, "bbox of annotation 4"),
        (lambda table: table["categories"].pop(), 1, "--numbering"),
        (lambda table: table["annotations"][0].update(segmentation="round"), 1, "cannot be scored"),
    ],
)
def test_annotations_that_do_not_fit(cli, truth, retinamask, change, code, cause):
    change(truth)
    Path("truth.json").write_text(json.dumps(truth))
    fails(cli(SCORE, "--inputs bins --head retinamask"), code, "truth.json", cause)
    assert not list(Path().glob("*found.json*"))


def test_wrong_calls(cli, retinamask, monkeypatch):
    fails(cli(SCORE, "--head retinamask"), 2, "--inputs")
    fails(cli(SCORE, "--inputs bins --head detr"), 1, "out/0_", "--head")
    fails(cli(SCORE, "--inputs bins --head retinamask --detections truth.json"), 2, "is an input")
    converted(NAMES, "centred", recipe=fastbin.preset("yolo", size=256), sizes=SIZES)
    fails(cli(SCORE, "--inputs centred --head retinamask"), 2, "fastbin coco")
    monkeypatch.setitem(sys.modules, "hotcoco", None)
    monkeypatch.delitem(sys.modules, "fastbin._score.coco_evaluation")
    fails(cli(SCORE, "--inputs bins --head retinamask"), 2, "[score]")


def letterboxed(index, side=128):
    """The scale and the offset of a corner box."""
    size = np.array(SIZES[index])
    fitted = np.round(size * side / size.max())
    return np.tile(fitted / size, 2), np.tile((side - fitted) // 2, 2)


@pytest.mark.parametrize("head, overlap", [("yolov5", 0.6), ("yolov8", 0.7)])
def test_yolo(cli, truth, head, overlap):
    converted(NAMES, recipe=fastbin.preset("yolo", size=128), sizes=SIZES)
    wanted = []
    for index in range(len(NAMES)):
        boxes, places, scores = guesses(truth, index, 500)
        (scale, offset), random = letterboxed(index), torch.Generator().manual_seed(index)
        centred = box_convert(torch.tensor(boxes * scale + offset).float(), "xyxy", "cxcywh")
        table, objectness = torch.rand(500, 3, generator=random) * 0.003, torch.rand(500, 1, generator=random) / 9 + 0.8
        table[range(500), places] += torch.tensor(scores).float() * 0.9
        if head == "yolov5":
            write_result("out", index, torch.hstack([centred, objectness, table]))
            table = table * objectness
        else:
            write_result("out", index, torch.hstack([centred, table]).T)
        rows, labels = torch.where(table > 0.001)
        corners = box_convert(centred[rows], "cxcywh", "xyxy")
        kept = batched_nms(corners.double(), table[rows, labels].double(), labels, overlap)[:300]
        boxes = ((corners[kept].numpy() - offset) / scale).clip(0, SIZES[index] * 2)
        wanted.append((boxes, [CATEGORIES[label] for label in labels[kept]], table[rows, labels][kept].tolist()))
    report = report_of(cli(SCORE, "--inputs bins --numbering 0 --json --head", head))
    for index, (boxes, *rest) in enumerate(wanted):
        assert list(found_in(index)[1:]) == rest
        np.testing.assert_allclose(found_in(index)[0], boxes, atol=1e-3)
    assert_metrics_are_pycocotools(report)
    fails(cli(SCORE, "--inputs bins --head", "yolov8" if head == "yolov5" else "yolov5"), 1, "0_0.bin", "--head")


@pytest.mark.parametrize("recorded", [True, False])
def test_detr(cli, truth, recorded):
    converted(NAMES, recipe=fastbin.Recipe(steps=[fastbin.Resize(mode="short-side", side=50)]), sizes=SIZES)
    wanted = []
    for index in range(len(NAMES)):
        boxes, places, scores = guesses(truth, index, 40)
        boxes = boxes.clip(0, SIZES[index] * 2)
        logits = torch.randn(40, 13, generator=torch.Generator().manual_seed(index))
        logits[range(40), np.array(CATEGORIES)[places]] += torch.tensor(scores).float() * 5
        write_result("out", index, logits)
        write_result("out", index, box_convert(torch.tensor(boxes / (SIZES[index] * 2)).float(), "xyxy", "cxcywh"), 1)
        scores, labels = logits.softmax(1)[:, :-1].max(1)
        known = np.isin(labels, CATEGORIES)
        wanted.append((boxes[known], labels[known].tolist(), scores[known].tolist()))
    report = report_of(cli(SCORE, "--head detr --json", "--inputs bins" * recorded))
    for index, (boxes, labels, scores) in enumerate(wanted):
        assert found_in(index)[1:] == (labels, pytest.approx(scores, abs=1e-6))
        np.testing.assert_allclose(found_in(index)[0], boxes, atol=1e-3)
    assert_metrics_are_pycocotools(report)


@pytest.mark.parametrize("outputs, numbering", [(1, "0"), (2, "1"), (3, "id")])
def test_finished_boxes_of_any_number_come_back_through_a_flip(cli, truth, outputs, numbering):
    steps = [*fastbin.preset("yolo", size=128).steps, fastbin.Flip()]
    converted(NAMES, recipe=fastbin.Recipe(steps=steps), sizes=SIZES)
    wanted = []
    for index in range(len(NAMES)):
        boxes, places, scores = guesses(truth, index, 10 * index)
        wanted.append((boxes.clip(0, SIZES[index] * 2), [CATEGORIES[place] for place in places]))
        boxes = boxes * letterboxed(index)[0] + letterboxed(index)[1]
        boxes[:, [0, 2]] = 128 - boxes[:, [2, 0]]
        labels = np.array(CATEGORIES)[places] if numbering == "id" else places + int(numbering)
        table = np.float32(np.column_stack([boxes, scores, labels]))
        parts = {1: [table], 2: [table[:, :5], labels], 3: [table[:, :4], np.int32(labels), table[:, 4]]}[outputs]
        for number, part in enumerate(parts):
            write_result("out", index, part, number)
    report = report_of(cli(SCORE, "--inputs bins --head boxes --json --numbering", numbering))
    for index, (boxes, labels) in enumerate(wanted):
        assert found_in(index)[1] == labels
        np.testing.assert_allclose(found_in(index)[0], boxes, atol=1e-3)
    assert_metrics_are_pycocotools(report)


def test_no_detection_at_all_scores_zero(cli, truth):
    for index in range(len(NAMES)):
        write_result("out", index, np.zeros((9, 6), np.float32))
    assert report_of(cli(SCORE, "--head boxes --json"))["box"][:3] == [0, 0, 0]
    assert json.loads(Path("found.json").read_text()) == []


@given(st.integers(0, 2**32 - 1), st.integers(0, 500), st.integers(1, 300), st.sampled_from([0.11, 0.41, 0.71]))
def test_suppression_is_torchvisions(seed, count, limit, overlap):
    random = np.random.default_rng(seed)
    boxes = np.sort(random.integers(0, 9, (count, 2, 2)), axis=1).reshape(-1, 4).astype(float)
    labels, scores = random.integers(0, 3, count), random.permutation(count).astype(float)
    wanted = batched_nms(torch.tensor(boxes), torch.tensor(scores), torch.tensor(labels), overlap)
    assert nms(boxes, labels, scores, overlap, limit).tolist() == wanted[:limit].tolist()
