"""`fastbin verify` and `fastbin show`."""

from __future__ import annotations

import argparse
import collections
import itertools
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastbin._base.errors import RefusedError, missing_extra
from fastbin._base.text import printable, show_shape
from fastbin._cli.arguments import Parser
from fastbin._cli.messages import ProgressBar
from fastbin._cli.recipe_flags import add_device_flags, add_recipe_flags, adjusted, chosen_recipe
from fastbin._options.values import positive, shape
from fastbin._steps.spec import ITEM_BYTES
from fastbin._system.process import tuned_process

if TYPE_CHECKING:
    from fastbin._verify.findings import Findings

_SHOWN_PER_KIND = 100
_DRAWN = 16


def define_verify(parser: Parser) -> None:
    summary = "recompute a folder's tensors with torchvision, Pillow and OpenCV, and compare the bytes"
    parser.introduce("OUT", summary, "bins --sample 100")
    parser.set_defaults(run=_verify)
    add = parser.add_argument
    add("output", type=Path, metavar="OUT", help="a folder that fastbin wrote")
    add = parser.group("Choose what to compare").add_argument
    add("--against", type=Path, metavar="DIR", help="compare with these files instead; needs no torch")
    add("--images", metavar="DIR", help="where the images are now, if they have moved")
    add("--function", metavar="MODULE:NAME", help="the function that made the folder, to let verify call it")
    add("--sample", type=positive, metavar="N", help="compare the content of only N files")
    add("-j", "--workers", type=positive, metavar="N", help="threads (default: the available CPUs)")
    parser.add_report_flags()


def define_show(parser: Parser) -> None:
    summary = "draw a tensor, and print its shape and value range. Another tool's file needs a recipe or a shape"
    parser.introduce("PATH", summary, "bins/0.bin -o picture.png")
    parser.set_defaults(run=_show)
    add = parser.add_argument
    add("file", type=Path, metavar="PATH", help="a .bin or .npy tensor, or a folder of them")
    add = parser.group("Draw").add_argument
    add("--overwrite", dest="replaces", action="store_true", help="replace a PNG that fastbin did not write")
    add("-o", "--output", type=Path, metavar="PNG", help="the picture to write; without it, only print")
    add_recipe_flags(parser, required=False)
    add = parser.group("Describe another tool's file").add_argument
    add("--shape", type=shape, help="such as 3,224,224 or 8,224,224,3")
    add("--dtype", choices=ITEM_BYTES, metavar="DTYPE", help="default: the recipe's, or float32")
    add_device_flags(parser)
    parser.group("Draw").add_argument(
        "--limit", type=positive, metavar="N", help=f"the first N images (default: {_DRAWN} of a folder, all of a file)"
    )
    parser.add_report_flags(quiet=False)


def _verify(args: argparse.Namespace) -> int:
    with tuned_process(), ProgressBar("files", args.quiet) as progress:
        if args.against:
            from fastbin._verify.against import compare

            findings = compare(args.output, args.against, args.images, args.sample, progress)
        else:
            from fastbin._recipe.recipe import function_of
            from fastbin._store.recorded import open_record
            from fastbin._system.machine import usable_cpus

            record = open_record(args.output)  # Refuses a wrong folder before torch takes seconds to load.
            function = function_of(record.recipe)
            if args.function != (function and function.name):
                fix = f"add --function {shlex.quote(function.name)}" if function else "leave out --function"
                raise RefusedError(
                    f"{args.output} was made by {'a function' if function else 'a recipe'}, "
                    "and verify runs only code that you name",
                    fix,
                )
            try:
                from fastbin._verify.folder import verify
            except ImportError as error:
                raise missing_extra("verify", error) from None
            findings = verify(record, args.images, args.sample, args.workers or usable_cpus(), progress)
    ok = findings.equal > 0 and not findings.problems
    if args.json:
        import json

        print(json.dumps({"ok": ok, **vars(findings), "problems": [p._asdict() for p in findings.problems]}))
    elif not (ok and args.quiet):
        _print_findings(findings, str(args.against or "the reference"))
    return 0 if ok else 1


def _print_findings(findings: Findings, other: str) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for problem in findings.problems:
        counts[problem.kind] += 1
        if counts[problem.kind] <= _SHOWN_PER_KIND:
            print(printable(f"{problem.kind}: {problem.file}: {problem.detail}"))
    if findings.cause:
        print(printable(f"likely cause: {findings.cause}"))
    parts = [f"{findings.equal:,} file(s) equal to {other}", *(f"{kind}: {count:,}" for kind, count in counts.items())]
    if findings.unsampled:
        parts.append(f"{findings.unsampled:,} not in the sample")
    if findings.limit:
        parts.append(f"only the first {findings.limit:,} images were asked for (--limit)")
    if max(counts.values(), default=0) > _SHOWN_PER_KIND:
        parts.append("--json lists them all")
    print(printable("; ".join(parts)))


def _show(args: argparse.Namespace) -> int:
    import json

    from PIL import Image

    from fastbin._picture import grid, pictures, read_tensors, value_range
    from fastbin._recipe.recipe import Recipe
    from fastbin._sources.membership import refuse_picture_in
    from fastbin._store.recorded import find_record
    from fastbin._system.guard import OutputFile

    if args.output and args.output.suffix.lower() != ".png":
        raise RefusedError(f"{args.output}: the picture must be a PNG", "give a name that ends in .png")
    picture = args.output and OutputFile(args.output, "tensor picture")
    if picture:
        record = find_record(args.file if args.file.is_dir() else args.file.parent)
        refuse_picture_in([record.manifest.source] if record else [], args.output)
        picture.check(args.replaces, [args.file, args.recipe])
    recipe = chosen_recipe(args)
    if args.scale is not None or args.zero_point or args.pixel_format:
        if recipe is None and not (args.pixel_format and args.shape):
            raise RefusedError("a recorded file needs no device flags", "for another tool's file, also give its recipe")
        recipe = adjusted(recipe or Recipe(), args)
    limit = args.limit or (_DRAWN if args.file.is_dir() else None)
    files = []
    drawn: list[Any] = []
    for path, tensor, its_recipe in read_tensors(args.file, recipe, args.shape, args.dtype):
        drawn += itertools.islice(pictures(tensor, its_recipe), limit and limit - len(drawn))
        low, high = value_range(tensor)
        files.append({"file": str(path), "shape": tensor.shape, "dtype": str(tensor.dtype), "min": low, "max": high})
        if not args.json:
            print(printable(f"{path}: {show_shape(tensor.shape)} {tensor.dtype}, values from {low:.6g} to {high:.6g}"))
        if len(drawn) == limit:
            break
    if picture:
        with picture.writing() as partial:
            Image.fromarray(grid(drawn)).save(partial, "PNG")
    if args.json:
        print(json.dumps({"ok": True, "images": len(drawn), "files": files}))
    return 0
