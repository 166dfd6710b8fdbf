"""Annotations and results for the tests of detectors, and outside code to hold them to."""

import ast
import json
import os
from pathlib import Path

import numpy as np
import pytest

import fastbin
from tests.score.cases import converted, write_result

SCORE = "score coco out --inputs bins --annotations truth.json --json"
BOX = np.array([16.0, 8, 80, 56])  # In images of 128x64.
IN_TENSOR = BOX / 2 + (0, 16, 0, 16)


def annotate(categories, objects, recipe=None, **options):
    """Image N has one object, of the category whose id is objects[N]."""
    names = [f"{index}.jpg" for index in range(len(objects))]
    converted(names, recipe=recipe or fastbin.preset("yolo", size=64), sizes=[(128, 64)] * len(names), **options)
    table = {
        "categories": [one if isinstance(one, dict) else {"id": one, "name": f"kind {one}"} for one in categories],
        "images": [{"id": n + 1, "file_name": name, "width": 128, "height": 64} for n, name in enumerate(names)],
        "annotations": [
            {"id": n + 1, "image_id": n + 1, "category_id": id, "bbox": [16, 8, 64, 48]} for n, id in enumerate(objects)
        ],
    }
    Path("truth.json").write_text(json.dumps(table))
    return table


def centred(box):
    return np.hstack([(box[..., :2] + box[..., 2:]) / 2, box[..., 2:] - box[..., :2]])


def write_outputs(outputs_by_image, **options):
    for index, outputs in enumerate(outputs_by_image):
        for number, output in enumerate(outputs):
            write_result("out", index, output, number, **options)


def outside(file, *names, **known):
    """Functions and methods of a package's file, by name, without all that the package would import."""
    path = Path(os.environ.get("FASTBIN_TEST_REFERENCES", "/none"), file)
    if not path.exists():
        pytest.skip(f"FASTBIN_TEST_REFERENCES has no {file}")
    found = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef)]
    source = "\n".join(ast.unparse(node) for node in found if node.name in names)
    exec(f"from __future__ import annotations\n{source}", known)
    return known
