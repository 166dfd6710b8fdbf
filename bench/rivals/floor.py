"""The floor of `fastbin bench`, with each job's own files. Rows of padding stay holes."""

import os

from bench.rivals import SIDE, arguments, fitted, pairs
from fastbin._bench.floor import FileExtents, run_floor

_PLANE, _TILE = 4 * SIDE * SIDE, 12 * 512 * 512
_TENSOR_BYTES = {"imagenet": 12 * 224 * 224, "veri": 12 * 256 * 256, "faces": 12 * 160 * 160, "cifar10": 12 * 128 * 128}
_TENSOR_BYTES["superpoint"] = 4 * 240 * 320


def tile_count(short, long):
    return len(range(0, int(long * min(2048 / long, 512 / short) + 0.5) - 512, 384)) + 1


def decode(item):
    path, target = item
    if path:
        pixels = cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if job == "coco":
        rows = fitted(*pixels.shape[1::-1])[1]
        yield FileExtents(target, [(channel * _PLANE, 4 * SIDE * rows) for channel in range(3)], 3 * _PLANE)
    elif job == "swin-tiles":
        for tile in range(tile_count(*sorted(pixels.shape[:2]))):
            yield FileExtents(f"{target[:-4]}_{tile}.bin", [(0, _TILE)], _TILE)
    else:
        yield FileExtents(target, [(0, _TENSOR_BYTES[job])], _TENSOR_BYTES[job])
    if job == "faces":
        with open(target.replace("xb_results", "yb_results"), "wb", 0) as label:
            label.write(bytes(8))


if __name__ == "__main__":
    job, source, output, workers = arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if job == "cifar10":
        import pickle

        with open(f"{source}/test_batch", "rb") as file:
            todo = [(None, f"{output}/{index}.bin") for index in range(len(pickle.load(file)["labels"]))]
    else:
        import cv2

        cv2.setNumThreads(0)
        todo = pairs(job, source, output)
    run_floor(todo, decode, workers)
