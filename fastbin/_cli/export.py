"""`fastbin export`: a checkpoint to a checked ONNX file."""

import argparse
import json

from fastbin._cli.arguments import Parser, keywords_from
from fastbin._options.export import ExportOptions
from fastbin.export import to_onnx


def define_export(parser: Parser) -> None:
    summary = "write a model as ONNX, check it against PyTorch, and print the next commands"
    parser.introduce("MODEL", summary, "timm:resnet18.a1_in1k --save_path resnet.onnx")
    parser.set_defaults(run=_export)
    names = (
        "retinamask, pamtri, bit, facenet, a torchvision model's name, timm:NAME, hf:NAME_OR_FOLDER or MODULE:FACTORY"
    )
    parser.add_argument("network", metavar="MODEL", help=names)
    parser.add_options(ExportOptions)
    parser.add_report_flags(quiet=False)


def _export(args: argparse.Namespace) -> int:
    report = to_onnx(args.network, **keywords_from(args, ExportOptions))
    from fastbin.export._next_steps import as_script

    print(json.dumps(vars(report)) if args.json else as_script(report.commands))
    return 0
