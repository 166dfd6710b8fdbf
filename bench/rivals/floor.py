"""The floor: decode each image and write as many bytes as its tensor stores, with no arithmetic at all.

The bytes come from one small buffer that stays in the cache, into reserved blocks, in aligned pieces.
"""

import os
import threading

from bench.rivals import SIDE, arguments, fitted, pairs

_BLOCK = memoryview(b"\1" * (256 << 10))
_TENSOR_BYTES = {"imagenet": 12 * 224 * 224, "veri": 12 * 256 * 256, "faces": 12 * 160 * 160, "cifar10": 12 * 128 * 128}


def write(target, extents, size):
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT, 0o644)
    if size > sum(length for _, length in extents):
        os.ftruncate(descriptor, size)
    for start, length in extents:
        if length > len(_BLOCK):
            os.posix_fallocate(descriptor, start, length)
        end = start + length
        while start < end:
            start += os.pwrite(descriptor, _BLOCK[: min(end - start, len(_BLOCK) - start % len(_BLOCK))], start)
    os.close(descriptor)


def work(job, items):
    for path, target in items:
        if path:
            pixels = cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if job == "coco":
            rows, plane = fitted(*pixels.shape[1::-1])[1], 4 * SIDE * SIDE
            write(target, [(channel * plane, 4 * SIDE * rows) for channel in range(3)], 3 * plane)
        else:
            write(target, [(0, _TENSOR_BYTES[job])], _TENSOR_BYTES[job])
        if job == "faces":
            write(target.replace("xb_results", "yb_results"), [(0, 8)], 8)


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
    shared = iter(todo)
    for _ in range(workers):
        threading.Thread(target=work, args=(job, shared)).start()
