import importlib.util
import json
import platform
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import fastbin
from tests.infer.onnx_models import as_bytes, record, save_graph, stored, write_samples

emulator = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime_qnn") or platform.machine() != "x86_64", reason="needs the QNN emulator"
)
DOUBLER = "(float[N, 4] x) => (float[N, 4] y) { y = Add(x, x) }"


@pytest.fixture
def samples(here):
    save_graph(DOUBLER)
    return write_samples(3, (4,))


def numbers(count, output=0, folder="out"):
    return np.frombuffer(b"".join(stored(count, output, folder)), np.float32).reshape(count, -1)


def test_the_cpu_is_recorded_and_is_the_default(samples):
    assert fastbin.infer("m.onnx", "bins", "out").run == 3
    assert record()["runtime"] == {
        "name": "m.onnx",
        "provider": "cpu",
        "version": f"onnxruntime {onnxruntime.__version__}",
        "options": {},
    }
    assert fastbin.infer("m.onnx", "bins", "out", provider="CPUExecutionProvider").kept == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--provider cann", "install onnxruntime-cann"),
        ("--provider cuda", "install onnxruntime-gpu"),
        ("--provider npu", "openvino"),
        ("--provider-option a=1", "takes no --provider-option"),
        ("--provider-option a", "KEY=VALUE"),
        ("--device 0", "--device does not apply"),
        ("--outputs z", "no tensor named 'z'"),
    ],
)
def test_what_cannot_be_done_is_refused(cli, here, samples, flags, words):
    result = cli("infer m.onnx bins out", flags)
    assert result.code == 2 and words in result.err
    assert not (here / "out").exists()


def test_a_missing_qnn_package_is_named(cli, samples, monkeypatch):
    from fastbin._infer.runners import providers

    providers._qnn.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    result = cli("infer m.onnx bins out --provider qnn")
    assert result.code == 2 and "[qnn]" in result.err


@emulator
def test_the_emulator_computes_in_float16_and_prints_nothing(cli, samples):
    words = [sys.executable, "-m", "fastbin", "infer", "m.onnx", "bins", "out", "--provider", "qnn", "--json"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["run"] == 3
    halves = 2 * samples.astype(np.float16).astype(np.float32)
    assert np.allclose(numbers(3), halves, rtol=1e-6, atol=0)
    assert not np.allclose(numbers(3), 2 * samples, rtol=1e-5, atol=0)
    runtime = record()["runtime"]
    assert (runtime["provider"], runtime["emulated"], runtime["options"]["soc_model"]) == ("qnn", True, "57")
    assert "onnxruntime-qnn" in runtime["version"]
    assert fastbin.infer("m.onnx", "bins", "out", provider="qnn").kept == 3
    for flags in ("", "--provider qnn --provider-option soc_model=69"):
        assert "a different run" in cli("infer m.onnx bins out", flags).err


@emulator
def test_nodes_on_the_cpu_are_refused_by_name_unless_allowed(cli, here, samples):
    save_graph("(float[?, ?] x) => (float[?, ?] y) { a = Relu(x) y = Sinh(a) }")
    for index, sample in enumerate(samples):
        (here / f"bins/{index}.bin").unlink()
        np.save(f"bins/{index}.npy", sample[None])
    refusal = cli("infer m.onnx bins out --provider qnn")
    assert refusal.code == 2 and "to the CPU: y (Sinh)." in refusal.err
    assert not (here / "out").exists()
    assert cli("infer m.onnx bins out --provider qnn --allow-cpu-fallback").code == 0
    assert record()["runtime"]["cpu_nodes"] == ["y (Sinh)"]
    assert np.allclose(numbers(3), np.sinh(samples), rtol=0.01)


@emulator
def test_a_provider_that_cannot_start_does_not_leave_the_work_to_the_cpu(cli, samples):
    for option in ("backend_path=missing.so", "soc_model=none"):
        assert cli("infer m.onnx bins out --provider qnn --provider-option", option).code == 2


LAYERS = """(float[N, 4] x) => (float[N, 4] y) <float[4, 4] w = {1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 2, 0, 0, 0, 0, -2}> {
    size = Shape(x)
    same = Reshape(x, size)
    product = MatMul(same, w)
    positive = Relu(product)
    y = MatMul(positive, w)
}"""


def names(folder="out"):
    return [output["name"] for output in record(folder)["outputs"]]


def test_inner_tensors_are_stored_in_the_graphs_order(cli, samples):
    save_graph(LAYERS)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    product = samples * np.float32([1, -1, 2, -2])
    assert cli("infer m.onnx bins out --outputs all --batch_size 2").code == 0
    assert names() == ["same", "product", "positive", "y"]
    assert stored(3, 1) == as_bytes(product)
    assert "a different run" in cli("infer m.onnx bins out --outputs positive,same").err
    fastbin.infer("m.onnx", "bins", "two", outputs=["positive", "same"])
    assert names("two") == ["same", "positive"]
    assert stored(3, 1, "two") == as_bytes(np.maximum(product, 0))


@pytest.mark.parametrize("provider", ["cpu", pytest.param("qnn", marks=emulator)])
def test_a_quantised_twin_has_the_same_names_for_the_same_values(samples, provider):
    from onnxruntime import quantization

    save_graph(LAYERS.replace("size = Shape(x)", "").replace("Reshape(x, size)", "Add(x, x)"))
    batches = iter([{"x": samples}])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    quantization.quantize_static("m.onnx", "q.onnx", reader, activation_type=quantization.QuantType.QUInt8)
    fastbin.infer("m.onnx", "bins", "float", outputs="all")
    fastbin.infer("q.onnx", "bins", "out", outputs="all", provider=provider)
    assert [name for name in names("float") if name != "product"] == [name for name in names() if name != "product"]
    for output, name in enumerate(names()):
        wanted = numbers(3, names("float").index(name), "float")
        assert 0 < np.abs(numbers(3, output) - wanted).max() < 0.03 * np.abs(wanted).max()


def test_doctor_lists_the_providers(cli):
    listed = json.loads(cli("doctor --json").out)["runtimes"]["providers"]
    assert "cpu" in listed and "cann" not in listed
    assert ("qnn" in listed) == bool(importlib.util.find_spec("onnxruntime_qnn"))
