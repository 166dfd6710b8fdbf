"""The examples of the pages on running and scoring, run in order on tiny models whose answers are known.

ais_bench is the stand-in. tests/score/test_voc.py runs the SSD example.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import fastbin
from fastbin._recipe.onnx_files import RECIPE_KEY
from fastbin._sources.voc import VOC_CLASSES
from tests.infer.onnx_models import save_graph
from tests.infer.test_ascend import STAND_IN
from tests.infer.test_providers import emulator
from tests.score.cases import converted, write_result
from tests.score.detectors import BOX, IN_TENSOR, centred
from tests.score.test_voc import write_xml
from tests.serving.test_mount import needs_fuse
from tests.support import ROOT, finish, images, start, tensors

MEANS = "(float[N, 3, 224, 224] x) => (float[N, 3] y) { pooled = GlobalAveragePool(x) y = Flatten(pooled) }"
CANN_PYTHON = "/usr/local/python3.7.5/bin/python3"


@pytest.fixture
def follow(cli, monkeypatch):
    """Runs the blocks of a page, or of some of its sections. Returns the `--json` reports of score and compare."""
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run_page(page, only=None, without=(), **namespace):
        reports = []
        for name, language, text in blocks(page, only, without):
            if name:
                Path(name).write_text(text)
            elif language == "python":
                exec(text, namespace)
            else:
                for program, *words in commands(text):
                    if program != "fastbin":
                        subprocess.run([program, *words], check=True)
                        continue
                    result = cli(words)
                    assert result.code == 0, f"{words}\n{result.err}"
                    if words[0] in ("score", "compare"):
                        reports.append(json.loads(cli(words, "--json").out))
                    elif words[0] == "evaluate":  # As text, since the emulator is too slow to run it again.
                        reports.append(result.out)
        return reports

    return run_page


def blocks(page, only=None, without=()):
    sections = {part.partition("\n")[0]: part for part in (ROOT / f"docs/{page}.md").read_text().split("\n## ")}
    text = "\n".join(sections[title] for title in only or sections if title not in without)
    found = re.findall(r"(?s)(?:Saved as `(\S+)`[^\n]*\n\n)?```(\w+)\n(.*?)```", text)
    assert found
    return found


def commands(text):
    lines = text.replace("\\\n", "").replace(CANN_PYTHON, sys.executable).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def save_picture(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path)


def save_json(path, table):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(table))


def save_om(path, side, formula="[x.mean((2, 3), dtype='f8').astype('f4')]", more_inputs=()):
    inputs = [["x", 0, [1, 3, side, side]], *more_inputs]
    save_json(path, {"inputs": inputs, "outputs": [["y", 0, [1, 3]]], "formula": formula})


def values(folder):
    return np.array([np.fromfile(path, np.float32) for path in sorted(Path(folder).glob("*.bin"))])


def means(preset):
    recipe = fastbin.preset(preset)
    return np.array([recipe(path).mean((1, 2), dtype=float) for path in sorted(Path("val2017").iterdir())])


def coco_table(name, size, **annotation):
    return {
        "categories": [{"id": 1, "name": "person"}],
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "iscrowd": 0, **annotation}],
    }


@pytest.fixture
def resnet(here):
    """Two images, and a model that gives the mean of each channel."""
    images("val2017", 2)
    save_graph(MEANS, "resnet18.onnx")
    model = onnx.load("resnet18.onnx")
    onnx.helper.set_model_props(model, {RECIPE_KEY: fastbin.dump_recipe(fastbin.preset("imagenet"))})
    onnx.save(model, "resnet18.onnx")
    save_om("resnet18.om", 224)
    save_om("retinamask.om", 1344)


@pytest.mark.slow
def test_running(follow, resnet):
    save_graph("(float[1, 3] a, float[1, 3] b) => (float[1, 3] y) { y = Sub(a, b) }", "stereo.onnx")
    for folder, value in (("left", 5), ("right", 3)):
        write_result(folder, "pair", np.full(3, value, np.float32))
    save_json("facebook/detr-resnet-50/preprocessor_config.json", {"image_processor_type": "DetrImageProcessor"})
    save_om("detr.om", 1333, "[np.float32([feeds[1].sum()])]", [["pixel_mask", 9, [1, 1333, 1333]]])
    follow("running", without=["mount"])
    for folder in ("cpu", "results"):
        assert values(folder) == pytest.approx(means("imagenet"), abs=1e-3)
    assert values("disparities").tolist() == [[2, 2, 2]]
    assert values(next(Path("npu").iterdir())).tolist() == [[800 * (800 * 40 // 30)], [800 * (800 * 41 // 31)]]
    assert values("npu-results") == pytest.approx(means("retinamask"))


@needs_fuse
@pytest.mark.slow
def test_mounting(follow, resnet):
    ((_, _, text),) = blocks("running", ["mount"])
    (_, *words, background), *others = commands(text)
    assert background == "&"
    process = start(*words)
    try:
        assert process.stdout.readline().startswith("ready: "), finish(process)
        for command in others:
            subprocess.run(command, check=True)
        assert finish(process)[0] == 0
    finally:
        process.terminate()
        process.wait()
    assert values("2024_01_01-00_00_00") == pytest.approx(means("retinamask"))


ON_THE_EMULATOR = ["Qualcomm's NPU, without a device", "Find the layer that loses accuracy"]


@pytest.mark.slow
def test_runtimes(follow, resnet):
    fastbin.convert("val2017", "bins", "imagenet")
    follow("runtimes", without=["Providers", *ON_THE_EMULATOR], network=lambda x: x.mean((2, 3)), device="cpu")
    for folder in ("results", "ascend", "torch-results"):
        assert values(folder) == pytest.approx(means("imagenet"), abs=1e-3)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is installed")
def test_without_cuda_the_package_is_named(cli, resnet):
    fastbin.convert("val2017", "bins", "imagenet")
    ((_, _, text),) = blocks("runtimes", ["Providers"])
    result = cli(commands(text)[0][1:])
    assert result.code == 2 and "onnxruntime-gpu" in result.err


@emulator
@pytest.mark.slow
def test_the_emulator(follow, resnet):
    from onnxruntime import quantization

    batches = iter([{"x": np.stack([fastbin.preset("imagenet")(path) for path in Path("val2017").iterdir()])}])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    quantization.quantize_static(
        "resnet18.onnx", "resnet18-int8.onnx", reader, op_types_to_quantize=["GlobalAveragePool", "Flatten"]
    )
    whole, layers = follow("runtimes", ON_THE_EMULATOR)
    assert 0 < whole["outputs"][0]["max_difference"] < 0.01
    assert [output["name"] for output in layers["outputs"]] == ["pooled", "y"]
    assert Image.open("layers.png").format == "PNG"


def top1s(text):
    return [float(value) for value in re.findall(r"top1 (\S+)  top5", text)]


@emulator
@pytest.mark.slow
def test_the_tutorial(follow):
    quantised, other_recipe, layers, fixed = follow("tutorial")
    assert top1s(quantised) == pytest.approx([0.72, 0.93], abs=0.08) and "worse than the baseline" in quantised
    assert top1s(other_recipe)[0] < 0.8 < 0.9 < min(top1s(fixed))
    assert layers["first_jump"]["name"] == "relu3"
    assert Path("report.html").exists() and Image.open("layers.png").format == "PNG"


@emulator
@pytest.mark.slow
def test_the_readmes_first_screen(cli):
    install, *others = commands(blocks("../README")[0][2])
    assert install[:2] == ["pipx", "install"] and len(others) == 2
    for words in others:
        result = cli(words[1:])
        assert result.code == 0, result.err
    assert min(top1s(result.out)) > 0.9 and "(emulated)" in result.out and Path("report.html").exists()


def test_both_readmes_have_the_same_commands():
    english, chinese = ([commands(text) for _, _, text in blocks(f"../{page}")] for page in ("README", "README.zh-CN"))
    assert english == [*chinese, [["tools/test"]]]


@pytest.mark.slow
def test_evaluating(follow, resnet, capsys):
    for index in range(6):
        save_picture(f"imagenet/val/class{index % 3}/{index}.png", np.full((8, 8, 3), np.eye(3)[index % 3] * 255))
    for suffix in ("onnx", "om"):
        os.rename(f"resnet18.{suffix}", f"resnet.{suffix}")
    assert top1s(*follow("evaluating")) == [1, 1] and capsys.readouterr().out == "True 1.0 0.0\n"


def test_scoring(follow, cli, capsys, monkeypatch):
    for index in range(21):  # 16 of 21 is the page's 0.761, within 0.002.
        colour = np.eye(3)[(index + (index >= 16)) % 3] * (255 - index)
        save_picture(f"imagenet/val/class{index % 3}/{index}.png", np.full((8, 8, 3), colour))
    save_graph(MEANS, "resnet.onnx")
    save_om("resnet.om", 224)
    for part, camera in (("query", 1), ("gallery", 2)):
        stems = [f"000{identity}_c00{camera}_0" for identity in range(4)]
        converted([f"{stem}.jpg" for stem in stems], f"prep_dataset_{part}")
        for identity, stem in enumerate(stems):
            write_result(f"{part}_results", stem, np.eye(4, dtype=np.float32)[identity], form="npy")
    faces = ["A_0001", "A_0002", "B_0001"]
    converted([f"{face}.jpg" for face in faces], "face_bins")
    for face in faces:
        write_result("face_results", face, np.float32([face < "B", face > "B"]), form="npy")
    Path("pairs.txt").write_text("10 1\n" + "A 1 2\nA 1 B 1\n" * 10)

    first, ranks, reid, pairs, compared = follow("scoring")
    assert first["top1"] == ranks["top1"] == compared["accuracy"]["top1_b"] == pytest.approx(16 / 21)
    assert (ranks["top3"], reid["map"], pairs["accuracy"]) == (1, 1, 1)
    top1, _, cosine = capsys.readouterr().out.splitlines()  # From the Python example.
    assert (float(top1), float(cosine)) == pytest.approx((16 / 21, 1))
    assert Image.open("differences.png").format == "PNG"

    monkeypatch.delitem(sys.modules, "heads", raising=False)
    for index in range(21):  # Only the mean of both outputs favours the true class.
        for output in (0, 1):
            scores = np.roll(np.float32([2, 3 * output, 3 - 3 * output]), index)
            write_result("deit", index, scores, output, "npy")
    assert json.loads(cli("score top-k deit --inputs bins --postprocess heads:both --json").out)["top1"] == 1


def test_detection(follow):
    for folder, preset in (("bins", "retinamask"), ("yolo_bins", "yolo")):
        converted(["0.jpg"], folder, recipe=fastbin.preset(preset, size=64), sizes=[(128, 64)])
    outline = [[16, 8, 80, 8, 80, 56, 16, 56]]
    table = coco_table("0.jpg", (128, 64), bbox=[16, 8, 64, 48], area=64 * 48, segmentation=outline)
    save_json("instances_val2017.json", table)
    outputs = np.float32([BOX / 2]), np.int32([1]), np.float32([0.9]), np.full((1, 28, 28), 0.9, np.float32)
    for number, output in enumerate(outputs):
        write_result("results", 0, output, number, "npy")
    write_xml(0, [(name, False, BOX) for name in VOC_CLASSES])
    os.renames("Annotations", "VOC2007/Annotations")
    write_result("yolo_results", 0, np.float32([[[*centred(IN_TENSOR), *[0.9] * 21]]]), form="npy")
    coco, voc = follow("detection", without=["Your own head"])
    assert (coco["box"][0], coco["mask"][1], voc["map"]) == pytest.approx((1, 1, 1))
    assert json.loads(Path("detections.json").read_text())[0]["bbox"] == pytest.approx([16, 8, 64, 48], abs=1)
    assert list(Path("pictures").glob("*.*g"))


def test_segmentation(follow):
    classes = np.tile(np.arange(600) // 200, (512, 1))
    save_picture("images/a.png", np.eye(3)[classes] * 255)
    save_picture("SegmentationClass/a.png", np.minimum(classes, 1))
    save_picture("annotations/a.png", classes + 1)
    save_graph("(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Identity(x) }", "swin.onnx")
    fastbin.convert("images", "bins", fastbin.Recipe(steps=[]))
    fastbin.infer("swin.onnx", "bins", "results")
    whole, tiled = follow("segmentation")
    assert whole["miou"] == pytest.approx((1 + 1 / 2 + 0) / 3)
    assert (tiled["miou"], tiled["images"], tiled["tiles"]) == (1, 1, 2)
    assert list(Path("pictures").glob("*.*g"))


def test_restoration(follow):
    truth = np.random.default_rng(0).integers(0, 250, (24, 32, 3), np.uint8)
    save_picture("HR/a.png", truth)
    save_picture("LR/a.png", truth[::2, ::2])
    fastbin.convert("LR", "bins", fastbin.Recipe(steps=[]))
    write_result("results", "a", np.float32(truth + 5).transpose(2, 0, 1)[None], form="npy")
    rgb, luma = follow("restoration")
    assert rgb["psnr"] == pytest.approx(20 * np.log10(255 / 5))
    assert luma["psnr"] == pytest.approx(20 * np.log10(255 / (5 * 219 / 255)), abs=1e-3)
    assert list(Path("pictures").glob("*.*g"))


def test_text(follow):
    """An image has a row for each time step, with a white pixel in the column of its class."""
    classes = "-0123456789abcdefghijklmnopqrstuvwxyz"
    for name, steps in (("a", "-aa-b-1-"), ("b", "--c-a-r-")):
        save_picture(f"words/{name}.png", np.eye(37)[[classes.index(step) for step in steps]] * 255)
    Path("words/list.txt").write_text("a.png\tAb!1\nb.png\tcart\n")
    Path("crnn.toml").write_text(fastbin.dump_recipe(fastbin.Recipe(steps=[])))
    save_graph("(float[1, 3, 8, 37] x) => (float[1, 8, 37] y) { y = ReduceMax<axes=[1], keepdims=0>(x) }", "crnn.onnx")
    (report,) = follow("text")
    assert (report["accuracy"], report["edit_similarity"], report["blank"]) == (0.5, (1 + 3 / 4) / 2, "first")


def test_boxes(follow):
    """All of the person's keypoints are at one bright spot, which the model finds."""
    y, x = np.mgrid[:120, :100]
    save_picture("val2017/1.png", 255 * np.exp(-((x - 35) ** 2 + (y - 50) ** 2) / 20))
    box = [20, 20, 60, 80]
    table = coco_table("1.png", (100, 120), bbox=box, area=60 * 80, keypoints=[35, 50, 2] * 17, num_keypoints=17)
    table["categories"][0]["keypoints"] = [f"point {number}" for number in range(17)]
    for name in ("instances", "person_keypoints"):
        save_json(f"annotations/{name}_val2017.json", table)
    save_json("detections.json", [{"image_id": 1, "category_id": 1, "bbox": box, "score": s} for s in (0.9, 0.5, 0.2)])
    save_graph(
        """(float[1, 3, 256, 192] x) => (float[1, 17, 64, 48] y) <int64[4] times = {1, 17, 1, 1}> {
            grey = ReduceMean<axes=[1]>(x)
            small = AveragePool<kernel_shape=[4, 4], strides=[4, 4]>(grey)
            y = Tile(small, times)
        }""",
        "hrnet.onnx",
    )
    plain, flipped = follow("boxes")
    assert (list(tensors("objects")), list(tensors("persons"))) == (["1_0.bin"], ["1_0.bin", "1_1.bin"])
    assert (plain["keypoints"][0], flipped["keypoints"][0]) == pytest.approx((1, 1))
