"""The kernel alone and the streaming API. Run as a program, it times one stream."""

import collections
import json
import sys
import time
from pathlib import Path

from bench.datasets import COUNTS
from bench.harness import CPUS, ROOT, Program, Times, optional, table


def kernels(bench):
    times, results = collections.defaultdict(lambda: collections.defaultdict(Times)), bench.scratch / "kernels.json"
    words = [sys.executable, "-m", "pytest", ROOT / "bench/test_kernels.py", "--benchmark-json", results]
    images = {"FASTBIN_BENCH_IMAGES": str(bench.datasets.get("coco"))}
    for _ in range(bench.runs):
        for environment in ({}, *filter(None, [optional("pillow-simd")])):
            bench.output_of(Program(words, environment | images))
            for result in json.loads(results.read_text())["benchmarks"]:
                info = result["extra_info"]
                times[info["way"]][info["preset"]].append(1000 * result["stats"]["median"] / info["images"])
    presets, ours = ("retinamask", "imagenet"), times["fastbin"]
    rows = [
        [way, *(cell for p in presets for cell in (f"{took[p]:.2f}", f"{took[p].median / ours[p].median:.2f}"))]
        for way, took in times.items()
    ]
    return table(["", *(cell for p in presets for cell in (f"`{p}`, ms", "Time / fastbin's"))], rows)


def stream(bench):
    times = {"fastbin.stream": Times(), "torchvision DataLoader": Times()}
    for _ in range(bench.runs):
        for name, took in times.items():
            source = bench.datasets.get("coco")
            program = Program([sys.executable, "-m", "bench.in_memory", name, source], source=source)
            with bench.ready_for(program, 2 << 30):
                took.append(float(bench.output_of(program)))
    rows = [
        [name, f"{took:.2f}", f"{took.median / times['fastbin.stream'].median:.2f}"] for name, took in times.items()
    ]
    return table([f"`retinamask`, {COUNTS['coco']} images", "Seconds", "Time / fastbin's"], rows)


def _time_stream(name, folder):
    paths = sorted(Path(folder).iterdir())
    if name == "fastbin.stream":
        from fastbin import stream

        began = time.perf_counter()
        batches = (batch.tensors for batch in stream(paths, "retinamask", workers=CPUS))
    else:
        from torch.utils.data import DataLoader

        from bench.rivals.dataloader import retinamask

        began = time.perf_counter()
        batches = DataLoader(paths, num_workers=CPUS, collate_fn=lambda one: retinamask(one[0])[None])
    assert sum(len(batch) for batch in batches) == len(paths)
    return time.perf_counter() - began


if __name__ == "__main__":
    print(_time_stream(*sys.argv[1:]))
