"""The list of commands. A command's module is imported, and its flags defined, only when it is called."""

import argparse
import functools
import importlib

from fastbin._cli.arguments import Parser
from fastbin._version import __version__

# By the user's task. Each command's module, which has `define_COMMAND`, and its summary.
COMMANDS = {
    "Make tensors": {
        "convert": ("convert", "convert any images with any recipe"),
        "presets": ("convert", "list the presets, or print a preset or a model's preprocessing as a recipe file"),
        "mount": ("mount", "show the tensors in a folder without storing them"),
    },
    "Replace a script": {
        "coco": ("datasets", "convert COCO images for RetinaMask"),
        "veri": ("datasets", "convert VeRi-776 vehicle crops for PAMTRI"),
        "faces": ("datasets", "convert a folder of face crops for FaceNet"),
        "cifar10": ("datasets", "convert CIFAR-10 for BiT"),
        "recover": ("recover", "find the recipe from images and their old tensors"),
    },
    "Check tensors": {
        "verify": ("inspection", "compare tensors with torchvision's, or with your old files"),
        "show": ("inspection", "turn tensors back into a picture"),
    },
    "Run a model": {
        "export": ("export", "write a model as ONNX and check it against PyTorch"),
        "infer": ("infer", "run a model over a tensor folder"),
        "run": ("run", "run a model on images, and keep only its results"),
    },
    "Measure its accuracy": {
        "evaluate": ("evaluate", "run a model on images and score it in one pass, beside a baseline"),
        "score": ("score", "turn a model's result files into its accuracy"),
        "compare": ("compare", "show where two result folders differ"),
    },
    "Check this machine": {
        "bench": ("bench", "time fastbin against a torchvision DataLoader on your images"),
        "demo": ("demo", "convert generated images, or write an example dataset and model"),
        "doctor": ("doctor", "print what a bug report needs"),
    },
}
_INTRODUCTION = """\
Datasets to raw .bin tensors for NPUs, byte for byte; models to ONNX; results to accuracy.

Example:
  fastbin convert imagenet/val bins --preset imagenet"""


def _define(module: str, name: str, parser: Parser) -> None:
    getattr(importlib.import_module(f"fastbin._cli.{module}"), f"define_{name}")(parser)


def build_parser() -> Parser:
    lists = (
        "\n".join([f"{task}:", *(f"  {name:<10}{summary}" for name, (_, summary) in commands.items())])
        for task, commands in COMMANDS.items()
    )
    parser = Parser(
        prog="fastbin",
        usage="%(prog)s COMMAND [--help] ...  |  %(prog)s --version",
        description="\n\n".join([_INTRODUCTION, *lists]),
        epilog="Exit codes: 0 all done, 1 some work failed, 2 refused before any work, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"fastbin {__version__}", help=argparse.SUPPRESS)
    chosen = parser.add_subparsers(required=True, prog="fastbin", metavar="COMMAND", help=argparse.SUPPRESS)
    for commands in COMMANDS.values():
        for name, (module, _) in commands.items():
            chosen.add_parser(name).define = functools.partial(_define, module, name)
    return parser
