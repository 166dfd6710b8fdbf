"""`fastbin bench`."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from fastbin._base.text import printable, show_bytes
from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.jobs import add_source
from fastbin._cli.messages import ProgressBar, say
from fastbin._cli.recipe_flags import add_adjusting_flags, add_recipe_flags, adjusted, chosen_recipe
from fastbin._options.bench import BenchOptions
from fastbin._system.process import tuned_process

_ROW = "{:<8}{:<16}{:>10}{:>12}{:>10}{:>10}  {}"


def define_bench(parser: Parser) -> None:
    summary = "time fastbin against a torchvision DataLoader on your images and disk, and compare the bytes"
    parser.introduce("SRC --preset NAME", summary, "val2017 --preset retinamask --workers 1,8,32")
    parser.set_defaults(run=_bench)
    add_source(parser)
    parser.add_options(BenchOptions)
    add_recipe_flags(parser, required=True)
    add_adjusting_flags(parser)
    parser.add_report_flags()


def _bench(args: argparse.Namespace) -> int:
    with tuned_process(), ProgressBar("rounds", args.quiet) as progress:
        from fastbin._bench.race import bench

        recipe = chosen_recipe(args)
        assert recipe
        options = BenchOptions(progress=progress, **keywords_from(args, BenchOptions))
        table = bench(args.source, adjusted(recipe, args), options)
    if args.json:
        print(json.dumps(table))
    elif not args.quiet:
        print(printable("\n".join(_lines(table))))
    for image in {run["first_difference"] for run in table["runs"]} - {None}:
        say(f"the DataLoader's bytes differ from fastbin's for {image}; `fastbin verify` shows how")
    return 0 if table["ok"] else 1


def _shown(number: float | None, form: str) -> str:
    return "-" if number is None else form.format(number)


def _lines(table: dict[str, Any]) -> Iterator[str]:
    yield _ROW.format("Workers", "Images/s", "fastbin", "DataLoader", "Speed-up", "Floor", "").rstrip()
    for run in table["runs"]:
        rates = {name: _shown(rate, "{:,.0f}") for name, rate in run["images_per_second"].items()}
        on_disk = rates["fastbin"], rates["dataloader"], _shown(run["speedup"], "{:.1f}x"), rates["floor"]
        note = f"{run['images']:,} images, limited by {run['limited_by']}"
        yield _ROW.format(run["workers"], "until durable", *on_disk, note)
        in_memory = rates["fastbin_in_memory"], rates["dataloader_in_memory"]
        yield _ROW.format("", "in memory", *in_memory, _shown(run["speedup_in_memory"], "{:.1f}x"), "", "").rstrip()
    if table["identical"] is not None:
        yield "The bytes are identical." if table["identical"] else "The bytes DIFFER."
        if any(run["speedup_in_memory"] is None for run in table["runs"]):
            yield "/dev/shm has no room for the DataLoader's batches, so it was not timed in memory."
    yield "The floor only decodes each image and writes as many bytes."
    yield f"At most {show_bytes(table['max_disk'])} was used in {table['folder']} ({table['file_system']}), and freed."
