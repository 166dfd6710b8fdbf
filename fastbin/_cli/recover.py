"""`fastbin recover`."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastbin._base.errors import RefusedError
from fastbin._base.text import printable
from fastbin._cli.arguments import Parser, keywords_from, options_from
from fastbin._cli.jobs import add_source
from fastbin._cli.messages import ProgressBar, say
from fastbin._options.source import SourceOptions
from fastbin._options.values import positive, shape
from fastbin._steps.spec import DTYPES
from fastbin._system.files import is_stream
from fastbin._system.guard import OutputFile
from fastbin._system.process import tuned_process

if TYPE_CHECKING:
    from fastbin._recover.pairing import Pairing
    from fastbin._recover.recovery import Recovery
    from fastbin._sources import Source

_SHOWN_PROBLEMS = 5
_INEXACT = "# INEXACT: the nearest recipe that `fastbin recover` found. It does not give the old files' bytes.\n"


def define_recover(parser: Parser) -> None:
    summary = "find a recipe that gives your old files byte for byte, and check it on held-out pairs"
    parser.introduce("SRC OLD_BINS", summary, "val2017 old_bins -o recipe.toml")
    parser.set_defaults(run=_recover)
    add_source(parser)
    add = parser.add_argument
    add("old", type=Path, metavar="OLD_BINS", help="the folder of tensors that were made from these images")
    add = parser.group("Search, and write the recipe").add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="the recipe file to write; without it, only print")
    add("--shape", type=shape, help="a hint, such as 3,224,224 or 8,224,224,3")
    add("--dtype", choices=(*DTYPES, "float64"), help="a hint")
    add("--proof", type=positive, metavar="N", help="check the recipe on N held-out pairs (default: 32)")
    add("--overwrite", dest="replaces", action="store_true", help="replace a FILE that fastbin did not write")
    parser.add_options(SourceOptions)
    parser.add_report_flags()


def _recover(args: argparse.Namespace) -> int:
    from fastbin._base.suffixes import IMAGE_SUFFIXES
    from fastbin._store.foreign import RAW_SUFFIXES

    if args.boxes:
        raise RefusedError(
            "recover pairs each old file with a whole image, so it takes no --boxes",
            "save the boxes as images, or compare a recipe's files with `fastbin verify --against`",
        )
    if args.output and (args.output.is_dir() or args.output.suffix.lower() in (*RAW_SUFFIXES, *IMAGE_SUFFIXES)):
        raise RefusedError(f"{args.output} is not a valid name for a recipe file", "give one such as -o recipe.toml")
    with tuned_process(), ProgressBar("pairs", args.quiet) as progress:
        from fastbin._recover.forms import Hints
        from fastbin._recover.recovery import recover
        from fastbin._sources import Source, open_source

        hints = Hints(args.shape, args.dtype)
        reader = open_source(Source.at(args.source, options_from(args, SourceOptions)))
        if args.output:
            _check_outputs(args, reader.source)
        pairing, recovery = recover(reader, args.old, hints, args.proof, progress)
        result = _result(pairing, recovery, args)
        if args.output:
            result["picture"] = _write(args.output, result["recipe"], recovery, reader.source)
    if args.json:
        import json

        print(json.dumps(result))
    elif not (args.quiet and args.output and result["ok"]):
        print(printable("\n".join(_lines(result, args))))
    if not recovery.exact:
        say("no recipe gives every byte of the old files; this is the nearest")
    elif recovery.deciding:
        say(
            f"other recipes fit the old files too, and give other bytes for {', '.join(recovery.deciding)}; "
            f"add the old script's files of these images to {args.old}, and run this again"
        )
    return 0 if result["ok"] else 1


def _result(pairing: Pairing, recovery: Recovery, args: argparse.Namespace) -> dict[str, Any]:
    from fastbin._recipe.stored import dump_recipe
    from fastbin._recover import diagnosis

    notes = list(diagnosis.notes(recovery))
    if pairing.strays:
        notes.append(f"{len(pairing.strays):,} file(s), such as {pairing.strays[0]}, match no image")
    if not pairing.packing:
        notes.append("convert cannot name or order its files as the old ones are; a list file as SRC sets the order")
    compared = [*recovery.searched, *recovery.held_out]
    unequal = {each.sample.pair.path if not each.share else each.sample for each in recovery.mismatches}
    return {
        "ok": recovery.exact and not recovery.deciding,
        "exact": recovery.exact,
        "recipe": ("" if recovery.exact else _INEXACT) + dump_recipe(recovery.recipe),
        "preset": recovery.preset and recovery.preset[0],
        "preset_flags": _preset_flags(recovery),
        "command": _command(pairing, args),
        "paired_by": pairing.way,
        "pairs": len(pairing.pairs),
        "searched": [sample.image for sample in recovery.searched],
        "held_out": [sample.image for sample in recovery.held_out],
        "equal": sum(sample not in unequal and sample.pair.path not in unequal for sample in compared),
        "undecided": recovery.undecided,
        "deciding": recovery.deciding if recovery.exact else [],
        "certain": [] if recovery.exact else list(diagnosis.certain(recovery)),
        "difference": diagnosis.difference(recovery),
        "problems": [each.detail for each in recovery.mismatches],
        "notes": notes,
        "picture": None,
    }


def _preset_flags(recovery: Recovery) -> str | None:
    """What names the recipe in place of --recipe."""
    from fastbin._recipe.presets import preset
    from fastbin._recipe.recipe import pinned

    if not recovery.preset:
        return None
    name, size = recovery.preset
    recipe = recovery.recipe
    usual = pinned(preset(name, size=size))
    changed = [key for key in ("dtype", "layout", "pillow_order") if getattr(recipe, key) != getattr(usual, key)]
    flags = {"preset": name, "size": size} | {key.replace("_", "-"): getattr(recipe, key) for key in changed}
    return " ".join(f"--{key} {value}" for key, value in flags.items() if value)


def _command(pairing: Pairing, args: argparse.Namespace) -> str:
    from dataclasses import asdict

    from fastbin._store.naming import Packing

    def path(name: object) -> str:
        return f"./{name}" if str(name).startswith("-") else str(name)

    flags = keywords_from(args, SourceOptions)
    if packing := pairing.packing:
        usual = Packing(batch_size=packing.batch_size, names="index") if packing.batch_size else Packing()
        flags |= {key: value for key, value in asdict(packing).items() if value != getattr(usual, key)}
        flags |= {"batch_size": packing.batch_size, "limit": pairing.limit}
    elif (batch := max(pair.slots for pair in pairing.pairs)) > 1:
        flags["batch_size"] = batch
    words = ["fastbin", "convert", path(args.source), "OUT", "--recipe", path(args.output or "recipe.toml")]
    for key, given in flags.items():
        flag = "--" + key.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value:
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(words)


def _outputs(path: Path) -> tuple[OutputFile, OutputFile]:
    return OutputFile(path, "recipe"), OutputFile(path.with_suffix(".difference.png"), "difference picture")


def _check_outputs(args: argparse.Namespace, source: Source) -> None:
    for output in _outputs(args.output):
        output.check(args.replaces, source.inputs)


def _write(path: Path, text: str, recovery: Recovery, source: Source) -> str | None:
    """The recipe, and beside an inexact one the picture, whose name it returns."""
    from fastbin._recover.diagnosis import picture
    from fastbin._sources.membership import refuse_picture_in

    recipe_file, picture_file = _outputs(path)
    recipe_file.write(text.encode())
    if is_stream(path) or not (content := picture(recovery)):
        return None
    try:
        refuse_picture_in([source], picture_file.path)
    except RefusedError as error:
        say(f"no picture is drawn: {error}")
        return None
    picture_file.write(content)
    return str(picture_file.path)


def _lines(result: dict[str, Any], args: argparse.Namespace) -> Iterator[str]:
    searched = len(result["searched"])
    held_out = len(result["held_out"])
    problems = result["problems"]
    if not args.output:
        yield result["recipe"]
    # As comments, so that the whole output is a recipe file.
    start = "" if args.output else "# "
    state = "exact" if result["ok"] else "UNDECIDED" if result["exact"] else "INEXACT"
    lines = [
        f"{state}: {result['equal']:,} of {searched + held_out:,} compared tensors "
        f"are equal ({searched} searched on, {held_out:,} held out)"
        + (f"; wrote {args.output}" if args.output else ""),
        f"paired: {result['pairs']:,} images, by {result['paired_by']}",
    ]
    if result["preset"]:
        lines.append(f"preset: {result['preset_flags']}")
    lines += [f"undecided: {key}: {' or '.join(choices)}" for key, choices in result["undecided"].items()]
    lines += [f"certain: {fact}" for fact in result["certain"]]
    lines += [f"differs: {problem}" for problem in problems[:_SHOWN_PROBLEMS]]
    if len(problems) > _SHOWN_PROBLEMS:
        lines.append(f"differs: {len(problems) - _SHOWN_PROBLEMS:,} more; --json lists them all")
    if size := result["difference"]:
        lines.append(
            f"difference: at worst {100 * size['share']:.3g}% of a tensor's values, by {size['mean_levels']:.3g} "
            f"of 255 pixel values on average and {size['largest_levels']:.3g} at most"
        )
        lines.append(f"picture: {result['picture'] or 'add -o FILE to get one'} (old, new, difference)")
    lines += [f"note: {note}" for note in result["notes"]]
    lines.append(f"convert: {result['command']}")
    yield from (start + line.replace("\n", "\\n") for line in lines)
