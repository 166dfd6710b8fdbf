"""A part of a source: the images that match a glob, or a repeatable sample."""

import collections
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._sources.reader import READ_BYTES, Decoded, Encoded, Reader
from fastbin._sources.views import View, listing_of

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(kw_only=True)
class _Part(View):
    def read(self, indices: Sequence[int], room: int = READ_BYTES) -> Iterator[Encoded | Decoded]:
        return self.inner.read(self.places[list(indices)].tolist(), room)


def part_of(reader: Reader, indices: list[int]) -> Reader:
    listing: dict[str, Any] = listing_of(reader) | {
        "names": [reader.names[index] for index in indices],
        "labels": reader.labels and [reader.labels[index] for index in indices],
    }
    return _Part(**listing, inner=reader, places=np.array(indices))


def _pattern(glob: str) -> re.Pattern[str]:
    """It matches whole parts of a path, at any depth."""

    def translated(token: str) -> str:
        if len(token) > 2 and token[0] == "[":
            return "[" + re.sub(r"[^\w!-]", lambda each: re.escape(each[0]), token[1:-1]).replace("!", "^", 1) + "]"
        return _WILDCARDS.get(token) or re.escape(token)

    tokens = re.findall(r"\*\*/|\*\*|\[!?[^]!]+\]|.", glob.removeprefix("./").strip("/"), re.DOTALL)
    try:
        return re.compile(f"(?:^|/){''.join(map(translated, tokens))}(?:/|$)", re.DOTALL)
    except re.error as error:
        raise RefusedError(f"--include {glob!r} is not a valid glob ({error.msg})", "correct it") from None


def included(reader: Reader, globs: list[str]) -> Reader:
    indices: set[int] = set()
    for glob in globs:
        matches = _pattern(glob).search
        if not (found := [index for index, name in enumerate(reader.names) if matches(name)]):
            raise RefusedError(f"--include {glob!r} matches no image", f"write it for names such as {reader.names[0]}")
        indices.update(found)
    if not indices:
        raise RefusedError("include is empty, so it matches no image", "give a glob, or leave it out")
    return part_of(reader, sorted(indices))


def sampled(reader: Reader, count: int, seed: int) -> Reader:
    """The classes take turns. Hashes of the names decide, so no machine, library or file order changes the draw."""

    def lot(name: object) -> bytes:
        return hashlib.sha256(f"{seed}:{name}".encode("utf-8", "surrogateescape")).digest()[:8]

    if count > len(reader.names):
        reader.notes.append(f"--sample is {count:,}, but the source has only {len(reader.names):,} images; using all")
    if reader.label_problem and not reader.labels:
        reader.notes.append(f"the sample is not stratified by class. {reader.label_problem}")
    lots = list(map(lot, reader.names))
    turns = collections.Counter[object]()
    order = sorted(range(len(lots)), key=lots.__getitem__)
    if labels := reader.labels:
        class_lots = {label: lot(label) for label in set(labels)}

        def turn(index: int) -> tuple[int, bytes]:
            turns[labels[index]] += 1
            return turns[labels[index]], class_lots[labels[index]]

        order.sort(key=turn)
    return part_of(reader, sorted(order[:count]))
