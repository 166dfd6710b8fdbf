"""`fastbin.export.to_onnx`."""

import numpy as np
import pytest
import torch

import fastbin
from tests.support import images


def test_a_module_is_exported_and_left_as_it_was(here):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 4), torch.nn.Dropout(), torch.nn.Flatten())
    report = fastbin.export.to_onnx(
        module, "m.onnx", input_shape=(1, 3, 4, 4), output_names="scores", dynamic_batch=True
    )
    assert module.training and (report.path, report.outputs) == ("m.onnx", ("scores",))
    recipe = fastbin.preset("bit", size=4)
    (path,) = images("in", 1)
    fastbin.run("in", "out", recipe, model=report.path)
    wanted = module.eval()(torch.from_numpy(recipe(path))[None]).detach().numpy()
    np.testing.assert_allclose(fastbin.open_output("out")["000_0.bin"], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("network", "keywords", "message"),
    [
        (3, {}, "a name or a torch.nn.Module"),
        ("bit", {}, "needs its checkpoint"),
        ("resnet18", {"input_shape": (1, 0)}, "input_shape: '1,0' is not a shape"),
        ("resnet18", {"preset": "bit", "recipe": "r.toml"}, "give one of them"),
    ],
)
def test_a_wrong_call_is_refused(here, network, keywords, message):
    with pytest.raises(fastbin.RefusedError, match=message):
        fastbin.export.to_onnx(network, **keywords)
