"""Opsets and exporters, several inputs, and what a killed export leaves."""

import errno
import fcntl
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from fastbin.export import _exporters
from fastbin.export._scratch import scratch_folder

pytestmark = pytest.mark.slow

FACTORIES = "tests.export.factories"
SHAPE = ("--input_shape", "1,3,8,8")


def export(run, factory, *flags):
    summary = json.loads(run("export", f"{FACTORIES}:{factory}", *flags, "--json").out)
    assert [entry.version for entry in onnx.load(summary["path"]).opset_import if not entry.domain] == [
        summary["opset"]
    ]
    return summary


@pytest.mark.parametrize(
    ("factory", "flags", "opset", "exporter"),
    [
        ("classifier", (), 13, "TorchScript"),
        ("attention", (), 14, "TorchScript"),
        ("needs_opset_16", (), 16, "TorchScript"),
        ("needs_current_exporter", (), 18, "torch.export"),
        ("two_outputs", ("--opset", 21, "--dynamic_batch"), 21, "torch.export"),
    ],
)
def test_lowest_opset_that_works_is_written_by_the_exporter_for_it(run, factory, flags, opset, exporter):
    summary = export(run, factory, *SHAPE, *flags)
    assert (summary["opset"], summary["exporter"]) == (opset, exporter)
    assert os.listdir() == [f"{factory}.onnx"]
    assert torch.backends.mha.get_fastpath_enabled()


def test_opset_that_was_asked_for_is_never_raised(run):
    assert "added in version 16" in run("export", f"{FACTORIES}:needs_opset_16", *SHAPE, "--opset", 15, code=1).err


def test_current_exporter_takes_over_when_the_old_one_is_gone(run, monkeypatch):
    real = torch.onnx.export

    def without_torchscript(*arguments, dynamo, **options):
        if not dynamo:
            raise TypeError("dynamo=False is no longer supported")
        return real(*arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", without_torchscript)
    monkeypatch.setattr(_exporters, "has_torchscript", _exporters.has_torchscript.__wrapped__)
    assert export(run, "classifier", *SHAPE)["exporter"] == "torch.export"


@pytest.mark.parametrize("opset", [13, 18])
def test_several_inputs_export_and_the_printed_command_runs_them(run, opset):
    shapes = (*SHAPE, *SHAPE, "--input_shape", "1,8,8", "--input_dtype", "float32,float32,int64")
    names = ("--input_name", "left,right,mask")
    commands = export(run, "Masked", *shapes, *names, "--dynamic_batch", "--opset", opset)["commands"]
    assert "--input_shape=left:1,3,8,8;right:1,3,8,8;mask:1,8,8" in commands["atc"]
    for folder, value in (("bins", 5), ("RIGHT", 1)):
        Path(folder).mkdir()
        np.full((2, 3, 8, 8), value, np.float32).tofile(f"{folder}/a.bin")
    run(*commands["infer"][1:])
    assert np.fromfile("results/a_0.bin", np.float32).tolist() == [3 * 64] * 6


def test_recipe_file_gives_the_shape(run):
    Path("my recipe.toml").write_text(run("presets", "imagenet", "--size", 32).out)
    printed = run("export", f"{FACTORIES}:classifier", "--recipe", "my recipe.toml", "--batch_size", 2)
    assert "--input_shape=input:2,3,32,32 " in printed.out
    assert shlex.split(printed.out.splitlines()[-1])[-4:] == ["--recipe", "my recipe.toml", "--batch-size", "2"]


def test_model_folder_gives_the_shape(run):
    Path("vit").mkdir()
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 24, "width": 40}}
    Path("vit/preprocessor_config.json").write_text(json.dumps(settings))
    summary = json.loads(run("export", f"{FACTORIES}:classifier", "--model", "vit", "--json").out)
    assert summary["inputs"][0]["shape"] == [1, 3, 24, 40]
    assert summary["commands"]["convert"][-2:] == ["--model", "vit"]


def test_tensors_for_the_device_are_refused_with_the_way_out(run):
    assert "leave out --preset" in run("export", f"{FACTORIES}:classifier", "--preset", "aipp", code=2).err


def test_folder_of_a_killed_export_is_removed_and_a_running_one_is_kept(run):
    script = (
        "import os, pathlib, sys; sys.path.insert(0, sys.argv[1]); from fastbin.export._scratch import scratch_folder\n"
        "with scratch_folder(pathlib.Path()) as folder: (folder / 'model.onnx').touch(); os.kill(os.getpid(), 9)"
    )
    with scratch_folder(Path()) as running:
        subprocess.run([sys.executable, "-c", script, Path(__file__).parents[2]], check=False)
        assert len(os.listdir()) == 2
        export(run, "classifier", *SHAPE)
        assert sorted(os.listdir()) == [running.name, "classifier.onnx"]


def test_without_locks_only_old_folders_are_removed(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    for name in ("new", "old"):
        (tmp_path / f".fastbin-export-{name}").mkdir()
        (tmp_path / f".fastbin-export-{name}/lock").touch()
    os.utime(tmp_path / ".fastbin-export-old", (0, 0))
    with scratch_folder(tmp_path):
        pass
    assert os.listdir(tmp_path) == [".fastbin-export-new"]


def test_the_program_ends_without_leak_reports(tmp_path):
    command = ["export", f"{FACTORIES}:classifier", *SHAPE, "--save_path", tmp_path / "m.onnx"]
    result = subprocess.run(
        [sys.executable, "-m", "fastbin", *command], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert result.stderr.splitlines()[-1].endswith("opset 13, the lowest that works, from 13 up)")
