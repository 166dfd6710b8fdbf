import argparse
import collections
import enum
import io
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from fastbin._base.errors import RefusedError
from fastbin.export._checkpoint import read_checkpoint
from tests.export import factories, seeded

WEIGHTS = seeded.weights(factories.classifier())
OTHER = {key: tensor + 1 for key, tensor in WEIGHTS.items()}


class Settings(dict):
    pass


class History(list):
    pass


class Mode(enum.Enum):
    TRAIN = 1


EXTRAS = {
    "history": np.zeros(3),
    "args": argparse.Namespace(out=Path("runs")),
    "settings": Settings(a=1, b=Settings(c=2)),
    "scores": collections.defaultdict(list, {Mode.TRAIN: [1]}),
    "recent": collections.deque([1, 2]),
    "losses": History([0.5]),
    "steps": range(3),
    "optimizer": {"state": {0: {"momentum": torch.zeros(4)}}},
}


def prefixed(prefix, tensors=WEIGHTS):
    return {prefix + key: tensor for key, tensor in tensors.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pth"


def loaded(path, label=None, model=None):
    model = model or factories.classifier()
    read_checkpoint(path, model, label).load_into(model, "the classifier")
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
        {"net": WEIGHTS, **EXTRAS},
        {**WEIGHTS, "epoch": 3},
        [{"runs": Settings(best=WEIGHTS)}, 3],
        prefixed("_orig_mod.module."),
        {"state_dict": prefixed("model.") | {"criterion.weight": torch.ones(5)}},
        {key.replace("0.", "0.module."): tensor for key, tensor in WEIGHTS.items()},
        {"model": WEIGHTS, "copy": dict(WEIGHTS), "teacher": {**OTHER, "4.bias": torch.zeros(9)}},
    ],
    ids=[
        "bare",
        "distributed",
        "numpy scalar",
        "trainer's flags",
        "no counters",
        "extras",
        "mixed",
        "nested",
        "compiled",
        "lightning",
        "inner parallel",
        "one fits",
    ],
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


def test_tensors_and_devices_as_torch_npu_pickles_them_load(path):
    class OnDevice:
        def __init__(self, tensor):
            self.tensor = tensor

        def __reduce_ex__(self, protocol):
            rebuild, arguments = self.tensor.__reduce_ex__(protocol)
            return rebuild, (*arguments[:6], Mode.TRAIN)

    torch.save({"model": {key: OnDevice(tensor) for key, tensor in WEIGHTS.items()}, "on": torch.device("xpu")}, path)
    rewrite_pickle(path, b"torch._utils\n_rebuild_tensor_v2", b"torch_npu.utils.storage\n_rebuild_npu_tensor")
    rewrite_pickle(path, b"X\x03\0\0\0xpu", b"X\x03\0\0\0npu")
    torch.testing.assert_close(loaded(path), WEIGHTS, rtol=0, atol=0)


def test_whole_model_loads_without_its_classes(path):
    torch.save(
        {
            "ema": nn.DataParallel(
                factories.classifier().apply(
                    lambda layer: layer.register_buffer("cache", torch.ones(1), persistent=False)
                )
            )
        },
        path,
    )
    model = factories.classifier()
    nn.init.zeros_(model[0].weight)
    torch.testing.assert_close(loaded(path, model=model), factories.classifier().state_dict(), rtol=0, atol=0)


def test_model_that_wraps_the_trained_network_gets_its_prefix(path):
    torch.save(WEIGHTS, path)
    wrapper = nn.ModuleDict({"net": factories.classifier()})
    torch.testing.assert_close(loaded(path, model=wrapper), prefixed("net."), rtol=0, atol=0)


def test_choice_is_reported(path):
    torch.save({"state_dict": prefixed("model._orig_mod.") | {"loss.weight": torch.ones(5)}}, path)
    assert read_checkpoint(path, factories.classifier()).notes == (
        f"Using the weights under 'state_dict.model' of {path}, without 'model.', without '_orig_mod.', "
        "leaving out 1 of 10 tensors",
    )


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ({"model": WEIGHTS, "ema": OTHER}, ["model", "ema"]),
        ({"state_dict": prefixed("net.") | prefixed("ema.module.", OTHER)}, ["state_dict.net", "state_dict.ema"]),
        ({**WEIGHTS, "ema": OTHER}, [".", "ema"]),
        ({"net": {**WEIGHTS, "ema": OTHER}}, ["net", "net.ema"]),
    ],
)
def test_several_that_fit_are_refused_with_flags_that_choose(path, content, labels):
    torch.save(content, path)
    with pytest.raises(RefusedError, match="several sets of weights") as refusal:
        loaded(path)
    assert str(refusal.value).splitlines()[2:] == [f"    --state_dict {label}" for label in labels]
    for label, expected in zip(labels, (WEIGHTS, OTHER), strict=True):
        torch.testing.assert_close(loaded(path, label), expected, rtol=0, atol=0)
    with pytest.raises(RefusedError, match="has no weights under 'best'"):
        loaded(path, "best")


def leave_marker(marker):
    Path(marker).touch()


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_code_beside_the_weights_is_not_run(path, tmp_path, zipped):
    marker = str(tmp_path / "marker")
    calls = [Call(leave_marker, marker), Call(exec, f"open({marker!r}, 'w')")]
    torch.save({"model": WEIGHTS, "hooks": calls}, path, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(loaded(path), WEIGHTS, rtol=0, atol=0)
    torch.save({"model": WEIGHTS, "hook": Call(os.mkdir, marker)}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(RefusedError, match=r"weights.pth needs \S*mkdir to load, and fastbin runs no code"):
        loaded(path)
    assert not os.path.exists(marker)


def test_torch_with_the_known_flaw_reads_only_safetensors(path, monkeypatch):
    torch.save(WEIGHTS, path)
    safetensors.torch.save_file(WEIGHTS, path.with_suffix(".safetensors"))
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1+cpu"))
    with pytest.raises(RefusedError, match="CVE-2026-24747"):
        loaded(path)
    torch.testing.assert_close(loaded(path.with_suffix(".safetensors")), WEIGHTS, rtol=0, atol=0)


def save_legacy_tar(path):
    with tarfile.open(path, "w") as archive:
        for name in ("pickle", "tensors", "storages"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer.*git lfs pull"),
        (lambda path: torch.jit.script(nn.Linear(1, 1)).save(path), "TorchScript archive.*torch.jit.load"),
        (save_legacy_tar, "legacy tar format.*If you trust it"),
        (lambda path: torch.save(WEIGHTS, path, pickle_protocol=4), "pickle protocol 4"),
    ],
)
def test_other_formats_are_named_with_their_fix(path, save, message):
    save(path)
    with pytest.raises(RefusedError, match=message):
        loaded(path)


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
        ({"epoch": 3, **EXTRAS}, "does not fit the classifier"),
    ],
)
def test_file_without_weights_is_refused(path, content, message):
    torch.save(content, path)
    with pytest.raises(RefusedError, match=message):
        loaded(path)


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:900], lambda data: b"<html>404</html>"])
def test_damaged_file_is_refused_without_advice_to_lift_the_restriction(tmp_path, name, damage):
    torch.save(WEIGHTS, tmp_path / "whole")
    (tmp_path / name).write_bytes(damage((tmp_path / "whole").read_bytes()))
    with pytest.raises(RefusedError, match=f"{name} cannot be read as") as refusal:
        loaded(tmp_path / name)
    assert "weights_only" not in str(refusal.value)


def test_whole_model_in_the_old_container_is_refused_with_the_way_out(path):
    torch.save(nn.Sequential(nn.Conv2d(1, 1, 1)), path, _use_new_zipfile_serialization=False)
    with pytest.raises(RefusedError, match=r"before torch 1\.6.*torch\.save\(model\.state_dict\(\)"):
        loaded(path)


def test_list_with_attributes_is_not_called_damage(path):
    history = History([1, 2])
    history.best = 1
    torch.save({"model": WEIGHTS, "history": history}, path)
    with pytest.raises(RefusedError, match=r"a list with attributes.*save it again"):
        loaded(path)


def test_absent_file_and_folder_are_refused(path):
    with pytest.raises(RefusedError, match=r"weights\.pth does not exist"):
        loaded(path)
    with pytest.raises(RefusedError, match="is not a file"):
        loaded(path.parent)
