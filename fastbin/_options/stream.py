"""The options of `stream`."""

from dataclasses import dataclass

from fastbin._options.record import option
from fastbin._options.source import SourceOptions
from fastbin._options.values import COUNT


@dataclass(frozen=True, kw_only=True)
class StreamOptions(SourceOptions):
    batch_size: int = option(COUNT, default=1)
    workers: int | None = option(COUNT)
