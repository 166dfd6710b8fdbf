"""The commands that follow an export, ready to paste into a shell."""

import shlex
from pathlib import Path

from fastbin.export._plan import ExportPlan, Input

IMAGE_CHANNELS = (1, 3, 4)
TITLES = {
    "atc": "Convert it for an Ascend NPU (`npu-smi info` names the chip for --soc_version)",
    "convert": "Write its input tensors (replace the words in capitals)",
    "infer": "Run it on the CPU, with each of its inputs filled",
}


def next_steps(plan: ExportPlan, path: Path, soc_version: str) -> dict[str, list[str]]:
    commands = {"atc": _atc_command(plan, path, soc_version), "convert": list(plan.feeding.command)}
    if len(plan.inputs) > 1:
        commands["infer"] = _infer_command(plan, path)
    return commands


def as_script(commands: dict[str, list[str]]) -> str:
    return "\n".join(f"# {TITLES[name]}:\n{shlex.join(words)}" for name, words in commands.items())


def _infer_command(plan: ExportPlan, path: Path) -> list[str]:
    folders = ["bins"]
    flags = ["--allow-other-recipe"] if plan.feeding.other_recipe else []
    for one in plan.inputs[1:]:
        if one == plan.feeding.mask:
            flags += ["--geometry-input", f"{one.name}=mask"]
        elif one.is_mask and "mask" in one.name:
            flags += ["--constant", f"{one.name}=1"]
        else:
            folders.append(one.name.upper())
    return ["fastbin", "infer", _as_argument(path), ",".join(folders), "results", *flags]


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _device_shape(plan: ExportPlan, one: Input) -> str:
    """To ATC, -1 is an axis of any size."""
    sides = (plan.feeding.padded_to or (-1, -1))[::-1] if one.open_sides else ()
    return ",".join(map(str, (*one.shape[: len(one.shape) - len(sides)], *sides)))


def _atc_command(plan: ExportPlan, path: Path, soc_version: str) -> list[str]:
    shape = plan.inputs[0].shape
    # For an ONNX model, ATC takes no NHWC.
    channels_last = shape[-1] in IMAGE_CHANNELS and shape[-3:][0] not in IMAGE_CHANNELS
    layout = "NCHW" if len(shape) == 4 and not channels_last else "ND"
    return [
        "atc",
        "--framework=5",
        f"--model={path}",
        f"--output={path.with_suffix('')}",
        f"--input_format={layout}",
        "--input_shape=" + ";".join(f"{one.name}:{_device_shape(plan, one)}" for one in plan.inputs),
        f"--soc_version={soc_version}",
    ]
