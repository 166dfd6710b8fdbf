"""Estimates the disk space that a run needs, and refuses one that clearly cannot fit."""

import contextlib
import logging
import os
from collections.abc import Collection

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.text import show_bytes, show_shape
from fastbin._convert.job import Job
from fastbin._loading.loaders import recorded_size
from fastbin._recipe.recipe import function_of, pipeline_of, spec_of, tensor_bytes
from fastbin._steps.normalize import Normalize
from fastbin._system.disks import file_system, free_bytes, free_inodes

_log = logging.getLogger("fastbin")
_SAMPLED, _CALLED = 64, 4  # Images whose header is read, or that a user's function is called on.
_MARGIN = 0.9  # The sample's error is well inside this.
_COMPRESSING = ("zfs", "btrfs", "bcachefs")
SPARE_INODES = 8  # For the folder's own record.


def needed_bytes(job: Job, files: list[int], images: int, precise: bool) -> int:
    """From the headers of a few images. Without `precise`, the files' full size is enough while it fits."""
    if not files:
        return 0
    full = tensor_bytes(job.recipe)
    if full and not precise and images * full < _MARGIN * free_bytes(job.folder):
        return images * full
    sampled = files[:: max(len(files) // (_CALLED if function_of(job.recipe) else _SAMPLED), 1)]
    sizes = [size for file in sampled if (size := _stored_bytes(job, file * job.packing.per_file))]
    return round(images * sum(sizes) / len(sizes)) if sizes else 0


def _stored_bytes(job: Job, index: int) -> int:
    with contextlib.suppress(ImageError):  # The run itself reports bad images.
        if function_of(job.recipe):
            return spec_of(job.recipe).nbytes(recorded_size(job.reader, job.recipe, index))
        return pipeline_of(job.recipe).stored_bytes(*job.reader.image_size(index, "pillow"))
    return 0


def check_space(job: Job, files: int, images: int, needed: int, replaced: Collection[str]) -> None:
    """`replaced` are files in the folder whose blocks the run will free."""
    if files and (inodes := free_inodes(job.folder)) < files - len(replaced):
        raise RefusedError(
            f"{job.output}: {files:,} files are to be written, but the file system has only {inodes:,} inodes left",
            "remove some files there, choose another folder, or put more images in a file with a larger batch size",
        )
    free = free_bytes(job.folder)
    for name in replaced if needed > _MARGIN * free else ():
        with contextlib.suppress(OSError):
            free += os.lstat(job.folder / name).st_blocks * 512
    if needed <= _MARGIN * free:
        return
    if needed * _MARGIN <= free or file_system(job.folder) in _COMPRESSING:
        _log.warning(
            "%s needs about %s, and %s is free, so the disk may fill; free some space, or choose another folder",
            *(job.output, show_bytes(needed), show_bytes(free)),
        )
        return
    item_bytes = spec_of(job.recipe).item_bytes
    hints = ["free some space", "choose another folder"]
    if item_bytes > 2:
        hints.append(f"use --dtype float16 ({show_bytes(needed / 2)})")
    if item_bytes > 1 and not any(isinstance(step, Normalize) for step in job.recipe.steps):
        hints.append(f"use --dtype uint8 ({show_bytes(needed / item_bytes)})")
    raise RefusedError(
        f"{job.output}: {images:,} tensors of {show_shape(job.recipe.shape)} {job.recipe.dtype} need about "
        f"{show_bytes(needed)}, but only {show_bytes(free)} is free",
        f"{', '.join(hints[:-1])} or {hints[-1]}. "
        "Or store no tensors: `fastbin mount` makes them as they are read, and `fastbin run` a chunk at a time",
    )
