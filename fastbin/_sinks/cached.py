"""The writers that go through the page cache, and leave it again."""

from concurrent.futures import Future

from fastbin._kernels.records import PAGE
from fastbin._kernels.writing import Piece
from fastbin._sinks.backlog import Backlog
from fastbin._sinks.sink import PIECE_BYTES, Destination, FileSink
from fastbin._system.disks import is_memory

_CACHED_BYTES = 128 << 20  # What a run may have in the page cache at one time.
_EVICTING_THREADS = 4


class BufferedSink(FileSink):
    """Renders into buffers that stay in the L2 cache, and writes those."""

    name = "write"
    mapped = False

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        count = len(destination.targets.files)
        small = count * ((destination.tensor_bytes or PIECE_BYTES) + PAGE) <= _CACHED_BYTES
        self._behind = not small and not is_memory(destination.folder)
        self._backlog = Backlog(_CACHED_BYTES, _EVICTING_THREADS)

    def write(self, piece: Piece, room: int) -> Future[None] | None:
        def write() -> None:
            piece.write(mapped=self.mapped, reserve=self.reserve, behind=self._behind)

        if self._behind:
            return self._backlog.add(sum(each.stored_bytes + PAGE for each in piece.placements), write, piece.evict)
        write()
        return None

    def close(self, wait: bool = True) -> None:
        self._backlog.close(wait)


class MappedSink(BufferedSink):
    """Lets the kernel store straight into the file's pages."""

    name = "mmap"

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        # Until a batch of unresized images is complete, its file's size is not certain enough to map.
        self.mapped = destination.tensor_bytes is not None or int(destination.targets.slots.max()) == 1
