"""`fastbin.export.to_onnx`, which `fastbin export` calls too. torch is imported only once the call is found right."""

import functools
import logging
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError, missing_extra
from fastbin._options.export import ExportOptions, InterfaceOptions, WeightOptions
from fastbin._system.files import is_stream
from fastbin._system.guard import OutputFile

_log = logging.getLogger("fastbin")
# The options that describe each model. They reach its `plan_*` function under the same names.
_CLASSIFIER = ("weight_path", "state_dict", "batch_size")
_MODELZOO = {
    "retinamask": (*_CLASSIFIER, "cfg_path", "input_size"),
    "pamtri": _CLASSIFIER,
    "bit": _CLASSIFIER,
    "facenet": _CLASSIFIER,
}
_CUSTOM = (*_CLASSIFIER, "transform_input", *(each.name for each in fields(InterfaceOptions)))


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    """The file that was written, and the commands that follow."""

    path: str
    bytes: int
    opset: int
    exporter: str
    inputs: list[dict[str, Any]]  # Each one's name, dtype and shape.
    outputs: tuple[str, ...]
    notes: tuple[str, ...]
    commands: dict[str, list[str]]


def to_onnx(network: Any, save_path: PathLike | None = None, **keywords: Any) -> ExportReport:
    """Write a model as ONNX, and check the file against PyTorch.

    `network` is a `torch.nn.Module`, or a name that `fastbin export` takes. The keywords are that command's flags.
    """
    options = ExportOptions.from_keywords(keywords | {"save_path": save_path})
    name = network if isinstance(network, str) else type(network).__name__
    zoo = network if isinstance(network, str) and network in _MODELZOO else None
    described = _model_options(name, zoo, options)
    path = Path(options.save_path or f"{os.path.basename(os.path.abspath(name.rpartition(':')[2]))}.onnx")
    target = OutputFile(path, "onnx")
    _check_target(target, name, options)
    try:
        import torch

        from fastbin.export._models import bit, custom, facenet, pamtri, retinamask
        from fastbin.export._next_steps import next_steps
        from fastbin.export._write import write_onnx
    except ImportError as error:
        raise missing_extra("export", error) from error
    checks.expect("network", network, isinstance(network, str | torch.nn.Module), "a name or a torch.nn.Module")
    planners: dict[str | None, Any] = {
        "retinamask": retinamask.plan_retinamask,
        "pamtri": pamtri.plan_pamtri,
        "bit": bit.plan_bit,
        "facenet": facenet.plan_facenet,
        None: functools.partial(custom.plan_custom, network),
    }
    tell = functools.partial(_log.info, "%s")
    # onnxsim and users' models print as they go, and stdout is kept for results.
    with redirect_stdout(sys.stderr):
        plan = planners[zoo](**described)
        for note in plan.notes:
            tell(note)
        written = write_onnx(plan, target, simplify=options.simplify, report=tell)
    size = path.stat().st_size
    lowest = "" if plan.opset else ", the lowest that works, from 13 up"
    tell(f"Wrote {path} ({size / 2**20:.1f} MiB, opset {written.opset}{lowest})")
    return ExportReport(
        path=str(path),
        bytes=size,
        opset=written.opset,
        exporter=written.exporter,
        inputs=[{"name": one.name, "dtype": one.dtype, "shape": one.axes} for one in plan.inputs],
        outputs=written.output_names,
        notes=plan.notes,
        commands=next_steps(plan, path, options.soc_version),
    )


def _check_target(target: OutputFile, name: str, options: ExportOptions) -> None:
    if target.path.is_dir():
        raise RefusedError(
            f"{target.path} is a folder", f"Give --save_path a file name, such as {target.path / 'model.onnx'}"
        )
    if is_stream(target.path):
        raise RefusedError(f"{target.path} is not a regular file", "Give another --save_path")
    module, _, rest = name.partition(":")
    inputs = [
        options.weight_path,
        options.cfg_path,
        options.recipe,
        options.model,
        module,
        f"{module.replace('.', '/')}.py",
    ]
    # A model's folder may hold an earlier export too.
    for folder in filter(None, (rest, options.model)):
        inputs += [path for path in Path(folder).glob("*") if path.suffix != ".onnx"]
    target.check(options.overwrite, inputs)


def _model_options(name: str, zoo: str | None, options: ExportOptions) -> dict[str, Any]:
    keys = (each.name for record in (WeightOptions, InterfaceOptions) for each in fields(record))
    unset = ExportOptions()
    given = {key: value for key in keys if (value := getattr(options, key)) != getattr(unset, key)}
    if unused := [f"--{key}" for key in given if key not in (_MODELZOO[zoo] if zoo else _CUSTOM)]:
        raise RefusedError(f"{name} does not take {' or '.join(unused)}", "Leave that out")
    if zoo and options.weight_path is None:
        raise RefusedError(f"{name} needs its checkpoint", "Give the file with --weight_path")
    if options.state_dict is not None and options.weight_path is None:
        raise RefusedError("--state_dict selects weights in a checkpoint", "Give the file with --weight_path")
    return given
