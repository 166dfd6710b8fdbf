"""A box in an image as a sample."""

import json
import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import fastbin
from fastbin._infer import runners
from tests.support import encoded, identities, noise, tensors

BYTES = fastbin.Recipe(dtype="uint8", layout="hwc")
SMALL = replace(BYTES, steps=[fastbin.Resize(width=8, height=6)])
WIDTH, HEIGHT = 60, 40
# Image id, category, box, and the pixels that it touches. Image 20 has none.
OBJECTS = [
    (30, 1, [10.1, 5, 19.9, 10], (10, 5, 30, 15)),
    (10, 3, [2.5, 3.5, 10.2, 20], (2, 3, 13, 24)),
    (30, 3, [-4, -2, 20, 50], (0, 0, 16, 40)),
    (10, 1, [50, 30, 30, 30], (50, 30, 60, 40)),
    (30, 1, [10.1, 5, 19.9, 10], (10, 5, 30, 15)),
]
IN_ORDER = {"10_0": 1, "10_1": 3, "30_0": 0, "30_1": 2, "30_2": 4}
FUNCTIONS = """
import numpy as np
from PIL import Image
def of_image(image): return np.asarray(image)
def of_path(path): return np.asarray(Image.open(path))
"""


def dataset(objects=OBJECTS, **changes):
    Path("images").mkdir(exist_ok=True)
    for number in (10, 20, 30):
        Path(f"images/{number}.png").write_bytes(encoded(noise(WIDTH, HEIGHT, number), "PNG"))
    table = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": WIDTH, "height": HEIGHT} for n in (10, 20, 30)],
        "annotations": [{"image_id": i, "category_id": c, "bbox": box} for i, c, box, *_ in objects],
        "categories": [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
    }
    Path("a.json").write_text(json.dumps(table | changes))
    found = [entry | {"score": (at + 1) / 10} for at, entry in enumerate(table["annotations"])]
    Path("found.json").write_text(json.dumps(found))
    return table


def crop(at):
    image, _, _, (left, top, right, bottom) = OBJECTS[at]
    return noise(WIDTH, HEIGHT, image)[top:bottom, left:right]


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each image that is decoded."""
    calls = []
    imdecode = cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: calls.append(1) or imdecode(*arguments))
    return calls


@pytest.mark.parametrize(
    ("source", "boxes"),
    [("a.json", "annotations"), ("a.json", "found.json"), ("images", "found.json"), ("images", "a.json")],
)
def test_each_box_is_a_file_with_its_category_and_leads_back_to_the_image(here, source, boxes):
    dataset()
    assert fastbin.convert(source, "out", BYTES, boxes=boxes, geometry_file="geometry", label_file="labels").ok
    assert tensors("out") == {f"{name}.bin": crop(at).tobytes() for name, at in IN_ORDER.items()}
    assert Path("labels").read_text() == "".join(f"{name}.bin {OBJECTS[at][1]}\n" for name, at in IN_ORDER.items())
    lines = [json.loads(line) for line in Path("geometry").read_text().splitlines()]
    assert [(line["image"], line["image_width"], -line["offset_x"], -line["offset_y"]) for line in lines] == [
        (f"{OBJECTS[at][0]}.png", WIDTH, *OBJECTS[at][3][:2]) for at in IN_ORDER.values()
    ]
    streamed = [(batch.tensors.tobytes(), batch.labels) for batch in fastbin.stream(source, BYTES, boxes=boxes)]
    assert streamed == [(crop(at).tobytes(), [OBJECTS[at][1]]) for at in IN_ORDER.values()]


@pytest.mark.parametrize(
    ("keywords", "wanted"),
    [
        ({"limit": 1}, {"10_0": 1, "10_1": 3}),
        ({"include": "30.png"}, {"30_0": 0, "30_1": 2, "30_2": 4}),
        ({"shard": (1, 2)}, {"10_1": 3, "30_1": 2}),
        ({"box_category": "car"}, {"10_0": 1, "30_0": 2}),
        ({"box_category": 1, "box_score": 0.4}, {"10_0": 3, "30_0": 4}),
        ({"sample": 3}, IN_ORDER),
    ],
)
def test_a_part_of_the_boxes(here, keywords, wanted):
    dataset()
    fastbin.convert("a.json", "out", BYTES, boxes="found.json", **keywords)
    assert tensors("out") == {f"{name}.bin": crop(at).tobytes() for name, at in wanted.items()}


def test_a_resume_makes_only_the_boxes_that_changed(here):
    dataset()
    fastbin.convert("a.json", "out", BYTES, boxes="found.json", shard=(0, 2))
    assert fastbin.convert("a.json", "out", BYTES, boxes="found.json").converted == 2
    before = identities("out")
    found = json.loads(Path("found.json").read_text())
    found[2]["bbox"] = [1, 2, 3, 4]
    Path("found.json").write_text(json.dumps(found[:4]))
    assert fastbin.convert("a.json", "out", BYTES, boxes="found.json").converted == 1
    assert [name for name in before if identities("out").get(name) != before[name]] in (
        ["30_1.bin", "30_2.bin"],
        ["30_2.bin", "30_1.bin"],
    )
    assert tensors("out")["30_1.bin"] == noise(WIDTH, HEIGHT, 30)[2:6, 1:4].tobytes()


def test_keypoints_takes_only_single_persons_with_an_area_and_a_labelled_keypoint(here):
    kinds = [{}, {"keypoints": [0, 0, 0]}, {"iscrowd": 1}, {"area": 0}, {"keypoints": None}]
    usual = {"image_id": 20, "category_id": 1, "keypoints": [3, 4, 1], "area": 9.5, "iscrowd": 0}
    dataset(annotations=[usual | {"bbox": [at, 0, 5, 5]} | kind for at, kind in enumerate(kinds[::-1])])
    fastbin.convert("a.json", "out", BYTES, boxes="keypoints")
    assert tensors("out") == {"20_0.bin": noise(WIDTH, HEIGHT, 20)[:5, 4:9].tobytes()}


@pytest.mark.parametrize("takes", ["image", "path"])
def test_a_function_gets_each_box(here, monkeypatch, takes):
    dataset()
    Path(f"box_{takes}.py").write_text(FUNCTIONS)
    monkeypatch.syspath_prepend(here)
    recipe = fastbin.from_function(f"box_{takes}:of_{takes}", takes=takes)
    assert fastbin.convert("a.json", "out", recipe, boxes="annotations").ok
    assert {name: each.tolist() for name, each in fastbin.open_output("out").items()} == {
        f"{name}.bin": crop(at).tolist() for name, at in IN_ORDER.items()
    }


def test_boxes_have_tiles(here):
    dataset(OBJECTS[:1])
    fastbin.convert("a.json", "out", replace(BYTES, steps=[fastbin.Tiles(width=10, height=10)]), boxes="annotations")
    assert tensors("out") == {"30_0_0.bin": crop(0)[:, :10].tobytes(), "30_0_1.bin": crop(0)[:, 10:].tobytes()}


@pytest.mark.parametrize("workers", [1, 3, 8])
@pytest.mark.parametrize("command", ["convert", "stream", "run"])
def test_each_image_is_decoded_once(here, monkeypatch, decoded, workers, command):
    dataset([(image, 1, [at % 50, 2, 9, 9]) for image in (10, 20, 30) for at in range(70)])
    if command == "convert":
        count = fastbin.convert("a.json", "out", SMALL, boxes="annotations", workers=workers).converted
    elif command == "stream":
        count = len(list(fastbin.stream("a.json", SMALL, boxes="annotations", workers=workers)))
    else:
        monkeypatch.setitem(runners.RUNNERS, ".mean", "tests.test_seams:MeanRunner")
        recipe = fastbin.Recipe(steps=SMALL.steps)
        count = fastbin.run("a.json", "out", recipe, model="a.mean", boxes="annotations", workers=workers).run
    assert (count, len(decoded)) == (210, 3)


def test_a_kept_image_is_not_used_once_its_file_has_changed(here):
    from fastbin._loading.loader import Load
    from fastbin._loading.loaders import loader_of
    from fastbin._sinks.memory import MemorySink
    from fastbin._sources import Source, open_source
    from fastbin._sources.regions import as_samples

    dataset()
    reader = as_samples(open_source(Source("annotations", "a.json", options={"boxes": "annotations"})), BYTES)
    loader = loader_of(reader, BYTES, lambda: False)
    sink = MemorySink(np.zeros((1, 10, 20, 3), np.uint8))
    loader.load(Load([2], 0, sink.put, {}))
    assert sink.array.any()
    Path("images/30.png").write_bytes(encoded(np.zeros((HEIGHT, WIDTH, 3), np.uint8), "PNG"))
    loader.load(Load([4], 0, sink.put, {}))
    assert not sink.array.any()


@pytest.mark.parametrize("preset", ["hrnet", "reid"])
@pytest.mark.parametrize(
    ("box", "words"),
    [
        ([5, 5, 0, 9], "box 1 [5, 5, 0, 9]: the box is empty"),
        ([5, 5, 9, -1], "the box is empty"),
        ([60, 5, 9, 9], "outside the 60x40 image"),
        ([5, -9, 9, 9], "outside the 60x40 image"),
    ],
)
def test_a_bad_box_fails_alone(cli, preset, box, words):
    dataset([(10, 1, [1, 1, 9, 9]), (10, 1, box), (10, 1, [2, 2, 9, 9])])
    result = cli(f"convert a.json out --boxes annotations --preset {preset}")
    assert result.code == 1 and words in result.err and "10.png" in result.err
    assert list(tensors("out")) == ["10_0.bin", "10_2.bin"]


def test_a_bad_image_or_one_of_another_size_fails_all_its_boxes(here):
    dataset()
    Path("images/10.png").write_bytes(encoded(noise(HEIGHT, WIDTH), "PNG"))
    Path("images/30.png").write_bytes(b"")
    report = fastbin.convert("a.json", "out", SMALL, boxes="annotations", workers=4)
    assert [each.reason[:43] for each in report.failures] == [
        *["the image is 40x60, but its boxes are for 6"] * 2,
        *["the file is empty; replace the file or remo"] * 3,
    ]


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("[]", "a.json --boxes b.json", "has no boxes"),
        ("[{", "a.json --boxes b.json", "not valid JSON"),
        ('{"a": 1}', "a.json --boxes b.json", "neither a COCO annotation file nor a list"),
        ("[[1, 2, 3, 4]]", "a.json --boxes b.json", "entry 1 is not a box"),
        ('[{"image_id": 10, "category_id": 1, "bbox": [1, 2, 3]}]', "a.json --boxes b.json", 'no usable "bbox"'),
        ('[{"image_id": 10, "category_id": 1, "bbox": [1, 2, 3, NaN]}]', "a.json --boxes b.json", 'no usable "bbox"'),
        ('[{"image_id": 10, "bbox": [1, 2, 3, 4]}]', "a.json --boxes b.json", 'no usable "category_id"'),
        ('[{"image_id": 7, "category_id": 1, "bbox": [1, 2, 3, 4]}]', "images --boxes b.json", "such as 7"),
        ("", "a.json --boxes keypoint", "no such file"),
        ("", "a.json --boxes keypoints", "no object with a labelled keypoint"),
        ("", "images --boxes annotations", "give the annotation file as the source"),
        ("", "a.json --boxes annotations --box-category cat", "has no category cat"),
        ("", "a.json --boxes annotations --box-score 0.5", "have no score"),
        ("", "a.json --boxes annotations --include 20.png", "has such a box"),
        ("", "a.json --box-category 1", "add --boxes"),
        ("", "a.json --names {box}", "add --boxes"),
        ("", "a.json --boxes found.json --label-file found.json", "found.json"),
    ],
)
def test_refusals(cli, content, flags, words):
    dataset()
    Path("b.json").write_text(content)
    source, _, rest = flags.partition(" ")
    result = cli(f"convert {source} out --preset reid {rest}")
    assert result.code == 2 and words in result.err and not os.path.exists("out")


def test_an_id_that_two_images_could_have_is_refused(here):
    dataset()
    Path("images/0010.png").write_bytes(Path("images/10.png").read_bytes())
    with pytest.raises(fastbin.RefusedError, match=r"may be .*0010\.png or .*10\.png"):
        fastbin.convert("images", "out", BYTES, boxes="found.json")


def test_a_box_warp_shows_the_image_around_the_box_where_its_geometry_says(here):
    dataset([(10, 1, [20, 10, 8, 12])])
    recipe = replace(BYTES, steps=[fastbin.BoxWarp(width=16, height=24, enlarge=2)])
    (batch,) = fastbin.stream("a.json", recipe, boxes="found.json")
    assert batch.tensors[0].tolist() == noise(WIDTH, HEIGHT, 10)[4:28, 16:32].tolist()
    at = batch.geometry[0]
    assert (at.scale_x, at.scale_y, at.offset_x, at.offset_y) == pytest.approx((1, 1, -16, -4))
    plain, mirrored = (next(fastbin.stream("a.json", p, boxes="found.json")) for p in ("hrnet", "hrnet-mirrored"))
    assert np.array_equal(plain.tensors[..., ::-1], mirrored.tensors)
    with pytest.raises(fastbin.RefusedError, match="must be the first"):
        fastbin.Recipe(steps=[fastbin.Flip(), *recipe.steps])


WARP = fastbin.BoxWarp(width=21, height=13, enlarge=1.1, fill=(1, 2, 3), resampler="opencv-cubic")
VERIFIED = {
    "hrnet": fastbin.preset("hrnet"),
    "mirrored": fastbin.preset("hrnet-mirrored", size=(288, 384)),
    "reid": fastbin.preset("reid"),
    "float stage": fastbin.Recipe(steps=[WARP, *fastbin.preset("dbnet", size=32).steps], channels="bgr"),
    "pixel format": fastbin.Recipe(steps=[WARP], channels="bgr", dtype="uint8", pixel_format="rgb888"),
    "warped tiles": fastbin.Recipe(steps=[WARP, fastbin.Tiles(width=9, height=9)], decoder="opencv"),
    "tiles": fastbin.Recipe(steps=[fastbin.Tiles(width=19, height=19)]),
    "image": "of_image",
    "path": "of_path",
}


@pytest.mark.slow
@pytest.mark.parametrize("boxes", ["annotations", "found.json"])
@pytest.mark.parametrize("name", VERIFIED)
def test_the_reference_agrees_and_sees_a_wrong_byte(cli, here, monkeypatch, name, boxes):
    random = np.random.default_rng(0)
    drawn = np.hstack([random.uniform(-2, 36, (24, 2)), random.uniform(3, 50, (24, 2))]).round(2).tolist()
    dataset([*OBJECTS, *((20, 1, box) for box in drawn)])
    recipe = VERIFIED[name]
    command = "verify out"
    if isinstance(recipe, str):
        Path(f"verified_{name}_{boxes[0]}.py").write_text(FUNCTIONS)
        monkeypatch.syspath_prepend(here)
        recipe = fastbin.from_function(f"verified_{name}_{boxes[0]}:{recipe}", takes=name)
        command += f" --function {recipe.steps[0].name}"
    assert fastbin.convert("a.json", "out", recipe, boxes=boxes).ok
    assert cli(command).code == 0
    path = max(Path("out").glob("*.bin"))
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])
    assert cli(command).code == 1


def test_a_yolo_dataset_has_boxes(here):
    for folder in ("set/images/val", "set/labels/val"):
        Path(folder).mkdir(parents=True)
    Image.fromarray(noise(WIDTH, HEIGHT)).save("set/images/val/a.png")
    Path("set/labels/val/a.txt").write_text("1 0.5 0.5 0.5 0.25\n")
    Path("set/data.yaml").write_text("val: images/val\nnames: [cat, dog]\n")
    (batch,) = fastbin.stream("set/data.yaml", BYTES, boxes="annotations")
    assert (batch.tensors[0].tolist(), batch.labels) == (noise(WIDTH, HEIGHT)[15:25, 15:45].tolist(), [1])
