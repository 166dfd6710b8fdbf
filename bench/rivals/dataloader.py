"""The DataLoader of `fastbin bench`. Its workers write the files themselves, so no tensor crosses processes."""

from bench.rivals import arguments, pairs
from fastbin import preset
from fastbin._bench.rival import data_loader, tensor_of


def tensor(recipe, path):
    with open(path, "rb") as file:
        return tensor_of(recipe, file)


def write(batch):
    for image, target in map(items.__getitem__, batch):
        tensor(recipe, image).tofile(target)


if __name__ == "__main__":
    job, source, output, workers = arguments()
    recipe = preset("retinamask" if job == "coco" else job)
    items = pairs(job, source, output)
    step = 4 if job == "coco" else 64
    for _ in data_loader([range(len(items))[at : at + step] for at in range(0, len(items), step)], write, workers):
        pass
