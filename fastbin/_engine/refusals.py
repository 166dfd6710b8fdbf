"""What can be seen to be wrong with a job before anything is written."""

import os
from collections.abc import Iterator
from pathlib import Path

from fastbin._engine.job import Job
from fastbin._errors import RefusedError
from fastbin._limits import MAX_TENSOR_BYTES
from fastbin._output import sidecars
from fastbin._output.manifest import HIDDEN
from fastbin._output.naming import is_tensor_name, reader_warnings
from fastbin._output.writers import existing_parent
from fastbin._recipe.recipe import ITEM_BYTES
from fastbin._sources.folders import IMAGE_SUFFIXES
from fastbin._transform import transform_for


def check_job(job: Job, samples: int) -> None:
    shape, dataset = job.recipe.shape, job.dataset
    if shape and shape[0] * shape[1] * shape[2] * ITEM_BYTES[job.recipe.dtype] > MAX_TENSOR_BYTES:
        raise RefusedError(
            f"a {job.recipe.dtype} tensor of shape {shape} is above the limit of 4 GiB; use a smaller size"
        )
    if not job.packing.file_count(samples):
        raise RefusedError(
            f"{samples} images fill no batch of {job.packing.batch_size}, and the last one is to be "
            "dropped; use a smaller batch, or --last-batch pad"
        )
    if not job.output:
        raise RefusedError("the output folder's name is empty; give one")
    for folder in filter(None, (job.folder, job.label_folder)):
        _check_writable(folder)
    if dataset.source.kind in ("tree", "image-folder") and dataset.labels and job.folder.is_relative_to(dataset.root):
        raise RefusedError(f"{job.output} lies inside the source, among its classes; put it elsewhere")
    _check_sidecars(job)
    transform_for(job.recipe)  # Refuses values that the dtype cannot hold.


def _check_writable(folder: Path) -> None:
    parent = existing_parent(folder)
    if not parent.is_dir():
        raise RefusedError(f"{parent} is not a folder; remove it or choose another path")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise RefusedError(f"{parent} is read-only for you; make it writable or choose another folder")


def _is_precious(job: Job, path: Path) -> bool:
    """Whether writing text there would destroy a folder, an image, a tensor or other data."""
    if path.is_dir() or path.is_relative_to(job.folder / HIDDEN):
        return True
    if path.parent in (job.folder, job.label_folder) and is_tensor_name(path.name):
        return True
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(1024)
    # All zeros is what a power cut makes of a text file.
    return (0 in head and any(head)) or path.name.lower().endswith(IMAGE_SUFFIXES)


def _check_sidecars(job: Job) -> None:
    source = job.dataset.source
    taken = {source.path, source.detail, str(job.folder)}
    for sidecar in job.sidecars:
        path = os.path.realpath(sidecar.path)
        if path in taken or _is_precious(job, Path(path)):
            raise RefusedError(f"{sidecar.path} is a folder, an input or another output; give that file another name")
        taken.add(path)
        if os.path.isfile(path) or not os.path.exists(sidecar.path):
            _check_writable(Path(path).parent)
        if sidecar.lines is sidecars.named_labels and job.dataset.labels is None:
            raise RefusedError(
                f"{sidecar.path} cannot be written, as the source has no labels; give a tree of class folders, "
                "or a list file with a label on each line"
            )
        if sidecar.lines is not sidecars.geometry and "\n" in job.output + "".join(job.files):
            name = next(name for name in (job.output, *job.files) if "\n" in name)
            raise RefusedError(f"{name!r} holds a line break, which {sidecar.path} cannot; rename it")


def warnings_about(job: Job) -> Iterator[str]:
    yield from job.dataset.notes
    yield from reader_warnings(job.output, job.files)
    for sidecar in job.sidecars:
        if sidecar.lines is sidecars.info and " " in job.output + "".join(job.files):
            yield f"{sidecar.path} is split on spaces by its readers, but its paths hold some; rename to be safe"
        if Path(os.path.realpath(sidecar.path)).parent == job.folder:
            yield f"msame will read {sidecar.path} as a tensor; put it outside {job.output}"
