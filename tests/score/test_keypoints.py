"""Top-down pose from heatmaps, against pycocotools."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import fastbin
from fastbin._score.heatmaps import peaks
from tests.support import save

PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
NAMES = ["nose", *(f"{side}_{part}" for part in PARTS for side in ("left", "right"))]
PARTNERS = [0, *(at + 1 if at % 2 else at - 1 for at in range(1, 17))]
SCORE = "score keypoints results --inputs bins --annotations a.json"


def dataset(seed=0, names=NAMES):
    """Returns a detector's boxes. It misses all of image 2, and finds one person of image 1 twice."""
    random = np.random.default_rng(seed)
    persons = []
    for image in range(1, 6):
        save(f"images/{image}.jpg", 400, 300, image)
        for _ in range(3):
            box = np.hstack([random.uniform(0, 100, 2), random.uniform(40, 190, 2)]).round(1)
            points = np.column_stack([(box[:2] + random.random((17, 2)) * box[2:]).round(), random.integers(0, 3, 17)])
            person = {"id": len(persons) + 1, "image_id": image, "category_id": 1, "bbox": box.tolist(), "iscrowd": 0}
            person |= {"area": box[2] * box[3] / 2, "num_keypoints": int((points[:, 2] > 0).sum())}
            persons.append(person | {"keypoints": points.ravel().tolist()})
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 400, "height": 300} for n in range(1, 6)]
    categories = [{"id": 1, "name": "person", "keypoints": names, "skeleton": [[1, 2]]}, {"id": 2, "name": "cat"}]
    table = {"info": {}, "images": images, "annotations": persons, "categories": categories}
    Path("a.json").write_text(json.dumps(table))
    found = [person | {"score": random.uniform(0.3, 1)} for person in persons if person["image_id"] != 2]
    found.insert(1, found[0] | {"score": 0.1})
    Path("found.json").write_text(json.dumps(found))
    return found


def answers(found):
    """Each box's heatmaps, and the pose that they stand for, worked out without fastbin's geometry."""
    rows, columns = np.mgrid[:64, :48]
    for box in found:
        random = np.random.default_rng(box["id"])
        x, y, width, height = box["bbox"]
        pixel = 1.25 * max(width, 0.75 * height) / 48
        centre = np.array([x + width / 2, y + height / 2])
        true = (np.reshape(box["keypoints"], (17, 3))[:, :2] - centre) / pixel + (24, 32)
        at = (true + random.normal(0, random.uniform(0.3, 2.5), (17, 2))).round().clip(2, (45, 61))
        at += random.choice([-0.25, 0.25], (17, 2))
        maps = [random.uniform(0.1, 1) * np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 8) for u, v in at]
        tops = np.max(maps, axis=(1, 2))
        keypoints = np.column_stack([(at - (24, 32)) * pixel + centre, tops]).ravel().tolist()
        pose = {"image_id": box["image_id"], "category_id": 1, "keypoints": keypoints}
        yield np.float32(maps), pose | {"score": tops[tops > 0.2].mean() * box["score"]}


def by_pycocotools(poses, images=None):
    with contextlib.redirect_stdout(None):
        truth = COCO("a.json")
        evaluation = COCOeval(truth, truth.loadRes(poses), "keypoints")
        evaluation.params.imgIds = images or evaluation.params.imgIds
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return pytest.approx(evaluation.stats.tolist(), abs=1e-6)


def write(folder, maps, batch=1, suffix="bin"):
    Path(folder).mkdir(exist_ok=True)
    for file, start in enumerate(range(0, len(maps), batch)):
        array = np.ascontiguousarray(maps[start : start + batch])
        array.tofile(f"{folder}/{file}_0.bin") if suffix == "bin" else np.save(f"{folder}/{file}_0.npy", array)


def convert(folder="bins", preset="hrnet", **keywords):
    assert fastbin.convert("a.json", folder, preset, **{"boxes": "found.json", "names": "index"} | keywords).ok


def scored(**keywords):
    return fastbin.score("keypoints", "results", inputs="bins", annotations="a.json", **keywords)


@pytest.fixture
def case(here):
    """The heatmaps, and the poses that NMS leaves."""
    maps, poses = zip(*answers(dataset()), strict=True)
    return np.array(maps), [poses[0], *poses[2:]]


@pytest.mark.parametrize(
    ("batch", "suffix", "change"),
    [
        (1, "bin", lambda maps: maps),
        (4, "bin", lambda maps: maps),
        (1, "npy", lambda maps: maps.transpose(0, 2, 3, 1)),
        (1, "bin", lambda maps: maps.astype(np.float64)),
    ],
)
def test_a_detectors_boxes_are_scored_as_pycocotools_does_with_the_images_that_it_missed(case, batch, suffix, change):
    maps, poses = case
    convert(batch_size=batch, last_batch="short")
    write("results", change(maps), batch, suffix)
    table = scored()
    assert table["keypoints"] == by_pycocotools(poses) and 0.1 < table["keypoints"][0] < 0.8
    assert (table["images"], table["boxes"], table["part"]) == (5, 13, None)


@pytest.mark.parametrize(
    ("keywords", "images"),
    [({"limit": 2}, [1, 2, 3]), ({"include": "[123].jpg"}, [1, 2, 3]), ({"include": "1.jpg"}, [1])],
)
def test_a_part_is_scored_on_its_own_images(case, keywords, images):
    maps, poses = case
    convert(**keywords)
    write("results", maps[: len(fastbin.open_output("bins"))])
    table = scored()
    assert table["keypoints"] == by_pycocotools([one for one in poses if one["image_id"] in images], images)
    assert table["part"] and table["images"] == len(images)


def test_nms_can_keep_every_pose_and_other_categories_do_not_count(here):
    found = dataset()
    found[1]["score"] = 0.99
    found[-1]["category_id"] = 2
    Path("found.json").write_text(json.dumps(found))
    maps, poses = zip(*answers(found), strict=True)
    convert()
    write("results", np.array(maps))
    assert scored(oks_threshold=1)["keypoints"] == by_pycocotools(list(poses[:-1])) != scored()["keypoints"]


@pytest.mark.parametrize(("names", "flags"), [(NAMES, ""), (NAMES[::-1], ""), ([], ""), ([], "--flip-pairs 0-16")])
@pytest.mark.slow
def test_a_mirrored_pass_is_turned_back_swapped_shifted_and_averaged(cli, names, flags):
    maps, poses = zip(*answers(dataset(names=names)), strict=True)
    partners = [16 - at for at in PARTNERS[::-1]] if names[:1] == ["right_ankle"] else PARTNERS
    partners = [16, *range(1, 16), 0] if flags else partners
    error = 4 * np.random.default_rng(0).random(np.shape(maps), np.float32)
    error[..., 0] = error[..., 1]
    convert()
    convert("mirrored_bins", "hrnet-mirrored")
    write("results", np.array(maps) + error)
    write("mirrored", np.roll(np.array(maps) - error, -1, axis=-1)[:, partners, :, ::-1])
    assert scored()["keypoints"] != by_pycocotools([poses[0], *poses[2:]])
    for inputs in ("--mirrored-inputs mirrored_bins", ""):
        result = cli(f"{SCORE} --mirrored mirrored {inputs} {flags} --json")
        assert json.loads(result.out)["keypoints"] == by_pycocotools([poses[0], *poses[2:]])
    result = cli(f"{SCORE} --mirrored mirrored --mirrored-inputs bins")
    assert result.code == 2 and "not the mirror images" in result.err


def test_both_passes_can_come_from_run(case):
    def model(batch):
        """A model that treats left and right alike: each heatmap is the red plane, made smaller."""
        return batch[:, :1].reshape(-1, 1, 64, 4, 48, 4).mean(axis=(3, 5)).repeat(17, axis=1)

    for folder, preset in (("plain", "hrnet"), ("mirrored", "hrnet-mirrored")):
        assert fastbin.run("a.json", folder, preset, model=model, boxes="keypoints").run == 15
    table = fastbin.score("keypoints", "plain", annotations="a.json", mirrored="mirrored")
    assert (table["mirrored"], table["boxes"], table["part"]) == (True, 15, None)
    fastbin.run("a.json", "other", "hrnet-mirrored", model=model, boxes="found.json")
    with pytest.raises(fastbin.RefusedError, match="has no result for the box 1"):
        fastbin.score("keypoints", "plain", annotations="a.json", mirrored="other")


def test_peaks_at_the_rim_do_not_move_and_a_map_with_no_peak_gives_the_corner():
    maps = np.zeros((4, 6, 6), np.float32)
    maps[0, 1, 3:5] = 0.5, 0.4
    maps[1, 4, 3:5] = 0.4, 0.5
    maps[2, 3, 4:6] = 0.25, 0.5
    maps[3] = -np.arange(36, 0, -1).reshape(6, 6)
    assert peaks(maps, (12, 24)).tolist() == [[6, 4, 0.5], [7.5, 16, 0.5], [10, 12, 0.5], [0, 0, -1]]


def test_a_function_gives_heatmaps_or_keypoints(case):
    maps, poses = case
    convert()
    write("results", -maps)

    def heatmaps(outputs, sample):
        return -outputs[0].reshape(17, 64, 48)

    assert scored(postprocess=heatmaps)["keypoints"] == by_pycocotools(poses)
    assert scored(postprocess=lambda *both: peaks(heatmaps(*both), (192, 256)))["keypoints"] == by_pycocotools(poses)
    with pytest.raises(fastbin.FastbinError, match=r"its shape is \(16, 3\).*must return heatmaps"):
        scored(postprocess=lambda outputs, sample: np.zeros((16, 3)))


def test_raw_heatmaps_in_another_layout_are_refused_until_their_shape_is_given(cli, case):
    maps, poses = case
    convert()
    write("results", maps.transpose(0, 2, 3, 1))
    result = cli(SCORE)
    assert result.code == 2 and "--heatmaps 64,48,17" in result.err
    assert scored(heatmaps=(64, 48, 17))["keypoints"] == by_pycocotools(poses)


@pytest.mark.parametrize(
    ("preset", "cut", "flags", "words"),
    [
        ("hrnet", 16, "--dtype float32", "not 17 heatmaps"),
        ("hrnet", 16, "", "17"),
        ("hrnet", 17, "--sigmas 0.1,0.2", "give 17 with --sigmas"),
        ("hrnet", 17, "--mirrored results", "given twice"),
        ("hrnet", 17, "--mirrored results --flip-pairs 1-2,2-3", "each pair once"),
        ("hrnet-mirrored", 17, "", "holds mirrored tensors"),
        ("facenet", 17, "", "no fixed size"),
    ],
)
def test_refusals(cli, case, preset, cut, flags, words):
    convert(preset=preset)
    write("results", case[0][:, :cut])
    result = cli(f"{SCORE} {flags}")
    assert result.code == 2 and words in result.err


def test_the_first_and_the_worst_images_are_drawn(cli, case):
    convert()
    write("results", case[0])
    result = cli(f"{SCORE} --draw drawn")
    assert result.code == 0 and "5 images" in result.out and "13 boxes" in result.out
    drawn, plain = (np.asarray(Image.open(path), int) for path in ("drawn/first-1-1.jpg", "images/1.jpg"))
    changed = np.abs(drawn - plain).max(axis=2) > 60
    found = [(x, y) for x, y, top in np.reshape(case[1][0]["keypoints"], (17, 3)) if top > 0.2 and min(x, y) > 3]
    assert all(changed[int(y) - 3 : int(y) + 4, int(x) - 3 : int(x) + 4].any() for x, y in found)
    assert changed.mean() < 0.1 and len(list(Path("drawn").glob("worst-*"))) == 4


def test_the_authors_evaluation(cli, shared):
    subprocess.run([sys.executable, shared / "scoring/make_pose.py", ".", "1"], check=True)
    annotations = "annotations/person_keypoints_val2017.json"
    assert cli(f"convert {annotations} bins --boxes keypoints --preset hrnet --names {{index:012d}}").code == 0
    table = json.loads(cli(f"score keypoints results --inputs bins --annotations {annotations} --json").out)
    wanted = json.loads((shared / "scoring/pose-seed1.json").read_text())
    assert table["keypoints"] == pytest.approx(wanted["keypoints"], abs=1e-4) and table["part"] is None
