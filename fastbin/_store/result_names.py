"""How ais_bench, msame, `infer` and users' commands name their results. No other file knows that."""

import contextlib
import filecmp
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from fastbin._base.errors import RefusedError

MSAME = "_output"  # What msame puts before the output's number.
_READABLE = (".bin", ".txt", ".npy")
_RESULT = re.compile(r"(.*)_([0-9]{1,4})\.(?:bin|txt|npy)", re.IGNORECASE | re.DOTALL)
_NUMBERED = re.compile(r"(.*)_[0-9]+\.[^.]*", re.DOTALL)
_DEVICE = re.compile(r"device[0-9]+(?:_[0-9]+)?")  # ais_bench's folder for one of several devices.
#: The results' names in a folder: by their input's stem, and then by the output's number.
ResultNames = dict[str, dict[int, str]]


def stems_of(name: str) -> tuple[str, str]:
    """Of an input file. ais_bench cuts its name at the first dot, and msame at the last."""
    return name.partition(".")[0], name.rpartition(".")[0]


def result_name(input_name: str, output: int) -> str:
    """As ais_bench gives it."""
    return f"{stems_of(input_name)[0]}_{output}.bin"


def refuse_colliding(folder: Path, input_names: Sequence[str]) -> None:
    owners: dict[str, str] = {}
    for name in input_names:
        result = result_name(name, 0)
        if (owner := owners.setdefault(result, name)) != name:
            raise RefusedError(
                f"{folder / owner} and {name} would both give {result}, as results are named up to the first dot",
                "rename one",
            )


def numbered_outputs(input_name: str, results: Collection[str]) -> dict[int, str]:
    """One input's results that hold numbers: by the numbers in their names, or else in order."""
    readable = sorted(result for result in results if result.lower().endswith(_READABLE))
    stems = {stem + mark for stem in stems_of(input_name) for mark in ("", MSAME)}
    matches = ((_RESULT.fullmatch(os.path.basename(result)), result) for result in readable)
    numbered = {int(match[2]): result for match, result in matches if match and match[1] in stems}
    return numbered if len(numbered) == len(readable) else dict(enumerate(readable))


def find_results(path: Path) -> tuple[Path, ResultNames, str]:
    """Those in the folder or, as ais_bench and msame add a dated one, in the only folder below that has any.

    Gives that folder, the names, and what the tool puts between a stem and a number.
    """
    found = []
    for top, below, names in os.walk(path, onerror=_unreadable):
        matches = [match for name in names if not name.startswith("._") and (match := _RESULT.fullmatch(name))]
        shallow = len(Path(top).relative_to(path).parts) < 2
        below[:] = sorted(name for name in below if not name.startswith(".")) if shallow and not matches else []
        if matches:
            found.append((Path(top), matches))
    if not found:
        raise no_results(path)
    place = found[0][0]
    if len(found) > 1:
        if not all(_DEVICE.fullmatch(folder.name) and folder.parent == place.parent for folder, _ in found):
            second = next((folder for folder, _ in found if folder.parent != place.parent), found[1][0])
            raise RefusedError(f"{path} holds several runs, such as {place} and {second}", "give one of them")
        place = place.parent
    stems = [match[1] for _, matches in found for match in matches]
    mark = MSAME if 2 * sum(stem.endswith(MSAME) for stem in stems) > len(stems) else ""
    by_stem: ResultNames = {}
    for folder, matches in found:
        prefix = "" if folder == place else f"{folder.name}/"
        for match in matches:
            name = prefix + match[0]
            other = by_stem.setdefault(match[1].removesuffix(mark), {}).setdefault(int(match[2]), name)
            if other != name:
                _check_twins(place / other, place / name)
    return place, by_stem, mark


def latest_start(folder: Path) -> int:
    """In nanoseconds, going by the name of ais_bench's dated folder. That is in local time, of an unknown zone."""
    for name in reversed(folder.absolute().parts[-2:]):
        with contextlib.suppress(ValueError):
            return int(datetime.strptime(f"{name} -1200", "%Y_%m_%d-%H_%M_%S %z").timestamp()) * 10**9
    return sys.maxsize


def _check_twins(first: Path, second: Path) -> None:
    """Unless it is told to divide the inputs, ais_bench runs all of them on every device."""
    if first.parent == second.parent:
        raise RefusedError(f"{first} and {second.name} are the same result from two runs", "remove one run")
    if not filecmp.cmp(first, second, shallow=False):
        raise RefusedError(
            f"{first} and {second} are results of one input, and they differ",
            f"give one device's folder, such as {first.parent}",
        )


def no_results(path: Path) -> RefusedError:
    return RefusedError(
        f"{path} holds no results, which have names like 0_0.bin or cat_output_0.txt",
        "give the folder that the model's run wrote",
    )


def _unreadable(error: OSError) -> None:
    raise RefusedError(f"{error.filename}: {error.strerror}", "check its permissions")


def joint_stems(first: Collection[str], second: Collection[str]) -> list[str]:
    """The stems of two folders together. msame's cat.1 and ais_bench's cat are one input."""
    ours = set(first)
    theirs = set(second)
    shortened = {stems_of(stem)[0] for stem in ours ^ theirs if "." in stem}
    return sorted((ours | theirs) - (shortened - (ours & theirs)))


def _numbered(name: str) -> Iterator[str]:
    """ais_bench's NAME_0.bin, and msame's NAME_output_0.txt."""
    if found := _NUMBERED.fullmatch(name):
        yield from (found[1], found[1].removesuffix(MSAME))


def _alike(name: str) -> Iterator[str]:
    """NAME, NAME.txt, NAME.bin.out."""
    yield name
    yield from (name[: found.start()] for found in reversed(list(re.finditer(r"\.", name))))


def _prefixed(name: str) -> Iterator[str]:
    """NAME_boxes.npy."""
    return (name[: found.start()] for found in reversed(list(re.finditer(r"[-_.]", name))))


def results_of(inputs: Sequence[str], paths: Sequence[Path]) -> dict[str, list[Path]]:
    """By the strictest way of naming that gives every input a result, or else by the one that comes closest."""
    stems = {stems_of(name)[cut]: name for cut in (0, 1) for name in inputs}

    def by(rule: Callable[[str], Iterator[str]]) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in paths:
            if owner := next(filter(None, map(stems.get, rule(path.name))), None):
                found.setdefault(owner, []).append(path)
        return found

    return max(map(by, (_numbered, _alike, _prefixed)), key=len)
