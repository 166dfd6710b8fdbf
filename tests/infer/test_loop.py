"""Whatever a model gives, each file gets its own part of it, and nothing that has finished is lost."""

import itertools
import json
import tempfile
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import fastbin
from fastbin._infer import runners
from fastbin._store.result_record import TensorSpec
from tests.infer.test_infer import save_doubler
from tests.support import images

RECIPE = fastbin.Recipe(steps=[fastbin.Resize(width=4, height=2)])
DTYPES = ["float32", "float16", "float64", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "bool"]
# What a sample's 24 values may be shaped as. With the batch, these give every rank from 1 to 5.
SHAPES = [(), (24,), (6, 4), (2, 2, 6), (2, 3, 2, 2)]


def save_generated(path, batch, outputs):
    """Each output is the pixel values less 128, or their largest, in its dtype and shape and with the batch moved."""
    nodes = []
    weights = {"half": np.float32(128)}
    declared = []
    for number, (dtype, shape, axis) in enumerate(outputs):
        weights[f"shape{number}"] = np.array([-1, *(shape or (24,))])
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        steps = [("Reshape", [f"shape{number}"], {})]
        steps += [("Transpose", [], {"perm": order}) if shape else ("ReduceMax", [], {"axes": [1], "keepdims": 0})]
        steps += [("Sub", ["half"], {})] * (not dtype.startswith("u"))
        steps += [("Relu", [], {})] * (dtype == "bool") + [("Cast", [], {"to": element})]
        names = ["x", *(f"t{number}_{at}" for at in range(len(steps) - 1)), f"y{number}"]
        for (op, more, keys), before, after in zip(steps, names, names[1:], strict=False):
            nodes.append(helper.make_node(op, [before, *more], [after], **keys))
        declared.append(helper.make_tensor_value_info(f"y{number}", element, [[batch, *shape][at] for at in order]))
    taken = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, 3, 2, 4])
    initial = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "generated", [taken], declared, initial)
    onnx.save(helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]), path)


def in_numpy(batch, dtype, shape, axis):
    values = batch.reshape(-1, *shape) if shape else batch.reshape(-1, 24).max(axis=1)
    values = values - (0 if dtype.startswith("u") else 128)
    return np.moveaxis(values > 0 if dtype == "bool" else values.astype(dtype), 0, axis)


def forms(shapes, dtypes):
    return st.sampled_from(shapes).flatmap(
        lambda shape: st.tuples(st.sampled_from(dtypes), st.just(shape), st.integers(0, len(shape)))
    )


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    return images(tmp_path_factory.mktemp("photographs"), 7)


@pytest.mark.slow
@settings(max_examples=max(settings().max_examples // 4, 10))  # Each writes three durable folders.
@given(
    scores=forms([(24,), (1, 24), (24, 1, 1)], DTYPES[:-1]),
    others=st.lists(forms(SHAPES, DTYPES), max_size=2),
    count=st.integers(1, 7),
    per_file=st.sampled_from([None, 1, 2, 3]),
    files_per_batch=st.integers(1, 3),
    last_batch=st.sampled_from(["pad", "short"]),
    fixed=st.booleans(),
)
def test_generated_models_agree_with_numpy(
    photographs, scores, others, count, per_file, files_per_batch, last_batch, fixed
):
    outputs = [scores, *others]
    batch = (per_file or 1) * files_per_batch
    tensors = np.stack([RECIPE(path) for path in photographs[:count]])
    rows = tensors.reshape(count, 24)
    # Every other label is the clear best class, and the rest are the worst.
    clear = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
    right = clear & (np.arange(count) % 2 == 0)
    labels = np.where(right, rows.argmax(axis=1), rows.argmin(axis=1))
    with tempfile.TemporaryDirectory() as place:
        model, listed, bins, inferred, ran = (Path(place, name) for name in ("m.onnx", "list.txt", "bins", "a", "b"))
        save_generated(model, batch if fixed else "N", outputs)
        listed.write_text("".join(f"{path} {label}\n" for path, label in zip(photographs, labels, strict=False)))
        packing = {"batch_size": per_file, "last_batch": last_batch} if per_file else {"names": "index"}
        fastbin.convert(listed, bins, RECIPE, **packing)
        fastbin.infer(model, bins, inferred, batch_size=batch)
        fastbin.run(listed, ran, RECIPE, model=model, model_batch=batch, **packing)
        size = per_file or 1
        if last_batch == "pad":
            tensors = np.concatenate([tensors, np.zeros((-count % size, 3, 2, 4), np.float32)])
        for folder in (inferred, ran):
            found = fastbin.open_output(folder)
            assert len(found) == -(-count // size) * len(outputs)
            for file, number in itertools.product(range(-(-count // size)), range(len(outputs))):
                wanted = in_numpy(tensors[file * size : (file + 1) * size], *outputs[number])
                array = found[f"{file}_{number}.bin"]
                assert (array.dtype, array.shape, array.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
            assert fastbin.score("top-k", folder, output=0, label_offset=0)["top1"] == right.sum() / count


@pytest.mark.parametrize("packing", [{}, {"batch_size": 2, "last_batch": "short"}])
def test_a_bad_image_costs_only_its_own_file_in_a_shared_batch(here, packing):
    paths = images("in", 7)
    paths[2].write_text("no image")
    save_doubler("4, 3, 2, 4")
    report = fastbin.run("in", "out", RECIPE, model="m.onnx", **packing)
    good = [path for number, path in enumerate(paths) if number not in ((2, 3) if packing else (2,))]
    found = np.concatenate(list(fastbin.open_output("out").values()))
    assert len(report.failures) == 1 and found.tobytes() == np.stack([2 * RECIPE(path) for path in good]).tobytes()


def test_a_function_gets_batches_on_the_calling_thread_and_is_never_trusted_to_be_the_same(here):
    paths = images("in", 5)
    threads = set()
    for factor in (2, 3):

        def model(batch, factor=factor):
            threads.add(threading.current_thread())
            return factor * batch

        report = fastbin.run("in", "out", RECIPE, model=model, model_batch=2)
        found = np.concatenate(list(fastbin.open_output("out").values()))
        assert report.run == 5 and np.array_equal(found, [factor * RECIPE(path) for path in paths])
    assert threads == {threading.current_thread()}
    with pytest.raises(fastbin.RefusedError, match="a different run"):
        fastbin.run("in", "out", "imagenet", model=model)


def test_a_function_takes_stored_tensors(here):
    paths = images("in", 2)
    fastbin.convert("in", "bins", RECIPE)
    Path("theirs").mkdir()
    np.save("theirs/a.npy", np.ones((2, 3), np.int16))
    fastbin.infer(np.negative, "bins", "out")
    fastbin.infer(np.negative, "theirs", "other")
    assert np.array_equal(fastbin.open_output("out")["001_0.bin"], -RECIPE(paths[1])[None])
    assert fastbin.open_output("other")["a_0.bin"].tolist() == [[-1] * 3] * 2


@pytest.mark.parametrize(("axis", "again"), [(0, 0), (1, 4)])
def test_results_that_an_earlier_release_split_along_the_wrong_axis_are_made_again(here, axis, again):
    images("in", 4)
    save_generated("m.onnx", "N", [("float32", (6, 4), axis)])
    fastbin.run("in", "out", RECIPE, model="m.onnx", model_batch=2)
    marker = Path("out/.fastbin/results.json")
    marker.write_text(json.dumps({"format": 1, "runner": json.loads(marker.read_text())["runner"]}))
    assert [fastbin.run("in", "out", RECIPE, model="m.onnx", model_batch=2).run for _ in range(2)] == [again, 0]


class TwoDevices(runners.Runner):
    """Each call needs another one beside it. That of the third image fails once the fourth has finished."""

    concurrency = 2

    def __init__(self, model, options):
        super().__init__(model, options)
        self.inputs = self.outputs = [TensorSpec("x", "float32", (1, 3, 2, 4))]
        self.identity = {}
        self.both = threading.Barrier(2)

    def run(self, batch):
        self.both.wait(60)
        if np.array_equal(batch["x"][0], RECIPE("in/002.jpg")):
            raise fastbin.FastbinError("device 0 died")
        return [batch["x"].copy()]


def test_devices_work_side_by_side_and_a_failure_keeps_later_results(here, monkeypatch):
    monkeypatch.setitem(runners.RUNNERS, ".two", f"{__name__}:TwoDevices")
    paths = images("in", 4)
    with pytest.raises(fastbin.FastbinError, match="device 0 died"):
        fastbin.run("in", "out", RECIPE, model="a.two")
    found = {path.name: path.read_bytes() for path in Path("out").glob("*.bin")}
    assert found == {f"00{number}_0.bin": RECIPE(paths[number]).tobytes() for number in (0, 1, 3)}


def test_a_model_that_cannot_run_leaves_the_earlier_results(here):
    images("in", 2)
    fastbin.run("in", "out", RECIPE, model=np.negative)
    with pytest.raises(fastbin.FastbinError, match="ZeroDivisionError"):
        fastbin.run("in", "out", RECIPE, model=lambda batch: 1 / 0, overwrite=True)
    assert len(fastbin.open_output("out")) == 2


def test_the_bottleneck_is_named(run, monkeypatch):
    """By a clock that only the model moves."""
    clock = [0.0]

    def slow(self, batch):
        clock[0] += 1
        return [batch["x"].copy()]

    for module in ("loop", "storing"):
        monkeypatch.setattr(f"fastbin._infer.{module}.perf_counter", lambda: clock[0])
    monkeypatch.setattr("fastbin._infer.runners.onnxruntime.OnnxRunner.run", slow)
    images("in", 3)
    save_doubler("1, 3, 8, 8")
    words = ("run", "in", "out", "--preset", "imagenet", "--size", 8, "--onnx", "m.onnx", "--overwrite")
    assert "limited by the model (busy 100% of the time)" in run(*words).out
    report = json.loads(run(*words, "--json").out)
    assert (report["limited_by"], report["model_share"]) == ("model", 1)


def test_a_dump_that_would_not_fit_is_refused_with_a_limit_that_does(run, monkeypatch):
    monkeypatch.setattr("fastbin._infer.storing.free_bytes", lambda path: 2000)
    images("in", 5)
    save_doubler("1, 3, 8, 8")
    words = ("run", "in", "out", "--preset", "imagenet", "--size", 8, "--onnx", "m.onnx", "--outputs", "all")
    assert "add --limit 2 or less" in run(*words, code=2).err
    assert not Path("out").exists()
    run(*words, "--limit", 2)
