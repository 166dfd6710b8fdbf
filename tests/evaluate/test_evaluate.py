"""`evaluate` gives what `run` and `score` give one after the other."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import fastbin
from fastbin._infer.runners.onnxruntime import OnnxRunner
from fastbin._recipe.onnx_files import RECIPE_KEY
from fastbin._score.metrics import METRICS, metric_named
from tests.evaluate.tasks import COUNT, PLAIN, TASKS, colour, picture, top_k
from tests.infer.onnx_models import save_graph
from tests.infer.test_ascend import STAND_IN
from tests.score.test_voc import write_xml
from tests.support import finish, start, wait_until

BOTH = f"evaluate top-k in off.onnx --baseline good.onnx {PLAIN}"
# off.onnx adds 70 to red and takes it from blue. Image n's own channel leads by 5 + 9n.
LOST = [n for n in range(COUNT) if 5 + 9 * n < (0, 70, 140)[n % 3]]


def report(cli, *words, code=0):
    result = cli(*words, "--json")
    assert result.code == code, result.err
    return json.loads(result.out)


def files():
    return sorted(map(str, Path().rglob("*")))


def test_every_metric_has_a_task():
    assert TASKS.keys() == set(METRICS)


@pytest.mark.parametrize("kept", ["", "--results kept"])
@pytest.mark.parametrize("metric", TASKS)
@pytest.mark.slow
def test_it_is_run_and_then_score(cli, monkeypatch, metric, kept):
    task = TASKS[metric]()
    batches, run = [], OnnxRunner.run
    monkeypatch.setattr(OnnxRunner, "run", lambda self, batch: batches.append(batch) or run(self, batch))
    before = files()
    words = ("evaluate", metric, *task.sources, "off.onnx --baseline good.onnx", task.recipe, task.metric, kept)
    table = report(cli, *words)
    assert kept or files() == before
    assert COUNT <= len(batches) / 2 / len(task.sources) <= COUNT + 1  # One may be a trial for the batch axis.
    for model, side in (("off", table), ("good", table["baseline"])):
        folders = [f"{model}{number}" for number in range(len(task.sources))]
        for source, folder in zip(task.sources, folders, strict=True):
            assert cli(f"run {source} {folder} --onnx {model}.onnx", task.recipe).code == 0
        scored = report(cli, "score", metric, *folders, task.metric)
        assert {key: side[key] for key in scored.keys() - {"ok", "metric"}} == {
            key: scored[key] for key in scored.keys() - {"ok", "metric"}
        }
    key = metric_named(metric).keys[0]
    low, high = table["drop_interval"]
    assert table["drop"] == pytest.approx(np.ravel(table["baseline"][key])[0] - np.ravel(table[key])[0])
    assert table["drop"] > 0 and low < table["drop"] < high and table["differing"] > 0
    assert table["outputs"][0]["mean_cosine"] == report(cli, "compare good0 off0")["outputs"][0]["mean_cosine"]
    result = cli(*words, "--report page.html")
    assert result.code == 0 and f"The drop in {key} is {table['drop']:.4f}" in result.out, result.err
    assert "data:image/jpeg" in Path("page.html").read_text()


@pytest.mark.parametrize("flags", ["", "--pad-to 8 --batch-size 3", "--model-batch 8", "-j 1"])
def test_the_drop_and_the_images_behind_it(cli, flags):
    top_k()
    table = report(cli, BOTH, flags)
    assert (table["baseline"]["top1"], table["drop"]) == pytest.approx((1, len(LOST) / COUNT))
    assert sorted(int(Path(one["image"]).stem) for one in table["differing_images"]) == LOST


@pytest.mark.parametrize("kept", ["", "--results kept"])
def test_the_baseline_is_scored_on_the_output_of_the_same_name(cli, kept):
    top_k()
    for model, outputs in (("off", "y, float[N, 3] z"), ("good", "z, float[N, 3] y")):
        nodes = "p = GlobalAveragePool(x) y = Flatten(p) z = Neg(y)"
        save_graph(f"(float[N, 3, 8, 8] x) => (float[N, 3] {outputs}) {{ {nodes} }}", f"{model}.onnx")
    table = report(cli, BOTH, "--output 0", kept)
    assert (table["top1"], table["baseline"]["top1"], table["baseline"]["output"]) == (1, 1, 1)
    assert [output["name"] for output in table["outputs"]] == ["y"]
    save_graph(f"(float[N, 3, 8, 8] x) => (float[N, 3] z) {{ {nodes} }}", "good.onnx")
    result = cli(BOTH, "--output 0 --overwrite", kept)
    assert result.code == 2 and "no output named 'y'" in result.err


def test_vocs_sorted_names_are_not_taken_for_a_larger_models_classes(cli):
    top_k()
    for name, kind in (("blue", 2), ("red", 0)):
        picture(f"JPEGImages/{name}.png", colour(1, kind))
        write_xml(name, [(name, False, [0, 0, 7, 7])], (8, 8))
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    source = f"Annotations --boxes annotations {PLAIN}"
    assert cli("run", source.replace(" ", " out ", 1), "--onnx good.onnx").code == 0
    for words in ("score top-k out", f"evaluate top-k {source.replace(' ', ' good.onnx ', 1)}"):
        result = cli(words)
        assert result.code == 2 and "--classes FILE" in result.err
        assert report(cli, words, "--classes classes.txt")["top1"] == 1
    os.rename("Annotations", "moved")
    assert cli("score top-k out").code == 2


def test_two_images_may_have_one_name(cli):
    top_k()
    os.rename("in/class1/19.png", "in/class1/00.png")
    assert report(cli, BOTH)["drop"] == pytest.approx(len(LOST) / COUNT)


def test_only_a_drop_above_the_limit_fails(cli):
    top_k()
    drop = len(LOST) / COUNT
    assert report(cli, BOTH, f"--max-drop {drop}")["ok"]
    assert not report(cli, BOTH, f"--max-drop {drop - 0.001}", code=1)["ok"]
    assert report(cli, "evaluate top-k in good.onnx --baseline off.onnx --max-drop 0", PLAIN)["drop"] < 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{BOTH} --max-drop 5", "write 1% as 0.01"),
        (f"evaluate top-k in off.onnx {PLAIN} --max-drop 0", "add --baseline"),
        ("evaluate top-k in off.onnx --baseline good.onnx", "recipe"),
        (f"evaluate top-k in off.onnx --baseline none.onnx {PLAIN}", "none.onnx"),
        (f"{BOTH} --report good.onnx --overwrite", ".html"),
        (f"{BOTH} --report mine.html", "--overwrite"),
        (f"{BOTH} --label-file good.onnx --overwrite", "an input"),
    ],
)
def test_refusals_change_nothing(cli, words, cause):
    top_k()
    Path("mine.html").write_text("mine")
    before = files(), Path("good.onnx").read_bytes()
    result = cli(words)
    assert result.code == 2 and cause in result.err, result.err
    assert (files(), Path("good.onnx").read_bytes()) == before and Path("mine.html").read_text() == "mine"


@pytest.mark.parametrize("flags", ["", "--results kept", "--pad-to 8 --batch-size 4"])
@pytest.mark.parametrize("bad", ["in/class0/00.png", "in/class1/19.png"])
def test_a_bad_image_is_named_and_left_out_on_both_sides(cli, flags, bad):
    top_k()
    Path(bad).write_bytes(Path(bad).read_bytes()[:-30])
    table = report(cli, BOTH, flags, code=1)
    assert bad.removeprefix("in/") in json.dumps(table["failures"]) and table["part"]
    assert table["images"] == table["baseline"]["images"] == COUNT - (4 if "batch" in flags else 1)
    assert table["baseline"]["top1"] == 1


@pytest.mark.parametrize("holder", ["off.onnx", "good.onnx"])
def test_the_recipe_comes_from_either_model(cli, holder):
    top_k()
    model = onnx.load(holder)
    onnx.helper.set_model_props(model, {RECIPE_KEY: Path("plain.toml").read_text()})
    onnx.save(model, holder)
    assert report(cli, BOTH.removesuffix(PLAIN))["drop"] == pytest.approx(len(LOST) / COUNT)


def test_functions_run_once_per_image_on_the_callers_thread_with_the_same_tensors(here):
    top_k()
    seen = {"model": [], "baseline": []}
    shown = []

    def model_of(side, added):
        def model(batch):
            assert threading.current_thread() is threading.main_thread()
            seen[side].append(batch.tobytes())
            return batch.mean((2, 3)) + np.float32(added)

        return model

    model, baseline = model_of("model", [70, 0, -70]), model_of("baseline", 0)
    recipe = fastbin.Recipe(steps=[])
    table = fastbin.evaluate("top-k", "in", model, recipe, baseline=baseline, so_far=lambda *each: shown.append(each))
    assert table["drop"] == pytest.approx(len(LOST) / COUNT)
    paths = sorted(Path().glob("in/*/*"))
    assert seen["model"] == seen["baseline"] == [recipe(path).tobytes() for path in paths]
    assert all(key == "top1" and 0 <= value <= 1 for key, value in shown)


def test_a_functions_error_ends_it_and_leaves_no_thread(here):
    top_k()
    calls = iter(range(COUNT))

    def model(batch):
        return batch.mean((2, 3)) if next(calls) < COUNT - 2 else 1 / 0

    before = threading.active_count()
    with pytest.raises(fastbin.FastbinError, match="ZeroDivisionError"):
        fastbin.evaluate("top-k", "in", model, fastbin.Recipe(steps=[]), baseline="good.onnx")
    wait_until(lambda: threading.active_count() <= before, 10)


@pytest.fixture
def device(here, monkeypatch):
    top_k()
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    formula = "[x.mean((2, 3)) + np.float32([70, 0, -70])]"
    Path("m.om").write_text(
        json.dumps({"inputs": [["x", 0, [1, 3, 8, 8]]], "outputs": [["y", 0, [1, 3]]], "formula": formula})
    )
    return f"evaluate top-k in m.om --device 0,1 --python {sys.executable} --baseline good.onnx {PLAIN}"


@pytest.mark.slow
def test_two_ascend_devices_against_the_cpu(cli, device):
    assert report(cli, device)["drop"] == pytest.approx(len(LOST) / COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["die", "raise"])
def test_a_failing_device_is_named(cli, device, fault):
    Path("fault").write_text(fault)
    result = cli(device)
    assert result.code == 1 and "the worker for device" in result.err and not result.out


@pytest.mark.slow
def test_ctrl_c_ends_it_at_once(device):
    Path("fault").write_text("hang")
    process = start(*device.split(), "--device-timeout", 30, environment=os.environ, start_new_session=True)
    try:
        wait_until(lambda: Path("calls.jsonl").exists() and "hang" in Path("calls.jsonl").read_text())
        os.killpg(process.pid, signal.SIGINT)
        code, _, err = finish(process)
    finally:
        process.kill()
    assert code == 130 and "Traceback" not in err, err
