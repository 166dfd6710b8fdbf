"""NVIDIA DALI on the CPU, with threads writing its results. Its resize is not Pillow's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from bench.rivals import BGR_MEAN, MEAN, SIDE, STD, arguments, pairs


@pipeline_def
def pipeline(job, paths):
    encoded, _ = fn.readers.file(files=paths)
    if job == "imagenet":
        images = fn.resize(fn.decoders.image(encoded, device="cpu", adjust_orientation=False), resize_shorter=256)
        moments = {"mean": [255 * value for value in MEAN], "std": [255 * value for value in STD]}
        return fn.crop_mirror_normalize(images, crop=(224, 224), **moments)
    images = fn.decoders.image(encoded, device="cpu", output_type=types.BGR, adjust_orientation=False)
    corner = {"crop_pos_x": 0.0, "crop_pos_y": 0.0, "out_of_bounds_policy": "pad"}
    images = fn.resize(images, resize_longer=SIDE)
    return fn.crop_mirror_normalize(images, crop=(SIDE, SIDE), mean=list(BGR_MEAN), **corner)


if __name__ == "__main__":
    job, source, output, workers = arguments()
    paths, targets = zip(*pairs(job, source, output), strict=True)
    size = workers * (2 if job == "coco" else 32)
    running = pipeline(job, list(paths), batch_size=size, num_threads=workers, device_id=None)
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(paths), size):
            (batch,) = running.run()
            list(pool.map(lambda tensor, target: np.asarray(tensor).tofile(target), batch, targets[start:]))
