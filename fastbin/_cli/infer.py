"""`fastbin infer`: an ONNX model over a tensor folder, on the CPU."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from fastbin._cli.arguments import positive
from fastbin._cli.device_notes import atc_note, clipping_note, device_keys, with_notes
from fastbin._cli.jobs import add_report_flags
from fastbin._cli.messages import Progress, say
from fastbin._errors import missing_extra
from fastbin._text import printable

if TYPE_CHECKING:
    from fastbin._running.summary import Summary


def define_infer(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run an ONNX model with onnxruntime, and write the results under ais_bench's names."
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.onnx", help="the model")
    add(
        "bins",
        type=_folders,
        metavar="BINS",
        help="a folder of .bin or .npy tensors; for several inputs, a folder each, in order and joined by commas",
    )
    add("out", type=Path, metavar="OUT", help="the folder for the results")
    add_constant_flag(parser)
    add(
        "--batch_size",
        type=positive,
        metavar="N",
        help="fix a dynamic batch axis and join files to fill it (default: run each file alone)",
    )
    add("--limit", type=positive, metavar="N", help="run only the first N files")
    add("--partial", action="store_true", help="run what there is of an unfinished conversion, such as one shard")
    add("--overwrite", action="store_true", help="remove the results that are in OUT, and run all files anew")
    add_report_flags(parser)
    parser.set_defaults(run=_infer)


def add_constant_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--constant",
        type=_constant,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fill this input with a number, or its last axis with A,B,C, and give it no folder; may be repeated",
    )


def _folders(text: str) -> list[Path]:
    # A folder's own name may hold a comma.
    parts = [text] if os.path.isdir(text) else text.split(",")
    if not all(parts):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name in it. Write the folders as A,B")
    return [Path(part) for part in parts]


def _constant(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as pixel_mask=1")
    return name, value


def _infer(args: argparse.Namespace) -> int:
    try:
        from fastbin._running.infer import infer
    except ImportError as error:
        raise missing_extra("export", error) from error
    options = {key: getattr(args, key) for key in ("batch_size", "limit", "partial", "overwrite")}
    with Progress("files", args.quiet) as progress:
        summary = infer(args.model, args.bins, args.out, constants=dict(args.constant), progress=progress, **options)
    return conclude(summary, args)


def conclude(summary: Summary, args: argparse.Namespace) -> int:
    if summary.strangers:
        say(
            f"warning: {summary.output} also holds .bin files from another run ({summary.strangers:,}); "
            "remove them before scoring"
        )
    if args.json:
        import json

        print(json.dumps({"ok": not summary.failures, **vars(summary), **device_keys(args)}))
    elif not args.quiet:
        others = {"already there": summary.kept, "image(s) failed": len(summary.failures)}
        line = f"wrote the results of {summary.run:,} of {summary.files:,} files to {summary.output}"
        line += "".join(f"; {count:,} {what}" for what, count in others.items() if count)
        line = with_notes(line, clipping_note(summary.clipped_share), atc_note(args))
        print(
            printable(
                "\n  ".join([line + (". The first has:" if summary.first_results else ""), *summary.first_results])
            )
        )
    return 1 if summary.failures else 0
