"""The label masks of a source's images, listed under the images' names so that their tensors pair up."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastbin._base.errors import ImageError, RefusedError
from fastbin._sources import Reader, Source, open_source
from fastbin._sources.files import FileReader
from fastbin._sources.sample import Region, region_option
from fastbin._sources.truth_files import MASKS, TruthFiles, all_images
from fastbin._sources.views import View, listing_of


@dataclass(kw_only=True)
class MaskReader(View):
    images: Reader
    decoder: str  # Of the images, as OpenCV's turns some.

    def open(self, index: int) -> IO[bytes]:
        """A mask of another size would get another geometry than its image."""
        own = self.inner.image_size(index, "mask")
        wanted = self.decoded_size(index, "mask")
        if own != wanted:
            raise ImageError(
                f"it is {own[0]}x{own[1]}, and its image {self.images.names[index]} is {wanted[0]}x{wanted[1]}",
                "give a mask of the image's size",
            )
        return self.inner.open(index)

    def decoded_size(self, index: int, decoder: str) -> tuple[int, int]:
        """The image's, so that a bad mask does not shift the numbers of later tiles."""
        try:
            return self.images.decoded_size(index, self.decoder)
        except ImageError:
            raise ImageError(f"its image {self.images.names[index]} cannot be read", "fix that") from None

    def distances(self, indices: Sequence[int]) -> np.ndarray | None:
        return self.images.distances(indices)

    def name_fields(self, wanted: Sequence[str]) -> dict[str, Sequence[int | str]]:
        return self.images.name_fields(wanted)


def masks_of(images: Reader, folder: str, decoder: str) -> MaskReader:
    """A mask that is missing fails when it is read."""
    if region_option(images.source.options)[0] is not Region:
        raise RefusedError("--masks follows whole images and tiles, but not boxes", "leave out --masks or --boxes")
    files = TruthFiles(MASKS, Path(folder), images.source.images)
    found = files.paired(images.names, all_images(images.source) if isinstance(images, View) else ())
    if not found:
        raise files.refusal(images.names[0])
    names = [str(found[image]) if image in found else _absent(files, image) for image in images.names]
    root = os.path.realpath(folder)
    source = Source("masks", root, options={"masks_of": {"images": asdict(images.source), "decoder": decoder}})
    listing: dict[str, Any] = listing_of(images) | {"source": source, "passed_over": 0, "notes": []}
    inner = FileReader(source, root, names)
    return MaskReader(**listing, inner=inner, places=np.arange(len(names)), images=images, decoder=decoder)


def _absent(files: TruthFiles, image: str) -> str:
    """A name for the mask that the image lacks. A file that is there would be the image, or another's mask."""
    name = str(files.expected(image))
    return f"{name} (the mask of {image})" if os.path.lexists(files.folder / name) else name


def masks(source: Source) -> MaskReader:
    try:
        images = Source(**source.options["masks_of"]["images"])
        decoder = source.options["masks_of"]["decoder"]
        reader = open_source(images)
    except (LookupError, TypeError):
        raise RefusedError(f"the record of the masks in {source.path} is damaged", "convert with --overwrite") from None
    return masks_of(reader, source.path, str(decoder))
