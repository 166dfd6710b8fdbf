"""The options that cut a source's images into regions. Each is a key of `REGIONS`."""

from dataclasses import dataclass

from fastbin._options.record import Options


@dataclass(frozen=True, kw_only=True)
class RegionOptions(Options):
    heading = "Take boxes as the samples"
