"""Keeps the results of a command to one model: by the files that it names, and by its answer to a finished batch."""

import shutil
from pathlib import Path

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._infer.answers import Answer, first_difference
from fastbin._infer.calls import Calls
from fastbin._infer.named_files import NamedFiles
from fastbin._store.result_writer import ResultWriter

_ANEW = "Choose another folder, or add --overwrite to replace them"


class ModelCheck:
    """A named file that changes during the repeated batch is one that the command writes, such as its log."""

    def __init__(self, calls: Calls, named: NamedFiles, results: ResultWriter, files_per_batch: int) -> None:
        self._calls = calls
        self._named = named
        self._results = results
        self._files_per_batch = files_per_batch
        self._digests = named.digests()
        self._written: set[str] = set()
        self._touched: set[str] = set()  # Since the last check.

    def begin(self, same_model: bool) -> None:
        """Refuses to add to the results of another model. With `same_model`, the user vouches for the named files."""
        recorded = self._results.record.named_files
        if self._results.finished:
            try:
                self._compare({} if same_model else recorded or {}, self._digests, RefusedError)
            except RefusedError:
                self._calls.tensors.write_side_files(self._calls.tensors.names)
                raise
        self._note()

    def is_unchanged(self) -> bool:
        self._touched |= self._named.touched() - self._written
        return not self._touched

    def check(self) -> None:
        """Call it before a chunk's results are added."""
        if self.is_unchanged():
            return
        if self._results.finished:
            now = self._named.digests()
            self._compare(self._digests, now, FastbinError)
            self._touched.clear()
        self._note()

    def _note(self) -> None:
        unsure = self._written | self._touched
        self._results.record.named_files = {path: crc for path, crc in self._digests.items() if path not in unsure}

    def _compare(self, then: dict[str, str], now: dict[str, str], error: type[FastbinError]) -> None:
        folder = self._results.folder
        names = self._finished_batch()
        result = first_difference(self._stored(names), lambda: self._repeat(names)) if names else None
        self._written |= self._named.touched()
        changed = sorted(path for path in then.keys() & now.keys() - self._written if then[path] != now[path])
        lead = f"{folder} holds the results of a different run"
        if result:
            cause = f"{changed[0]} has changed, and " if changed else ""
            raise error(f"{lead}: {cause}the command now gives another {result}", _ANEW)
        if changed:
            raise error(
                f"{lead}: {changed[0]} has changed since they were made",
                f"{_ANEW}. If the change cannot alter any result, add --same-model",
            )

    def _finished_batch(self) -> list[str]:
        """One with the largest results, since an empty one would show little."""
        finished = self._results.finished
        names = [name for name in self._calls.tensors.names if name in finished]
        batches = [names[at : at + self._files_per_batch] for at in range(0, len(names), self._files_per_batch)]
        return max(batches, key=lambda batch: sum(sum(finished[n].results.values()) for n in batch), default=[])

    def _stored(self, names: list[str]) -> Answer:
        results = self._results
        return _answer({name: [results.folder / result for result in results.finished[name].results] for name in names})

    def _repeat(self, names: list[str]) -> Answer:
        calls = self._calls
        calls.start(calls.maker.make([calls.tensors.numbers[name] for name in names], lambda: None))
        if not calls.running:
            raise FastbinError(f"{names[0]} cannot be made again, to check the model", "fix the images named above")
        call = calls.finish()
        answer = _answer(call.results)
        shutil.rmtree(call.outputs, ignore_errors=True)
        return answer


def _answer(results: dict[str, list[Path]]) -> Answer:
    """Without the folders, which may be dated or be a device's. Results of one name are joined."""
    answer: dict[str, bytes] = {}
    for path in sorted(path for paths in results.values() for path in paths):
        answer[path.name] = answer.get(path.name, b"") + path.read_bytes()
    return answer
