import argparse
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from fastbin._errors import RefusedError
from fastbin.export._checkpoint import read_checkpoint
from tests.export import factories, seeded

WEIGHTS = seeded.weights(factories.classifier())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pth"


def loaded(path):
    model = factories.classifier()
    read_checkpoint(path).load_into(model, "the classifier")
    return model.state_dict()


def rewrite_pickle(path, old, new):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    [pickle_name] = [name for name in entries if name.endswith("data.pkl")]
    assert old in entries[pickle_name]
    entries[pickle_name] = entries[pickle_name].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        WEIGHTS,
        {"model": {f"module.{key}": tensor for key, tensor in WEIGHTS.items()}, "iteration": 9},
        {"state_dict": WEIGHTS, "rank1": np.float64(0.5)},
        {"model_state_dict": WEIGHTS, "model": "a name", "args": argparse.Namespace(lr=0.1)},
        {key: tensor for key, tensor in WEIGHTS.items() if "num_batches" not in key},
    ],
    ids=["bare", "distributed", "numpy scalar", "trainer's flags", "no counters"],
)
def test_usual_layouts_load(path, content, zipped):
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(loaded(path), WEIGHTS, rtol=0, atol=0)


def test_safetensors_load(tmp_path):
    safetensors.torch.save_file(WEIGHTS, tmp_path / "model.safetensors")
    torch.testing.assert_close(loaded(tmp_path / "model.safetensors"), WEIGHTS, rtol=0, atol=0)


def test_half_precision_becomes_float32(path):
    torch.save({key: tensor.half() for key, tensor in WEIGHTS.items()}, path)
    torch.testing.assert_close(loaded(path)["0.weight"], WEIGHTS["0.weight"].half().float(), rtol=0, atol=0)


def test_file_from_an_npu_with_numpy_1_loads(path):
    torch.save({"state_dict": WEIGHTS, "rank1": np.float32(0.5)}, path)
    rewrite_pickle(path, b"X\x03\0\0\0cpu", b"X\x05\0\0\0npu:0")
    if np.lib.NumpyVersion(np.__version__).major > 1:
        rewrite_pickle(path, b"numpy._core.", b"numpy.core.")
    torch.testing.assert_close(loaded(path), WEIGHTS, rtol=0, atol=0)


def leave_marker(marker):
    Path(marker).touch()


def test_code_in_a_checkpoint_is_named_and_not_run(path, tmp_path):
    class LeavesMarker:
        def __reduce__(self):
            return leave_marker, (str(tmp_path / "marker"),)

    torch.save({"model": WEIGHTS, "hook": LeavesMarker()}, path)
    with pytest.raises(RefusedError, match=r"weights.pth needs \S*leave_marker to load, and fastbin runs no code"):
        read_checkpoint(path)
    assert not (tmp_path / "marker").exists()


def test_missing_extra_and_misshapen_keys_are_listed_together(path):
    tensors = {**WEIGHTS, "5.weight": torch.zeros(1), "4.weight": torch.zeros(7, 4)}
    del tensors["0.bias"]
    torch.save(tensors, path)
    with pytest.raises(RefusedError, match=r"weights\.pth does not fit the classifier") as refusal:
        loaded(path)
    assert str(refusal.value).splitlines()[1:] == [
        "  missing keys (1):",
        "    0.bias",
        "  extra keys (1):",
        "    5.weight",
        "  misshapen keys (1):",
        "    4.weight: 7x4 in the file, 5x4 in the model",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([1, 2], "holds no state dict"),
        ({}, "holds no state dict"),
        ({"net": WEIGHTS, "epoch": 3}, r"(?s)is not a state dict.*not tensors \(2\):\s+net\s+epoch"),
    ],
)
def test_file_without_weights_is_refused(path, content, message):
    torch.save(content, path)
    with pytest.raises(RefusedError, match=message):
        read_checkpoint(path)


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:900], lambda data: b"<html>404</html>"])
def test_damaged_file_is_refused_without_advice_to_lift_the_restriction(tmp_path, name, damage):
    torch.save(WEIGHTS, tmp_path / "whole")
    (tmp_path / name).write_bytes(damage((tmp_path / "whole").read_bytes()))
    with pytest.raises(RefusedError, match=f"{name} cannot be read as") as refusal:
        read_checkpoint(tmp_path / name)
    assert "weights_only" not in str(refusal.value)


def test_whole_model_in_the_old_container_is_refused_with_the_way_out(path):
    torch.save(nn.Sequential(nn.Conv2d(1, 1, 1)), path, _use_new_zipfile_serialization=False)
    with pytest.raises(RefusedError, match=r"before torch 1\.6.*torch\.save\(model\.state_dict\(\)"):
        read_checkpoint(path)


def test_absent_file_and_folder_are_refused(path):
    with pytest.raises(RefusedError, match=r"weights\.pth does not exist"):
        read_checkpoint(path)
    with pytest.raises(RefusedError, match="is not a file"):
        read_checkpoint(path.parent)
