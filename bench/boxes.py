"""Persons as samples, against HRNet's loader in a DataLoader and against the floor."""

import json
import sys

import numpy as np
from PIL import Image

from bench.harness import CPUS, FASTBIN, OUT, Program, table

_IMAGES = 1800
_CHECKED = 12
_PERSONS_PER_IMAGE = 2.7  # As in COCO's validation images that have any.


def _annotations(bench, count):
    """Invented persons on the photographs. As in COCO, most images have one or two, and a few have many."""
    folder = bench.datasets.get("boxes", count)
    random = np.random.default_rng(0)
    extra = random.exponential(size=count)
    counts = 1 + random.multinomial(round((_PERSONS_PER_IMAGE - 1) * count), extra / extra.sum())
    images = []
    persons = []
    for number, path in enumerate(sorted(folder.iterdir())):
        with Image.open(path) as image:
            size = np.array(image.size)
        images.append({"id": number, "file_name": path.name, "width": image.width, "height": image.height})
        for _ in range(counts[number]):
            sides = size * random.uniform(0.1, 0.7, 2)
            corner = (size - sides) * random.random(2)
            keypoints = np.column_stack([corner + sides * random.random((17, 2)), [2] * 17]).astype(int)
            person = {"id": len(persons) + 1, "image_id": number, "category_id": 1, "iscrowd": 0, "area": sides.prod()}
            person |= {"bbox": np.hstack([corner, sides]).round(2).tolist(), "keypoints": keypoints.ravel().tolist()}
            persons.append(person)
    path = folder.with_suffix(".json")
    path.write_text(json.dumps({"images": images, "annotations": persons, "categories": [{"id": 1, "name": "person"}]}))
    return folder, path, len(persons)


def _programs(bench, count):
    folder, path, persons = _annotations(bench, count)
    flags = ["--images", folder, "--boxes", "keypoints", "--preset", "hrnet", "--names", "index", "-q"]
    rival = [sys.executable, "-m", "bench.rivals.hrnet"]
    return persons, {
        "fastbin": Program([*FASTBIN, "convert", path, OUT, *flags], {}, folder),
        "HRNet's loader in a DataLoader": Program([*rival, "loader", folder, OUT, CPUS], {}, folder),
        "The floor": Program([*rival, "floor", folder, OUT, CPUS], {}, folder),
    }


def boxes(bench, images=_IMAGES):
    digests = []
    for program in list(_programs(bench, _CHECKED)[1].values())[:2]:
        bench.clear()
        bench.output_of(program)
        digests.append(bench.digests())
    if not digests[0] or digests[0] != digests[1]:
        sys.exit("hrnet: the loader's files are not fastbin's")
    persons, programs = _programs(bench, images)
    times = bench.interleaved(programs, once=list(programs)[1:2])
    rows = [[name, f"{took:.2f}", f"{took.median / times['fastbin'].median:.2f}"] for name, took in times.items()]
    return table([f"`hrnet`, {persons:,} persons in {images:,} images", "Seconds", "Time / fastbin's"], rows)
