"""Parquet files with a column of image files, as Hugging Face stores its datasets. Read by row group."""

import bisect
import io
import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from fastbin._base.errors import ImageError, RefusedError
from fastbin._sources.parquet_files import split_files
from fastbin._sources.parquet_groups import AGAIN, GroupCache, RowGroup, opened, row_groups
from fastbin._sources.reader import READ_BYTES, Encoded, Reader, encoded
from fastbin._sources.rows import LABEL_HEADING, column_number
from fastbin._sources.source import Source
from fastbin._system.machine import usable_memory

_log = logging.getLogger("fastbin")
_ROW_BYTES = 200  # The least that listing a row takes.


@dataclass(kw_only=True)
class ParquetReader(Reader):
    column: str
    groups: list[RowGroup]
    cache: GroupCache

    def _group(self, index: int) -> RowGroup:
        return self.groups[bisect.bisect(self.groups, index, key=lambda group: group.first) - 1]

    def _content(self, index: int) -> Any:
        group = self._group(index)
        image = self.cache.images(group, self.column)[index - group.first]
        if not image.is_valid:
            raise ImageError("the row holds no image's bytes", "save the dataset with its images embedded")
        return (image.value if group.has_dictionary else image).as_buffer()

    def open(self, index: int) -> IO[bytes]:
        return io.BytesIO(self._content(index))

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        return np.array([self._group(index).stamp for index in indices], np.int64).reshape(-1, 3)

    def read(self, indices: Sequence[int], room: int = READ_BYTES) -> Iterator[Encoded]:
        return encoded(self, indices, room, lambda index, _: self._content(index))

    def describe(self, index: int) -> str:
        group = self._group(index)
        return f"{group.path}, row {index - group.file_first} ({self.names[index]})"


def parquet(source: Source) -> Reader:
    root = os.path.realpath(source.path)
    paths = split_files(source, root) if os.path.isdir(root) else [root]
    with opened(paths[0], RefusedError) as file:
        schema = file.schema_arrow
    image = _image_column(source, schema)
    label, doubt = _label_column(source, schema)
    fields = [each.name for each in schema.field(image).type] if schema.field(image).type.num_fields else []
    column = f"{image}.bytes" if fields else image
    lists: dict[str, list[Any]] = {key: [] for key in (label, f"{image}.path" if "path" in fields else None) if key}
    groups = list[RowGroup]()
    count = 0
    for path in paths:
        with opened(path, RefusedError) as file:
            if not {column, *lists} <= {file.schema.column(at).path for at in range(len(file.schema))}:
                raise RefusedError(f"{path} has different columns from {paths[0]}", "give a folder with one dataset")
            if label and _class_names(file.schema_arrow, label) != _class_names(schema, label):
                raise RefusedError(f"{path} has different classes from {paths[0]}", "give a folder with one dataset")
            groups += row_groups(path, file, column, count)
            count += file.metadata.num_rows
            if count * _ROW_BYTES > usable_memory():
                raise RefusedError(f"{source.path} has too many rows to list in memory", "give it in parts")
            for key, values in lists.items():
                values += file.read([key], use_threads=False).flatten().column(0).to_pylist()
    if not count:
        raise RefusedError(f"{source.path} has no rows", AGAIN)
    source = replace(source, kind="parquet", path=root)
    names = _names(lists.get(f"{image}.path"), count)
    reader = ParquetReader(source, root, names, column=column, groups=groups, cache=GroupCache())
    reader.label_problem = doubt
    if label and (None in lists[label] or -1 in lists[label]):  # -1 is how a test split withholds its labels.
        reader.label_problem = f"{source.path}: its column {label} hides the labels; give them with --labels FILE"
    elif label:
        reader.labels = [int(each) if isinstance(each, int) else str(each) for each in lists[label]]
        reader.classes = _class_names(schema, label)
    return reader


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


def _class_names(schema: Any, label: str) -> list[str] | None:
    return _features(schema).get(label, {}).get("names")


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


def _names(paths: list[str | None] | None, count: int) -> list[str]:
    """The images' own file names if each has a different one, or else the rows' numbers."""
    names = [re.split(r"[/\\\0]", path or "")[-1] for path in paths or ()]
    stems = {name.rpartition(".")[0] or name for name in names}
    if len(stems) == count and not stems & {"", "."}:
        return names
    if any(names):
        _log.info("the images' file names repeat or are missing, so the row numbers are used as names")
    return [str(row) for row in range(count)]
