"""`fastbin convert` and `fastbin presets`."""

from __future__ import annotations

import argparse

import fastbin
from fastbin._base.text import show_shape
from fastbin._cli.arguments import Parser, options_from
from fastbin._cli.geometry_flag import add_geometry_flag, geometry_outputs, write_geometry
from fastbin._cli.jobs import add_job_flags, job_recipe, run_jobs
from fastbin._cli.mask_flags import add_mask_flags, mask_jobs
from fastbin._cli.recipe_flags import add_variant_flags, chosen_recipe
from fastbin._options.convert import ConvertOptions
from fastbin._system.process import tuned_process


def define_convert(parser: Parser) -> None:
    parser.introduce(
        "SRC OUT --preset NAME", "convert any images with any recipe", "imagenet/val bins --preset imagenet"
    )
    parser.set_defaults(run=_convert)
    add_job_flags(parser, "OUT", "the tensor folder", ConvertOptions)
    add_mask_flags(parser)
    add_geometry_flag(parser)
    parser.add_report_flags()


def define_presets(parser: Parser) -> None:
    summary = "list the presets, or print a preset or a model's preprocessing as a recipe file"
    parser.introduce("[NAME]", summary, "yolo --size 320 > yolo.toml")
    parser.set_defaults(run=_presets, recipe=None, transform=None, function=None)
    add = parser.group("Choose what to print").add_mutually_exclusive_group().add_argument
    add("preset", nargs="?", metavar="NAME", help="the preset to print")
    add("--model", metavar="NAME_OR_FOLDER", help="print the preprocessing of this timm or Hugging Face model")
    add_variant_flags(parser)
    parser.add_report_flags(quiet=False)


def _convert(args: argparse.Namespace) -> int:
    with tuned_process():
        from fastbin._convert.job import job_of

        job = job_of(args.source, args.output, job_recipe(args), options_from(args, ConvertOptions))
        jobs = [job, *mask_jobs(job, args)]
        folders = geometry_outputs(jobs, args)
        code = run_jobs(jobs, args)
        write_geometry(job, folders, args)
        return code


def _presets(args: argparse.Namespace) -> int:
    import json

    from fastbin._recipe.presets import PRESETS
    from fastbin._recipe.recipe import resamplers, spec_of
    from fastbin._recipe.stored import to_table
    from fastbin._steps.warp import Warp

    if recipe := chosen_recipe(args):
        print(json.dumps(to_table(recipe)) if args.json else fastbin.dump_recipe(recipe).rstrip())
        return 0
    if args.json:
        print(json.dumps({name: to_table(recipe) for name, recipe in PRESETS.items()}))
        return 0
    for name, recipe in PRESETS.items():
        shape = show_shape(recipe.shape)
        warps = any(isinstance(step, Warp) for step in recipe.steps)
        resampler = ", ".join(resamplers(recipe)) or ("warp" if warps else "no resize")
        channels = recipe.channels if spec_of(recipe).channels == 3 else "grey"
        print(f"{name:<17} {shape:<12} {recipe.dtype:<8} {channels:<4} {recipe.layout}  {resampler}")
    return 0
