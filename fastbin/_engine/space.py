"""Estimates the disk space that a run needs, and refuses one that clearly cannot fit."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterable

from fastbin._decode import header_size
from fastbin._engine.job import Job
from fastbin._errors import ImageError, RefusedError
from fastbin._output.writers import existing_parent, file_system
from fastbin._recipe.recipe import ITEM_BYTES
from fastbin._recipe.steps import Normalize
from fastbin._text import show_bytes, show_shape
from fastbin._transform import transform_for

_SAMPLED = 64
_MARGIN = 0.9  # The sample's error is well inside this.
_COMPRESSING = ("zfs", "btrfs", "bcachefs")


def needed_bytes(job: Job, files: list[int], images: int, precise: bool) -> int:
    """From the headers of a few images. Without `precise`, the files' full size is enough while it fits."""
    if not files:
        return 0
    shape = job.recipe.shape
    full = math.prod(shape) * ITEM_BYTES[job.recipe.dtype] if shape else 0
    if full and not precise and images * full < _free_bytes(job):
        return images * full
    sampled = files[:: max(len(files) // _SAMPLED, 1)]
    sizes = [size for file in sampled if (size := _stored_bytes(job, file * job.packing.per_file))]
    return round(images * sum(sizes) / len(sizes)) if sizes else 0


def _stored_bytes(job: Job, index: int) -> int:
    dataset, path = job.dataset, os.path.join(job.dataset.root, job.dataset.names[index])
    with contextlib.suppress(OSError, ImageError):  # The run itself reports bad images.
        if dataset.pixels is not None:
            return transform_for(job.recipe).stored_bytes(dataset.pixels.shape[3], dataset.pixels.shape[2])
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return transform_for(job.recipe).stored_bytes(*header_size(file, "pillow"))
    return 0


def _free_bytes(job: Job) -> float:
    usage = shutil.disk_usage(existing_parent(job.folder))
    return usage.free if usage.total else math.inf  # Some file systems report no size.


def check_space(job: Job, images: int, needed: int, replaced: Iterable[str]) -> None:
    """`replaced` are files in the folder whose blocks the run will free."""
    free = _free_bytes(job)
    if needed * _MARGIN <= free:
        return
    for name in replaced:
        with contextlib.suppress(OSError):
            free += os.lstat(job.folder / name).st_blocks * 512
    if needed * _MARGIN <= free or file_system(job.folder) in _COMPRESSING:
        return
    item_bytes, hints = ITEM_BYTES[job.recipe.dtype], ["free some space", "choose another folder"]
    if item_bytes > 2:
        hints.append(f"use --dtype float16 ({show_bytes(needed / 2)})")
    if item_bytes > 1 and not any(isinstance(step, Normalize) for step in job.recipe.steps):
        hints.append(f"use --dtype uint8 ({show_bytes(needed / item_bytes)})")
    raise RefusedError(
        f"{job.output}: {images:,} tensors of {show_shape(job.recipe.shape)} {job.recipe.dtype} need about "
        f"{show_bytes(needed)}, but only {show_bytes(free)} is free; "
        f"{', '.join(hints[:-1])} or {hints[-1]}"
    )
