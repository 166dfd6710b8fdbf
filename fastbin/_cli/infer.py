"""`fastbin infer`: a model over a tensor folder."""

from __future__ import annotations

import argparse
import os

import fastbin
from fastbin._base.text import printable
from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.device_notes import atc_note, clipping_note, device_keys, with_notes
from fastbin._cli.messages import ProgressBar, say
from fastbin._options.infer import InferOptions


def define_infer(parser: Parser) -> None:
    summary = "run a model over a tensor folder, and write the results under ais_bench's names"
    parser.introduce("MODEL BINS OUT", summary, "resnet.onnx bins results")
    parser.set_defaults(run=_infer)
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx file, or an .om file for an Ascend device")
    folders = "a folder of .bin or .npy tensors; for several inputs, a folder each, in order and separated by commas"
    add("bins", type=_folders, metavar="BINS", help=folders)
    add("out", metavar="OUT", help="the folder for the results")
    parser.add_options(InferOptions)
    parser.add_report_flags()


def _folders(text: str) -> list[str]:
    # A folder's own name may hold a comma.
    parts = [text] if os.path.isdir(text) else text.split(",")
    if not all(parts):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name in it. Write the folders as A,B")
    return parts


def _infer(args: argparse.Namespace) -> int:
    with ProgressBar("files", args.quiet) as progress:
        report = fastbin.infer(args.model, args.bins, args.out, progress=progress, **keywords_from(args, InferOptions))
    return conclude(report, args)


def _limit(report: fastbin.RunReport) -> str:
    if not report.limited_by or report.model_share is None:
        return ""
    busy = f"busy {report.model_share:.0%} of the time"
    if report.limited_by == "model":
        return f"limited by the model ({busy})"
    remedy = {
        "reading": "put the inputs on a faster or local disk",
        "decoding": "more cores would help, with --workers to match",
        "writing": "use a faster disk",
    }[report.limited_by]
    return f"limited by {report.limited_by} (the model was {busy}): {remedy}"


def conclude(report: fastbin.RunReport, args: argparse.Namespace) -> int:
    if report.strangers:
        say(
            f"warning: {report.output} also holds .bin files from another run ({report.strangers:,}); "
            "remove them before scoring"
        )
    if args.json:
        import json

        failures = [failure._asdict() for failure in report.failures]
        print(json.dumps({"ok": report.ok, **vars(report), "failures": failures, **device_keys(args)}))
    elif not args.quiet:
        others = {"already there": report.kept, "image(s) failed": len(report.failures)}
        line = f"wrote the results of {report.run:,} of {report.files:,} files to {report.output}"
        line += "".join(f"; {count:,} {what}" for what, count in others.items() if count)
        line = with_notes(line, clipping_note(report.clipped_share), atc_note(args), _limit(report))
        print(
            printable("\n  ".join([line + (". The first has:" if report.first_results else ""), *report.first_results]))
        )
    return 1 if report.failures else 0
