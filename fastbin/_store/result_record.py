"""`.fastbin/results.json` and `.fastbin/finished/`: what made a folder's results, and what each file is.

docs/format.md describes the files.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator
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

    def marker(self) -> bytes:
        outputs = [output._asdict() for output in self.outputs]
        return json.dumps({"format": FORMAT, "runner": self.runner, "outputs": outputs}, indent=1).encode()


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
        record = ResultRecord(dict(table["runner"]), outputs)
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
