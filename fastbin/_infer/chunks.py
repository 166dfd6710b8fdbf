"""`run -- COMMAND`: one chunk is made while the command reads the one before."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from time import perf_counter

from fastbin._base.errors import FastbinError
from fastbin._convert.conversion import explaining
from fastbin._infer.calls import Call, Calls
from fastbin._infer.chunk_files import ChunkMaker
from fastbin._infer.chunk_sizes import ChunkSizes
from fastbin._infer.command import Command
from fastbin._infer.model_check import ModelCheck
from fastbin._infer.named_files import NamedFiles
from fastbin._infer.report import RunReport
from fastbin._options.infer import RunOptions
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._serving.rendering import Renderer
from fastbin._store import damage, gather, sharing
from fastbin._store.history import History
from fastbin._store.manifest import HIDDEN
from fastbin._store.result_record import ResultRecord
from fastbin._store.result_writer import ResultWriter


def inputs_folder(results: Path) -> str:
    """Where the whole job's side files say that its tensors are. Earlier releases kept their chunks there."""
    return os.path.abspath(results / HIDDEN / "portions" / "inputs")


def run_chunks(tensors: OnDemandFolder, command: Command, folder: Path, options: RunOptions) -> RunReport:
    job = tensors.job
    sides = [str(sidecar.path) for sidecar in job.sidecars]
    named = NamedFiles(command.words, [folder, job.reader.source.path, *sides])
    fingerprints = {name: tensors.fingerprint(name) for name in tensors.names}
    images = (os.path.join(job.reader.root, name) for name in job.reader.whole_images.names)
    reads = itertools.chain(named.paths, sides, images)
    results = ResultWriter(
        folder, ResultRecord({"command": str(command)}), tensors, fingerprints, options.overwrite, reads
    )
    sharing.sweep_memory()
    sizes = ChunkSizes(tensors.catalog, list(tensors.numbers.values()), folder, options)
    pending = tensors.numbers.keys() - results.kept
    tensors.catalog.warn()
    with explaining(job), results.open(alone=True), contextlib.ExitStack() as stack:
        shutil.rmtree(job.folder.parent, ignore_errors=True)
        memory = stack.enter_context(sharing.memory_workspace()) if sizes.in_memory else None
        renderer = stack.enter_context(contextlib.closing(Renderer(tensors.catalog, tensors.workers)))
        stack.callback(command.stop)
        workspace = results.workspace.resolve()
        maker = ChunkMaker(tensors, renderer, memory, workspace)
        calls = Calls(tensors, command, maker, workspace)
        model = ModelCheck(calls, named, results, sizes.files_per_batch)
        began = perf_counter()
        model.begin(options.same_model)
        line = _Line(
            calls, model, results, sizes, lambda done: options.progress and options.progress(done, len(pending))
        )
        line.run(pending)
        line.repair()
        share = min(command.busy_seconds / (perf_counter() - began), 1) if line.done else None
    stage = "model" if line.waited > line.starved else renderer.slowest_stage()
    return RunReport(
        output=str(folder),
        files=len(tensors.names),
        kept=len(results.kept),
        run=len(line.done),
        strangers=results.strangers(),
        clipped_share=renderer.clipped_share(),
        limited_by=stage if line.done else None,
        model_share=share,
    )


class _Line:
    """Takes chunks to the command, and their results to the result folder."""

    def __init__(
        self,
        calls: Calls,
        model: ModelCheck,
        results: ResultWriter,
        sizes: ChunkSizes,
        progress: Callable[[int], object],
    ) -> None:
        self._calls = calls
        self._model = model
        self._results = results
        self._sizes = sizes
        self._progress = progress
        self._owners = {result: entry.name for entry in results.finished.values() for result in entry.results}
        self._ended: Call | None = None
        self._idle_since: float | None = None
        self.done: set[str] = set()
        self.waited = 0.0  # The seconds in which a chunk waited for the command.
        self.starved = 0.0  # Those in which the command waited for a chunk.

    def run(self, names: Collection[str]) -> None:
        pending = [file for name, file in self._calls.tensors.numbers.items() if name in names]
        for files in self._sizes.chunks(pending, lambda: self._calls.command.longest_call):
            self._idle_since = None if self._calls.running else perf_counter()
            chunk = self._calls.maker.make(files, self._tick)
            self.starved += perf_counter() - self._idle_since if self._idle_since else 0
            self._collect()
            self._calls.start(chunk)
        self._calls.maker.remove_spent()
        self._collect()

    def repair(self) -> None:
        """Runs the inputs again whose results look empty or cut. A short result that comes twice is the model's."""
        first = self._suspects()
        if not first:
            return
        sizes = {name: self._results.finished[name].results for name in first}
        self._results.forget(first)
        self.run(first)
        folder = self._results.folder
        finished = self._results.finished
        broken = {
            name: result
            for name, result in self._suspects().items()
            if finished[name].results != sizes.get(name)
            or not any(finished[name].results.values())
            or not result.lower().endswith(".bin")
        }
        if broken:
            self._results.forget(broken)
            raise FastbinError(
                f"the command twice left an empty or truncated result for {len(broken):,} input(s), such as "
                f"{folder / broken[min(broken)]}",
                "Check its messages and the free space, and run the same command again. If the model's output can be "
                "empty, have the command write .npy files",
            )

    def _suspects(self) -> dict[str, str]:
        results = self._results
        found = damage.suspects(results.folder, results.finished.values(), History(results.folder))
        return {name: result for name, result in found.items() if name in self.done}

    def _tick(self) -> None:
        """Saves finished results at once, unless the model has to be checked first."""
        if self._calls.running and self._calls.command.has_ended():
            self._idle_since = perf_counter()
            self._ended = self._calls.finish()
            if self._model.is_unchanged():
                self._store()

    def _collect(self) -> None:
        if self._calls.running:
            began = perf_counter()
            self._ended = self._calls.finish()
            self.waited += perf_counter() - began
        if self._ended:
            self._model.check()
            self._store()

    def _store(self) -> None:
        assert self._ended
        call = self._ended
        self._ended = None
        results = self._results
        named = gather.result_paths(call.results, self._owners)
        others = gather.other_paths(call.others, call.outputs, results.folder, call.names[0])
        entries = [results.adopt(name, named[name], others if name == call.names[0] else {}) for name in call.names]
        results.add(entries, self._calls.tensors.journal_lines(call.names))
        shutil.rmtree(call.outputs, ignore_errors=True)
        self.done.update(call.names)
        self._progress(len(self.done))
