"""Detection datasets in YOLO's and VOC's forms, as COCO tables."""

import os
from typing import Any

from fastbin._sources import voc, yolo
from fastbin._sources.source import Source, dataset_form


def coco_table(path: str | os.PathLike[str], split: str | None = None, images: str | None = None) -> Any:
    """The dataset as a dict with COCO's `images`, `categories` and `annotations`, or None for any other path.

    `split` and `images` are the flags of these names. A `file_name` is the image's name in the source at `path`.
    A `bbox` is left, top, width and height, measured from the image's outer corner, as in COCO. A category's `id` is
    its place in the list, from 0. The key `form` is "yolo" or "voc", and `classes` says what the dataset states:

    - "stated": all the model's classes, in its order;
    - "numbers": only the numbers that occur, so the model may have more classes;
    - "names": only the names that occur. They are sorted, and the model's order is not known.
    """
    path = os.fspath(path)
    form = dataset_form(path)
    return form and {"yolo": yolo, "voc": voc}[form].coco_table(path, split, images) | {"form": form}


def text_files(source: Source) -> list[str]:
    """The lists and label files that a dataset leads to, which are inputs though no flag names them."""
    split = source.options.get("split")
    if dataset_form(source.path) == "yolo":
        return yolo.text_files(source.path, split, source.detail)
    return [voc.split_file(source.path, split)] if split else []
