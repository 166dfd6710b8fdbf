"""CIFAR-10 and CIFAR-100 in their Python or binary versions, unpacked or still in the archive."""

import io
import os
import pickle
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._sources.arrays import ArrayReader
from fastbin._sources.reader import Reader
from fastbin._sources.sample import Label
from fastbin._sources.source import Source


class _Set(NamedTuple):
    title: str
    places: tuple[str, ...]  # The two folders, then the two archives.
    batches: dict[str, list[str]]
    labels: dict[str, int]  # Each with its number of classes, in the order of a binary row. The last is the usual one.


PYTHON_ARCHIVE = "cifar-10-python.tar.gz"
_SETS = {
    "cifar10": _Set(
        "CIFAR-10",
        ("cifar-10-batches-py", "cifar-10-batches-bin", PYTHON_ARCHIVE, "cifar-10-binary.tar.gz"),
        {"test": ["test_batch"], "train": [f"data_batch_{number}" for number in range(1, 6)]},
        {"labels": 10},
    ),
    "cifar100": _Set(
        "CIFAR-100",
        ("cifar-100-python", "cifar-100-binary", "cifar-100-python.tar.gz", "cifar-100-binary.tar.gz"),
        {"test": ["test"], "train": ["train"]},
        {"coarse_labels": 20, "fine_labels": 100},
    ),
}
_IMAGE_BYTES = 3 * 32 * 32
_MAX_BATCH_BYTES = 256 << 20  # The largest official one has 155 MB.
_AGAIN = "download the file again"


def locate(path: str, split: str, kind: str = "cifar10") -> str | None:
    """The archive or the folder of batches that `path` is or holds."""
    if os.path.isfile(path):
        return path
    for place in ("", *_SETS[kind].places):
        candidate = os.path.join(path, place)
        first = os.path.join(candidate, _SETS[kind].batches[split][0])
        if os.path.isfile(candidate) or os.path.isfile(first) or os.path.isfile(f"{first}.bin"):
            return candidate
    return None


def kind_among(path: str, files: list[str]) -> str | None:
    """Which of the two a folder or an archive with these files is."""
    names = {name.removesuffix(".bin") for name in files}
    kinds = []
    for kind, each in _SETS.items():
        firsts = [batches[0] for batches in each.batches.values()]
        if names & {*each.places, *(os.path.join(at, first) for at in ("", *each.places) for first in firsts)}:
            kinds.append(kind)
    if len(kinds) > 1:
        raise RefusedError(f"{path} holds both CIFAR-10 and CIFAR-100", "give the folder or the archive of one")
    return next(iter(kinds), None)


def cifar(source: Source) -> Reader:
    dataset = _SETS[source.kind]
    options = dict(source.options)
    split = options.pop("split", source.detail or "test")
    key = [*dataset.labels][-1]
    if "label_column" in options and "labels" not in options:
        key = options["label_column"].removesuffix("s").removesuffix("_label") + "_labels"
    if split not in dataset.batches or key not in dataset.labels:
        labels = ", and --label-column is coarse or fine" if len(dataset.labels) > 1 else ", and it has one label"
        raise RefusedError(f"for {dataset.title}, --split is test or train{labels}", "correct that")
    place = locate(source.path, split, source.kind)
    if place is None:
        raise RefusedError(f"{source.path} holds no {dataset.title} {split} data", f"put {dataset.places[2]} there")
    wanted = dataset.batches[split]
    try:
        read = _from_archive if os.path.isfile(place) else _from_folder
        batches = {name: _parse(shown, data, dataset, key) for name, shown, data in read(place, wanted)}
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise RefusedError(f"{place}: cannot be read as {dataset.title} ({cause})", _AGAIN) from None
    for name in wanted:
        if name not in batches:
            raise RefusedError(f"{place} lacks {name}", f"unpack or download all of {dataset.title}")
    parts = [batches[name][0] for name in wanted]
    pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
    numbers = [label for name in wanted for label in batches[name][1]]
    root = os.path.realpath(source.path)
    names = [str(index) for index in range(len(numbers))]
    # By content, so that the same images from the other version or the archive count as unchanged.
    stamp = pixels.nbytes, zlib.crc32(pixels.data), 0
    source = Source(source.kind, root, split, options)
    return ArrayReader(source, root, names, numbers, planes=pixels.reshape(-1, 3, 32, 32), stamp=stamp)


def _from_folder(folder: str, wanted: list[str]) -> Iterator[tuple[str, str, bytes]]:
    for name in wanted:
        for path in filter(os.path.isfile, (os.path.join(folder, name + suffix) for suffix in ("", ".bin"))):
            with open(path, "rb") as file:
                yield name, path, file.read(min(os.path.getsize(path), _MAX_BATCH_BYTES + 1))


def _from_archive(path: str, wanted: list[str]) -> Iterator[tuple[str, str, bytes]]:
    with tarfile.open(path) as archive:
        for member in archive:
            name = os.path.basename(member.name).removesuffix(".bin")
            if name in wanted and member.isfile() and (file := archive.extractfile(member)):
                yield name, f"{path}: {member.name}", file.read(min(member.size, _MAX_BATCH_BYTES + 1))
        # Only the end of a gzip stream has the checksum that shows damage.
        while archive.fileobj and archive.fileobj.read(1 << 20):
            pass


def _parse(name: str, data: bytes, dataset: _Set, key: str) -> tuple[np.ndarray, list[Label]]:
    try:
        if len(data) > _MAX_BATCH_BYTES:
            raise ValueError("far larger than one")
        pixels, labels = _binary(data, [*dataset.labels], key) if name.endswith(".bin") else _pickled(data, key)
        if not labels or len(labels) != len(pixels) or not set(labels) <= set(range(dataset.labels[key])):
            raise ValueError(f"it needs one label from 0 to {dataset.labels[key] - 1} for each image")
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise RefusedError(
            f"{name}: not a {dataset.title} batch ({error or type(error).__name__})", f"{_AGAIN}"
        ) from None
    return pixels, [int(label) for label in labels]


def _binary(data: bytes, keys: list[str], key: str) -> tuple[np.ndarray, list[int]]:
    if len(data) % (len(keys) + _IMAGE_BYTES):
        raise ValueError("it ends in the middle of an image")
    rows = np.frombuffer(data, np.uint8).reshape(-1, len(keys) + _IMAGE_BYTES)
    return np.ascontiguousarray(rows[:, len(keys) :]), rows[:, keys.index(key)].tolist()


class _Recorded:
    """Stands in for NumPy's array and dtype, so that the pickle's arguments are only stored."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _latin1(text: str, _: str) -> bytes:
    return text.encode("latin1")


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return _latin1
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was not done")


def _pickled(data: bytes, wanted: str) -> tuple[np.ndarray, list[int]]:
    table = _DataOnly(io.BytesIO(data), encoding="bytes").load()
    table = {key.decode() if isinstance(key, bytes) else key: value for key, value in table.items()}
    array = table["data"]
    if array.state:
        _, shape, dtype, fortran, content = array.state
    else:  # Protocol 5.
        content, dtype, shape, order = array.arguments
        fortran = order == "F"
    if dtype.arguments[0] not in ("u1", b"u1") or tuple(shape[1:]) != (_IMAGE_BYTES,):
        raise ValueError("its images are not rows of 3072 bytes")
    pixels = np.frombuffer(content, np.uint8).reshape(shape, order="F" if fortran else "C")
    return np.ascontiguousarray(pixels), list(table[wanted])
