"""What all converting commands share: their flags, their process settings and their summary."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastbin._cli.arguments import positive
from fastbin._cli.device_notes import atc_note, clipping_note, device_keys, with_notes
from fastbin._cli.messages import Progress
from fastbin._cli.output_flags import SIDE_FILES, add_output_flags, output_keywords
from fastbin._cli.recipe_flags import add_adjusting_flags, add_recipe_flags, adjusted, chosen_recipe
from fastbin._cli.source_flags import add_source_flags, chosen_reader
from fastbin._errors import RefusedError
from fastbin._text import printable, show_bytes, show_shape

if TYPE_CHECKING:
    from fastbin._engine.job import Job, Report

_RUN_OPTIONS = ("workers", "limit", "shard", "writer", "overwrite", "sync", "dry_run", "scheduler")
_SECONDS_WORTH_ADVICE = 1


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 0 to N - 1, such as 0/8")
    return int(index), int(count)


def _workers(text: str) -> int:
    # To a DataLoader, and so to the old scripts, 0 means "in this process".
    return 1 if text == "0" else positive(text)


def add_job_flags(parser: argparse.ArgumentParser, output: str, meaning: str) -> None:
    """SRC, a folder that becomes `args.output`, and all that `chosen_job` reads."""
    add_source_flags(parser)
    parser.add_argument("output", metavar=output, help=meaning)
    add_recipe_flags(parser, required=True)
    add_output_flags(parser)
    add_common_flags(parser)


def chosen_job(args: argparse.Namespace, output: str) -> Job:
    from fastbin._engine.job import make_job

    recipe = chosen_recipe(args)
    assert recipe is not None
    side_files = [os.path.realpath(path) for key in SIDE_FILES if (path := getattr(args, key))]
    if (read := args.recipe or args.model) and os.path.realpath(read) in side_files:
        raise RefusedError(f"{read} is the recipe, and would be written over; give that file another name")
    recipe = adjusted(recipe, args)
    return make_job(chosen_reader(args), recipe, output, **output_keywords(args))


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    """For every command that makes tensors."""
    add_adjusting_flags(parser)
    add = parser.add_argument
    add("-j", "--workers", type=_workers, metavar="N", help="threads (default: the CPUs that may be used)")
    add("--limit", type=positive, metavar="N", help="only the first N images")
    add_report_flags(parser)


def add_writing_flags(parser: argparse.ArgumentParser) -> None:
    """For those that store them."""
    add = parser.add_argument
    add("--shard", type=_shard, metavar="I/N", help="only share I of N, counted from 0")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--writer", choices=("auto", "direct", "mmap", "write"), default="auto", help="all give the same bytes")
    add("--overwrite", action="store_true", help="convert anew, even if the folder holds a different job")
    add("--sync", action="store_true", help="make all output durable before exit 0")
    add("--dry-run", action="store_true", help="print count, shape and space; write nothing")


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only problems")


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    return {key: getattr(args, key) for key in _RUN_OPTIONS}


def run_jobs(jobs: Sequence[Job], args: argparse.Namespace) -> int:
    from fastbin._engine.job import Options
    from fastbin._engine.run import execute, prepare
    from fastbin._recipe.recipe import is_tiled

    # Every job is assessed before the first begins, so that a refusal means nothing was written.
    runs = [prepare(job, Options(**run_options(args))) for job in jobs]
    reports = []
    for run in runs:
        with Progress("tiles" if is_tiled(run.job.recipe) else "images", args.quiet) as progress:
            reports.append(execute(run, progress))
    return conclude(reports, args)


def conclude(reports: Sequence[Report], args: argparse.Namespace) -> int:
    ok = all(report.ok for report in reports)
    if args.json:
        import json

        outputs: list[dict[str, Any]] = [
            vars(r) | {"failures": [failure._asdict() for failure in r.failures]} for r in reports
        ]
        summed = ("images", "converted", "kept", "unwritten", "passed_over", "needed_bytes", "seconds")
        totals = {key: sum(output[key] for output in outputs) for key in summed}
        failures = [failure for output in outputs for failure in output["failures"]]
        print(json.dumps({"ok": ok, **totals, **device_keys(args), "failures": failures, "outputs": outputs}))
    elif args.dry_run or not args.quiet:
        for report in reports:
            print(printable(_forecast(report) if args.dry_run else _summary(report)))
        if atc_note(args) and not args.dry_run:
            print(printable(atc_note(args)))
    return 0 if ok else 1


def _tensors(report: Report) -> str:
    return f"{show_shape(report.shape)} {report.dtype}"


def _unit(report: Report) -> str:
    return "tiles" if report.tiled else "images"


def _forecast(report: Report) -> str:
    return (
        f"would convert {report.unwritten:,} of {report.images:,} {_unit(report)} into {report.output} "
        f"({_tensors(report)}), needing about {show_bytes(report.needed_bytes)}"
    )


def _summary(report: Report) -> str:
    others = {
        "already there": report.kept,
        "failed": len(report.failures),
        "more not written, in batches with a failed image": report.unwritten - len(report.failures),
        "old tensor(s) removed": report.removed,
        "other file(s) passed over": report.passed_over,
    }
    unit = _unit(report)
    rate = f", {report.converted / report.seconds:,.0f} {unit}/s" if report.converted else ""
    rate += f"; not fused: {report.function} is called on each image" if report.function else ""
    line = (
        f"converted {report.converted:,} of {report.images:,} {unit} into {report.output} ({_tensors(report)}) "
        f"in {report.seconds:.1f} s{rate}" + "".join(f"; {count:,} {what}" for what, count in others.items() if count)
    )
    return with_notes(line, clipping_note(report.clipped_share), _limit(report))


def _limit(report: Report) -> str:
    if not report.limited_by or report.seconds < _SECONDS_WORTH_ADVICE:
        return ""
    fewer_bytes = ", --dtype float16 if the model takes it," if report.dtype == "float32" else ""
    what, remedy = {
        "reading": ("read", "put the images on a faster or local disk, or add --workers"),
        "decoding": ("written", "more cores would help, with --workers to match"),
        "writing": ("written", f"use a faster disk{fewer_bytes} or `fastbin mount`, which writes nothing"),
    }[report.limited_by]
    return f"limited by {report.limited_by} ({report.bytes_per_second / 1e6:,.0f} MB/s {what}): {remedy}"
