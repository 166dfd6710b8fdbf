"""One call of a command after another, each with folders of its own that no killed run's command can know."""

import itertools
from pathlib import Path
from typing import NamedTuple

from fastbin._base.errors import FastbinError
from fastbin._infer.chunk_files import Chunk, ChunkMaker
from fastbin._infer.command import Command
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store import gather
from fastbin._store.result_names import results_of
from fastbin._system.files import make_folder


class Call(NamedTuple):
    """One that gave every input a result."""

    names: list[str]
    outputs: Path
    results: dict[str, list[Path]]  # By input.
    others: list[Path]


class Calls:
    def __init__(self, tensors: OnDemandFolder, command: Command, maker: ChunkMaker, workspace: Path) -> None:
        self.tensors = tensors
        self.command = command
        self.maker = maker
        self.running: tuple[Chunk, Path] | None = None
        self._folders = (workspace / f"outputs{number}" for number in itertools.count())
        self._has_worked = False

    def start(self, chunk: Chunk) -> None:
        if not chunk.names:
            self.maker.give_back(chunk)
            return
        outputs = next(self._folders)
        make_folder(outputs)
        if sidecars := self.tensors.job.sidecars:
            files = [self.tensors.numbers[name] for name in chunk.names]
            contents = self.tensors.catalog.contents(files, str(chunk.folder))
            for sidecar in sidecars:
                sidecar.write(contents)
        self.command.start(chunk.folder, outputs)
        self.running = chunk, outputs

    def finish(self) -> Call:
        """Waits for the command, and gives its chunk back."""
        assert self.running
        chunk, outputs = self.running
        self.running = None
        names = chunk.names
        fix = "finished chunks are kept, so fix that and run the same command again"
        if self.maker.in_memory and not self._has_worked:
            fix += "; add --chunks-on-disk if it cannot use inputs in /dev/shm, as from another container or machine"
        if failure := self.command.wait():
            raise FastbinError(f"{failure} on the chunk from {names[0]} to {names[-1]}", fix)
        paths = gather.written(outputs)
        found = results_of(names, paths)
        if lacking := [name for name in names if name not in found]:
            wrote = f"{len(paths):,} file(s), such as {paths[0].relative_to(outputs)}," if paths else "nothing"
            raise FastbinError(
                f"the command left {len(lacking):,} input(s), first {lacking[0]}, without a result named after it "
                f"(it wrote {wrote} to {{outputs}})",
                fix,
            )
        self._has_worked = True
        self.maker.give_back(chunk)
        return Call(names, outputs, found, sorted(set(paths).difference(*found.values())))
