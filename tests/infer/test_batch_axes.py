import numpy as np
import pytest

import fastbin
from fastbin._infer.runners import open_runner
from fastbin._options.infer import RunnerOptions
from tests.infer.onnx_models import as_bytes, record, save_graph, stored, write_samples


def reshaped(*shape):
    return f"s = Constant<value = int64[{len(shape)}] {{{', '.join(map(str, shape))}}}>()"


# The sizes are hidden from onnxruntime's own inference, as they are behind an LSTM's reshapes.
TIME_FIRST = "t = Transpose<perm = [1, 0, 2]>(x) s = Shape(t) a = Abs(s) y = Reshape(t, a)"


@pytest.mark.parametrize(
    ("takes", "gives", "batch", "steps"),
    [
        ("N", "5, N, 4", 2, 5),
        ("N", "2, N, 4", 2, 2),
        ("N", "N, 1, 4", 2, 6),  # Marked on the wrong axis.
        ("N", "N, 2, 4", 2, 2),
        ("N", "N, 4, 4", 4, 4),
        ("N", "N, 1, 4", 1, 5),
        ("?", "?, ?, ?", 3, 3),
        ("2", "5, 2, 4", 2, 5),
        ("4", "4, 4, 4", 4, 4),
    ],
)
def test_a_batch_on_the_second_axis_is_split_there(here, takes, gives, batch, steps):
    save_graph(f"(float[{takes}, {steps}, 4] x) => (float[{gives}] y) {{ {TIME_FIRST} }}")
    samples = write_samples(5, (steps, 4))
    fastbin.infer("m.onnx", "bins", "out", batch_size=batch)
    assert stored(5) == as_bytes(samples)
    (output,) = record()["outputs"]
    assert output["batch_axis"] == 1
    assert output["shape"][0] in (steps, None)


@pytest.mark.parametrize("takes", ["N", "4"])
def test_rows_that_are_joined_on_the_first_axis_are_split_there(here, takes):
    save_graph(f"(float[{takes}, 3, 4] x) => (float[?, 4] y) {{ {reshaped(-1, 4)} y = Reshape(x, s) }}")
    samples = write_samples(5, (3, 4))
    fastbin.infer("m.onnx", "bins", "out", batch_size=4)
    assert stored(5) == as_bytes(samples)


def test_one_file_is_enough_to_prove_the_axis(here):
    save_graph(f"(float[N, 2, 2] x) => (float[?, ?, ?] y) {{ {TIME_FIRST} }}")
    samples = write_samples(1, (2, 2))
    fastbin.infer("m.onnx", "bins", "out", batch_size=2)
    assert stored(1) == as_bytes(samples)


@pytest.mark.parametrize("takes", ["N", "2"])
@pytest.mark.parametrize(
    "body",
    [
        f"t = Transpose<perm = [1, 0, 2]>(x) {reshaped(-1, 4)} y = Reshape(t, s)",  # The samples' rows alternate.
        "y = ReduceMax<axes = [0], keepdims = 0>(x)",
        # A row for each value that was found, which for these files happens to be as many for each.
        "z = Constant<value = float {0.9}>() g = Greater(x, z) n = NonZero(g) t = Transpose(n) v = GatherND(x, t) "
        f"{reshaped(-1, 1)} y = Reshape(v, s)",
    ],
)
def test_an_output_with_no_equal_parts_is_refused_unless_each_file_is_a_batch(cli, here, takes, body):
    save_graph(f"(float[{takes}, 4, 4] x) => (float[?, ?] y) {{ {body} }}")
    write_samples(4, (4, 4))
    refusal = cli("infer m.onnx bins out --batch_size 2")
    assert refusal.code == 2 and "--batch-axis y=AXIS" in refusal.err
    assert not (here / "out").exists()
    np.ones((2, 4, 4), np.float32).tofile(here / "whole.bin")
    (here / "whole").mkdir()
    (here / "whole.bin").rename(here / "whole/0.bin")
    assert cli("infer m.onnx whole out --batch_size 2").code == 0


def test_the_flag_states_what_no_trial_can_show(cli):
    save_graph(
        "(float[2, 2] x) => (float[2, 2] y) { z = Sub(x, x) c = Constant<value = float[2, 2] {1, 2, 1, 2}>() "
        "w = Add(z, c) y = Sub(w, w) }"
    )
    write_samples(2, (2,))
    assert cli("infer m.onnx bins out").code == 2
    assert "no output named 'w'" in cli("infer m.onnx bins out --batch-axis w=1").err
    assert "no axis 2" in cli("infer m.onnx bins out --batch-axis 2").err
    assert cli("infer m.onnx bins out --batch-axis y=1").code == 0
    assert record()["outputs"][0]["batch_axis"] == 1


def test_the_axis_is_found_without_real_tensors(here):
    save_graph(f"(float[N, 3, 3] x) => (float[N, 3, 3] y) {{ {TIME_FIRST} }}")
    runner = open_runner("m.onnx", RunnerOptions())
    runner.prepare({})
    assert runner.outputs == [("y", "float32", (3, None, 3), 1)]


def test_an_output_that_is_the_same_bytes_along_each_axis_needs_no_flag(here):
    save_graph("(float[2, 2] x) => (float[2, 2] y) { s = ReduceMax(x) z = Sub(x, x) y = Add(z, s) }")
    samples = write_samples(2, (2,))
    fastbin.infer("m.onnx", "bins", "out")
    assert stored(2) == [np.full(2, samples.max()).tobytes()] * 2


def test_one_images_masks_are_rows_like_its_boxes(here):
    save_graph(
        f"(float[1, 3, 4] x) => (float[3, 4] boxes, float[3, 1, 2, 2] masks) {{ {reshaped(3, 1, 2, 2)} "
        "boxes = Flatten<axis = 2>(x) masks = Reshape(x, s) }"
    )
    write_samples(1, (3, 4))
    fastbin.infer("m.onnx", "bins", "out")
    assert [output["batch_axis"] for output in record()["outputs"]] == [0, 0]
