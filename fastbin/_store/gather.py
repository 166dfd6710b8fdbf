"""Moves what a command wrote into the result folder."""

import itertools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fastbin._base.errors import FastbinError
from fastbin._store.manifest import HIDDEN
from fastbin._system.files import make_folder

OTHERS = "summaries"


def written(outputs: Path) -> list[Path]:
    found = []
    for folder, below, names in os.walk(outputs):
        below[:] = [name for name in below if name != HIDDEN]
        found += [Path(folder, name) for name in names]
    return sorted(found)


def move_results(results: dict[str, list[Path]], folder: Path, owners: dict[str, str]) -> dict[str, list[str]]:
    """Drops the folders that all share, such as a dated one. Gives each input's results.

    `owners` has the input of each result in the folder, and gains these.
    """
    top = os.path.commonpath([path.parent for path in itertools.chain(*results.values())])
    for name, paths in results.items():
        for result in (str(path.relative_to(top)) for path in paths):
            if (owner := owners.setdefault(result, name)) != name:
                raise FastbinError(f"{owner} and {name} both gave {result}", "rename an image, or use --names index")
    return {name: [_move(path, folder, path.relative_to(top)) for path in paths] for name, paths in results.items()}


def move_others(paths: Sequence[Path], outputs: Path, folder: Path, first_input: str) -> list[str]:
    """Into a folder of the chunk's own, as every chunk's summary may have the same name."""
    stem = first_input.rpartition(".")[0]
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    own = next(name for name in names if not (folder / OTHERS / name).exists())
    return [_move(path, folder, Path(OTHERS, own, path.relative_to(outputs))) for path in paths]


def _move(path: Path, folder: Path, relative: Path) -> str:
    make_folder((folder / relative).parent)
    if path.is_symlink():  # What it leads to may go with the chunk.
        shutil.copyfile(path, folder / relative)
    else:
        os.replace(path, folder / relative)
    return str(relative)
