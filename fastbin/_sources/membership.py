"""Keeps pictures that fastbin draws out of datasets."""

import os
from collections.abc import Iterable
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._sources.source import Source

# Sources that take whatever images they find, and whether they look in subfolders too.
_SEARCHING = {"folder": False, "veri": False, "tree": True, "image-folder": True, "masks": True}


def refuse_picture_in(sources: Iterable[Source], picture: Path) -> None:
    folder = Path(os.path.realpath(picture)).parent
    for source in sources:
        root = Path(os.path.realpath(source.path))
        if source.kind in _SEARCHING and (folder == root or (_SEARCHING[source.kind] and folder.is_relative_to(root))):
            raise RefusedError(
                f"{picture} is inside the source {source.path}, and would become one of its images", "put it elsewhere"
            )
