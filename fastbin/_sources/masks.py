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
from fastbin._sources.views import View, listing_of

_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".pgm", ".gif")
# Cityscapes keeps several masks per image. Models are trained on this one.
CITYSCAPES = "_leftImg8bit", "_gtFine_labelTrainIds"


class MaskFiles:
    """An image's mask has its stem, at any depth. Where stems repeat, the folders must agree too."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise RefusedError(f"{folder} is not a folder", "give --masks the folder of label masks")
        self._folder = folder
        self.by_stem = dict[str, list[Path]]()
        self._by_place: dict[tuple[Path, str], list[Path]] = {}
        for parent, _, names in os.walk(folder):
            for path in (Path(parent, name) for name in names if name.lower().endswith(_SUFFIXES) and name[0] != "."):
                self.by_stem.setdefault(path.stem, []).append(path)
                self._by_place.setdefault((path.parent, path.stem), []).append(path)

    def find(self, image: str, stem: str) -> tuple[str, list[Path]]:
        """The stem that the image's mask should have, and the files that may be it."""
        if stem not in self.by_stem and stem.endswith(CITYSCAPES[0]):
            stem = stem.replace(*CITYSCAPES)
        return stem, self._by_place.get(((self._folder / image).parent, stem)) or self.by_stem.get(stem, [])

    def refusal(self, image: str, stem: str, count: int) -> RefusedError:
        return RefusedError(f"{self._folder} has {count or 'no'} masks for {image}", f"give it one, named {stem}.png")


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
    files = MaskFiles(Path(folder))
    names = []
    any_found = False
    for image in images.names:
        stem, found = files.find(image, Path(image).stem)
        if len(found) > 1:
            raise files.refusal(image, stem, len(found))
        names.append(str(found[0].relative_to(folder)) if found else f"{stem}.png")
        any_found |= bool(found)
    if not any_found:
        raise files.refusal(images.names[0], Path(names[0]).stem, 0)
    root = os.path.realpath(folder)
    source = Source("masks", root, options={"masks_of": {"images": asdict(images.source), "decoder": decoder}})
    listing: dict[str, Any] = listing_of(images) | {"source": source, "passed_over": 0, "notes": []}
    inner = FileReader(source, root, names)
    return MaskReader(**listing, inner=inner, places=np.arange(len(names)), images=images, decoder=decoder)


def masks(source: Source) -> MaskReader:
    try:
        images = Source(**source.options["masks_of"]["images"])
        decoder = source.options["masks_of"]["decoder"]
        reader = open_source(images)
    except (LookupError, TypeError):
        raise RefusedError(f"the record of the masks in {source.path} is damaged", "convert with --overwrite") from None
    return masks_of(reader, source.path, str(decoder))
