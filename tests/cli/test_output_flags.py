"""Every argument that names an output, tried on a file that is the user's.

The arguments come from the parsers. A new one that takes a path is tried as an output until `READ` names it.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fastbin._cli.commands import build_parser
from tests.infer.onnx_models import save_graph
from tests.score.cases import write_result
from tests.support import cifar_batch, save

PATHS = re.compile(r"\b(FILE|DIR|FOLDER|PATH|OUT|RESULTS|BINS|JSON|PNG|HTML)\b")
READ = {
    *("--recipe", "--images", "--labels", "--classes", "--masks", "--against", "--python", "--weight_path"),
    *("--cfg_path", "--root", "--query_dir", "--gallery_dir", "--crop_dir", "--dataset_path", "--url", "--shape"),
    *("--annotations", "--inputs", "--mirrored", "--mirrored-inputs", "--pairs", "--truth", "--alphabet"),
    *("results", "bins", "file", "verify output"),
    # These two get only a temporary file or folder with a random name.
    *("bench --scratch", "doctor folder"),
}
RECIPE = "--preset bit --size 8"
ANNOTATED = "--inputs bins --annotations truth.json"
# A call of each command that works. An output that the call needs is in braces.
CALLS = {
    "convert": f"in {{output}} {RECIPE}",
    "mount": f"in {{output}} {RECIPE}",
    "run": f"in {{output}} {RECIPE} --onnx m.onnx",
    "infer": "m.onnx bins {out}",
    "coco": "in/cat {output} --input_size 32",
    "veri": "--root data",
    "faces": "--crop_dir in --save_dir {save_dir}",
    "cifar10": "--dataset_path cifar --save_path {save_path} --label_path {label_path} --batch_size 2",
    "recover": "faces old",
    "show": "bins",
    "export": "torch.nn:ReLU --input_shape 1,3,8,8 --simplify False",
    "compare": "maps maps",
    "demo": "",
    "evaluate top-k": f"in classes.onnx {RECIPE} --label-offset 0",
    "evaluate coco": f"in/cat boxes.onnx {RECIPE} --annotations truth.json --head boxes",
    "evaluate voc": f"in/cat boxes.onnx {RECIPE} --annotations voc --head boxes",
    "evaluate keypoints": "truth.json heatmaps.onnx --images in/cat --boxes keypoints --preset hrnet "
    "--annotations truth.json",
    "evaluate miou": f"in/cat m.onnx {RECIPE} --masks masks",
    "evaluate psnr": f"in/cat m.onnx {RECIPE} --truth small",
    "score coco": f"boxes {ANNOTATED} --head boxes",
    "score voc": "boxes --inputs bins --annotations voc --head boxes",
    "score keypoints": "heatmaps --inputs persons --annotations truth.json",
    "score miou": "maps --inputs bins --masks masks",
    "score psnr": "restored --inputs bins --truth small",
}
COMPANIONS = {"--mask-out": "--masks masks", "--aipp-config": "--pixel-format rgb888"}
TARGETS = {"--geometry-out": "image-size=new/made", "show --output": "new/made.png", "--plot": "new/made.png"}
TARGETS |= {"--report": "new/made.html"}
# Their images have no labels, or their recipe cannot be finished by a device.
ALWAYS_REFUSED = {("coco", "--label-file"), ("coco", "--aipp-config"), ("faces", "--aipp-config")}
MINE = b"cat\ndog\n"


def path_arguments(parser, command=""):
    if parser.define:
        parser.define(parser)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from path_arguments(inner, f"{command} {name}".strip())
        elif action.nargs != 0 and not action.choices and PATHS.search(action.metavar or "PATH"):
            yield command, (action.option_strings or [action.dest])[-1]


OUTPUTS = [each for each in path_arguments(build_parser()) if not READ & {each[1], " ".join(each)}]
# The metrics of `evaluate` share most of their flags, which are tried with top-k.
OUTPUTS = [
    each
    for each in OUTPUTS
    if not (each[0].startswith("evaluate") and each[0] != "evaluate top-k" and ("evaluate top-k", each[1]) in OUTPUTS)
]


@pytest.fixture
def inputs(cli):
    box = {"image_id": 1, "category_id": 1, "bbox": [2, 2, 20, 20], "area": 400, "keypoints": [9, 9, 2] * 17}
    truth = {
        "images": [{"id": 1, "file_name": "a.png", "width": 40, "height": 30}],
        "annotations": [box | {"id": 1, "num_keypoints": 17}],
        "categories": [{"id": 1, "name": "person", "keypoints": list("abcdefghijklmnopq")}],
    }
    cat = "<name>cat</name><bndbox><xmin>3</xmin><ymin>3</ymin><xmax>22</xmax><ymax>22</ymax></bndbox>"
    size = "<size><width>40</width><height>30</height></size>"
    for folder in ("masks", "voc", "cifar"):
        Path(folder).mkdir()
    Path("truth.json").write_text(json.dumps(truth))
    Path("voc/a.xml").write_text(f"<annotation>{size}<object>{cat}</object></annotation>")
    Path("cifar/test_batch").write_bytes(cifar_batch(2)[0])
    Image.new("L", (40, 30), 1).save("masks/a.png")
    save("in/cat/a.png"), save("small/a.png", 8, 8)
    for part in ("query", "test"):
        save(f"data/veri/image_{part}/0001_c001_00000001_0.jpg")
        Path(f"data/veri/label_{part}.csv").write_text("0001_c001_00000001_0.jpg,1\n")
    save_graph("(float[1,3,8,8] x) => (float[1,3,8,8] y) {y = Relu(x)}")
    for name, size, shape, values in (
        ("classes", "8,8", "1,2", [1, 0]),
        ("boxes", "8,8", "1,1,6", [0, 0, 4, 5, 0.9, 0]),
        ("heatmaps", "256,192", "1,17,4,3", [1] * 204),
    ):
        constant = f"Constant<value = float[{shape}] {{{str(values)[1:-1]}}}>()"
        save_graph(f"(float[1,3,{size}] x) => (float[{shape}] y) {{y = {constant}}}", f"{name}.onnx")
    assert cli("convert in bins", RECIPE).code == 0
    assert cli("convert truth.json persons --images in/cat --boxes annotations --preset hrnet").code == 0
    Path("old").mkdir()
    for seed in range(3):
        np.asarray(Image.open(save(f"faces/{seed}.png", 16, 16, seed))).tofile(f"old/{seed}.bin")
    write_result("boxes", "a", np.float32([[0, 0, 4, 5, 0.9, 0]]))
    write_result("maps", "a", np.ones((1, 8, 8), np.int64), form="npy")
    write_result("restored", "a", np.full((1, 3, 8, 8), 0.5, np.float32), form="npy")
    write_result("heatmaps", next(Path("persons").glob("*.bin")).stem, np.ones((1, 17, 64, 48), np.float32), form="npy")


def call(command, argument):
    """With an output in the folder `new`."""
    target = TARGETS.get(f"{command} {argument}") or TARGETS.get(argument, "new/made")
    words = CALLS[command].replace(f"{{{argument.lstrip('-')}}}", target)
    if target not in words:
        words = f"{words.replace('{output}', '') if argument == '--bin_file_path' else words} {argument} {target}"
    return f"{command} {re.sub('[{}]', '', words)} {COMPANIONS.get(argument, '')}"


def written():
    return [path for path in sorted(Path("new").rglob("*")) if path.is_file() and ".fastbin" not in str(path)]


@pytest.mark.parametrize(
    ("command", "argument"),
    [
        pytest.param(*each, marks=[pytest.mark.slow] * (each[0] in ("export", "recover")))
        for each in OUTPUTS
        if each[0] not in ("mount", "demo") and each not in ALWAYS_REFUSED
    ],
)
@pytest.mark.slow
def test_a_users_file_is_replaced_only_with_overwrite(cli, inputs, command, argument):
    words = call(command, argument)
    for _ in range(2):
        result = cli(words)
        assert result.code == 0, result.err
    paths = written()
    assert paths
    for path in (paths[0], paths[-1]):
        shutil.rmtree("new")
        path.parent.mkdir(parents=True)
        path.write_bytes(MINE)
        result = cli(words)
        assert result.code == 2 and path.name in result.err, result.err
        assert written() == [path] and path.read_bytes() == MINE
    is_offered = "--overwrite" in result.err
    result = cli(words, "--overwrite")
    assert (result.code, paths[-1].read_bytes() == MINE) == ((0, False) if is_offered else (2, True)), result.err


@pytest.mark.parametrize(("command", "argument"), sorted(ALWAYS_REFUSED))
def test_a_flag_that_does_not_fit_its_command_leaves_the_file(cli, inputs, command, argument):
    Path("new").mkdir()
    Path("new/made").write_bytes(MINE)
    assert cli(call(command, argument), "--overwrite").code == 2 and Path("new/made").read_bytes() == MINE


@pytest.mark.parametrize(
    "words",
    [
        f"convert truth.json out --images in/cat {RECIPE} --info-file truth.json",
        f"convert in out {RECIPE} --list-file in/cat/a.png",
        f"convert in out {RECIPE} --classes classes.txt --label-file classes.txt",
        f"run in out {RECIPE} --onnx m.onnx --info-file m.onnx",
        "veri --root data --geometry-file data/veri/label.csv",
        "cifar10 --dataset_path cifar --save_path out --label_path cifar/test_batch",
        "recover faces old -o old/0.bin",
        "recover faces old -o old/0.raw",
        "recover faces old -o faces/other.jpg",
        "show bins -o in/cat/a.png",
        "compare maps maps --inputs bins --plot in/cat/a.png",
        "compare maps maps --inputs bins --plot in/cat/new.png",
        f"score coco {CALLS['score coco']} --detections truth.json",
        f"score coco {CALLS['score coco']} --detections in/cat/a.png",
        f"score voc {CALLS['score voc']} --detections voc/a.xml",
        f"score miou {CALLS['score miou']} --draw masks",
        f"convert in out {RECIPE} --masks masks --mask-out ids --list-file masks/a.png",
        f"convert voc out --images in/cat {RECIPE} --list-file voc/a.xml",
    ],
)
def test_not_even_overwrite_changes_an_input(cli, inputs, words):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("classes.txt").write_bytes(MINE)
    save("faces/other.jpg")
    before = files()
    result = cli(words, "--overwrite")
    assert result.code == 2 and Path(words.split()[-1]).stem in result.err, result.err
    assert files() == before


@pytest.mark.parametrize("argument", [argument for command, argument in OUTPUTS if command == "mount"])
def test_mount_leaves_a_users_file(cli, inputs, monkeypatch, argument):
    monkeypatch.setattr("fastbin._serving.fuse.load_libfuse", lambda: None)
    monkeypatch.setattr("fastbin._serving.fuse.serve", lambda *_: pytest.fail("it was mounted"))
    path = Path("new/made/a.bin" if argument == "output" else "new/made")
    path.parent.mkdir(parents=True)
    path.write_bytes(MINE)
    result = cli(call("mount", argument))
    assert result.code == 2 and "new/made" in result.err and path.read_bytes() == MINE, result.err


def test_the_example_leaves_a_users_file(cli):
    Path("demo").mkdir()
    Path("demo/model.onnx").write_bytes(MINE)
    result = cli("demo --example demo")
    assert result.code == 2 and "model.onnx" in result.err
    assert [path.read_bytes() for path in Path("demo").iterdir()] == [MINE]
