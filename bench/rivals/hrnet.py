"""The steps of HRNet's loader in a DataLoader, and their floor. SOURCE.json annotates the images in SOURCE.

Like the original, the loader decodes an image for each of its persons. Unlike it, it makes no target heatmaps, and its
workers write the files themselves.
"""

import collections
import json
import os

from bench.rivals import MEAN, STD, arguments

_WIDTH = 192
_HEIGHT = 256


def _triangle(centre, width):
    points = np.zeros((3, 2), np.float32)
    points[:2] = centre
    points[1, 1] -= np.float32(width) / 2
    points[2] = points[1] - (points[0, 1] - points[1, 1], 0)
    return points


def _matrix(image, box):
    x, y, width, height = box
    width = min(image["width"] - 1, x + width - 1) - x
    height = min(image["height"] - 1, y + height - 1) - y
    span = np.float32([max(width, height * _WIDTH / _HEIGHT) / 200]) * 1.25 * 200
    source = _triangle((x + width / 2, y + height / 2), span[0])
    return cv2.getAffineTransform(source, _triangle((_WIDTH / 2, _HEIGHT / 2), _WIDTH))


def _decoded(image):
    return cv2.imread(f"{source}/{image['file_name']}", cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def _loader(images, persons):
    from torch.utils.data import DataLoader
    from torchvision import transforms

    normalised = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    def write(indices):
        for index in indices:
            image = images[persons[index]["image_id"]]
            pixels = cv2.cvtColor(_decoded(image), cv2.COLOR_BGR2RGB)
            crop = cv2.warpAffine(pixels, _matrix(image, persons[index]["bbox"]), (_WIDTH, _HEIGHT))
            normalised(crop).numpy().tofile(f"{output}/{index}.bin")

    for _ in DataLoader(range(len(persons)), 32, num_workers=workers, collate_fn=write):
        pass


def _floor(images, persons):
    from fastbin._bench.floor import FileExtents, run_floor

    size = 12 * _WIDTH * _HEIGHT
    files = collections.defaultdict(list)
    for index, person in enumerate(persons):
        files[person["image_id"]].append(FileExtents(f"{output}/{index}.bin", [(0, size)], size))

    def decode(number):
        _decoded(images[number])
        return files[number]

    run_floor(files, decode, workers)


if __name__ == "__main__":
    job, source, output, workers = arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import cv2
    import numpy as np

    cv2.setNumThreads(0)
    with open(f"{source}.json") as file:
        table = json.load(file)
    {"loader": _loader, "floor": _floor}[job](table["images"], table["annotations"])
