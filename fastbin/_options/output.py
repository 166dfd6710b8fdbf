"""How tensors are named and packed, and which text files go with them."""

from dataclasses import dataclass

from fastbin._base.checks import PathLike
from fastbin._options.record import Options, option
from fastbin._options.values import (
    COUNT,
    FILE,
    SWITCH,
    TEXT,
    choice,
)

SIDE_FILES = ("info_file", "label_file", "list_file", "geometry_file", "aipp_config")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PackingOptions(Options):
    heading = "Name and pack the files"

    names: str | None = option(
        TEXT, "stem (the default), path, index, or a pattern such as 'in_{index:05d}'", metavar="PATTERN"
    )
    batch_size: int | None = option(COUNT, "N images per file, named 0.bin, 1.bin, ...")
    last_batch: str = option(choice("pad", "short", "drop"), "default: pad, with zeros", default="pad")
    format: str = option(choice("bin", "npy"), "default: bin", default="bin")
    batch_axis: bool = option(SWITCH, "give the .npy file of one image a first axis of 1", default=False)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SideFileOptions(Options):
    heading = "Write text files beside the tensors"

    info_file: PathLike | None = option(FILE, "`index path width height` lines, for the ModelZoo")
    label_file: PathLike | None = option(FILE, "each tensor file's name and labels")
    labels_only: bool = option(SWITCH, "leave the names out of the label file", default=False)
    list_file: PathLike | None = option(FILE, "one path per line, for SNPE, QNN or RKNN")
    geometry_file: PathLike | None = option(FILE, "each image's size, scale and offset, as JSON lines")
    aipp_config: PathLike | None = option(FILE, "an AIPP file; the tensors are then bytes that the device normalises")
