"""The streaming API against a DataLoader. Run as a program, it times one stream."""

import sys
import time
from pathlib import Path

from bench.harness import CPUS, Program, Times, table

_IMAGES = 100


def stream(bench):
    source, times = bench.datasets.get("coco", _IMAGES), {"fastbin.stream": Times(), "torchvision DataLoader": Times()}
    for turn in range(bench.runs):
        for name, took in list(times.items())[: 1 if turn else None]:  # The slow rival runs once.
            program = Program([sys.executable, "-m", "bench.streaming", name, source], source=source)
            bench.prepare(program)
            took.append(float(bench.output_of(program)))
    ours = times["fastbin.stream"].median
    rows = [[name, f"{took:.2f}", f"{took.median / ours:.2f}"] for name, took in times.items()]
    return table([f"`retinamask`, {_IMAGES} images", "Seconds", "Time / fastbin's"], rows)


def _time_stream(name, folder):
    paths = sorted(Path(folder).iterdir())
    if name == "fastbin.stream":
        from fastbin import stream

        began = time.perf_counter()
        batches = (batch.tensors for batch in stream(paths, "retinamask", workers=CPUS))
    else:
        import torch
        from torch.utils.data import DataLoader

        from bench.rivals.dataloader import tensor
        from fastbin import preset

        recipe = preset("retinamask")

        began = time.perf_counter()
        batches = DataLoader(
            paths, num_workers=CPUS, collate_fn=lambda one: torch.from_numpy(tensor(recipe, one[0]))[None]
        )
    assert sum(len(batch) for batch in batches) == len(paths)
    return time.perf_counter() - began


if __name__ == "__main__":
    print(_time_stream(*sys.argv[1:]))
