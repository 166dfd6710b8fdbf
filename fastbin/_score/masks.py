"""Label masks: finds each image's, and reads its class ids."""

from pathlib import Path

import numpy as np
from PIL import Image

from fastbin._base.errors import FastbinError
from fastbin._score.inputs import stem_of
from fastbin._sources.masks import CITYSCAPES, MaskFiles
from fastbin._sources.sample import Sample


class MaskFolder:
    """Refuses samples that have no mask, or several."""

    def __init__(self, folder: Path, samples: list[Sample]) -> None:
        files = MaskFiles(folder)
        ending = ""
        self._paths: dict[str, Path] = {}
        for sample in samples:
            stem, found = files.find(sample.name, stem_of(sample.name))
            if len(found) != 1:
                raise files.refusal(sample.name, stem, len(found))
            self._paths[sample.name] = found[0]
            ending = ending if stem == stem_of(sample.name) else CITYSCAPES[1]
        self._count = sum(len(paths) for stem, paths in files.by_stem.items() if stem.endswith(ending))

    def __len__(self) -> int:
        return self._count

    def path_of(self, sample: Sample) -> Path:
        return self._paths[sample.name]


def read_mask(path: Path) -> np.ndarray:
    """A palette's indices, or grey levels of 8 or 16 bits."""
    try:
        with Image.open(path) as image:
            ids = np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FastbinError(f"{path} cannot be read ({error})", "fetch it again") from None
    if ids.ndim == 3 and (ids.shape[2] == 2 or (ids[..., 1:3] == ids[..., :1]).all()):  # Grey, saved as colour.
        ids = ids[..., 0]
    if ids.ndim != 2 or ids.dtype.kind == "f":
        raise FastbinError(f"{path} holds colours, not class ids", "give palette, grey or 16-bit masks")
    return ids.astype(np.uint8) if ids.dtype == bool else ids
