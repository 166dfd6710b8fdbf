"""`fastbin convert --geometry-out`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fastbin._base.errors import RefusedError
from fastbin._base.text import printable
from fastbin._cli.arguments import Parser
from fastbin._options.geometry import GEOMETRY_KINDS

if TYPE_CHECKING:
    from fastbin._convert.job import Job
    from fastbin._infer.geometry_folders import GeometryFolder

_DTYPES = ("bool", "uint8", "int8", "int32", "int64", "float16", "float32")


def add_geometry_flag(parser: Parser) -> None:
    parser.group("Also write a model's second input").add_argument(
        "--geometry-out",
        type=_read,
        action="append",
        default=[],
        metavar="KIND[:DTYPE]=DIR",
        help=f"write each tensor's {', '.join(GEOMETRY_KINDS)} into a folder; may be repeated",
    )


def _read(text: str) -> tuple[str, str, Path]:
    what, _, folder = text.partition("=")
    kind, _, dtype = what.partition(":")
    if kind not in GEOMETRY_KINDS or not folder:
        raise argparse.ArgumentTypeError(f"{text!r} is not KIND=DIR, with one of the kinds {', '.join(GEOMETRY_KINDS)}")
    if dtype and dtype not in _DTYPES:
        raise argparse.ArgumentTypeError(f"{dtype!r} is not one of the dtypes {', '.join(_DTYPES)}")
    return kind, dtype or GEOMETRY_KINDS[kind], Path(folder).expanduser()


def geometry_outputs(jobs: Sequence[Job], args: argparse.Namespace) -> list[GeometryFolder]:
    """The folders that go with the first job's tensors. Raises every refusal."""
    from fastbin._store.second_inputs import read_second_inputs

    if not args.geometry_out and not read_second_inputs(jobs[0].folder):
        return []
    from fastbin._infer.geometry_folders import GeometryFolder, geometry_folders

    folders = geometry_folders(jobs[0], [GeometryFolder(*each) for each in args.geometry_out])
    for folder in folders:
        if any(folder.path.resolve().is_relative_to(other.folder) for other in jobs[1:]):
            raise RefusedError(f"{folder.path} overlaps the masks' output folder", "give each a folder of its own")
    return folders


def write_geometry(job: Job, folders: Sequence[GeometryFolder], args: argparse.Namespace) -> None:
    from fastbin._store.second_inputs import read_second_inputs

    if args.dry_run or not (folders or read_second_inputs(job.folder)):
        return
    from fastbin._infer.geometry_folders import note_in_tensors

    note_in_tensors(job, folders)
    for folder in folders:
        count = folder.write(job)
        if not args.json and not args.quiet:
            print(printable(f"wrote the {folder.dtype} {folder.kind} of {count:,} files to {folder.path}"))
