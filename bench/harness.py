"""Times whole processes in turns, until their bytes are durable, and knows how each job is started."""

import contextlib
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.datasets import Datasets
from fastbin._bench.timing import Times as Times
from fastbin._bench.timing import interleaved

ROOT = Path(__file__).parents[1]
FASTBIN = [sys.executable, "-m", "fastbin"]
CPUS = len(os.sched_getaffinity(0))
OUT = "out"
_COMMANDS = {
    "coco": "coco {source} out --bin_info_name out.info",
    "imagenet": "convert {source} out --preset imagenet",
    "veri": "veri --root {source} --save_query out/query --save_gallery out/test",
    "faces": "faces --crop_dir {source} --save_dir out",
    "cifar10": "cifar10 --dataset_path {source} --save_path out --label_path out.txt",
}


@dataclass
class Program:
    words: list
    environment: dict = field(default_factory=dict)
    source: Path | None = None  # A file or folder that is read before each run, so that no rival meets it colder.


class Watched(NamedTuple):
    seconds: float
    megabytes: int  # The peak proportional set size of the process and its children.
    cache_megabytes: int  # The most by which the page cache had grown.


def optional(name):
    """The environment that reaches an optional rival, or None if `tools/bench` could not install it."""
    folder = ROOT / ".venv/rivals" / name
    return {"PYTHONPATH": f"{folder}:{ROOT}"} if folder.is_dir() else None


def table(header, rows):
    first, *others = (f"| {' | '.join(map(str, line))} |" for line in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])


@dataclass
class Bench:
    datasets: Datasets
    scratch: Path
    runs: int

    def fastbin(self, job, *flags, count=None):
        source = self.datasets.get(job, count)
        words = [word.format(source=source) for word in _COMMANDS[job].split()]
        return Program([*FASTBIN, *words, "-q", *flags], {}, source)

    def rival(self, name, job, environment=None, count=None):
        source = self.datasets.get(job, count)
        return Program(
            [sys.executable, "-m", f"bench.rivals.{name}", job, source, OUT, CPUS], environment or {}, source
        )

    def start(self, program, **options):
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **program.environment}
        return subprocess.Popen(list(map(str, program.words)), cwd=self.scratch, env=environment, **options)

    def output_of(self, program):
        process = self.start(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        out, err = process.communicate()
        if process.returncode:
            sys.exit(f"{program.words} failed:\n{out}{err}")
        return out

    def digests(self):
        """Of the tensors in the output, so that only one program's exist at a time."""
        output = self.scratch / OUT
        return {path.relative_to(output): hashlib.sha256(path.read_bytes()).digest() for path in output.rglob("*.bin")}

    def clear(self):
        shutil.rmtree(self.scratch / OUT, ignore_errors=True)
        os.sync()

    def prepare(self, program):
        self.clear()
        if program.source:
            files = filter(Path.is_file, [program.source, *program.source.rglob("*")])
            for path in {path.stat().st_ino: path for path in files}.values():
                path.read_bytes()

    def seconds(self, program):
        """Until its bytes are durable."""
        began = time.perf_counter()
        self.output_of(program)
        os.sync()
        return time.perf_counter() - began

    def interleaved(self, programs, runs=None, once=()):
        """Each program's seconds, from rounds that begin with another one each time. `once` names slow ones."""

        def seconds(name):
            self.prepare(programs[name])
            whole = self.seconds(programs[name])
            print(f"  {name}: {whole:.2f} s", file=sys.stderr)
            return whole

        times = interleaved({name: functools.partial(seconds, name) for name in programs}, runs or self.runs, once)
        self.clear()
        return times

    def watch(self, program, every=0.02):
        """One run, with a look at the memory every so many seconds. Leaves its output."""
        self.prepare(program)
        peak, cache_before = 0, psutil.virtual_memory().cached
        cache, began = cache_before, time.perf_counter()
        process = self.start(program, stdout=subprocess.DEVNULL)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, sum(p.memory_full_info().pss for p in [watched, *watched.children(recursive=True)]))
                cache = max(cache, psutil.virtual_memory().cached)
                process.wait(every)
        if process.returncode:
            sys.exit(f"{program.words} failed")
        os.sync()
        return Watched(time.perf_counter() - began, round(peak / 1e6), round((cache - cache_before) / 1e6))

    def peak_megabytes(self, program):
        return self.watch(program).megabytes
