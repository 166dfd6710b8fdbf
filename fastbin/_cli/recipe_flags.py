"""How every command names a recipe, and adjusts it."""

from __future__ import annotations

import argparse
import shlex
from typing import Any

import fastbin
from fastbin._base.errors import RefusedError
from fastbin._cli.arguments import Parser, numbers, side_or_size
from fastbin._steps.spec import DTYPES

_CHOOSE = "Choose the recipe"
_ADJUST = "Adjust the tensors for a device"
_ADJUSTED = ("dtype", "layout", "pillow_order", "scale", "zero_point", "pixel_format")


def add_recipe_flags(parser: Parser, required: bool, functions: bool = False) -> None:
    add = parser.group(_CHOOSE).add_mutually_exclusive_group(required=required).add_argument
    add("--preset", metavar="NAME", help="one of `fastbin presets`")
    add("--recipe", metavar="FILE", help="a recipe file")
    add("--model", metavar="NAME_OR_FOLDER", help="the preprocessing of a timm, Hugging Face or exported model")
    add("--transform", metavar="MODULE:NAME", help="your torchvision or timm transform, from the current folder")
    if required or functions:  # Without images, a function has no shape.
        add("--function", metavar="MODULE:NAME", help="any function of yours from a PIL image to an array; not fused")
        add = parser.group(_CHOOSE).add_argument
        add("--function-takes", choices=("image", "path"), help="default: image, in RGB")
        add("--function-varies", action="store_true", help="the array's shape depends on the image")
    add_variant_flags(parser)


def add_variant_flags(parser: Parser) -> None:
    """Those that go with --preset or --model."""
    add = parser.group(_CHOOSE).add_argument
    add("--size", type=side_or_size, metavar="N|WxH", help="the preset's final side, or its width and height")
    for key in ("mean", "std"):
        add(f"--{key}", type=numbers, nargs="+", metavar="X", help=f"the preset's {key}: one number, or three")
    add(
        "--model-backend",
        choices=("torchvision", "pil"),
        help="the backend of a Hugging Face processor (default: torchvision)",
    )


def names_a_recipe(args: argparse.Namespace) -> bool:
    return any(getattr(args, key) is not None for key in ("preset", "recipe", "model", "transform", "function"))


def chosen_recipe(args: argparse.Namespace) -> fastbin.Recipe | None:
    if args.model_backend and args.model is None:
        raise RefusedError("--model-backend works only with --model")
    if getattr(args, "function", None) is not None:
        return _function_recipe(args)
    if getattr(args, "function_takes", None) or getattr(args, "function_varies", False):
        raise RefusedError("--function-takes and --function-varies work only with --function")
    moments = {key: [n for word in words for n in word] for key in ("mean", "std") if (words := getattr(args, key))}
    if args.preset is not None:
        return fastbin.preset(args.preset, size=args.size, **moments)
    if args.size or moments:
        flag = next(iter(moments), "size")
        raise RefusedError(
            f"--{flag} works only with --preset", "a recipe file, a model or a transform sets this itself"
        )
    if args.model is not None:
        return fastbin.from_model(args.model, backend=args.model_backend)
    if args.recipe is not None:
        return fastbin.load_recipe(args.recipe)
    if args.transform is None:
        return None
    from fastbin._base.user_code import import_object
    from fastbin._recipe.torchvision import from_named_transform

    transform = import_object(args.transform)
    try:
        return from_named_transform(transform, shlex.quote(args.transform))
    except RefusedError as error:
        raise RefusedError(f"{args.transform}: {error.cause}", error.fix) from None


def _function_recipe(args: argparse.Namespace) -> fastbin.Recipe:
    for key in ("size", "mean", "std", "layout", "no_normalize", "pillow_order"):
        if getattr(args, key, None):
            raise RefusedError(
                f"--{key.replace('_', '-')} does not apply to a function", f"do that inside {args.function}"
            )
    takes = args.function_takes or "image"
    dtype = getattr(args, "dtype", None)
    return fastbin.from_function(args.function, takes=takes, varies=args.function_varies, dtype=dtype)


def add_adjusting_flags(parser: Parser, layout: bool = True) -> None:
    add = parser.group(_ADJUST).add_argument
    add("--dtype", choices=DTYPES, help="default: the recipe's")
    if layout:
        add("--layout", choices=("chw", "hwc", "cwh"), type=str.lower, help="default: the recipe's")
        add("--pad-to", type=side_or_size, metavar="N|WxH", help="pad at the right and the bottom to this fixed size")
    add_device_flags(parser)
    add("--no-normalize", action="store_true", help="skip normalisation")
    add("--pillow-order", choices=("12.1", "12.2", "13.0"), help="resize like this Pillow version (default: installed)")


def add_device_flags(parser: Parser) -> None:
    add = parser.group(_ADJUST).add_argument
    add("--scale", type=float, metavar="S", help="quantise to int8 or uint8: round(value / S) + zero point")
    add("--zero-point", type=int, metavar="Z", help="default: 0")
    add(
        "--pixel-format",
        choices=("rgb888", "nv12", "nv21"),
        type=str.lower,
        help="write uint8 pixels, for a device that normalises them",
    )


def adjusted(recipe: fastbin.Recipe, args: argparse.Namespace) -> fastbin.Recipe:
    from dataclasses import replace

    from fastbin._recipe.recipe import pinned, without_normalize

    recipe = without_normalize(recipe) if getattr(args, "no_normalize", False) else recipe
    if size := getattr(args, "pad_to", None):
        from fastbin._recipe.devices import padded

        recipe = padded(recipe, size if isinstance(size, tuple) else (size, size))
    changes: dict[str, Any] = {key: value for key in _ADJUSTED if (value := getattr(args, key, None)) is not None}
    if getattr(args, "aipp_config", None) is not None:
        changes.setdefault("pixel_format", recipe.pixel_format or "rgb888")
    if "pixel_format" in changes:
        changes.setdefault("dtype", "uint8")
    return pinned(replace(recipe, **changes))
