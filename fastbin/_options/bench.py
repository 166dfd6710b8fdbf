"""The options of `bench`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastbin._base.checks import PathLike
from fastbin._options.record import Options, option
from fastbin._options.source import SourceOptions
from fastbin._options.values import CALLBACK, COUNT, FOLDER, SIZE, Progress, parsed, positive

_COUNTS = parsed(lambda text: [positive(part) for part in text.split(",")], "N[,N]")


@dataclass(frozen=True, kw_only=True)
class _RaceOptions(Options):
    heading = "Set the size of the measurement"

    workers: Sequence[int] | None = option(
        _COUNTS, "threads or processes for both; a list shows the scaling (default: the CPUs)", "-j", "--workers"
    )
    seconds: int = option(COUNT, "about how long to measure in all (default: 30)", default=30)
    max_disk: int | None = option(SIZE, "disk space for the tensors (default: 2G, or half of what is free)")
    scratch: PathLike | None = option(FOLDER, "a folder on the disk to measure (default: the current one)")
    progress: Progress | None = option(CALLBACK)


@dataclass(frozen=True, kw_only=True)
class BenchOptions(_RaceOptions, SourceOptions):
    pass
