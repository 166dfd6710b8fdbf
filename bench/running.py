"""`run --onnx` against `stream` with a model that costs nothing, and against a DataLoader with ResNet-18.

Run as a program, it times one of them. Imports and the making of models are left out on every side.
"""

import json
import os
import sys
import time
from pathlib import Path

from bench.harness import CPUS, OUT, Program, Times, table

_FREE = {"retinamask": ("coco", 500), "imagenet": ("imagenet", 3000)}
_RESNET_IMAGES = 240
_BATCH = 8
_MOST_RUNS = 3


def running(bench):
    rows = []
    for preset, (job, count) in _FREE.items():
        save_free_model(bench.scratch / f"{preset}.onnx", preset)
        programs = {name: _program(name, bench.datasets.get(job, count), preset) for name in ("run", "stream")}
        times, _ = _timed(bench, programs, _MOST_RUNS)
        ratio = times["run"].median / times["stream"].median
        rows.append([f"`{preset}`, {count:,} images", f"{times['run']:.2f}", f"{times['stream']:.2f}", f"{ratio:.2f}"])
    free = table(["A model that costs nothing", "`run --onnx`, seconds", "`stream`, seconds", "Ratio"], rows)
    source = bench.datasets.get("imagenet", _RESNET_IMAGES)
    bench.output_of(_program("export", source, "resnet18"))
    names = {"`run --onnx` and `score`": "top1", "A DataLoader and onnxruntime": "dataloader"}
    times, last = _timed(bench, {name: _program(word, source, "resnet18") for name, word in names.items()}, 2)
    if {each["top1"] for each in last.values()} != {1.0}:
        sys.exit(f"the two do not predict the same classes: {last}")
    rows = [[name, f"{times[name]:.2f}", f"{last[name]['busy']:.0%}"] for name in names]
    header = [f"ResNet-18 on the CPU, from {_RESNET_IMAGES} images to top-1", "Seconds", "The model was busy"]
    return f"{free}\n\n{table(header, rows)}"


def _program(name, source, model):
    return Program([sys.executable, "-m", "bench.running", name, source, model], source=source)


def _timed(bench, programs, most_runs):
    times, last = {name: Times() for name in programs}, {}
    for _ in range(min(bench.runs, most_runs)):
        for name, program in programs.items():
            bench.prepare(program)
            last[name] = json.loads(bench.output_of(program))
            times[name].append(last[name]["seconds"])
    bench.clear()
    return times, last


def save_free_model(path, preset):
    """It gives the first value of its input."""
    import onnx

    import fastbin

    shape = ", ".join(map(str, fastbin.preset(preset).shape))
    text = f"""<ir_version: 7, opset_import: ["": 13]> free (float[1, {shape}] x) => (float[1, 1, 1, 1] y) {{
        starts = Constant<value = int64[4] {{0, 0, 0, 0}}>()
        ends = Constant<value = int64[4] {{1, 1, 1, 1}}>()
        y = Slice(x, starts, ends)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def _export(folder, name):
    """With seeded weights, which cost what trained ones do. Each image's label is what PyTorch predicts for it."""
    import torch
    import torchvision

    from bench.rivals.dataloader import tensor
    from fastbin import preset

    torch.manual_seed(0)
    model, paths = torchvision.models.resnet18(), sorted(Path(folder).iterdir())
    distinct = {path.stat().st_ino: path for path in paths}
    tensors = torch.stack([torch.from_numpy(tensor(preset("imagenet"), path)) for path in distinct.values()])
    with torch.no_grad():
        for batch in tensors.split(_BATCH):  # Batch norm learns its statistics, so that the classes differ by image.
            model(batch)
        classes = torch.cat([model.eval()(batch).argmax(1) for batch in tensors.split(_BATCH)])
    labels = dict(zip(distinct, classes.tolist(), strict=True))
    Path("labels.txt").write_text("".join(f"{path.name} {labels[path.stat().st_ino]}\n" for path in paths))
    torch.onnx.export(model, torch.zeros(_BATCH, 3, 224, 224), f"{name}.onnx", input_names=["x"], dynamo=False)
    return {}


def _stream(folder, preset):
    from fastbin import stream

    began = time.perf_counter()
    assert sum(len(batch.tensors) for batch in stream(folder, preset, workers=CPUS)) == len(os.listdir(folder))
    return {"seconds": time.perf_counter() - began}


def _run(folder, preset):
    from fastbin import run

    began = time.perf_counter()
    assert run(folder, OUT, preset, model=f"{preset}.onnx", workers=CPUS).run == len(os.listdir(folder))
    return {"seconds": time.perf_counter() - began}


def _top1(folder, name):
    from fastbin import run, score

    began = time.perf_counter()
    report = run(folder, OUT, "imagenet", model=f"{name}.onnx", labels="labels.txt", workers=CPUS)
    top1 = score("top-k", OUT, label_offset=0)["top1"]
    return {"seconds": time.perf_counter() - began, "top1": top1, "busy": report.model_share}


def _dataloader(folder, name):
    import onnxruntime
    import torch
    from torch.utils.data import DataLoader

    from bench.rivals.dataloader import tensor
    from fastbin import preset

    def collate(rows):
        tensors = torch.stack([torch.from_numpy(tensor(recipe, Path(folder, image))) for image, _ in rows])
        return tensors, [int(label) for _, label in rows]

    recipe = preset("imagenet")
    began = time.perf_counter()
    session = onnxruntime.InferenceSession(f"{name}.onnx", providers=["CPUExecutionProvider"])
    rows = [line.split() for line in Path("labels.txt").read_text().splitlines()]
    right, busy, looping = 0, 0.0, time.perf_counter()
    for tensors, labels in DataLoader(rows, _BATCH, num_workers=CPUS, collate_fn=collate):
        called = time.perf_counter()
        (logits,) = session.run(None, {"x": tensors.numpy()})
        busy += time.perf_counter() - called
        right += int((logits.argmax(1) == labels).sum())
    ended = time.perf_counter()
    return {"seconds": ended - began, "top1": right / len(rows), "busy": busy / (ended - looping)}


if __name__ == "__main__":
    for module in ("cv2", "onnx", "onnxruntime"):
        __import__(module)
    print(json.dumps(globals()[f"_{sys.argv[1]}"](*sys.argv[2:])))
