"""The commands that follow an export, ready to paste into a shell."""

import shlex
from pathlib import Path

from fastbin.export._plan import ExportPlan

IMAGE_CHANNELS = (1, 3, 4)


def next_steps(plan: ExportPlan, path: Path, soc_version: str) -> str:
    return "\n".join(
        [
            "# Convert it for an Ascend NPU (`npu-smi info` names the chip for --soc_version):",
            shlex.join(_atc_command(plan, path, soc_version)),
            "# Write its input tensors (replace the words in capitals):",
            shlex.join(plan.input_command),
        ]
    )


def _atc_command(plan: ExportPlan, path: Path, soc_version: str) -> list[str]:
    shape = plan.input_shape
    if len(shape) != 4:
        layout = "ND"
    else:
        layout = "NHWC" if shape[3] in IMAGE_CHANNELS and shape[1] not in IMAGE_CHANNELS else "NCHW"
    return [
        "atc",
        "--framework=5",
        f"--model={path}",
        f"--output={path.with_suffix('')}",
        f"--input_format={layout}",
        f"--input_shape={plan.input_name}:{','.join(map(str, shape))}",
        f"--soc_version={soc_version}",
    ]
