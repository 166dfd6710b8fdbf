from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._base.errors import FastbinError, RefusedError
from tests.infer.onnx_models import record
from tests.support import images

RECIPE = fastbin.Recipe(steps=[fastbin.Resize(width=3, height=3)])


@pytest.fixture
def tensors(here):
    return [RECIPE(path) for path in images("in", 4)]


def results(output=0):
    return [path.read_bytes() for path in sorted(Path("out").glob(f"*_{output}.bin"))]


def test_another_function_of_the_same_name_never_gets_the_first_ones_results(tensors):
    for factor in (2, 3):
        assert fastbin.run("in", "out", RECIPE, model=lambda batch, by=factor: batch * by).run == 4
        assert results() == [(tensor * factor).tobytes() for tensor in tensors]


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_each_output_is_split_on_its_own_axis_though_buffers_are_used_again(tensors, batch):
    buffer = np.empty((3, batch, 3, 3), np.float32)

    def model(x):
        buffer[:] = x.swapaxes(0, 1)
        return {"same": x, "swapped": buffer, "rows": x.reshape(-1, 3)}

    fastbin.run("in", "out", RECIPE, model=model, model_batch=batch)
    assert [(each["name"], each["batch_axis"]) for each in record()["outputs"]] == [
        ("same", 0),
        ("swapped", 1),
        ("rows", 0),
    ]
    assert [results(output) for output in range(3)] == [[tensor.tobytes() for tensor in tensors]] * 3


def test_a_list_of_numbers_is_one_output(tensors):
    fastbin.run("in", "out", RECIPE, model=lambda x: [int(each.argmax()) for each in x], model_batch=2)
    assert results() == [np.int64(tensor.argmax()).tobytes() for tensor in tensors]


def test_what_is_no_array_or_changes_its_type_is_an_error(tensors):
    with pytest.raises(FastbinError, match="NoneType that is not a numeric array"):
        fastbin.run("in", "out", RECIPE, model=lambda x: None)
    dtypes = iter(["float32", "int8"])
    with pytest.raises(FastbinError, match="output int8, but output float32 before"):
        fastbin.run("in", "out", RECIPE, model=lambda x: x.astype(next(dtypes)))


def test_a_provider_is_refused(tensors):
    with pytest.raises(RefusedError, match="--provider does not apply to a function"):
        fastbin.run("in", "out", RECIPE, model=np.negative, provider="qnn")
