"""Parquet files with a column of image files, as Hugging Face stores its datasets. Read by row group."""

import bisect
import collections
import contextlib
import io
import json
import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np

from fastbin._base.errors import FastbinError, ImageError, RefusedError, missing_extra
from fastbin._base.text import natural_order, show_bytes
from fastbin._sources.disk import Folder
from fastbin._sources.reader import READ_BYTES, Encoded, Reader, encoded
from fastbin._sources.rows import LABEL_HEADING, column_number
from fastbin._sources.source import Source
from fastbin._system.machine import usable_memory
from fastbin._system.memory import memory_budget

_log = logging.getLogger("fastbin")
_SHARD = re.compile(r"(.*?)-([0-9]{5})-of-([0-9]{5})")
_SPLIT = re.compile(r"(?<![a-z])(train|validation|valid|val|dev|test)(?![a-z])")
_CACHED_BYTES = 128 << 20
_AGAIN = "fetch the file again"


class _Group(NamedTuple):
    path: str
    number: int
    first: int  # The index of its first row in the source.
    stamp: tuple[int, int, int]  # A row's size is not known before it is read, so the mean stands for it.


class _Groups:
    """The row groups that were read last. Threads read different ones side by side, and the same one once."""

    def __init__(self) -> None:
        self._slots: collections.OrderedDict[_Group, tuple[threading.Lock, list[Any]]] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._room = min(_CACHED_BYTES, memory_budget().total // 2)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Groups, ()

    def images(self, group: _Group, column: str) -> Any:
        with self._lock:
            lock, slot = self._slots.setdefault(group, (threading.Lock(), []))
            self._slots.move_to_end(group)
            held = sum(slot[0].nbytes for _, slot in self._slots.values() if slot)
            while held > self._room and len(self._slots) > 2:
                held -= sum(each.nbytes for each in self._slots.popitem(last=False)[1][1])
        with lock:
            if not slot:
                slot.append(_read_group(group, column))
            return slot[0]


def _read_group(group: _Group, column: str) -> Any:
    if os.stat(group.path).st_mtime_ns != group.stamp[1]:
        raise FastbinError(f"{group.path} changed while it was read", "run the same command again")
    with _opened(group.path, ImageError) as file:
        return file.read_row_group(group.number, [column], use_threads=False).flatten().column(0)


@contextlib.contextmanager
def _opened(path: str, failure: type[FastbinError]) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise missing_extra("parquet", error) from None
    try:
        with pyarrow.OSFile(os.fsencode(path)) as file:  # A Python file would fault fresh pages in for each group.
            yield ParquetFile(file, page_checksum_verification=True)
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise failure(f"{path} cannot be read as Parquet ({cause}); {_AGAIN}") from None


@dataclass(kw_only=True)
class ParquetReader(Reader):
    column: str
    groups: list[_Group]
    cache: _Groups

    def _group(self, index: int) -> _Group:
        return self.groups[bisect.bisect(self.groups, index, key=lambda group: group.first) - 1]

    def _content(self, index: int) -> Any:
        group = self._group(index)
        image = self.cache.images(group, self.column)[index - group.first]
        if not image.is_valid:
            raise ImageError("the row holds no image's bytes", "save the dataset with its images embedded")
        return image.as_buffer()

    def open(self, index: int) -> IO[bytes]:
        return io.BytesIO(self._content(index))

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        return np.array([self._group(index).stamp for index in indices], np.int64).reshape(-1, 3)

    def read(self, indices: Sequence[int], room: int = READ_BYTES) -> Iterator[Encoded]:
        return encoded(self, indices, room, lambda index, _: self._content(index))

    def describe(self, index: int) -> str:
        group = self._group(index)
        first = next(each.first for each in self.groups if each.path == group.path)
        return f"{group.path}, row {index - first} ({self.names[index]})"


def parquet(source: Source) -> Reader:
    root = os.path.realpath(source.path)
    notes = list[str]()
    paths = _files(source, root, notes) if os.path.isdir(root) else [root]
    with _opened(paths[0], RefusedError) as file:
        schema = file.schema_arrow
    image = _image_column(source, schema)
    label, doubt = _label_column(source, schema)
    fields = [each.name for each in schema.field(image).type] if schema.field(image).type.num_fields else []
    column = f"{image}.bytes" if fields else image
    lists: dict[str, list[Any]] = {key: [] for key in (label, f"{image}.path" if "path" in fields else None) if key}
    groups = list[_Group]()
    count = 0
    for path in paths:
        with _opened(path, RefusedError) as file:
            if not {column, *lists} <= {file.schema.column(at).path for at in range(len(file.schema))}:
                raise RefusedError(f"{path} has other columns than {paths[0]}", "give a folder with one dataset")
            groups += _row_groups(path, file.metadata, column, count)
            count += file.metadata.num_rows
            for key, values in lists.items():
                values += file.read([key], use_threads=False).flatten().column(0).to_pylist()
    if not count:
        raise RefusedError(f"{source.path} has no rows", _AGAIN)
    source = replace(source, kind="parquet", path=root)
    names = _names(lists.get(f"{image}.path"), count)
    reader = ParquetReader(source, root, names, notes=notes, column=column, groups=groups, cache=_Groups())
    reader.label_problem = doubt
    if label and (None in lists[label] or -1 in lists[label]):  # -1 is how a test split withholds its labels.
        reader.label_problem = f"{source.path}: its column {label} withholds labels; give them with --labels FILE"
    elif label:
        reader.labels = [int(each) if isinstance(each, int) else str(each) for each in lists[label]]
        reader.classes = _features(schema).get(label, {}).get("names")
    return reader


def _files(source: Source, root: str, notes: list[str]) -> list[str]:
    """Those of one split."""
    place = Folder(root)
    splits = collections.defaultdict(list)
    folders, files = place.children("")
    for name in sorted(files + [name for each in folders for name in place.files_under(each)], key=natural_order):
        if name.lower().endswith(".parquet") and not os.path.basename(name).startswith("."):
            shard = _SHARD.match(os.path.basename(name))
            words = _SPLIT.findall(name.lower())
            named = shard[1] if shard and _SPLIT.search(shard[1]) else words[-1] if words else shard and shard[1]
            splits[named or "default"].append(name)
    wanted = source.options.get("split", next(iter(splits)) if len(splits) == 1 else None)
    if wanted not in splits:
        raise RefusedError(f"{source.path} holds the splits {', '.join(splits) or '(none)'}", "choose one with --split")
    shards = {name: match for name in splits[wanted] if (match := _SHARD.match(os.path.basename(name)))}
    if len(homes := sorted(set(map(os.path.dirname, shards)))) > 1:
        raise RefusedError(f"{source.path} holds several datasets", f"give one, such as {place.describe(homes[0])}")
    if shards and len(shards) != (total := max(int(match[3]) for match in shards.values())):
        notes.append(f"{source.path} holds {len(shards)} files of the split {wanted}, whose names speak of {total}")
    return [place.describe(name) for name in splits[wanted]]


def _named(source: Source, key: str, names: list[str], fitting: list[str]) -> str:
    number = column_number(source.options[key], names)
    if number is None or number >= len(names) or names[number] not in fitting:
        what = key.partition("_")[0]
        there = ", ".join(fitting) or "it has none"
        raise RefusedError(
            f"{source.path} has no {what} column {source.options[key]!r}", f"give one of its own ({there})"
        )
    return names[number]


def _image_column(source: Source, schema: Any) -> str:
    from pyarrow import types

    def holds_files(kind: Any) -> bool:
        if types.is_struct(kind):
            return any(each.name == "bytes" and holds_files(each.type) for each in kind)
        return types.is_binary(kind) or types.is_large_binary(kind)

    fitting = [each.name for each in schema if holds_files(each.type)]
    if "image_column" in source.options:
        return _named(source, "image_column", schema.names, fitting)
    if not fitting:
        raise RefusedError(f"{source.path} has no column of image files", "if it names them, save it as CSV")
    if len(fitting) > 1:
        raise RefusedError(f"{source.path} has images in {' and '.join(fitting)}", "choose one with --image-column")
    return fitting[0]


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (TypeError, LookupError, ValueError, AttributeError):
        return {}


def _label_column(source: Source, schema: Any) -> tuple[str | None, str]:
    """Its name, or why there is doubt."""
    from pyarrow import types

    kinds = (types.is_integer, types.is_string, types.is_large_string, types.is_boolean, types.is_dictionary)
    fitting = [each.name for each in schema if any(is_kind(each.type) for is_kind in kinds)]
    if "labels" in source.options:
        return None, ""
    if "label_column" in source.options:
        return _named(source, "label_column", schema.names, fitting), ""
    classes = [name for name in fitting if _features(schema).get(name, {}).get("_type") == "ClassLabel"]
    likely = classes or list(filter(LABEL_HEADING.fullmatch, fitting))
    if len(likely) == 1 or not fitting:
        return next(iter(likely), None), ""
    return None, f"{source.path}: any of {', '.join(likely or fitting)} may be the label; choose with --label-column"


def _row_groups(path: str, metadata: Any, column: str, first: int) -> Iterator[_Group]:
    status = os.stat(path)
    most_bytes = usable_memory() // 8
    place = [metadata.schema.column(at).path for at in range(metadata.num_columns)].index(column)
    for number in range(metadata.num_row_groups):
        rows = metadata.row_group(number).num_rows
        size = metadata.row_group(number).column(place).total_uncompressed_size
        if size > most_bytes:
            raise RefusedError(
                f"{path} has a row group of {show_bytes(size)}, above the limit of an eighth of the memory",
                "write it again with a row_group_size such as 100",
            )
        if rows:
            yield _Group(path, number, first, (size // rows, status.st_mtime_ns, status.st_ctime_ns))
        first += rows


def _names(paths: list[str | None] | None, count: int) -> list[str]:
    """The images' own file names if each has a different one, or else the rows' numbers."""
    names = [re.split(r"[/\\\0]", path or "")[-1] for path in paths or ()]
    stems = {name.rpartition(".")[0] or name for name in names}
    if len(stems) == count and not stems & {"", "."}:
        return names
    if any(names):
        _log.info("the images' file names repeat or are missing, so the rows' numbers name them")
    return [str(row) for row in range(count)]
