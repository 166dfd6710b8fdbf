"""The options of `stream`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._options.convert import SHARD
from fastbin._options.record import ValueKind, option
from fastbin._options.source import SourceOptions
from fastbin._options.values import COUNT, choice

_ON_ERROR = ValueKind(lambda key, value: value if callable(value) else checks.choice(key, value, ("raise", "skip")))


@dataclass(frozen=True, kw_only=True)
class StreamOptions(SourceOptions):
    batch_size: int = option(COUNT, default=1)
    last_batch: str = option(choice("pad", "short", "drop"), default="short")
    limit: int | None = option(COUNT)
    shard: tuple[int, int] | None = option(SHARD)
    on_error: str | Callable[[Any], object] = option(_ON_ERROR, default="raise")
    workers: int | None = option(COUNT)
