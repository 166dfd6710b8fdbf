"""What all converting commands share: their flags, their process settings and their summary."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastbin._base.text import printable, show_bytes, show_shape
from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.device_notes import atc_note, clipping_note, device_keys, with_notes
from fastbin._cli.messages import ProgressBar
from fastbin._cli.recipe_flags import add_adjusting_flags, add_recipe_flags, adjusted, chosen_recipe
from fastbin._options.convert import JobOptions, WriteOptions
from fastbin._options.output import SIDE_FILES

if TYPE_CHECKING:
    from fastbin._convert.job import Job, Report
    from fastbin._recipe.recipe import Recipe

SOURCE_HELP = "a folder, class folders, a list, COCO annotations, zip, tar, Parquet or CIFAR"
_SECONDS_WORTH_ADVICE = 1


def add_source(parser: Parser) -> None:
    parser.add_argument("source", metavar="SRC", help=SOURCE_HELP)


def add_job_flags(parser: Parser, output: str, meaning: str, record: type[JobOptions]) -> None:
    """SRC, a folder that becomes `args.output`, the recipe's flags and those of the record."""
    add_source(parser)
    parser.add_argument("output", metavar=output, help=meaning)
    add_recipe_flags(parser, required=True)
    add_adjusting_flags(parser)
    parser.add_options(record)


def recipe_files(args: argparse.Namespace) -> list[Path | str | None]:
    """A model's folder has several files that make up its recipe."""
    return [args.recipe, args.model, *(Path(args.model).glob("*config.json") if args.model else ())]


def job_recipe(args: argparse.Namespace) -> Recipe:
    from fastbin._system.guard import OutputFile

    recipe = chosen_recipe(args)
    assert recipe is not None
    for path in filter(None, (getattr(args, key) for key in SIDE_FILES)):
        OutputFile(Path(path), "").check(overwrite=True, inputs=recipe_files(args))
    return adjusted(recipe, args)


def run_jobs(jobs: Sequence[Job], args: argparse.Namespace) -> int:
    from fastbin._convert.conversion import execute, prepare
    from fastbin._recipe.recipe import is_tiled

    bars = [ProgressBar("tiles" if is_tiled(job.recipe) else "images", args.quiet) for job in jobs]
    keywords = keywords_from(args, WriteOptions)
    # Every job is assessed before the first begins, so that a refusal means nothing was written.
    conversions = [prepare(job, WriteOptions(**keywords, progress=bar)) for job, bar in zip(jobs, bars, strict=True)]
    reports = []
    for conversion, bar in zip(conversions, bars, strict=True):
        with bar:
            reports.append(execute(conversion))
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
        "other file(s) skipped": report.passed_over,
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
