"""The files that a command names. Their content is all that fastbin can see of its model."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fastbin._store.result_record import file_digest

_MOST_FILES = 1000  # A folder with more is no model.
_SCRIPT_BYTES = 1 << 18
_WORD = re.compile(r"""[^\s"'`=,:;()<>|&]+""")


class NamedFiles:
    """`paths` are those in the arguments, in folders that they name, and the binary files that named scripts name.

    `ours` are fastbin's own outputs and the source. Those files, and folders that hold or lie in them, do not count.
    """

    def __init__(self, words: Sequence[str], ours: Iterable[str | Path]) -> None:
        self._ours = [Path(os.path.realpath(path)) for path in ours]
        program = [words[0]] if "/" in words[0] else []
        parts = (part for word in words[1:] for part in (word, word.partition("=")[2], *_WORD.findall(word)))
        direct = [path for part in dict.fromkeys([*program, *parts]) for path in self._files_at(part)]
        self.paths = sorted({*direct, *self._behind(filter(_is_script, direct))})
        self._stamps = {path: _stamp(path) for path in self.paths}

    def digests(self) -> dict[str, str]:
        found = {}
        for path in self.paths:
            with contextlib.suppress(OSError):
                found[path] = f"{file_digest(Path(path)):08x}"
        return found

    def touched(self) -> set[str]:
        """Those that were written or replaced since the last call."""
        before = self._stamps
        self._stamps = {path: _stamp(path) for path in self.paths}
        return {path for path in self.paths if before[path] != self._stamps[path]}

    def _files_at(self, word: str) -> list[str]:
        if not os.path.exists(word):
            return []
        real = Path(os.path.realpath(word))
        if real in self._ours or str(real).startswith(("/dev/std", "/dev/fd", "/proc/", "/sys/")):
            return []
        if real.is_file():
            return [] if os.path.abspath(word).startswith("/dev/std") else [os.path.normpath(word)]
        if Path.cwd().is_relative_to(real) or any(path.is_relative_to(real) for path in self._ours):
            return []
        files = list(itertools.islice(_files_below(word), _MOST_FILES + 1))
        return files if len(files) <= _MOST_FILES else []

    def _behind(self, scripts: Iterable[str]) -> Iterator[str]:
        """Only binary files count here: a script may mention any text, such as its own manual."""
        waiting = list(scripts)
        seen = set(waiting)
        while waiting and len(seen) < _MOST_FILES:
            with contextlib.suppress(OSError):
                words = _WORD.findall(os.fsdecode(Path(waiting.pop()).read_bytes()))
                files = (word for word in words if "." in word and os.path.isfile(word))
                for path in {path for word in files for path in self._files_at(word)} - seen:
                    seen.add(path)
                    if _is_script(path):
                        waiting.append(path)
                    elif _is_binary(path):
                        yield path


def _files_below(top: str) -> Iterator[str]:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if not name.startswith((".", "__pycache__"))]
        yield from filter(os.path.isfile, (os.path.normpath(os.path.join(folder, name)) for name in names))


def _is_binary(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return bool(re.search(rb"[\0-\x08]", file.read(4096)))
    except OSError:
        return False


def _is_script(path: str) -> bool:
    """Or a file of settings."""
    suffixes = ("", ".sh", ".py", ".json", ".yaml", ".yml", ".toml", ".cfg", ".ini")
    return os.path.splitext(path)[1] in suffixes and _stamp(path)[0] < _SCRIPT_BYTES and not _is_binary(path)


def _stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return (0,)
    return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
