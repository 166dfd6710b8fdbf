"""Tensor files that fastbin has no record of. A `.npy` file tells its form; of a raw one, it must be stated."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError, error_text
from fastbin._base.text import natural_order, show_shape
from fastbin._sources.sample import Sample
from fastbin._store.tensors import TensorFile, TensorFolder, fingerprint, read_file

SUFFIXES = (".bin", ".npy")
RAW_SUFFIXES = (*SUFFIXES, ".raw")  # With the name that Qualcomm's tools use.


class UnreadableError(RefusedError):
    """A file holds no tensor, or none of the stated form."""


class ArrayHeader(NamedTuple):
    """What a file says of itself. Only `.npy` tells a shape and a dtype."""

    start: int
    nbytes: int
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    in_c_order: bool = True


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableError(
            f"{path} cannot be read: {error.strerror}", "check the path and its permissions"
        ) from None
    except (ValueError, EOFError) as error:
        raise UnreadableError(
            f"{path} is not a complete numeric .npy file: it is truncated or damaged ({error_text(error)})",
            "write it again",
        ) from None


def mapped_npy(path: Path) -> np.memmap:
    with _reading(path):
        return np.lib.format.open_memmap(path, mode="r")


def header_of(path: Path) -> ArrayHeader:
    if path.suffix.lower() != ".npy":
        with _reading(path):
            return ArrayHeader(0, path.stat().st_size)
    array = mapped_npy(path)
    dtype = array.dtype.name if array.dtype.isnative else array.dtype.str
    return ArrayHeader(array.offset, array.nbytes, array.shape, dtype, array.flags.c_contiguous)


class ForeignFolder(TensorFolder):
    """`dtype` and `sample_shape` are what raw files are stated to hold. None stands for an axis of any size."""

    def __init__(
        self,
        path: Path,
        dtype: str = "float32",
        sample_shape: Sequence[int | None] | None = None,
        suffixes: tuple[str, ...] = SUFFIXES,
    ) -> None:
        self.path = path
        self._dtype = dtype
        self._sample_shape = sample_shape
        try:
            with os.scandir(path) as entries:
                names = [each.name for each in entries if each.name.lower().endswith(suffixes) and not each.is_dir()]
        except OSError as error:
            raise RefusedError(f"{path} cannot be read: {error.strerror}", "give a folder of tensor files") from None
        # macOS leaves a `._` file beside each one that it copies.
        self.names = sorted((name for name in names if not name.startswith("._")), key=natural_order)

    def file(self, name: str) -> TensorFile:
        header = header_of(self.path / name)
        shape = header.shape
        if shape is None:
            shape = self._raw_shape(self.path / name, header.nbytes)
        elif self._sample_shape is None or len(shape) != len(self._sample_shape) + 1:
            shape = (1, *shape)
        return TensorFile(name, [Sample(name)] * shape[0], shape, header.dtype or self._dtype)

    def _raw_shape(self, path: Path, size: int) -> tuple[int, ...]:
        sample = tuple(filter(None, self._sample_shape or ()))
        if self._sample_shape is None:
            raise UnreadableError(
                f"nothing records the shape of {path}", "give --preset NAME, or --shape such as 3,224,224"
            )
        if len(sample) < len(self._sample_shape):
            raise UnreadableError(
                f"{path} holds {size:,} bytes of unknown shape",
                "dynamic axes need the shape that .npy files carry: convert with --format npy",
            )
        sample_bytes = math.prod(sample) * np.dtype(self._dtype).itemsize
        samples, rest = divmod(size, sample_bytes)
        if rest or not samples:
            raise UnreadableError(
                f"{path} holds {size:,} bytes where a sample of {show_shape(sample)} has {sample_bytes:,}, which is "
                f"not a whole number of {self._dtype} tensors",
                "check the size and the dtype that it was made with",
            )
        return samples, *sample

    def array(self, name: str) -> np.ndarray:
        """Mapped, not loaded. A raw file of one sample gets no batch axis."""
        if name.lower().endswith(".npy"):
            return mapped_npy(self.path / name)
        file = self.file(name)
        return np.memmap(self.path / name, file.dtype, "r", shape=file.shape[file.slots == 1 :])

    def read(self, names: Sequence[str]) -> Iterator[np.ndarray]:
        for name in names:
            path = self.path / name
            file = self.file(name)
            yield np.load(path).reshape(file.shape) if path.suffix.lower() == ".npy" else read_file(path, file, 0)

    def checked_names(self, limit: int | None, partial: bool) -> list[str]:
        if not self.names:
            below = next((path.parent for path in sorted(self.path.glob("*/.fastbin"))), None)
            advice = f"Did you mean {below}?" if below else "Give the folder that has the tensors"
            raise RefusedError(f"{self.path} holds no .bin or .npy file", advice)
        return self.names[:limit]

    def fingerprint(self, name: str) -> str:
        state = (self.path / name).stat()
        return fingerprint(state.st_size, state.st_mtime_ns, state.st_ctime_ns)
