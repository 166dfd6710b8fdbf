"""The second job of `fastbin convert --masks`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from fastbin._base.errors import RefusedError
from fastbin._cli.arguments import Parser

if TYPE_CHECKING:
    from fastbin._convert.job import Job

_IGNORED = 255  # The id that segmentation datasets keep for pixels that do not count.


def add_mask_flags(parser: Parser) -> None:
    add = parser.group("Also convert label masks").add_argument
    add("--masks", metavar="DIR", help="label masks with the images' names; resized and cropped like the images")
    add("--mask-out", metavar="DIR", help="the folder for the masks' tensors")
    add("--mask-dtype", choices=("int64", "int32", "uint8"), help="default: int64")
    add("--mask-fill", type=int, metavar="ID", help=f"the id of padding (default: {_IGNORED})")


def mask_jobs(job: Job, args: argparse.Namespace) -> list[Job]:
    """One, with the names and batches of `job`, or none."""
    if all(value is None for value in (args.masks, args.mask_out, args.mask_dtype, args.mask_fill)):
        return []
    if args.masks is None or args.mask_out is None:
        raise RefusedError(
            "--masks DIR and --mask-out DIR go together, and the other mask flags with them", "give both"
        )
    from fastbin._convert.job import Job, fitted
    from fastbin._recipe.masks import mask_recipe
    from fastbin._sources.masks import masks_of

    recipe = mask_recipe(job.recipe, args.mask_dtype or "int64", _IGNORED if args.mask_fill is None else args.mask_fill)
    reader = masks_of(job.reader.whole_images, args.masks, job.recipe.decoder)
    masks = Job(*fitted(reader, recipe, job.packing.batch_size), args.mask_out, job.packing)
    if masks.folder.is_relative_to(job.folder):
        raise RefusedError(
            f"{args.mask_out} overlaps the images' output folder", "give the masks a folder of their own"
        )
    return [masks]
