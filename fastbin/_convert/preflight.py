"""What can be seen to be wrong with a job before anything is written."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_TENSOR_BYTES
from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._convert.job import Job
from fastbin._convert.recheck import says_nothing_new
from fastbin._recipe.masks import looks_meant_for_masks
from fastbin._recipe.recipe import pipeline_of, tensor_bytes, traps
from fastbin._store.consumers import name_warnings
from fastbin._store.manifest import HIDDEN
from fastbin._store.naming import is_tensor_name
from fastbin._store.recorded import RESULTS_FILE
from fastbin._store.sidecars import LABELLED, Sidecar
from fastbin._system.files import check_writable, existing_parent, is_stream

_LOOKED_AT = 32


def check_job(job: Job, samples: int) -> None:
    if (tensor_bytes(job.recipe) or 0) > MAX_TENSOR_BYTES:
        raise RefusedError(
            f"a {job.recipe.dtype} tensor of shape {job.recipe.shape} is above the limit of 4 GiB", "use a smaller size"
        )
    if not job.packing.file_count(samples):
        raise RefusedError(
            f"{samples} images do not fill a batch of {job.packing.batch_size}, and the last one is to be dropped",
            "use a smaller batch, or --last-batch pad",
        )
    if not job.output:
        raise RefusedError("the output folder's name is empty", "give one")
    for folder in filter(None, (job.folder, job.label_folder)):
        check_writable(folder)
    if (job.folder / HIDDEN / RESULTS_FILE).exists():
        raise RefusedError(f"{job.output} holds a model's results", "choose another folder for the tensors")
    if _has_class_folders(job) and job.folder.is_relative_to(job.reader.root):
        raise RefusedError(f"{job.output} is inside the source, among its classes", "put it elsewhere")
    _check_sidecars(job)
    pipeline_of(job.recipe)  # Refuses values that the dtype cannot hold.


def _has_class_folders(job: Job) -> bool:
    return job.reader.source.kind in ("tree", "image-folder") and bool(job.reader.labels)


def _adds_a_class(job: Job, path: Path) -> bool:
    """Whether writing there would make a folder at the top of a source whose folders are its classes."""
    return _has_class_folders(job) and not path.parent.exists() and existing_parent(path) == Path(job.reader.root)


def _is_precious(job: Job, path: Path) -> bool:
    """Whether writing text there would destroy a folder, an image, a tensor or other data."""
    if path.is_dir() or path.is_relative_to(job.folder / HIDDEN):
        return True
    if path.parent in (job.folder, job.label_folder) and is_tensor_name(path.name):
        return True
    head = b""
    with contextlib.suppress(FileNotFoundError):
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            head = file.read(1024)
    # All zeros is what a power cut makes of a text file.
    return (0 in head and any(head)) or path.name.lower().endswith(IMAGE_SUFFIXES)


def _check_sidecars(job: Job) -> None:
    taken = {*map(os.path.realpath, filter(None, job.reader.source.inputs)), str(job.folder)}
    for sidecar in job.sidecars:
        path = os.path.realpath(sidecar.path)
        if path in taken or _is_precious(job, Path(path)):
            raise RefusedError(f"{sidecar.path} is a folder, an input or another output", "give that file another name")
        if _adds_a_class(job, Path(path)):
            raise RefusedError(
                f"{sidecar.path} would add a folder to the source, which the next run would count as a class",
                "put the file outside the source",
            )
        taken.add(path)
        if os.path.isfile(path) or not os.path.exists(sidecar.path):
            check_writable(Path(path).parent)
        if sidecar.kind in LABELLED:
            _check_labels(job, sidecar)
        if sidecar.kind not in ("geometry", "aipp") and _breaks_line(job.output + "".join(job.files)):
            name = next(filter(_breaks_line, (job.output, *job.files)))
            raise RefusedError(f"{name!r} contains a line break, which is not allowed in {sidecar.path}", "rename it")
        _check_replaceable(job, sidecar)


def _check_labels(job: Job, sidecar: Sidecar) -> None:
    if job.reader.label_problem or job.reader.labels is None:
        cause = "the source has no labels; give class folders, a list with labels, or --labels FILE"
        raise RefusedError(f"{sidecar.path} cannot be written: {job.reader.label_problem or cause}")
    texts = (label for label in set(job.reader.labels) if isinstance(label, str))
    for label in sorted(texts):
        if _breaks_line(label):
            raise RefusedError(
                f"the label {label!r} contains a line break, which is not allowed in {sidecar.path}",
                "correct it, or number the labels with --classes FILE",
            )
        if job.packing.per_file > 1 and len(label.split()) != 1:
            raise RefusedError(
                f"the label {label!r} is not one word, and {sidecar.path} separates a batch's labels by spaces",
                "number the labels with --classes FILE, or leave out --batch-size",
            )


def _check_replaceable(job: Job, sidecar: Sidecar) -> None:
    inputs = [*job.reader.source.inputs, *job.other_inputs]
    if job.reader.source.kind == "annotations" and sidecar.path.is_file():
        from fastbin._sources.datasets import text_files

        inputs += text_files(job.reader.source)
    sidecar.file.check(overwrite=True, inputs=inputs)
    with contextlib.suppress(FileNotFoundError):  # Another shard has just removed it.
        is_file = sidecar.path.is_file() and not is_stream(sidecar.path)
        if is_file and not (job.overwrite or sidecar.file.is_own() or says_nothing_new(job, sidecar)):
            sidecar.file.check(overwrite=False)


def _breaks_line(text: str) -> bool:
    return len(f"{text}.".splitlines()) > 1


def _lost_ids(job: Job) -> Iterator[str]:
    """Going by the headers of a few images."""
    from PIL import Image

    count = len(job.reader.names)
    for index in range(0, count, count // _LOOKED_AT + 1):
        # The run itself reports bad images, on which Pillow's plug-ins raise many kinds of error.
        with contextlib.suppress(Exception), job.reader.open(index) as file, Image.open(file) as image:
            if kind := {"P": "a palette", "I;16": "a 16-bit", "I": "a 16-bit"}.get(image.mode):
                yield (
                    f"{job.reader.describe(index)} is {kind} image, and this recipe turns it into 8-bit colours; "
                    'to keep a mask\'s ids, write decoder = "mask", or use --masks'
                )
                return


def warnings_about(job: Job, dropped: int) -> Iterator[str]:
    if dropped:
        yield f"the last {dropped} image(s) do not fill a batch and are dropped, as asked"
    yield from traps(job.recipe)
    yield from _lost_ids(job) if looks_meant_for_masks(job.recipe) else ()
    yield from job.reader.notes
    yield from name_warnings(job.output, job.files)
    for sidecar in job.sidecars:
        if sidecar.kind == "info" and " " in job.output + "".join(job.files):
            yield f"{sidecar.path} is split on spaces by its readers, but its paths contain spaces; rename them"
        if Path(os.path.realpath(sidecar.path)).parent == job.folder:
            yield f"msame will read {sidecar.path} as a tensor; put it outside {job.output}"
