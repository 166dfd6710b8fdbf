"""`fastbin compare`: where two result folders differ."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import fastbin
from fastbin._base.errors import RefusedError
from fastbin._base.text import printable
from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.messages import ProgressBar, say
from fastbin._options.score import CompareOptions
from fastbin._options.values import number
from fastbin._score.compare import notable_outputs

_FLIPS_SHOWN = 20
_OUTPUTS_SHOWN = 8
_OUTPUT = """\
{title} ({dtype_a} and {dtype_b}): {differing:,} image(s) differ
  cosine: lowest {min_cosine:.6f}, mean {mean_cosine:.6f}
  largest difference: {max_difference:.4g}, relative {max_relative_difference:.4g}
  not finite: {non_finite_a:,} in A, {non_finite_b:,} in B"""
_JUMP = "The error first jumps at {title}: from {error_before:.2g} to {error:.2g} (relative error)"


def define_compare(parser: Parser) -> None:
    parser.introduce(
        "A B", "show where two result folders differ, such as a CPU's and an NPU's", "cpu npu --min-cosine 0.999"
    )
    parser.set_defaults(run=_compare)
    parser.add_argument("a", metavar="A", help="the reference results")
    parser.add_argument("b", metavar="B", help="the results to check")
    add = parser.group("Set the exit code").add_argument
    add("--min-cosine", type=number, metavar="X", help="exit with 1 if any image's cosine is lower")
    add("--max-difference", type=number, metavar="X", help="exit with 1 if any value differs by more")
    parser.add_options(CompareOptions)
    parser.add_report_flags()


def _compare(args: argparse.Namespace) -> int:
    with ProgressBar("images", args.quiet) as progress:
        report = fastbin.compare(args.a, args.b, progress=progress, **keywords_from(args, CompareOptions))
    misses = [miss for output in report["outputs"] for miss in _misses(output, args.min_cosine, args.max_difference)]
    if args.min_cosine is not None and not misses:
        _require_zero_points(report["outputs"], args.min_cosine)
    if args.json:
        print(json.dumps({"ok": not misses, **report}))
    elif misses or not args.quiet:
        print(printable("\n".join(_lines(report))))
    if args.json or args.quiet:
        for line in _recipe_lines(report):
            say(line)
    for miss in misses[:_OUTPUTS_SHOWN]:
        say(miss)
    if len(misses) > _OUTPUTS_SHOWN:
        say(f"and {len(misses) - _OUTPUTS_SHOWN:,} more like these; --json has every output")
    return 1 if misses else 0


def _require_zero_points(outputs: list[dict[str, Any]], min_cosine: float) -> None:
    """Around a zero point of 128, even unrelated values have a cosine of 0.99."""
    for output in outputs:
        if (centred := output["min_centred_cosine"]) is not None and centred < min_cosine:
            raise RefusedError(
                f"{_title(output)} holds {output['dtype_a']} values, whose lowest cosine is {output['min_cosine']:.6f} "
                f"as they are stored, and {centred:.6f} if their zero point is their mean",
                "give --scale-a SCALE,ZERO and --scale-b SCALE,ZERO, or --scale-a 1 --scale-b 1 for real values",
            )


def _title(output: dict[str, Any]) -> str:
    return f"output {output['output']}" + (f" {output['name']!r}" if output["name"] else "")


def _misses(output: dict[str, Any], min_cosine: float | None, max_difference: float | None) -> Iterator[str]:
    name = _title(output)
    if min_cosine is not None and output["min_cosine"] < min_cosine:
        yield f"{name}: the lowest cosine is {output['min_cosine']:.9g}, below {min_cosine}"
    if max_difference is not None and output["max_difference"] > max_difference:
        yield f"{name}: the largest difference is {output['max_difference']:.9g}, above {max_difference}"
    if output["non_finite_one_side"]:
        yield f"{name}: {output['non_finite_one_side']:,} value(s) are NaN or infinite on one side only"
    elif (min_cosine, max_difference) != (None, None) and output["non_finite_unequal"]:
        yield f"{name}: {output['non_finite_unequal']:,} value(s) are NaN on both sides, which exceeds any limit"


def _recipe_lines(report: dict[str, Any]) -> Iterator[str]:
    if differences := report["recipe_differences"]:
        yield f"The two runs' recipes differ, and so do the models' inputs. From A to B, {'; '.join(differences)}"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    outputs = report["outputs"]
    if len(outputs) > _OUTPUTS_SHOWN:
        yield f"Of {len(outputs):,} outputs, these show the first jump, the largest error and the last; --json has all"
        outputs = [outputs[place] for place in notable_outputs(report)]
    for output in outputs:
        yield _OUTPUT.format(title="O" + _title(output)[1:], **output)
        if output["min_centred_cosine"] is not None:
            yield "  lowest cosine if the zero point is the mean: {min_centred_cosine:.6f}".format(**output)
        if output["top1_changed"] is not None:
            yield f"  top-1 changed: {output['top1_changed']:,}"
        for one in output["worst"]:
            broken = f", {one['non_finite_unequal']:,} not finite" if one["non_finite_unequal"] else ""
            yield "    {file_b} ({image}): cosine {cosine:.6f}, difference {max_difference:.4g}".format(**one) + broken
    if jump := report["first_jump"]:
        yield _JUMP.format(title=_title(jump), **jump)
    if unpaired := report["unpaired"]:
        yield f"{len(unpaired):,} output(s) are on one side only and were not compared, such as {unpaired[0]!r}"
    yield from _recipe_lines(report)
    if accuracy := report["accuracy"]:
        flipped = accuracy["flipped"]
        title = "top1" if len(report["outputs"]) == 1 else f"top1 of output {accuracy['output']}"
        shares = "{top1_a:.4f} in A, {top1_b:.4f} in B".format(**accuracy)
        yield f"{title}: {shares}; {len(flipped):,} image(s) flipped"
        for one in flipped[:_FLIPS_SHOWN]:
            yield "    {file_b} ({image}): label {label}, A says {a}, B says {b}".format(**one)
        if len(flipped) > _FLIPS_SHOWN:
            yield "    --json lists them all"
    yield f"{report['images']:,} images compared"
    if report["part"]:
        yield f"This is a subset of the dataset: {report['part']}"
