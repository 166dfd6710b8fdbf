"""Takes a whole dataset at 1344 pixels through `mount` and through `run`, and checks every tensor's digest.

Run from the checkout: python -m bench.full_size IMAGES [--count 5000]. The photographs are repeated to that count.
"""

import argparse
import contextlib
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench import reader
from bench.datasets import Datasets
from bench.harness import FASTBIN, OUT, Bench, Program, table
from bench.mounting import mounted, peak_megabytes
from bench.rivals.dataloader import retinamask
from fastbin._kernels.digests import digest
from fastbin._options.values import byte_count, positive

_LOOK_SECONDS = 0.05


def _wanted(source, distinct):
    """From torchvision's tensors, each made once."""
    paths = sorted(source.iterdir())
    digests = [digest([retinamask(path).contiguous().numpy()]) for path in paths[:distinct]]
    return dict(zip((path.stem for path in paths), itertools.cycle(digests)))


def _disk_used(folder):
    blocks = {}  # By inode, as a file may be met again after a rename.
    for parent, below, names in os.walk(folder):
        for name in below + names:
            with contextlib.suppress(FileNotFoundError):
                state = os.lstat(os.path.join(parent, name))
                blocks[state.st_ino] = state.st_blocks
    return 512 * sum(blocks.values())


def _through_mount(bench, source, max_disk):
    with mounted(bench, source) as process:
        found = reader.digests(bench.scratch / OUT)
        return found, peak_megabytes(process), psutil.Process(process.pid).io_counters().write_bytes


def _through_run(bench, source, max_disk):
    command = [sys.executable, "-m", "bench.reader", "{inputs}", "{outputs}"]
    words = [*FASTBIN, "run", source, OUT, "--preset", "retinamask", "--max-disk", max_disk, "-q", "--", *command]
    results, megabytes, disk = bench.scratch / OUT, 0, 0
    with bench.start(Program(words)) as process:
        while process.poll() is None:
            with contextlib.suppress(TypeError):  # It has just ended.
                megabytes = peak_megabytes(process)
            places = [*results.glob(".fastbin/run_*"), *Path("/dev/shm").glob(f"fastbin-chunks_*-{process.pid}_*")]
            disk = max(disk, sum(map(_disk_used, places)))
            time.sleep(_LOOK_SECONDS)
    if process.returncode:
        sys.exit("fastbin run failed")
    found = {path.stem: int(path.read_text()) for path in results.glob("*.txt")}
    return found, megabytes, disk + _disk_used(results)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.full_size", description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path, help="a folder of JPEG photographs")
    parser.add_argument("-n", "--count", type=positive, default=5000, help="default: 5000")
    parser.add_argument("--max-disk", type=byte_count, default="2G", help="for `run` (default: 2G)")
    parser.add_argument("--scratch", type=Path, help="where the results go (default: the temporary folder)")
    args = parser.parse_args()
    photographs, rows = sorted(args.images.resolve().glob("*.jpg")), []
    if not photographs:
        parser.error(f"{args.images} holds no .jpg files")
    with tempfile.TemporaryDirectory(prefix="fastbin-bench-", dir=args.scratch) as folder:
        bench = Bench(Datasets(photographs, Path(folder).resolve()), Path(folder).resolve(), 1)
        source = bench.datasets.get("coco", args.count)
        wanted = _wanted(source, len(photographs))
        for name, way in (("`mount`", _through_mount), (f"`run --max-disk {args.max_disk / 1e9:g}G`", _through_run)):
            began = time.perf_counter()
            found, megabytes, disk = way(bench, source, args.max_disk)
            seconds = time.perf_counter() - began
            if wrong := sorted(found.items() ^ wanted.items()):
                sys.exit(f"{name}: {wrong[0][0]} is missing or differs from torchvision's tensor")
            if disk > args.max_disk:
                sys.exit(f"{name} took {disk:,} bytes in files")
            rows.append([name, f"{seconds:.1f}", f"{args.count / seconds:.0f}", megabytes, f"{disk / 1e6:,.0f}"])
            print(f"{name}: all {len(found):,} digests are right", file=sys.stderr)
    print(table([f"`retinamask`, {args.count:,} images", "Seconds", "Images/s", "Peak MB", "Peak files, MB"], rows))


if __name__ == "__main__":
    main()
