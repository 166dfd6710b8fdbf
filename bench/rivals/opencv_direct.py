"""Tuned OpenCV that also writes past the page cache, whole tensors from aligned buffers."""

import math
import threading

import cv2
import numpy as np

from bench.rivals import arguments, opencv, pairs
from fastbin._bench.floor import THREADS_PER_WORKER, FileExtents, aligned, write_extents


def work(job, items):
    size = 4 * math.prod(opencv.SHAPES[job])
    memory = aligned(size)
    out = np.frombuffer(memory[:size], np.float32).reshape(opencv.SHAPES[job])
    for path, target in items:
        opencv.render(job, path, out)
        write_extents(FileExtents(target, [(0, size)], size), memory)


if __name__ == "__main__":
    job, source, output, workers = arguments()
    cv2.setNumThreads(0)
    shared = iter(pairs(job, source, output))
    for _ in range(workers * THREADS_PER_WORKER):
        threading.Thread(target=work, args=(job, shared)).start()
