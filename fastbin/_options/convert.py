"""The options of `convert`."""

from argparse import ArgumentTypeError, BooleanOptionalAction
from dataclasses import dataclass
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._options.output import PackingOptions, SideFileOptions
from fastbin._options.record import Options, ValueKind, option
from fastbin._options.source import SourceOptions
from fastbin._options.values import (
    CALLBACK,
    COUNT,
    SWITCH,
    TEXT,
    Progress,
    positive,
)


def _read_workers(text: str) -> int:
    # To a DataLoader, and so to the old scripts, 0 means "in this process".
    return 1 if text == "0" else positive(text)


def _read_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise ArgumentTypeError(f"{text!r} is not I/N with I from 0 to N - 1, such as 0/8")
    return int(index), int(count)


def _check_shard(key: str, value: Any) -> tuple[int, int]:
    match value:
        case (int(index), int(count)) if 0 <= index < count:
            return index, count
    raise RefusedError(f"{key} is {value!r}", "it must be (I, N), with I from 0 to N - 1")


def _check_scheduler(key: str, value: Any) -> str:
    address: Any = getattr(value, "scheduler_address", value)
    checks.expect(key, value, isinstance(address, str), "an address such as tcp://head:8786")
    return address


_WORKERS = ValueKind(checks.count, type=_read_workers, metavar="N")
SHARD = ValueKind(_check_shard, type=_read_shard, metavar="I/N")
_SCHEDULER = ValueKind(_check_scheduler, metavar="ADDRESS")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WorkOptions(Options):
    """For every command that makes tensors."""

    heading = "Control the run"

    workers: int | None = option(_WORKERS, "threads (default: the available CPUs)", "-j", "--workers")
    limit: int | None = option(COUNT, "only the first N images")
    progress: Progress | None = option(CALLBACK)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WriteOptions(WorkOptions):
    """For those that store them."""

    shard: tuple[int, int] | None = option(SHARD, "only shard I of N, counted from 0")
    scheduler: str | None = option(_SCHEDULER, "run on this Dask cluster")
    writer: str = option(TEXT, "auto (the default), direct, mmap or write; all give the same bytes", default="auto")
    overwrite: bool = option(
        SWITCH, "convert again, and replace another job's tensors or files that fastbin did not write", default=False
    )
    sync: bool = option(
        SWITCH,
        "flush all output to disk before exit 0 (the default)",
        default=True,
        action=BooleanOptionalAction,
    )
    dry_run: bool = option(SWITCH, "print count, shape and space; write nothing", default=False)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class JobOptions(SourceOptions, PackingOptions, SideFileOptions):
    """All but the recipe that decides what a tensor folder holds."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConvertOptions(JobOptions, WriteOptions):
    """The flags of `convert`."""
