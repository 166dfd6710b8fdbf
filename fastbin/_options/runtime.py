"""The options that say where a model runs."""

from dataclasses import dataclass

from fastbin._options.record import Options


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(Options):
    heading = "Choose the device"
