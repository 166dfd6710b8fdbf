"""VOC's metrics against mmdet's, and `--postprocess` for detectors."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._sources.voc import VOC_CLASSES
from tests.score.cases import converted, fails, report_of, write_result
from tests.score.detectors import BOX, IN_TENSOR, annotate, outside, write_outputs
from tests.support import ROOT

_CORNERS = "".join(f"<{key}>{{}}</{key}>" for key in ("xmin", "ymin", "xmax", "ymax"))


def write_xml(stem, objects, size=(128, 64)):
    """From each object's name, whether it is difficult, and its corners counted from 0."""
    Path("Annotations").mkdir(exist_ok=True)
    entries = "".join(
        f"<object><name>{name}</name><difficult>{int(difficult)}</difficult>"
        f"<bndbox>{_CORNERS.format(*np.add(box, 1))}</bndbox></object>"
        for name, difficult, box in objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    Path(f"Annotations/{stem}.xml").write_text(f"<annotation>{sides}{entries}</annotation>")


@pytest.mark.parametrize("seed", range(3))
def test_both_precisions_are_mmdets(here, seed):
    random = np.random.default_rng(seed)
    annotations = []
    found = []
    for index in range(40):
        # Small and crowded, so that the extra pixel and the choice of object matter.
        low = random.integers(4, 14, (12, 2))
        boxes = np.float32(np.hstack([low, low + random.integers(4, 12, (12, 2))]))
        labels = (index + np.arange(12) // 4) % 20
        hard = random.random(12) < 0.2
        write_xml(index, zip(np.array(VOC_CLASSES)[labels], hard, boxes, strict=True))
        annotations.append({"bboxes": boxes[~hard], "labels": labels[~hard]})
        annotations[-1] |= {"bboxes_ignore": boxes[hard], "labels_ignore": labels[hard]}
        near = random.integers(0, 12, 15)
        rows = np.float32(np.column_stack([boxes[near] + random.uniform(-2, 2, (15, 4)), random.random(15)]))
        write_result("out", index, np.float32(np.column_stack([rows, labels[near]])))
        found.append([rows[labels[near] == label] for label in range(20)])
    pool = type("Pool", (), {"starmap": lambda _, f, jobs: [f(*job) for job in jobs], "close": lambda _: None})
    known = outside("mmdet/evaluation/functional/bbox_overlaps.py", "bbox_overlaps", np=np)
    known |= {"Pool": lambda _: pool(), "print_map_summary": lambda *_, **__: None}
    names = "eval_map", "tpfp_default", "average_precision", "get_cls_results"
    eval_map = outside("mmdet/evaluation/functional/mean_ap.py", *names, **known)["eval_map"]
    report = fastbin.score("voc", "out", annotations="Annotations", head="boxes")
    for mode, key in (("area", "ap"), ("11points", "ap_11_point")):
        mean, classes = eval_map(found, annotations, use_legacy_coordinate=True, eval_mode=mode)
        assert 0.2 < mean < 0.8
        assert report[f"m{key}"] == pytest.approx(mean, abs=1e-6)
        assert report[key] == pytest.approx({n: c["ap"] for n, c in zip(VOC_CLASSES, classes, strict=True)}, abs=1e-6)


def test_a_worked_example_whose_classes_have_no_order(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "hotcoco", None)
    objects = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9]]
    write_xml("a", [*(("van", box == objects[3], box) for box in objects), ("bike", True, objects[0])])
    # Right, on a difficult object, a repeat, and right with an IoU of just 0.5. The third object is missed.
    boxes = [objects[0], objects[3], objects[0], [20, 0, 29, 4]]
    write_result("out", "a", np.float32([[*box, 0.9 - rank / 10, 1] for rank, box in enumerate(boxes)]))
    score = "score voc out --annotations Annotations --head boxes"
    fails(cli(score), 2, "--classes", "--numbering 0")
    report = report_of(cli(score, "--numbering 0 --json"))
    assert report["ap"] == {"bike": None, "van": pytest.approx((1 + 2 / 3) / 3)}
    assert (report["map"], report["map_11_point"]) == pytest.approx((5 / 9, (4 + 3 * 2 / 3) / 11))
    assert "van: AP 0.5556" in cli(score, "--numbering 0").out


@pytest.mark.slow
def test_the_manuals_ssd(cli, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.delitem(sys.modules, "ssd", raising=False)
    page = (ROOT / "docs/detection.md").read_text()
    Path("ssd.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    converted(["0.jpg", "1.jpg"], recipe=fastbin.preset("yolo", size=64), sizes=[(128, 64)] * 2)
    anchors = np.random.default_rng(0).uniform(0.2, 0.8, (30, 4))
    np.save("anchors.npy", anchors)
    centre, size = (IN_TENSOR[:2] + IN_TENSOR[2:]) / 128, (IN_TENSOR[2:] - IN_TENSOR[:2]) / 64
    offsets = np.hstack([(centre - anchors[:, :2]) / anchors[:, 2:] * 10, np.log(size / anchors[:, 2:]) * 5])
    for index, name in enumerate(("car", "van")):
        write_xml(index, [(name, False, BOX)])
        logits = np.random.default_rng(index).normal((9, 0, 0), 0.1, (30, 3))
        logits[:5, index + 1] = 12
        write_result("results", index, np.float32(offsets))
        write_result("results", index, np.float32(logits), 1)
    report = report_of(cli(re.search(r"fastbin (.* ssd:detect .*)", page)[1], "--json"))
    assert (report["map"], report["detections"]) == (1, 2)


@pytest.mark.parametrize(
    "answer, units",
    [
        (lambda label, _: ([IN_TENSOR], [label], [0.9]), None),
        (lambda label, _: {"boxes": [IN_TENSOR], "labels": [label], "scores": [-3]}, None),
        (lambda label, _: [[*IN_TENSOR, 0.9, label]], None),
        (lambda label, _: [[*IN_TENSOR / 64, 0.9, label]], "fractions"),
        (lambda label, sample: [[*BOX / (128, 64, 128, 64) * (sample.size * 2), 0.9, label]], "image"),
    ],
)
def test_a_function_is_called_once_for_each_sample(here, answer, units):
    annotate([1, 2], [1, 2])
    write_outputs(([np.float32([label])] for label in (0, 1)), form="npy")
    calls = []

    def function(outputs, sample):
        calls.append(sample.name)
        return answer(outputs[0].item(), sample)

    report = fastbin.score(
        "coco", "out", inputs="bins", annotations="truth.json", postprocess=function, box_units=units
    )
    assert report["box"][0] == pytest.approx(1)
    assert sorted(calls) == ["0.jpg", "1.jpg"]


@pytest.mark.parametrize(
    "answer, cause",
    [
        (None, "returned nothing"),
        (np.ones((3, 5)), r"shape is \(3, 5\)"),
        (([BOX], [0, 1], [0.9]), "shapes are"),
        (([BOX], [0.9], [0]), "not whole"),
        (([BOX[::-1]], [0], [0.9]), "ends before"),
        (([BOX], [0], [np.nan]), "NaN"),
        ({"boxes": [BOX]}, "lacks 'labels'"),
    ],
)
def test_a_functions_wrong_answers(here, answer, cause):
    annotate([1], [1])
    write_outputs([[np.float32([1])]], form="npy")
    with pytest.raises(fastbin.FastbinError, match=f"0.jpg.*{cause}.*must return"):
        fastbin.score("voc", "out", inputs="bins", annotations="truth.json", postprocess=lambda *_: answer)
