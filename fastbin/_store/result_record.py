"""`.fastbin/results.json` and `.fastbin/finished/`: what made a folder's results, and what each file is.

docs/format.md describes the files.
"""

import contextlib
import json
import shlex
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._store.manifest import HIDDEN
from fastbin._store.recorded import RESULTS_FILE

FORMAT = 2
_BLOCK_BYTES = 1 << 20


class TensorSpec(NamedTuple):
    """One of a model's inputs or outputs."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]  # A dynamic axis has a name, or None.
    batch_axis: int | None = 0

    def __str__(self) -> str:
        return f"{self.dtype} {show_shape(self.shape)}"


@dataclass
class Finished:
    """An input file that has all its results. The tables are by each result's path in the folder."""

    name: str
    fingerprint: str
    results: dict[str, int]  # Their sizes.
    others: list[str] = field(default_factory=list)  # Files that came with them, such as a summary.
    digests: dict[str, int] = field(default_factory=dict)  # CRC-32. Format 1 has none.
    arrays: dict[str, tuple[str, list[int]]] = field(default_factory=dict)  # The dtype and shape, where they are known.


@dataclass
class ResultRecord:
    runner: dict[str, Any]  # All but the inputs that decides the results.
    outputs: list[TensorSpec] = field(default_factory=list)  # Empty where they are not known, as for a command.
    finished: dict[str, Finished] = field(default_factory=dict)
    runtime: Mapping[str, Any] = field(default_factory=dict)  # What ran the model. It is never compared.
    #: The CRC-32 of each file that a command names, by its path. None where that was not recorded.
    named_files: dict[str, str] | None = None

    def marker(self) -> bytes:
        table = {"format": FORMAT, "runner": self.runner, "outputs": [output._asdict() for output in self.outputs]}
        table |= {"runtime": dict(self.runtime)} if self.runtime else {}
        table |= {} if self.named_files is None else {"named_files": self.named_files}
        return json.dumps(table, indent=1).encode()

    def model(self) -> dict[str, Any]:
        """For a report's JSON."""
        parts = {"runtime": dict(self.runtime), "named_files": self.named_files}
        return {key: value for key, value in (self.runner | parts).items() if value not in (None, {})}

    def same_model(self, other: "ResultRecord") -> bool | None:
        """None if the records cannot tell, as for two commands that name the same files and differ in a flag."""
        commands = sum("command" in each.runner for each in (self, other))
        if not self.runner or not other.runner or commands == 1:
            return None
        if not commands:
            return self.runner == other.runner
        if self.named_files is None or other.named_files is None:
            return None
        ours = self.named_files
        theirs = other.named_files
        if any(ours[path] != theirs[path] for path in ours.keys() & theirs.keys()):
            return False
        if self.runner == other.runner:
            return True
        only_ours = set(ours.values()) - set(theirs.values())
        only_theirs = set(theirs.values()) - set(ours.values())
        if only_ours and only_theirs:
            return False
        return self._words_by_content() == other._words_by_content() or None

    def _words_by_content(self) -> list[str]:
        """The command, whatever its files are called."""
        files = self.named_files or {}
        return [files.get(part, part) for word in shlex.split(self.runner["command"]) for part in word.split("=")]


def read_result_record(folder: Path) -> ResultRecord | None:
    """None for a folder that neither `infer` nor `run` wrote. A damaged marker gives an unknown runner."""
    path = folder / HIDDEN / RESULTS_FILE
    if not path.exists():
        return None
    record = ResultRecord({})
    version = FORMAT
    with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        table = json.loads(path.read_bytes())
        version = int(table["format"])
        outputs = [TensorSpec(**each | {"shape": tuple(each["shape"])}) for each in table.get("outputs", ())]
        record = ResultRecord(dict(table["runner"]), outputs, runtime=dict(table.get("runtime", {})))
        record.named_files = dict(table["named_files"]) if "named_files" in table else None
    if version > FORMAT:
        raise RefusedError(f"{path} is from a newer fastbin (format {version})", "upgrade to use this folder")
    record.finished = {entry.name: entry for entry in finished_inputs(folder)}
    return record


def finished_inputs(folder: Path) -> Iterator[Finished]:
    """Damaged lines are skipped: their inputs are run again."""
    for path in sorted((folder / HIDDEN / "finished").glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
                entry = Finished(**json.loads(line))
                paths = [entry.name, *entry.results.keys(), *entry.others, *entry.digests.keys(), *entry.arrays.keys()]
                sum(entry.results.values())  # Raises unless they are sizes.
                if not any(each.startswith("/") or ".." in each.split("/") for each in paths):
                    yield entry


def file_digest(*paths: Path) -> int:
    """The CRC-32 of their bytes in a row."""
    value = 0
    for path in paths:
        with open(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                value = zlib.crc32(block, value)
    return value
