"""The whole job from Python."""

import inspect
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import fastbin
from tests.infer.test_infer import save_doubler, save_model, save_weighted, write_tensors
from tests.support import cifar_batch, images, python

RECIPE = fastbin.preset("bit", size=4)
_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import fastbin
recipe = fastbin.Recipe(steps=[fastbin.Resize(width=1, height=1)])
assert fastbin.run("in", "out", recipe, model="m.onnx", labels="labels.txt").ok
print(fastbin.score("top-k", "out")["top1"])
"""


def test_from_images_to_top_1_without_torch(here):
    paths = images("in", 4)
    save_model("(float[N, 3, 1, 1] x) => (float[N, 3] y) { y = Flatten(x) }")
    best = [fastbin.Recipe(steps=[fastbin.Resize(width=1, height=1)])(path).argmax() for path in paths]
    best[0] = (best[0] + 1) % 3
    Path("labels.txt").write_text("".join(f"{path.name} {label}\n" for path, label in zip(paths, best, strict=True)))
    result = python(_WITHOUT_TORCH)
    assert result.stdout == "0.75\n", result.stderr


@pytest.mark.parametrize(("element", "dtype"), [(2, "uint8"), (10, "float16"), (11, "float64"), (7, "int64")])
def test_results_open_with_their_dtype_and_shape(here, element, dtype):
    kind = dtype.replace("float64", "double")
    save_model(f"(float[N, 2, 3] x) => ({kind}[N, 2, 3] y) {{ y = Cast<to = {element}>(x) }}")
    values = np.arange(12).reshape(2, 2, 3)
    write_tensors({"a.bin": values})
    report = fastbin.infer("m.onnx", "bins", "out")
    assert report == fastbin.RunReport(output="out", files=1, kept=0, run=1, first_results=report.first_results)
    (array,) = fastbin.open_output("out").values()
    assert (array.dtype, array.tolist(), array.flags.writeable) == (dtype, values.tolist(), False)


def test_constants_and_several_folders_are_keywords(here):
    save_weighted()
    write_tensors({"a.bin": [1, 2]})
    write_tensors({"a.bin": [5, 7]}, np.int64, "masks")
    fastbin.infer("m.onnx", "bins", "filled", constant={"mask": [5, 7]})
    fastbin.infer(model="m.onnx", tensors=["bins", "masks"], results="paired")
    assert [fastbin.open_output(each)["a_0.bin"].tolist() for each in ("filled", "paired")] == [[[5, 14]]] * 2


def test_a_command_with_its_own_names_and_a_bad_image(here):
    paths = images("in/cats", 3)
    paths[1].write_text("no image")
    code = "import sys, pathlib, numpy\nfor f in pathlib.Path(sys.argv[1]).glob('*.bin'):"
    code += " numpy.save(f'{sys.argv[2]}/{f.stem}', numpy.fromfile(f, 'f4').reshape(6, 8))"
    report = fastbin.run(
        "in", "out", RECIPE, command=[sys.executable, "-c", code, "{inputs}", "{outputs}"], max_disk="1M"
    )
    assert (report.ok, report.run, Path(report.failures[0].image).name) == (False, 2, "001.jpg")
    output = fastbin.open_output("out")
    assert list(output) == ["000.npy", "002.npy"] and output.sources("002.npy") == ["cats/002.jpg"]
    assert output["002.npy"].tobytes() == RECIPE(paths[2]).tobytes() and output["002.npy"].shape == (6, 8)
    assert fastbin.score("top-k", "out", label_offset=0)["images"] == 2


def test_cifar_images_that_change_under_the_same_labels_are_run_again(here):
    save_doubler("N, 3, 4, 4")
    Path("cifar").mkdir()
    for seed in (0, 1):
        pixels = cifar_batch(2, seed)[1]
        Path("cifar/test_batch").write_bytes(pickle.dumps({"data": pixels, "labels": [3, 4]}, 2))
        assert fastbin.run("cifar", "out", RECIPE, model="m.onnx").run == 2
    wanted = 2 * RECIPE(np.ascontiguousarray(pixels[1].reshape(3, 32, 32).transpose(1, 2, 0)))
    assert list(fastbin.open_output("out").values())[1].tobytes() == wanted.tobytes()


def test_a_wrong_keyword_is_named_and_errors_have_fields(here):
    with pytest.raises(fastbin.RefusedError, match="did you mean 'model_batch'") as caught:
        fastbin.run("in", "out", RECIPE, model="m.onnx", modelbatch=2)
    assert isinstance(caught.value, TypeError) and str(caught.value) == f"{caught.value.cause}; {caught.value.fix}"
    assert pickle.loads(pickle.dumps(caught.value)).fix == caught.value.fix
    assert {"source", "model", "command", "labels", "workers"} <= inspect.signature(fastbin.run).parameters.keys()
