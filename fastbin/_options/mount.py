"""The options of `mount`."""

from dataclasses import dataclass

from fastbin._options.convert import JobOptions, WorkOptions
from fastbin._options.record import option
from fastbin._options.values import SIZE, SWITCH


@dataclass(frozen=True, kw_only=True)
class _MountMemory(WorkOptions):
    memory: int | None = option(SIZE, "the size of the tensor cache (default: 128M, or what the workers need)")
    overwrite: bool = option(SWITCH, "let the text files replace files that fastbin did not write", default=False)


@dataclass(frozen=True, kw_only=True)
class MountOptions(JobOptions, _MountMemory):
    pass
