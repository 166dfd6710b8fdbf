"""Times whole processes in turns, and knows how each job is started."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.datasets import Datasets
from bench.memory import kept_warm

ROOT = Path(__file__).parents[1]
FASTBIN = [sys.executable, "-m", "fastbin"]
CPUS = len(os.sched_getaffinity(0))
OUT = "out"
# The memory that each job's files take in the page cache, with some to spare.
CACHE_BYTES = {"coco": 8 << 30, "imagenet": 4 << 30, "veri": 11 << 30, "faces": 5 << 30, "cifar10": 3 << 30}
_DISTURBED_SHARE, _ATTEMPTS = 0.05, 3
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
    source: Path | None = None
    imports: str = ""  # Modules that bring its libraries into the page cache.


class Times(list):
    @property
    def median(self):
        return statistics.median(self)

    def __format__(self, spec):
        return f"{self.median:{spec}} ({min(self):{spec}} to {max(self):{spec}})"


def optional(name):
    """The environment that reaches an optional rival, or None if `tools/bench` could not install it."""
    folder = ROOT / ".venv/rivals" / name
    return {"PYTHONPATH": f"{folder}:{ROOT}"} if folder.is_dir() else None


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


@dataclass
class Bench:
    datasets: Datasets
    scratch: Path
    runs: int

    def fastbin(self, job, *flags, count=None):
        source = self.datasets.get(job, count)
        words = [word.format(source=source) for word in _COMMANDS[job].split()]
        return Program([*FASTBIN, *words, "-q", *flags], {}, source, "fastbin._engine.conversion, llvmlite.binding")

    def rival(self, name, job, environment=None, count=None):
        source = self.datasets.get(job, count)
        words = [sys.executable, "-m", f"bench.rivals.{name}", job, source, OUT, CPUS]
        return Program(words, environment or {}, source, f"bench.rivals.{name}, cv2")

    def start(self, program, **options):
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **program.environment}
        return subprocess.Popen(list(map(str, program.words)), cwd=self.scratch, env=environment, **options)

    def output_of(self, program):
        process = self.start(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        out, err = process.communicate()
        if process.returncode:
            sys.exit(f"{program.words} failed:\n{out}{err}")
        return out

    def clear(self):
        shutil.rmtree(self.scratch / OUT, ignore_errors=True)
        os.sync()

    @contextlib.contextmanager
    def ready_for(self, program, warm_bytes):
        self.clear()
        with kept_warm(warm_bytes):
            # Last of all, because some systems drop idle files from the cache within a minute.
            if program.imports:
                self.output_of(Program([sys.executable, "-c", f"import {program.imports}"], program.environment))
            for path in filter(Path.is_file, program.source.rglob("*") if program.source else ()):
                path.read_bytes()
            yield

    def seconds(self, program):
        began = time.perf_counter()
        self.output_of(program)
        return time.perf_counter() - began

    def undisturbed_seconds(self, program, warm_bytes):
        """Repeats a run that lost time to a hypervisor or a disk. Chooses by the share lost, never by the result."""
        attempts = []
        while True:
            with self.ready_for(program, warm_bytes):
                before, seconds, after = psutil.cpu_times(), self.seconds(program), psutil.cpu_times()
            lost = (after.steal - before.steal + after.iowait - before.iowait) / (seconds * os.cpu_count())
            attempts.append((lost, seconds))
            if lost < _DISTURBED_SHARE or len(attempts) == _ATTEMPTS:
                return min(attempts, key=lambda attempt: attempt[0])[1]

    def interleaved(self, programs, warm_bytes, runs=None):
        """Each program's seconds, from rounds that begin with another one each time."""
        names, times = list(programs), {name: Times() for name in programs}
        for turn in range(runs or self.runs):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                times[name].append(self.undisturbed_seconds(programs[name], warm_bytes))
                print(f"  {name}: {times[name][-1]:.2f} s", file=sys.stderr)
        self.clear()
        return times

    def peak_megabytes(self, program, fresh=True):
        """An untimed run: the peak proportional set size of the process and its children. Leaves its output."""
        if fresh:
            self.clear()
        process, peak = self.start(program, stdout=subprocess.DEVNULL), 0
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in [watched, *watched.children(recursive=True)]))
            time.sleep(0.01)
        if process.returncode:
            sys.exit(f"{program.words} failed")
        return round(peak / 1e6)
