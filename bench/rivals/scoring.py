"""RetinaMask's accuracy script in plain NumPy, OpenCV and pycocotools: `RESULTS ANNOTATIONS`. Prints JSON.

It shares no code with fastbin, so the tests use it as their reference too.
"""

import contextlib
import json
import os
import sys

import cv2
import numpy as np
from pycocotools import mask as mask_tools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def nms(boxes, scores):
    x1, y1, x2, y2 = boxes.T
    areas, order, kept = (x2 - x1 + 1) * (y2 - y1 + 1), np.argsort(-scores, kind="stable"), []
    while order.size:
        best, rest = order[0], order[1:]
        kept.append(best)
        width = np.maximum(np.minimum(x2[best], x2[rest]) - np.maximum(x1[best], x1[rest]) + 1, 0)
        height = np.maximum(np.minimum(y2[best], y2[rest]) - np.maximum(y1[best], y1[rest]) + 1, 0)
        shared = width * height
        order = rest[shared / (areas[best] + areas[rest] - shared) <= 0.4]
    return kept


def paste(mask, box, width, height):
    centre, half = (box[2:] + box[:2]) * 0.5, (box[2:] - box[:2]) * 0.5 * (30 / 28)
    low, high = centre - half, centre + half
    size = np.round(np.maximum(high - low + 1, 1)).astype(int).tolist()
    mask = cv2.resize(np.pad(mask, 1), size) > 0.5
    (left, top), (right, bottom) = np.round(low).astype(int), np.round(high).astype(int)
    x0, y0 = max(left, 0), max(top, 0)
    x1, y1 = min(right, width, left + size[0]), min(bottom, height, top + size[1])
    canvas = np.zeros((height, width), np.uint8, order="F")
    canvas[y0:y1, x0:x1] = mask[y0 - top : y1 - top, x0 - left : x1 - left]
    code = mask_tools.encode(canvas)
    return {"size": code["size"], "counts": code["counts"].decode()}


def detections(results, image, categories, side=1344):
    stem, width, height = os.path.join(results, image["file_name"].partition(".")[0]), image["width"], image["height"]
    boxes = np.fromfile(f"{stem}_0.bin", np.float32).reshape(-1, 4)
    labels, scores = np.fromfile(f"{stem}_1.bin", np.int32), np.fromfile(f"{stem}_2.bin", np.float32)
    masks = np.fromfile(f"{stem}_3.bin", np.float32).reshape(-1, 28, 28)
    kept = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        kept += members[nms(boxes[members], scores[members])].tolist()
    for index in sorted(kept, key=lambda index: (-scores[index], index))[:100]:
        box = (boxes[index] / (side / max(width, height))).clip(0, np.float32([width, height, width, height]))
        yield {
            "image_id": image["id"],
            "category_id": categories[labels[index] - 1],
            "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()],
            "score": float(scores[index]),
            "segmentation": paste(masks[index], box, width, height),
        }


def evaluate(truth, found, kinds=("bbox", "segm")):
    figures, loaded = {}, truth.loadRes(found)
    for kind in kinds:
        evaluation = COCOeval(truth, loaded, kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        figures["box" if kind == "bbox" else "mask"] = evaluation.stats.tolist()
    return figures


def main(results, annotations):
    with contextlib.redirect_stdout(sys.stderr):
        truth = COCO(annotations)
        categories = [category["id"] for category in truth.dataset["categories"]]
        found = [one for image in truth.dataset["images"] for one in detections(results, image, categories)]
        figures = evaluate(truth, found)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
