"""RetinaMask scoring against a plain script, and the memory that VeRi's real size takes."""

import json
import shutil
import sys

import numpy as np
from PIL import Image

import fastbin
from bench.harness import FASTBIN, Program, table

_SIDE, _BOXES, _CATEGORIES = 1344, 1000, 80
_QUERIES, _GALLERY, _VEHICLES, _FEATURE = 1678, 11579, 200, 1024
_ROUNDS = 3
_RIVAL = "NumPy and pycocotools, one process"


def _detections(folder, originals, count):
    """Seven elliptic objects per image, as many as COCO has, and RetinaMask's 1,000 noisy guesses at them."""
    random, images, objects = np.random.default_rng(0), [], []
    angles, radius = np.linspace(0, 2 * np.pi, 24, endpoint=False), np.hypot(*np.mgrid[-1:1:28j, -1:1:28j])
    for name in ("images", "results"):
        (folder / name).mkdir(parents=True)
    for index in range(count):
        original = originals[index % len(originals)]
        path = shutil.copyfile(original, folder / f"images/{index:06}{original.suffix}")
        with Image.open(original) as image:
            size = np.array(image.size)
        images.append({"id": index, "file_name": path.name, "width": image.width, "height": image.height})
        sides = np.exp(random.uniform(np.log(0.03), np.log(0.6), (7, 1))) * random.uniform(0.7, 1.3, (7, 2)) * size
        corners = random.uniform(0, 1, (7, 2)) * (size - sides)
        labels = random.choice(random.integers(1, _CATEGORIES + 1, 3), 7)
        for corner, side, label in zip(corners, sides, labels.tolist(), strict=True):
            outline = corner + side / 2 * (1 + np.column_stack([np.cos(angles), np.sin(angles)]))
            objects.append(
                {"id": len(objects) + 1, "image_id": index, "category_id": label, "bbox": [*corner, *side]}
                | {"area": np.pi * side.prod() / 4, "iscrowd": 0, "segmentation": [outline.round(2).ravel().tolist()]}
            )
        which, noise = random.integers(0, 7, _BOXES), np.sort(random.uniform(0.03, 0.5, _BOXES))[:, None]
        boxes = np.hstack([corners, corners + sides])[which] + random.normal(0, noise, (_BOXES, 4)) * np.tile(
            sides[which], 2
        )
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).clip(0, size).reshape(-1, 4) * (_SIDE / size.max())
        guessed = np.where(
            random.uniform(size=_BOXES) < 0.8, labels[which], random.integers(1, _CATEGORIES + 1, _BOXES)
        )
        masks = 1 / (1 + np.exp(8 * (radius - random.uniform(0.85, 1.1, (_BOXES, 1, 1)))))
        outputs = np.float32(boxes), np.int32(guessed), np.float32(1 - 1.9 * noise), np.float32(masks)
        for number, output in enumerate(outputs):
            output.tofile(folder / f"results/{index:06}_{number}.bin")
    categories = [{"id": label, "name": str(label)} for label in range(1, _CATEGORIES + 1)]
    truth = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (folder / "truth.json").write_text(json.dumps(truth))
    # Scoring reads only the record, so the smallest tensors with this geometry will do.
    resize, _, pad = fastbin.preset("retinamask").steps
    fastbin.convert(folder / "images", folder / "bins", fastbin.Recipe(steps=[resize, pad], dtype="uint8"))


def _vehicles(folder, queries, gallery):
    """A feature file per image, named as VeRi's images are."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 1, (_VEHICLES, _FEATURE))
    for part, count in (("query", queries), ("gallery", gallery)):
        (folder / part).mkdir(parents=True)
        for index in range(count):
            vehicle, camera = random.integers(_VEHICLES), random.integers(1, 21)
            feature = np.float32(centres[vehicle] + random.normal(0, 3, _FEATURE))
            feature.tofile(folder / part / f"{vehicle:04}_c{camera:03}_{index:08}_0_0.bin")


def scoring(bench, images=160, queries=_QUERIES, gallery=_GALLERY):
    folder = bench.scratch / "scoring"
    _detections(folder, bench.datasets.photographs, images)
    results, truth = folder / "results", folder / "truth.json"
    flags = ["--inputs", folder / "bins", "--annotations", truth, "--head", "retinamask", "--json"]
    programs = {
        "fastbin": Program([*FASTBIN, "score", "coco", results, *flags], {}, results),
        _RIVAL: Program([sys.executable, "-m", "bench.rivals.scoring", results, truth], {}, results),
    }
    ours, theirs = (json.loads(bench.output_of(program)) for program in programs.values())
    gap = max(np.abs(np.subtract(ours[kind], theirs[kind])).max() for kind in ("box", "mask"))
    if gap > 1e-4:
        sys.exit(f"the figures differ by {gap}: {ours} and {theirs}")
    times = bench.interleaved(programs, min(bench.runs, _ROUNDS), once=[_RIVAL])
    rows = [
        [name, f"{seconds:.2f}", f"{seconds.median / times['fastbin'].median:.1f}"] for name, seconds in times.items()
    ]
    _vehicles(folder, queries, gallery)
    reid = Program([*FASTBIN, "score", "reid", folder / "query", folder / "gallery", "--json"])
    seconds, megabytes, _ = bench.watch(reid)
    shutil.rmtree(folder)
    return (
        table([f"RetinaMask, {images} images", "Seconds", "Times fastbin's"], rows)
        + f"\n\nThe 24 metrics differ by at most {gap:.1g}. Re-identification of {queries:,} queries in a gallery of "
        f"{gallery:,}, with {_FEATURE:,} values each, takes {seconds:.1f} s and {megabytes} MB at its peak."
    )
