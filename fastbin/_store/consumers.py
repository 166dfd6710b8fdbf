"""What ais_bench and msame demand of a tensor folder."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

_SAMPLED = 64  # Files whose modes are looked at. What changes one mostly changes all.


def name_warnings(folder: str, names: list[str]) -> Iterator[str]:
    """What in these names will trip ais_bench or msame."""
    folder = os.path.realpath(folder)
    unsafe = re.compile(r"[^A-Za-z0-9_./-]")
    if unsafe.search(folder) or unsafe.search("".join(names)):
        example = next(filter(unsafe.search, [folder, *names]))
        yield f"newer ais_bench refuses {example!r}: paths may hold only A-Z, a-z, 0-9 and _./-"
    if ".bin" in folder:
        yield f"msame will mistake the folder {folder} for a file, because its path contains '.bin'"
    by_result: dict[str, str] = {}
    for name in names if "".join(names).count(".") > len(names) else ():
        if name.startswith("."):
            yield f"msame will skip {name}, because it starts with a dot"
            return
        if by_result.setdefault(name.partition(".")[0], name) != name:
            other = by_result[name.partition(".")[0]]
            yield f"{other} and {name} are the same up to the first dot, so their ais_bench results will collide"
            return


def mode_warnings(folder: Path, names: list[str]) -> Iterator[str]:
    """A folder that was there before, an ACL or a mount option can override the modes that fastbin asks for."""
    for path in (folder, folder / ".fastbin", *(folder / name for name in names[:: len(names) // _SAMPLED + 1])):
        if path.exists() and path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            yield f"newer ais_bench refuses {path}, as others may write to it; use chmod -R go-w on the folder"
            return
