"""`--model` against the model's own Hugging Face processor, and against the floor."""

import json
import os
import sys
import time

from bench.harness import CPUS, FASTBIN, OUT, Program, table

COUNT = 1600
# The settings that google/vit-base-patch16-224 and facebook/dinov2-small publish, so that no hub is timed.
_PROCESSORS = {
    "ViT": {"image_processor_type": "ViTImageProcessor", "size": 224, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "DINOv2": {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 256},
        "resample": 3,
        "crop_size": {"height": 224, "width": 224},
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    },
}


def _programs(bench, name, count):
    model, source = bench.scratch / name, bench.datasets.get("imagenet", count)
    model.mkdir(exist_ok=True)
    (model / "preprocessor_config.json").write_text(json.dumps(_PROCESSORS[name]))
    ours = [*FASTBIN, "convert", source, OUT, "--model", model, "-q"]
    theirs = [sys.executable, "-m", "bench.rivals.processor", model, source, OUT, CPUS]
    return Program(ours, {}, source), Program(theirs, {}, source)


def _checked_seconds(bench, name, ours, theirs):
    """Of the processor's one run, whose files must all be fastbin's: the whole, and what its start took."""
    bench.prepare(ours)
    bench.output_of(ours)
    wanted = bench.digests()
    bench.prepare(theirs)
    began = time.time()
    ready = float(bench.output_of(theirs))
    os.sync()
    seconds = time.time() - began
    if len(wanted) != COUNT or bench.digests() != wanted:
        sys.exit(f"{name}: the processor's files are not fastbin's")
    return seconds, ready - began


def models(bench):
    programs = {name: _programs(bench, name, COUNT) for name in _PROCESSORS}
    processors = {name: _checked_seconds(bench, name, *pair) for name, pair in programs.items()}
    # Both models' tensors are as large as those of `imagenet`, so they have its floor.
    floor = bench.rival("floor", "imagenet", count=COUNT)
    times = bench.interleaved({name: ours for name, (ours, _) in programs.items()} | {"floor": floor})
    rows = [
        [
            *(name, f"{times[name]:.2f}", f"{seconds:.2f} (once; {start:.1f} to start)", f"{times['floor']:.2f}"),
            *(f"{seconds / times[name].median:.2f}", f"{times[name].median / times['floor'].median:.2f}"),
        ]
        for name, (seconds, start) in processors.items()
    ]
    columns = ["fastbin, seconds", "The processor, seconds", "The floor, seconds"]
    return table([f"`--model`, {COUNT:,} images", *columns, "Processor / fastbin", "fastbin / floor"], rows)
