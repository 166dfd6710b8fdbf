"""Finds what a command wrote, and where each file belongs in the result folder."""

import itertools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fastbin._base.errors import FastbinError
from fastbin._store.manifest import HIDDEN
from fastbin._system.files import replacing

OTHERS = "summaries"


def written(outputs: Path) -> list[Path]:
    """The files below a folder. A link is replaced by a copy, since what it leads to may go with the chunk."""
    found = []
    for folder, below, names in os.walk(outputs):
        below[:] = [name for name in below if name != HIDDEN]
        found += [path for name in names if (path := Path(folder, name)).is_file()]
    for path in found:
        if path.is_symlink() or path.stat().st_nlink > 1:
            with open(path, "rb") as original:
                path.unlink()
                with replacing(path) as partial, open(partial, "wb") as copy:
                    shutil.copyfileobj(original, copy)
    return sorted(found)


def result_paths(results: dict[str, list[Path]], owners: dict[str, str]) -> dict[str, dict[str, Path]]:
    """Each input's results by their names in the folder, without the folders that all share, such as a dated one.

    `owners` has the input of each result in the folder, and gains these.
    """
    top = len(os.path.commonpath(list({path.parent for path in itertools.chain(*results.values())}))) + 1
    named = {name: {str(path)[top:]: path for path in paths} for name, paths in results.items()}
    for name, paths in named.items():
        for result in paths:
            if (owner := owners.setdefault(result, name)) != name:
                raise FastbinError(f"{owner} and {name} both gave {result}", "rename an image, or use --names index")
    return named


def other_paths(paths: Sequence[Path], outputs: Path, folder: Path, first_input: str) -> dict[str, Path]:
    """In a folder of the chunk's own, as every chunk's summary may have the same name."""
    stem = first_input.rpartition(".")[0]
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    own = next(name for name in names if not (folder / OTHERS / name).exists())
    return {str(Path(OTHERS, own, path.relative_to(outputs))): path for path in paths}
