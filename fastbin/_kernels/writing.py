"""Packs where and how the kernels write samples."""

from array import array
from collections.abc import Sequence

import numpy as np

from fastbin._kernels.files import Files
from fastbin._kernels.loader import function
from fastbin._kernels.memory import address_of, thread_buffer
from fastbin._kernels.prepared import PreparedImages
from fastbin._kernels.records import PAGE, TARGET, WRITE_BYTES, WRITING

STAGING_BYTES = 3 * PAGE  # What `stage` may need for a sample beside its tensor.
_FIELDS = WRITING.names or ()


class Targets:
    """For each position: which of the named files in `folder` it goes to, and its slot among that file's slots."""

    def __init__(
        self, folder: int, names: Sequence[str], files: np.ndarray, slot: np.ndarray, slots: np.ndarray
    ) -> None:
        self.folder = folder
        self.names = names
        self.files = files
        self.slot = slot
        self.slots = slots
        self._named = Files(names)
        self._table = np.zeros(len(files), TARGET)
        self._table["name"] = self._named.records["name"][files]
        self._table["slot"] = slot
        self._table["slots"] = slots
        self.address = address_of(self._table)

    def error(self, position: int, number: int) -> OSError:
        return self._named.error(self.files[position], number)


class Piece:
    """Samples in a row whose files begin with the same header."""

    def __init__(self, samples: PreparedImages, part: range, targets: Targets, header: bytes) -> None:
        self.samples = samples
        self.part = part
        self.targets = targets
        self.header = array("B", header)
        self.placements = samples.placements[part.start : part.stop]

    def write(self, *, mapped: bool, reserve: bool, behind: bool) -> None:
        """Renders into the page cache. With `behind`, the write-back starts at once."""
        _, buffer = thread_buffer("write", 3 * (WRITE_BYTES + max(p.row_bytes for p in self.placements) + 128))
        scratch = self.samples.scratch(self.part)
        self._call("write_samples", scratch=scratch, buffer=buffer, mapped=mapped, reserve=reserve, behind=behind)

    def evict(self) -> None:
        """After `write`: waits for the disk, and takes the bytes out of the page cache."""
        self._call("evict_samples")

    def stage(self, memory: np.ndarray) -> None:
        """Renders into memory that begins on a page."""
        self._call("stage_samples", scratch=self.samples.scratch(self.part), buffer=address_of(memory))

    def write_staged(self, *, reserve: bool) -> None:
        self._call("write_staged", reserve=reserve)

    def _call(self, name: str, **fields: int) -> None:
        fields["header"], fields["header_bytes"] = self.header.buffer_info()
        fields["folder"] = self.targets.folder
        fields["targets"] = self.targets.address
        settings = array("q", [fields.get(field, 0) for field in _FIELDS])
        if result := function(name, 3)(settings.buffer_info()[0], *self.samples.span(self.part)):
            raise self.targets.error(self.samples.positions()[self.part[settings[_FIELDS.index("done")]]], -result)
