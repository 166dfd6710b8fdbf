"""Which samples go into which file, and under what name."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fastbin._errors import RefusedError
from fastbin._limits import MAX_BATCH
from fastbin._recipe import checks
from fastbin._sources.dataset import Dataset

NAMES = ("stem", "path", "index")
LAST_BATCHES = ("pad", "short", "drop")
FORMATS = ("bin", "npy")
_NAME_MAX = 255


@dataclass(frozen=True, kw_only=True)
class Packing:
    batch_size: int | None = None  # None gives one file per image, with no batch axis.
    last_batch: str = "pad"
    names: str = "stem"
    format: str = "bin"
    label_folder: str = ""  # Where each file's labels go as int64, relative to the tensor folder.

    def __post_init__(self) -> None:
        checks.choice("names", self.names, NAMES)
        checks.choice("last_batch", self.last_batch, LAST_BATCHES)
        checks.choice("format", self.format, FORMATS)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
            if self.batch_size > MAX_BATCH:
                raise RefusedError(f"batch_size is {self.batch_size}; the limit is {MAX_BATCH:,}")
            if self.names != "index":
                raise RefusedError(f"batch files are numbered, so names cannot be {self.names!r}; leave it out")

    @functools.cached_property
    def per_file(self) -> int:
        return self.batch_size or 1

    def file_count(self, samples: int) -> int:
        return samples // self.per_file if self.last_batch == "drop" else -(-samples // self.per_file)

    def members(self, file: int, samples: int) -> range:
        return range(file * self.per_file, min((file + 1) * self.per_file, samples))

    def slots(self, members: int) -> int:
        """How many tensors a file of `members` images holds."""
        return self.per_file if self.last_batch == "pad" else members

    def file_shape(self, members: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.batch_size is None else (self.slots(members), *shape)


def check_count(key: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise RefusedError(f"{key} is {value!r}; it must be a whole number of 1 or more")


def is_tensor_name(name: str) -> bool:
    return name.lower().endswith((".bin", ".npy"))


def tensor_names(folder: Path) -> list[str]:
    try:
        return list(filter(is_tensor_name, os.listdir(folder)))
    except FileNotFoundError:
        return []


def file_names(dataset: Dataset, packing: Packing) -> list[str]:
    suffix = f".{packing.format}"
    if packing.names == "index":
        return [f"{index}{suffix}" for index in range(packing.file_count(len(dataset.names)))]
    bases = _joined(dataset.names) if packing.names == "path" else (n.rpartition("/")[2] for n in dataset.names)
    names = [(base.rpartition(".")[0] or base) + suffix for base in bases]
    if len(set(names)) < len(names):
        raise _collision(dataset, names, packing)
    for index, name in enumerate(names):
        if len(name) > _NAME_MAX // 4 and len(os.fsencode(name)) > _NAME_MAX:
            raise RefusedError(
                f"{dataset.describe(index)}: its tensor's name would exceed {_NAME_MAX} bytes; "
                "shorten the name, or use `fastbin convert --names index`"
            )
    return names


def _joined(paths: list[str]) -> Iterator[str]:
    absolute = [os.path.dirname(os.path.normpath(path)) for path in paths if os.path.isabs(path)]
    shared = os.path.commonpath(absolute) if absolute else "/"
    for path in paths:
        relative = os.path.relpath(path, shared) if os.path.isabs(path) else path
        *folders, name = relative.split("/")
        name = name if "." in name else f"{name}."  # So that a dot in a folder is not taken for the suffix.
        yield "_".join([*(folder for folder in folders if folder not in ("", ".", "..")), name])


def _collision(dataset: Dataset, names: list[str], packing: Packing) -> RefusedError:
    first_with: dict[str, int] = {}
    index = next(index for index, name in enumerate(names) if first_with.setdefault(name, index) != index)
    other = first_with[names[index]]
    apart = os.path.dirname(dataset.names[index]) != os.path.dirname(dataset.names[other])
    way = "path" if apart and packing.names == "stem" else "index"
    return RefusedError(
        f"{dataset.describe(other)} and {dataset.describe(index)} would both be written as {names[index]}; "
        f"rename one, or use `fastbin convert --names {way}`"
    )


def reader_warnings(folder: str, names: list[str]) -> Iterator[str]:
    """What in these names will trip ais_bench or msame."""
    unsafe = re.compile(r"[^A-Za-z0-9_./-]")
    if unsafe.search(folder) or unsafe.search("".join(names)):
        example = next(filter(unsafe.search, [folder, *names]))
        yield f"newer ais_bench refuses {example!r}: paths may hold only A-Z, a-z, 0-9 and _./-"
    if ".bin" in folder:
        yield f"msame will take the folder {folder} for a file, because its path contains '.bin'"
    by_result: dict[str, str] = {}
    for name in names if "".join(names).count(".") > len(names) else ():
        if name.startswith("."):
            yield f"msame will skip {name}, because it starts with a dot"
            return
        if by_result.setdefault(name.partition(".")[0], name) != name:
            other = by_result[name.partition(".")[0]]
            yield f"{other} and {name} agree up to the first dot, so their ais_bench results will collide"
            return
