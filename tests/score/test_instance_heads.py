"""The heads for masks and pose against mmdet's and Ultralytics' own post-processing, scored by pycocotools."""

import json
import math
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
import torchvision  # noqa: F401 - Ultralytics uses its NMS once it is imported.
from pycocotools import mask as mask_tools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import fastbin
from tests.score.cases import converted, fails, report_of
from tests.score.detectors import SCORE, centred, outside, write_outputs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SIZES = [(200, 150), (131, 197), (128, 128), (90, 41)]
SIDE = 128
TORCH = {"torch": torch, "F": torch.nn.functional, "np": np, "math": math, "sys": sys, "time": time}


@pytest.fixture
def tensors(here):
    converted([f"{n}.jpg" for n in range(len(SIZES))], recipe=fastbin.preset("yolo", size=SIDE), sizes=SIZES)


def placement(size):
    """Ultralytics' `ratio_pad`."""
    fitted = np.round(np.multiply(size, SIDE / max(size)))
    return tuple((fitted / size)[::-1]), tuple((SIDE - fitted) // 2)


def boxes_in(random, count, size):
    return np.sort(random.uniform(0, 1, (count, 2, 2)) * size, axis=1).reshape(count, 4)


def blobs(random, count, side):
    coarse = random.normal(0, 1, (count, 5, 5)).astype(np.float32)
    return np.stack([cv2.resize(each, (side, side), interpolation=cv2.INTER_CUBIC) for each in coarse])


def entries_of(index, boxes, labels, scores, masks=None, keypoints=None):
    for at, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        entry = {"image_id": index, "category_id": int(labels[at]) + 1, "score": float(scores[at])}
        entry["bbox"] = [x1, y1, x2 - x1, y2 - y1]
        if masks is not None:
            code = mask_tools.encode(np.asfortranarray(masks[at], np.uint8))
            entry["segmentation"] = code | {"counts": code["counts"].decode()}
        if keypoints is not None:
            entry["keypoints"] = keypoints[at].ravel().tolist()
        yield entry


def check(cli, flags, wanted, key, kind, drop=(), sigmas=None):
    """Every third of the outside code's detections becomes an object, and then the two are scored alike."""
    objects = [
        one | {"id": number, "iscrowd": 0, "area": one["bbox"][2] * one["bbox"][3] + 9, "num_keypoints": 1}
        for number, one in enumerate(wanted[::3], 1)
    ]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": w, "height": h} for n, (w, h) in enumerate(SIZES)]
    categories = [{"id": n, "name": f"kind {n}"} for n in (1, 2, 3)]
    table = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    Path("truth.json").write_text(json.dumps(table))
    report = report_of(cli(SCORE, flags, "--detections found.json --draw pictures"))
    found = json.loads(Path("found.json").read_text())
    assert len(found) == len(wanted) > 40
    differing = area = 0
    for ours, theirs in zip(found, wanted, strict=True):
        for name in theirs.keys() - {"segmentation"}:
            assert ours[name] == pytest.approx(theirs[name], abs=1e-3)
        if "segmentation" in theirs:
            one, other = (mask_tools.decode(each["segmentation"]) for each in (ours, theirs))
            differing += np.count_nonzero(one != other)
            area += np.count_nonzero(other)
    assert differing <= area / 10_000  # Float32 sums in another order can tip a pixel.
    truth = COCO("truth.json")
    results = truth.loadRes([{name: one[name] for name in one.keys() - drop} for one in wanted])
    evaluation = COCOeval(truth, results, kind)
    if sigmas:
        evaluation.params.kpt_oks_sigmas = np.array(sigmas)
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert 0.05 < evaluation.stats[0] < 0.9
    assert report[key] == pytest.approx(list(evaluation.stats), abs=1e-6)


@pytest.mark.parametrize("planes, form", [(1, "bin"), (3, "bin"), (3, "npy")])
def test_mmdets_masks(cli, tensors, planes, form):
    names = "_do_paste_mask", "_predict_by_feat_single"
    predict = outside("mmdet/models/roi_heads/mask_heads/fcn_mask_head.py", *names, **TORCH)[names[1]]
    random = np.random.default_rng(0)
    outputs = []
    wanted = []
    for index, size in enumerate(SIZES):
        (scale_y, scale_x), offset = placement(size)
        boxes = np.float32(boxes_in(random, 20, size) * (scale_x, scale_y, scale_x, scale_y))
        labels, scores = random.integers(0, 3, 20), np.float32(random.random(20))
        logits = torch.tensor(blobs(random, 20 * planes, 28) + 0.5).reshape(20, planes, 28, 28)
        outputs.append([np.float32(np.column_stack([boxes + offset * 2, scores])), labels, logits.sigmoid().numpy()])
        meta = {"scale_factor": (scale_x, scale_y), "ori_shape": size[::-1]}
        head, settings = SimpleNamespace(class_agnostic=planes == 1), SimpleNamespace(mask_thr_binary=0.5)
        boxes = torch.tensor(boxes)
        masks = predict(head, logits, boxes, torch.tensor(labels), meta, settings, rescale=True)
        wanted += entries_of(index, boxes, labels, scores, masks.numpy())
    write_outputs(outputs, form=form)
    check(cli, "--head mmdet-masks", wanted, "mask", "segm", drop={"bbox"})


@pytest.fixture
def ultralytics():
    names = "process_mask_native crop_mask scale_masks scale_boxes clip_boxes scale_coords clip_coords xywh2xyxy"
    known = TORCH | {"NOT_MACOS14": True, "empty_like": torch.empty_like}
    known = outside("ultralytics/utils/ops.py", *names.split(), **known)
    return SimpleNamespace(**outside("ultralytics/utils/nms.py", "non_max_suppression", **known))


def yolo_output(ultralytics, random, extras):
    """The model's output, and the rows that Ultralytics keeps of it."""
    count = len(extras)
    scores = np.where(random.random((count, 3)) < 0.03, random.random((count, 3)), 0.0002)
    output = np.float32(np.hstack([centred(boxes_in(random, count, SIDE)), scores, extras]).T)
    return output, ultralytics.non_max_suppression(torch.tensor(output[None]), 0.001, 0.7, nc=3, multi_label=True)[0]


@pytest.mark.parametrize("form", ["bin", "npy"])
def test_yolov8s_segmentation(cli, tensors, ultralytics, form):
    random = np.random.default_rng(0)
    outputs = []
    wanted = []
    for index, size in enumerate(SIZES):
        output, rows = yolo_output(ultralytics, random, random.normal(0, 1, (336, 32)))
        outputs.append([output, blobs(random, 32, SIDE // 4)])
        masks = ultralytics.process_mask_native(torch.tensor(outputs[-1][1]), rows[:, 6:], rows[:, :4], (SIDE, SIDE))
        (gain, (left, top)), shape = placement(size), size[::-1]
        masks = ultralytics.scale_masks(masks[None], shape, (gain, (left, top)))[0].byte()
        boxes = ultralytics.scale_boxes((SIDE, SIDE), rows[:, :4].clone(), shape, placement(size))
        wanted += entries_of(index, boxes, rows[:, 5], rows[:, 4], masks.numpy())
    write_outputs(outputs, form=form)
    check(cli, "--head yolov8-seg", wanted, "mask", "segm")
    fails(cli(SCORE, "--head yolov8 --output 0"), 1, "--head")


@pytest.mark.parametrize("count", [17, 5])
def test_yolov8s_pose(cli, tensors, ultralytics, count):
    random = np.random.default_rng(0)
    outputs = []
    wanted = []
    for index, size in enumerate(SIZES):
        output, rows = yolo_output(
            ultralytics, random, (random.random((336, count, 3)) * (SIDE, SIDE, 1)).reshape(336, -1)
        )
        outputs.append([output])
        frame = size[::-1], placement(size)
        keypoints = ultralytics.scale_coords((SIDE, SIDE), rows[:, 6:].reshape(-1, count, 3).clone(), *frame)
        boxes = ultralytics.scale_boxes((SIDE, SIDE), rows[:, :4].clone(), *frame)
        wanted += entries_of(index, boxes, rows[:, 5], rows[:, 4], keypoints=keypoints.numpy())
    write_outputs(outputs)
    sigmas = None if count == 17 else [0.2] * count
    flags = f"--sigmas {','.join(map(str, sigmas))}" if sigmas else ""
    check(cli, f"--head yolov8-pose {flags}", wanted, "keypoints", "keypoints", sigmas=sigmas)
    if sigmas:
        fails(cli(SCORE, "--head yolov8-pose"), 2, "--sigmas")
