"""Which samples go into which file, and under what name."""

import functools
import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastbin._base import checks
from fastbin._base.columns import spans
from fastbin._base.errors import RefusedError
from fastbin._base.limits import MAX_BATCH
from fastbin._sources import Reader
from fastbin._store.name_patterns import COUNTERS, fields_of, names_from, stems

NAMES = ("stem", "path", "index")
LAST_BATCHES = ("pad", "short", "drop")
FORMATS = ("bin", "npy")
_NAME_MAX = 255
_NPY_HEADER_BYTES = 128


@dataclass(frozen=True, kw_only=True)
class Packing:
    batch_size: int | None = None  # None gives one file per image, with no batch axis.
    last_batch: str = "pad"
    names: str = "stem"  # One of NAMES, or a pattern.
    format: str = "bin"
    label_folder: str = ""  # Where each file's labels go as int64, relative to the tensor folder.
    batch_axis: bool = False  # Whether the .npy file of a lone image has a first axis of 1.

    def __post_init__(self) -> None:
        if not (isinstance(self.names, str) and "{" in self.names):
            checks.choice("names", self.names, (*NAMES, "a pattern such as input_{index:05d}"))
        checks.choice("last_batch", self.last_batch, LAST_BATCHES)
        checks.choice("format", self.format, FORMATS)
        if self.names not in NAMES:
            fields_of(self.names)
            if is_tensor_name(self.names):
                raise RefusedError(
                    f"the name pattern {self.names!r} gets its suffix from --format",
                    f"end it before the dot, and give --format {self.names[-3:].lower()}",
                )
        if self.batch_axis and self.format != "npy":
            raise RefusedError("only a .npy file has a shape, so --batch-axis works only with --format npy")
        if self.batch_size is not None:
            checks.count("batch_size", self.batch_size)
            if self.batch_size > MAX_BATCH:
                raise RefusedError(f"batch_size is {self.batch_size}", f"the limit is {MAX_BATCH:,}")
            if not self.numbered:
                raise RefusedError(
                    f"batch files are numbered, so names cannot be {self.names!r}",
                    "leave it out, or give a pattern such as batch_{index:04d}",
                )

    @functools.cached_property
    def numbered(self) -> bool:
        """Whether only its place names a file, so that the files' natural order is the source's."""
        return self.names == "index" if self.names in NAMES else fields_of(self.names) <= set(COUNTERS)

    @property
    def has_batch_axis(self) -> bool:
        return self.batch_axis or self.batch_size is not None

    @functools.cached_property
    def per_file(self) -> int:
        return self.batch_size or 1

    def file_count(self, samples: int) -> int:
        return samples // self.per_file if self.last_batch == "drop" else -(-samples // self.per_file)

    def members(self, file: int, samples: int) -> range:
        return range(file * self.per_file, min((file + 1) * self.per_file, samples))

    def member_counts(self, files: np.ndarray, samples: int) -> np.ndarray:
        return np.minimum(samples - files * self.per_file, self.per_file)

    def images(self, files: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The first `counts` images of each file."""
        return spans(files * self.per_file, counts)

    def slots(self, members: int) -> int:
        """How many tensors a file of `members` images holds."""
        return self.per_file if self.last_batch == "pad" else members

    def file_shape(self, members: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.slots(members), *shape) if self.has_batch_axis else shape


def header_bytes(name: str) -> int:
    """Of a file with this name or format."""
    return _NPY_HEADER_BYTES if name.endswith("npy") else 0


@functools.lru_cache(maxsize=256)
def npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    content = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        content, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    )
    assert content.tell() == _NPY_HEADER_BYTES
    return content.getvalue()


def is_tensor_name(name: str) -> bool:
    return name.lower().endswith((".bin", ".npy"))


def tensor_names(folder: Path) -> list[str]:
    try:
        return list(filter(is_tensor_name, os.listdir(folder)))
    except FileNotFoundError:
        return []


def file_names(reader: Reader, packing: Packing) -> list[str]:
    suffix = f".{packing.format}"
    way = packing.names
    count = packing.file_count(len(reader.names))
    if way == "index":
        return [f"{index}{suffix}" for index in range(count)]
    bases = stems(reader.names, way == "path") if way in NAMES else names_from(way, reader, count)
    names = [base + suffix for base in bases]
    if len(set(names)) < len(names):
        raise _collision(reader, names, packing)
    for index, name in enumerate(names):
        if len(name) > _NAME_MAX // 4 and len(os.fsencode(name)) > _NAME_MAX:
            raise RefusedError(
                f"{reader.describe(index)}: its tensor's name would exceed {_NAME_MAX} bytes",
                "shorten the name, or use `fastbin convert --names index`",
            )
    return names


def _collision(reader: Reader, names: list[str], packing: Packing) -> RefusedError:
    first_with: dict[str, int] = {}
    index = next(index for index, name in enumerate(names) if first_with.setdefault(name, index) != index)
    other = first_with[names[index]]
    apart = os.path.dirname(reader.names[index]) != os.path.dirname(reader.names[other])
    way = "path" if apart and packing.names == "stem" else "index"
    fix = f"rename one, or use `fastbin convert --names {way}`" if packing.names in NAMES else "add {index} to --names"
    return RefusedError(
        f"{reader.describe(other)} and {reader.describe(index)} would both be written as {names[index]}", f"{fix}"
    )
