"""For each metric: a small dataset, a sound model (good.onnx), and one that is somewhat off (off.onnx)."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import fastbin
from tests.infer.onnx_models import save_graph
from tests.score.test_voc import write_xml
from tests.support import smooth

COUNT = 20
PLAIN = "--recipe plain.toml"


class Task(NamedTuple):
    metric: str  # The metric's flags.
    sources: tuple = ("in",)
    recipe: str = PLAIN  # The flags that `run` takes too.


def picture(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path)


def models(shape, output, nodes, constants="", shift=(70, 0, -70)):
    """`nodes` make y of x, which is the input plus a value per channel: 0 in good.onnx."""
    Path("plain.toml").write_text(fastbin.dump_recipe(fastbin.Recipe(steps=[])))
    for name, added in (("good", (0, 0, 0)), ("off", shift)):
        known = ", ".join(filter(None, [f"float[1, 3, 1, 1] added = {{{str(added)[1:-1]}}}", constants]))
        graph = f"(float[{shape}] image) => (float[{output}] y) <{known}> {{ x = Add(image, added) {nodes} }}"
        save_graph(graph, f"{name}.onnx")


def colour(number, kind):
    """Channel `kind` leads, by a margin that differs from image to image."""
    return np.full((8, 8, 3), 60) + np.eye(3)[kind] * (5 + 9 * number)


def means():
    models("N, 3, 8, 8", "N, 3", "pooled = GlobalAveragePool(x) y = Flatten(pooled)")


def top_k():
    for number in range(COUNT):
        picture(f"in/class{number % 3}/{number:02}.png", colour(number, number % 3))
    means()
    return Task("")


def reid():
    for camera, part in enumerate(("query", "gallery"), 1):
        for number in range(COUNT):
            picture(
                f"{part}/000{number % 3}_c00{camera}_{number:02}.png", colour(number - camera // 2 * 0.5, number % 3)
            )
    models(
        "N, 3, 8, 8", "N, 3", "kept = Relu(x) pooled = GlobalAveragePool(kept) y = Flatten(pooled)", "", (0, -150, 0)
    )
    return Task("--normalize", ("query", "gallery"))


def pairs():
    reid()
    faces = sorted(path.name for path in Path("query").iterdir())
    lines = (f"{a} {b} {int(a[:4] == b[:4])}\n" for a in faces for b in faces if a < b)
    Path("pairs.txt").write_text("".join(lines))
    return Task("--pairs pairs.txt --normalize", ("query",))


def miou():
    for number in range(COUNT):
        picture(f"in/{number:02}.png", pixels := smooth(24, 16, number))
        picture(f"masks/{number:02}.png", pixels.argmax(2))
    models("1, 3, 16, 24", "1, 3, 16, 24", "y = Identity(x)")
    return Task("--masks masks")


def psnr():
    for number in range(COUNT):
        picture(f"truth/{number:02}.png", pixels := smooth(24, 16, number))
        picture(f"in/{number:02}.png", pixels // 4 * 4)
    models("1, 3, 16, 24", "1, 3, 16, 24", "y = Identity(x)", shift=(9, 0, -9))
    return Task("--truth truth")


def text():
    """An image has a row for each time step and a column for each class. Red in it is a distraction."""
    words = ["".join("abc"[(number + step) % 3] for step in range(1 + number % 4)) for number in range(COUNT)]
    for number, word in enumerate(words):
        pixels = np.zeros((6, 4, 3))
        pixels[..., 1] = np.eye(4)[["-abc".index(letter) for letter in f"-{word}".ljust(6, "-")]] * (100 + 5 * number)
        pixels[1, 0, 0] = 90
        picture(f"in/{number:02}.png", pixels)
    Path("labels.txt").write_text("".join(f"{number:02}.png\t{word}\n" for number, word in enumerate(words)))
    Path("alphabet.txt").write_text("a\nb\nc\n")
    models("1, 3, 6, 4", "1, 6, 4", "y = ReduceMax<axes=[1], keepdims=0>(x)", shift=(0, -60, 0))
    return Task("--alphabet alphabet.txt --labels labels.txt")


def _boxes():
    """An image's red and green give its box's right and bottom."""
    boxes = [[0, 0, 20 + 3 * number, 20 + 2 * number] for number in range(COUNT)]
    for number, box in enumerate(boxes):
        picture(f"in/{number:02}.png", np.full((64, 128, 3), [*box[2:], 0]))
    spread = "float[3, 6] spread = {0, 0, 1, 0, 0.005, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0}"
    nodes = "pooled = GlobalAveragePool(x) flat = Flatten(pooled) row = MatMul(flat, spread) y = Unsqueeze(row, one)"
    models("1, 3, 64, 128", "1, 1, 6", nodes, f"{spread}, int64[1] one = {{1}}", (14, 14, 0))
    return boxes


def _coco_file(size, objects, **category):
    table = {
        "categories": [{"id": 1, "name": "person", **category}],
        "images": [{"id": n, "file_name": f"{n:02}.png", "width": size[0], "height": size[1]} for n in range(COUNT)],
        "annotations": [
            {"id": n + 1, "image_id": n, "category_id": 1, "iscrowd": 0, **one} for n, one in enumerate(objects)
        ],
    }
    Path("truth.json").write_text(json.dumps(table))


def coco():
    _coco_file((128, 64), [{"bbox": box, "area": box[2] * box[3]} for box in _boxes()])
    return Task("--annotations truth.json --head boxes --numbering 0 --box-units tensor")


def voc():
    for number, box in enumerate(_boxes()):
        write_xml(f"{number:02}", [("person", False, box)])
    return Task("--annotations Annotations --head boxes --numbering 0 --box-units tensor")


def keypoints():
    """All of a person's keypoints are at a green spot. off.onnx takes a red one for it, where the green is faint."""
    y, x = np.mgrid[:120, :100]
    for number in range(COUNT):
        green, red = (np.exp(-((x - at) ** 2 + (y - 50) ** 2) / 20) for at in (35, 65))
        picture(f"in/{number:02}.png", np.dstack([red * 100, green * (130 + 6 * number), 0 * x]))
    person = {"bbox": [20, 20, 60, 80], "area": 4800, "keypoints": [35, 50, 2] * 17, "num_keypoints": 17}
    _coco_file((100, 120), [person] * COUNT, keypoints=[f"point {number}" for number in range(17)])
    nodes = (
        "top = ReduceMax<axes=[1]>(x) small = AveragePool<kernel_shape=[4, 4], strides=[4, 4]>(top) y = Tile(small, n)"
    )
    models("1, 3, 256, 192", "1, 17, 64, 48", nodes, "int64[4] n = {1, 17, 1, 1}", (1.5, 0, 0))
    return Task("--annotations truth.json", ("truth.json",), "--images in --boxes keypoints --preset hrnet")


TASKS = {task.__name__.replace("_", "-"): task for task in (top_k, reid, pairs, miou, psnr, text, coco, voc, keypoints)}
