"""Lists a dataset's samples in order, and reads them."""

import pkgutil

from fastbin._base.errors import RefusedError
from fastbin._sources.reader import Reader
from fastbin._sources.source import OPTIONS, Source, dataset_form

__all__ = ["KINDS", "OPTIONS", "Reader", "Source", "open_source"]

# Each kind of source, and what makes its Reader from a Source. Imported when used.
KINDS = {
    "folder": "fastbin._sources.folders:flat",
    "tree": "fastbin._sources.folders:tree",
    "archive": "fastbin._sources.folders:tree",
    "image-folder": "fastbin._sources.folders:image_folder",
    "list": "fastbin._sources.listed:list_file",
    "paths": "fastbin._sources.listed:paths",
    "annotations": "fastbin._sources.annotations:annotations",
    "parquet": "fastbin._sources.parquet:parquet",
    "veri": "fastbin._sources.veri:veri",
    "cifar10": "fastbin._sources.cifar:cifar",
    "cifar100": "fastbin._sources.cifar:cifar",
    "masks": "fastbin._sources.masks:masks",
}
_TABLES = ("list", "parquet")
_CIFAR = ("cifar10", "cifar100")


def open_source(source: Source) -> Reader:
    reader = pkgutil.resolve_name(KINDS[source.kind])(source)
    if not source.options:
        return reader
    from fastbin._sources import choosing, classes, labels

    options = reader.source.options
    _check_options(reader.source)
    if "include" in options:
        reader = choosing.included(reader, options["include"])
    if "labels" in options:
        column = None if reader.source.kind in _TABLES else options.get("image_column")
        reader.labels = labels.labels_by_name(
            options["labels"], reader.names, reader.source.images, reader.notes, column, options.get("label_column")
        )
        reader.classes = None
        reader.label_problem = ""
    if "classes" in options:
        if reader.labels is None:
            problem = f"{reader.source.path} has no class folders or labels to number; add --labels FILE"
            raise RefusedError(reader.label_problem or problem)
        reader.labels = classes.number_classes(options["classes"], reader.labels, reader.classes or [])
        reader.classes = None
    return choosing.sampled(reader, options["sample"], options["seed"]) if "sample" in options else reader


def _check_options(source: Source) -> None:
    """Only now is the kind certain: a folder may have turned out to hold Parquet or CIFAR files."""
    for key, kinds in {"image_column": _TABLES, "label_column": (*_TABLES, "cifar100")}.items():
        if key in source.options and source.kind not in kinds and "labels" not in source.options:
            flag = key.replace("_", "-")
            raise RefusedError(
                f"{source.path} has no columns", f"--{flag} works only with a list, Parquet or --labels FILE"
            )
    has_splits = source.kind in ("parquet", *_CIFAR) or (source.kind == "annotations" and dataset_form(source.path))
    if "split" in source.options and not has_splits:
        cause = "--split works only with Parquet, CIFAR, YOLO and VOC datasets"
        raise RefusedError(cause, f"give the split's own folder in {source.path}")
