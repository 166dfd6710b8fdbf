"""Takes samples from a reader through the decoder and the pipeline, in groups that one kernel call can take."""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from fastbin._base.errors import ImageError
from fastbin._kernels.prepared import PreparedImages
from fastbin._kernels.records import UNUSUAL
from fastbin._pixels.decode import check_pixels, decode, decode_plain, header_size, plain_kinds
from fastbin._recipe.recipe import Recipe, pipeline_of, tensor_bytes
from fastbin._sources.reader import Decoded, Encoded, Reader
from fastbin._system.memory import memory_budget, raise_trim_threshold

_GROUP_PIXELS = 2 << 20  # Smaller groups would stay in the cache, but lose as much again to the GIL.
_GROUP_TENSOR_BYTES = 8 << 20  # The disk would run dry while the images of more are decoded.
# From here on, an image is handled alone and within the memory budget.
_LARGE_PIXELS = 1 << 20
_LARGE_WORK_BYTES = 8 << 20
_BYTES_PER_PIXEL = 14  # The peak of the Pillow route: its image, the RGB copy, and two copies for NumPy.


@dataclass
class Load:
    """Some of a reader's samples, and what loading has learnt of them. Each one's position counts from `first`."""

    indices: Sequence[int]
    first: int
    consume: Callable[[PreparedImages], object]
    errors: dict[int, str]  # By index. Many loads may share it.
    stamps: list[np.ndarray] = field(default_factory=list)
    digests: list[np.ndarray] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # Width and height of each image that was consumed.
    reading_seconds: float = 0.0


class Loader:
    def __init__(self, reader: Reader, recipe: Recipe, stopped: Callable[[], bool]) -> None:
        self._reader = reader
        self._pipeline = pipeline_of(recipe)
        self._stopped = stopped
        self._plain_kinds = plain_kinds(self._pipeline.decoder)
        self._group_images = _GROUP_TENSOR_BYTES // (tensor_bytes(recipe) or 1)
        self._budget = memory_budget()
        raise_trim_threshold()

    def load(self, load: Load) -> None:
        """Has the samples consumed in order, or notes their errors."""
        done = 0
        began = perf_counter()
        for run in self._reader.read(load.indices):
            load.reading_seconds += perf_counter() - began
            load.stamps.append(run.stamps)
            load.digests.append(run.digests)
            if isinstance(run, Decoded):
                self._load_decoded(load, done, run.pixels)
            else:
                self._load_encoded(load, done, run)
            if self._stopped():
                return
            done = done + len(run.stamps)
            began = perf_counter()

    def _load_decoded(self, load: Load, start: int, images: np.ndarray) -> None:
        _, height, width, _ = images.shape
        if self._is_light(width, height):
            samples = PreparedImages.alike(self._pipeline.prepare(images[0], False), images, load.first + start)
            if samples:
                load.sizes += [width, height] * len(images)
                load.consume(samples)
                return
        for number, pixels in enumerate(images, start):
            try:
                with self._budget.holding(self._pipeline.work_bytes(width, height)):
                    hand_over(load, self._added(load, PreparedImages(), number, pixels, False))
            except ImageError as failure:
                load.errors[load.indices[number]] = str(failure)

    def _load_encoded(self, load: Load, start: int, run: Encoded) -> None:
        for group, together in self._groups(run):
            if self._stopped():
                return
            # Decoding empties the caches, so all other Python is kept out of that loop.
            contents: list = [run.contents[place] for place in group]
            decoded = decode_plain(contents, self._pipeline.decoder) if together else [None]
            samples = PreparedImages()
            for place, pixels in zip(group, decoded, strict=True):
                if pixels is None or samples.pixel_count > _GROUP_PIXELS:
                    samples = hand_over(load, samples)
                try:
                    if pixels is None:
                        self._load_alone(load, start + place, run, place)
                    else:
                        self._added(load, samples, start + place, pixels, True)
                except ImageError as failure:
                    load.errors[load.indices[start + place]] = str(failure)
            hand_over(load, samples)
            del decoded, pixels

    def _groups(self, run: Encoded) -> Iterator[tuple[list[int], bool]]:
        """The places of small plain files that are decoded together, and of each other file alone."""
        group: list[int] = []
        pixels = 0
        for place, (kind, width, height) in enumerate(run.headers):
            together = kind in self._plain_kinds and type(run.contents[place]) is np.ndarray
            together = together and self._is_light(width, height)
            full = pixels + width * height > _GROUP_PIXELS or len(group) >= self._group_images
            if group and (full or not together):
                yield group, True
                group = []
                pixels = 0
            if together:
                group.append(place)
                pixels += width * height
            else:
                yield [place], False
        if group:
            yield group, True

    def _is_light(self, width: int, height: int) -> bool:
        try:
            return width * height <= _LARGE_PIXELS and self._pipeline.work_bytes(width, height) <= _LARGE_WORK_BYTES
        except ImageError:
            return False

    def _added(self, load: Load, samples: PreparedImages, number: int, pixels: np.ndarray, bgr: bool) -> PreparedImages:
        samples.add(self._pipeline.prepare(pixels, bgr), load.first + number)
        load.sizes += pixels.shape[1::-1]
        return samples

    def _load_alone(self, load: Load, number: int, run: Encoded, place: int) -> None:
        """For large, unusual and bad files: the header first, then the pixels if the budget has room."""
        index = load.indices[number]
        decoder = self._pipeline.decoder
        content = run.contents[place]
        kind, width, height = run.headers[place]
        size = int(run.stamps[place, 0])
        if isinstance(content, ImageError):
            raise content
        if content is None:
            width, height = self._reader.image_size(index, decoder)
        elif kind == UNUSUAL:
            width, height = header_size(io.BytesIO(content.data), decoder)
        # One whose size only OpenCV can tell may be huge, so it goes alone.
        needed = size + (check_pixels(width, height) * _BYTES_PER_PIXEL or self._budget.total)
        with contextlib.suppress(ImageError, ZeroDivisionError):  # The header's size may be turned, or unknown.
            needed += self._pipeline.work_bytes(width, height)
        with self._budget.holding(needed):
            if self._stopped():
                return
            if content is None:
                (whole,) = self._reader.read([index], size)
                assert isinstance(whole, Encoded)
                content = whole.contents[0]
                kind = whole.headers[0][0]
                run.stamps[place] = whole.stamps[0]
                run.digests[place] = whole.digests[0]
            if not isinstance(content, np.ndarray):
                raise content or ImageError("the file grew while it was read", "run the same command again")
            hand_over(load, self._added(load, PreparedImages(), number, *decode(content, kind, decoder)))


def hand_over(load: Load, samples: PreparedImages) -> PreparedImages:
    if len(samples):
        load.consume(samples)
        samples.forget_pixels()
    return PreparedImages()
