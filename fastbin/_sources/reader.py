"""What every source gives the engine."""

import abc
import contextlib
import errno
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from fastbin._base.errors import SHORTAGES, FastbinError, ImageError, RefusedError
from fastbin._kernels.digests import digest
from fastbin._kernels.files import probe
from fastbin._sources.sample import Label, Sample, Sampling
from fastbin._sources.source import Source

READ_BYTES = 2 << 20
_HUGE_PIXELS, _ONE_AT_A_TIME = 16 << 20, threading.Lock()  # Not the memory budget: a caller may hold all of that.
_FORWARD_SAMPLES = 4
FORWARDS_ONLY = (
    "{} is a large compressed tar, which can only be read from start to end, and {} needs its images in another "
    "order; decompress it to a plain .tar first (gzip -dk, bzip2 -dk or xz -dk), and give that"
)


class Encoded(NamedTuple):
    """Samples in a row, as image files. The contents are valid until the reader goes on."""

    contents: Sequence[np.ndarray | ImageError | None]  # None for one that is larger than the room.
    headers: list[tuple[int, int, int]]  # What `probe` says of each.
    stamps: np.ndarray
    digests: np.ndarray


class Decoded(NamedTuple):
    """Samples in a row, of a source that has no image files."""

    pixels: np.ndarray  # N x height x width x RGB, contiguous.
    stamps: np.ndarray
    digests: np.ndarray


@dataclass
class Reader(abc.ABC):
    """A listed source. It is used from many threads, and pickled for a cluster.

    A new one needs `open` and `stamps`. It overrides `read` only to be faster.
    """

    source: Source  # With absolute paths, so that it can be listed again from anywhere.
    root: str
    names: list[str]  # Relative to `root`, or absolute.
    labels: list[Label] | None = None
    passed_over: int = 0
    notes: list[str] = field(default_factory=list)
    classes: list[str] | None = None  # The names of the labels 0, 1, 2...
    label_problem: str = ""  # Why the labels are missing or in doubt. It stops only a job that needs them.

    @abc.abstractmethod
    def open(self, index: int) -> IO[bytes]:
        """A sample as a seekable image file. Raises OSError or ImageError if there is none."""

    @abc.abstractmethod
    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        """Three numbers for each sample that change when it does: its size in bytes, then such as its times."""

    def read(self, indices: Sequence[int], room: int = READ_BYTES) -> Iterator[Encoded | Decoded]:
        """The samples in order, in runs of at most `room` bytes."""

        def content(index: int, size: int) -> bytes | None:
            if size > room:
                return None
            with self.open(index) as file:
                return file.read()

        return encoded(self, indices, room, content)

    def digests(self, indices: Sequence[int]) -> np.ndarray:
        """What `read` gives as each one's digest, also for those that are larger than the room."""
        found: list[int] = []
        for run in self.read(indices):
            for place, each in enumerate(run.digests.tolist()):
                if isinstance(run, Encoded) and run.contents[place] is None:
                    with self.open(indices[len(found)]) as file:
                        each = digest(np.frombuffer(b, np.uint8) for b in iter(lambda: file.read(READ_BYTES), b""))
                found.append(each)
        return np.array(found, np.int64)

    def image_size(self, index: int, decoder: str) -> tuple[int, int]:
        """Width and height from the header alone; zeros for a format that only OpenCV may know."""
        from fastbin._pixels.decode import header_size

        try:
            with self.open(index) as file:
                return header_size(file, decoder)
        except OSError as error:
            raise self.unreadable(index, error.errno) from None

    def decoded_size(self, index: int, decoder: str) -> tuple[int, int]:
        """As the decoder gives it. Which files OpenCV turns depends on its version, so it is asked."""
        from fastbin._pixels.decode import decode_bytes, may_be_turned

        width, height = self.image_size(index, decoder)
        if not decoder.startswith("opencv"):
            return width, height
        try:
            with self.open(index) as file:
                if not width or may_be_turned(file):
                    file.seek(0)
                    with _ONE_AT_A_TIME if width * height > _HUGE_PIXELS else contextlib.nullcontext():
                        height, width, _ = decode_bytes(file.read(), decoder)[0].shape
        except OSError as error:
            raise self.unreadable(index, error.errno) from None
        return width, height

    def distances(self, indices: Sequence[int]) -> np.ndarray | None:
        """For a source that is read only forwards: how far in each sample lies. Reading can go back by 1."""
        return None

    def per_task(self, wanted: int) -> int:
        """Threads that share a source which is read only forwards must stay close together."""
        return wanted if self.distances([0]) is None else min(wanted, _FORWARD_SAMPLES)

    def in_reading_order(self, files: list[int], per_file: int = 1) -> list[int]:
        """Files of so many samples each, in the order in which they can be made."""
        if not files or self.distances([0]) is None:
            return files
        order = np.argsort(self.distances([file * per_file for file in files]), kind="stable")  # type: ignore[arg-type]
        files = [files[place] for place in order]
        count = len(self.names)
        if per_file > 1:
            samples = [index for file in files for index in range(file * per_file, min((file + 1) * per_file, count))]
            self.check_order(samples, "a job with batches")
        return files

    def check_order(self, indices: Sequence[int], purpose: str) -> None:
        distances = self.distances(indices) if indices and self.distances([0]) is not None else None
        if distances is not None and (np.maximum.accumulate(distances) - distances).max() > 1:
            raise RefusedError(FORWARDS_ONLY.format(self.root, purpose))

    @property
    def sampling(self) -> Sampling:
        return Sampling()

    @property
    def whole_images(self) -> "Reader":
        """The reader of the images that its samples are regions of."""
        return self

    def sample(self, index: int, size: Sequence[int] | None = None) -> Sample:
        label = self.labels[index] if self.labels else None
        return self.sampling.sample(self.names[index], label, None if size is None else (size[0], size[1]))

    def samples_in(self, images: int | None) -> int | None:
        """How many samples the first so many images give."""
        return images

    def describe(self, index: int) -> str:
        return os.path.join(self.root, self.names[index])

    def name_fields(self, wanted: Sequence[str]) -> dict[str, Sequence[int | str]]:
        """Those fields of a name pattern that do not follow from `names`, each with a value for every sample."""
        return {}

    def check(self) -> None:
        """A source that is gone as a whole, or unmounted, must not count as so many deleted images."""
        if not os.path.exists(self.root):
            raise self.vanished()

    def vanished(self) -> FastbinError:
        return FastbinError(f"the source {self.root} has disappeared", "restore it and run the same command again")

    def unreadable(self, index: int, number: int | None) -> ImageError:
        """Why a sample gave this errno. Raises instead if the sample is not to blame."""
        if number in SHORTAGES:
            raise OSError(number, os.strerror(number), self.describe(index))
        self.check()
        if number == errno.EISDIR:
            return ImageError("not a regular file", "remove it")
        if number == errno.ENOENT:
            return ImageError("the file is missing, or is a broken link", "restore it or remove the entry")
        return ImageError(f"the file cannot be read ({os.strerror(number or errno.EIO)})", "fix that or remove it")


def encoded(reader: Reader, indices: Sequence[int], room: int, content: Callable[[int, int], Any]) -> Iterator[Encoded]:
    """Runs of what `content` gives for each index and size: a file's bytes, or None for one that is too large."""
    stamps = reader.stamps(indices)
    first = 0
    used = 0
    contents: list[np.ndarray | ImageError | None] = []
    headers = list[tuple[int, int, int]]()
    digests = np.zeros(len(indices), np.int64)
    for place, (index, size) in enumerate(zip(indices, stamps[:, 0].tolist(), strict=True)):
        if contents and used + size > room:
            yield Encoded(contents, headers, stamps[first:place], digests[first:place])
            contents = []
            headers = []
            first = place
            used = 0
        headers.append((0, 0, 0))
        try:
            data = content(index, size)
        except ImageError as error:
            contents.append(error)
        except OSError as error:
            contents.append(reader.unreadable(index, error.errno))
        else:
            contents.append(array := None if data is None else np.frombuffer(data, np.uint8))
            if array is not None:
                headers[-1] = probe(array)
                digests[place] = digest([array])
                used = used + len(array)
    if contents:
        yield Encoded(contents, headers, stamps[first:], digests[first:])
