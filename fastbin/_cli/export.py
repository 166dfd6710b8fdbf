"""`fastbin export`: a checkpoint to a checked ONNX file."""

import argparse
import re
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from fastbin._cli import infer
from fastbin._cli.arguments import positive
from fastbin._errors import RefusedError, missing_extra

# The flags that describe each model. They reach its `plan_*` function under the same names.
CLASSIFIER_FLAGS = ("weight_path", "batch_size")
MODELZOO_FLAGS = {
    "retinamask": (*CLASSIFIER_FLAGS, "cfg_path", "input_size"),
    "pamtri": CLASSIFIER_FLAGS,
    "bit": CLASSIFIER_FLAGS,
    "facenet": CLASSIFIER_FLAGS,
}
CUSTOM_FLAGS = (
    *CLASSIFIER_FLAGS,
    *("input_shape", "preset", "input_size", "input_name", "output_names", "opset", "dynamic_batch"),
)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a model as ONNX and check it against PyTorch",
        description="Write a model as ONNX, check it against PyTorch, and print the commands that follow.",
    )
    add = parser.add_argument
    add(
        "model", metavar="MODEL", help="retinamask, pamtri, bit, facenet, a torchvision model's name, or MODULE:FACTORY"
    )
    add("--weight_path", type=Path, metavar="FILE", help="the checkpoint: a PyTorch file or .safetensors")
    add("--save_path", type=Path, metavar="FILE", help="the file to write (default: ./MODEL.onnx)")
    add(
        "--batch_size",
        type=positive,
        metavar="N",
        help="the batch size; with a dynamic batch, the one in the printed commands (default: 1)",
    )
    add(
        "--simplify",
        type=_truth,
        nargs="?",
        const=True,
        default=True,
        metavar="True|False",
        help="run onnxsim (default: True)",
    )
    add(
        "--soc_version",
        default="Ascend310P3",
        metavar="CHIP",
        help="the chip in the printed atc command (default: %(default)s)",
    )
    add("--cfg_path", type=Path, metavar="FILE", help="retinamask: its YAML file (default: the ModelZoo's)")
    add(
        "--input_size",
        type=positive,
        metavar="N",
        help="retinamask: the side, a multiple of 32 (default: 1344); other models: the size of --preset",
    )
    add("--input_shape", type=_shape, metavar="N,C,H,W", help="other models: the input's shape")
    add("--preset", metavar="NAME", help="other models: take the input's shape and dtype from this preset")
    add("--input_name", type=_name, metavar="NAME", help="other models: the input's name (default: input)")
    add(
        "--output_names",
        type=lambda text: [_name(name) for name in text.split(",")],
        metavar="A,B",
        help="other models: the outputs' names (default: output, or output1,output2,...)",
    )
    add("--opset", type=positive, metavar="N", help="other models: the ONNX opset (default: 13)")
    add("--dynamic_batch", action="store_true", default=None, help="other models: leave the batch axis open")
    parser.set_defaults(run=_export)
    infer.add_commands(commands)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither True nor False")
    return text.lower() in ("true", "1")


def _shape(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in re.split("[,x]", text)]
    if len(sizes) < 2 or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a shape such as 1,3,224,224 (for an open batch axis, add --dynamic_batch)"
        )
    return tuple(map(int, sizes))


def _name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("a name cannot be empty")
    return text.strip()


def _model_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {flag: vars(args)[flag] for flag in (*CUSTOM_FLAGS, "cfg_path") if vars(args)[flag] is not None}
    allowed = MODELZOO_FLAGS.get(args.model, CUSTOM_FLAGS)
    if unused := [f"--{flag}" for flag in options if flag not in allowed]:
        raise RefusedError(f"{args.model} does not take {' or '.join(unused)}. Leave that out")
    if args.model in MODELZOO_FLAGS and args.weight_path is None:
        raise RefusedError(f"{args.model} needs its checkpoint. Give the file with --weight_path")
    return options


def _export(args: argparse.Namespace) -> int:
    options = _model_options(args)
    try:
        from fastbin.export._models import bit, custom, facenet, pamtri, retinamask
        from fastbin.export._next_steps import next_steps
        from fastbin.export._write import check_save_path, write_onnx
    except ImportError as error:
        raise missing_extra("export", error) from error
    planners: dict[str, Any] = {
        "retinamask": retinamask.plan_retinamask,
        "pamtri": pamtri.plan_pamtri,
        "bit": bit.plan_bit,
        "facenet": facenet.plan_facenet,
    }
    save_path = args.save_path or Path(f"{args.model.rpartition(':')[2]}.onnx")
    check_save_path(save_path, [path for path in (args.weight_path, args.cfg_path) if path])
    # onnxsim and users' models print as they go, and stdout is kept for the commands.
    with redirect_stdout(sys.stderr):
        plan = planners.get(args.model, partial(custom.plan_custom, args.model))(**options)
        for note in plan.notes:
            print(note)
        write_onnx(plan, save_path, simplify=args.simplify, report=print)
        print(f"Wrote {save_path} ({save_path.stat().st_size / 2**20:.1f} MiB, opset {plan.opset})")
    print(next_steps(plan, save_path, args.soc_version))
    return 0
