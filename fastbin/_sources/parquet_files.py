"""Which Parquet files of a folder are one split of one dataset. Only files that differ in their number are joined."""

import collections
import os
import re
from typing import NamedTuple

from fastbin._base.errors import RefusedError
from fastbin._base.text import natural_order
from fastbin._sources.disk import Folder
from fastbin._sources.source import Source

# Codecs, and the hashes and job ids that Hugging Face, Spark and Arrow put in names.
_NOISE = re.compile(
    r"(?i)(\.(snappy|zstd?|gz|gzip|lz4))?\.parquet$|-?[0-9a-f]{8}(-?[0-9a-f]{4}){2,}[0-9a-f]*(.c[0-9]+)?"
)
_NUMBERED = re.compile(
    r"(?:(.*?)(?:[-_.]|(?<=part)|(?<=shard)))??(?!(?:19|20)[0-9]{2}$)([0-9]{1,9})(?:[-_]of[-_]([0-9]{1,9}))?"
)
_NO_NAME = ("", "part", "data", "shard", "chunk")


class _File(NamedTuple):
    folder: str
    stem: str  # Without its number.
    number: int | None
    total: int | None

    @property
    def split(self) -> str:
        return self.stem if self.stem not in _NO_NAME else os.path.basename(self.folder) or "default"

    def is_of(self, split: str) -> bool:
        """As test/images.parquet, mnist-test.parquet and partial-test/0000.parquet are of `test`."""
        return split in self.folder.split("/") or split == re.split(r"[-_.]", self.split)[-1]


def _described(name: str) -> _File:
    folder, base = os.path.split(name)
    stem = _NOISE.sub("", base)
    # The folds of a cross-validation are splits.
    if (match := _NUMBERED.fullmatch(stem)) and (match[3] or not (match[1] or "").lower().endswith("fold")):
        return _File(folder, match[1] or "", int(match[2]), int(match[3]) if match[3] else None)
    return _File(folder, stem, None, None)


def is_part(path: str) -> bool:
    """Whether this is one file of a numbered set of several."""
    file = _described(path)
    if os.path.isdir(path) or file.number is None:
        return False
    others = (_described(os.path.join(file.folder, name)) for name in Folder(file.folder or ".").names_in(""))
    return (file.total or 0) > 1 or any(other[:2] == file[:2] and other.number != file.number for other in others)


def split_files(source: Source, root: str) -> list[str]:
    place = Folder(root)
    folders, names = place.children("")
    sets: dict[tuple[str, str], dict[str, _File]] = collections.defaultdict(dict)
    for name in sorted(names + [name for each in folders for name in place.files_under(each)], key=natural_order):
        if name.lower().endswith(".parquet") and not os.path.basename(name).startswith("."):
            file = _described(name)
            sets[file[:2]][name] = file
    firsts = [next(iter(files.values())) for files in sets.values()]
    if (wanted := source.options.get("split")) is None:
        chosen = firsts
    else:
        chosen = [file for file in firsts if file.split == wanted] or [file for file in firsts if file.is_of(wanted)]
    splits = list(dict.fromkeys(file.split for file in chosen or firsts))
    if not chosen or len(splits) > 1:
        raise RefusedError(f"{source.path} holds the splits {', '.join(splits) or '(none)'}", "choose one with --split")
    if len(chosen) > 1:
        first, second = (place.describe(file.folder) for file in chosen[:2])
        raise RefusedError(f"{source.path} holds several datasets, such as {first} and {second}", "give one of those")
    files = sets[chosen[0][:2]]
    _check_numbers(source, files)
    return list(map(place.describe, files))


def _check_numbers(source: Source, files: dict[str, _File]) -> None:
    first_with: dict[int | None, str] = {}
    first = next(iter(files))
    for name, file in files.items():
        other = first_with.setdefault(file.number, name)
        if other != name or file.total != files[first].total or (file.number is None) != (files[first].number is None):
            cause = (
                f"{source.path}: {other if other != name else first} and {name} belong to two different sets of files"
            )
            raise RefusedError(cause, "move one set elsewhere")
    numbers = {number for number in first_with if number is not None}
    if not numbers or source.options.keys() & {"include", "sample"}:
        return
    total = files[first].total
    # Numbers begin at 0, but some tools write 1-of-2 and 2-of-2, or part-1 and part-2.
    start = 0 not in numbers and (total in numbers if total else len(str(max(numbers))) < 4 and "000" not in first)
    count = total or max(numbers) + 1 - start
    if len(numbers) < count:
        missing = next(number for number in range(start, start + count) if number not in numbers)
        raise RefusedError(
            f"{source.path} lacks file {missing} of the numbered set that {first} belongs to",
            "download it. To use only the files that are there, add --include '*', or give one file as the source",
        )
