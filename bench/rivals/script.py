"""The RetinaMask preprocessing as people run it today: a process pool, Pillow and NumPy."""

import multiprocessing

import numpy as np
from PIL import Image

from bench.rivals import BGR_MEAN, SIDE, arguments, fitted, pairs


def convert(path, target):
    image = Image.open(path).convert("RGB")
    width, height = fitted(*image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))[:, :, ::-1].astype(np.float32)
    pixels -= np.array(BGR_MEAN)
    np.pad(pixels, ((0, SIDE - height), (0, SIDE - width), (0, 0))).transpose(2, 0, 1).tofile(target)


if __name__ == "__main__":
    job, source, output, workers = arguments()
    with multiprocessing.Pool(workers) as pool:
        pool.starmap(convert, pairs(job, source, output), chunksize=4)
