"""torchvision in a DataLoader. The workers write the files themselves, so no tensor crosses processes."""

import pickle

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms import functional

from bench.rivals import BGR_MEAN, MEAN, SIDE, STD, arguments, fitted, pairs

_UNIT = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD, inplace=True)])
_IMAGENET = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), _UNIT])
_BIT = transforms.Compose([transforms.Resize((128, 128)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5, True)])


def retinamask(path):
    image = Image.open(path).convert("RGB")
    width, height = fitted(*image.size)
    pixels = functional.pil_to_tensor(functional.resize(image, [height, width]))
    tensor = torch.zeros(3, SIDE, SIDE)
    for channel, mean in enumerate(BGR_MEAN):
        tensor[channel, :height, :width] = pixels[2 - channel].double().sub_(mean)
    return tensor


def pamtri(path):
    import cv2

    cv2.setNumThreads(0)
    return _UNIT(cv2.resize(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB), (256, 256)))


def facenet(path):
    pixels = functional.pil_to_tensor(Image.open(path).convert("RGB"))
    return pixels.contiguous().float().sub_(127.5).div_(128)


TENSOR_OF = {
    "coco": retinamask,
    "imagenet": lambda path: _IMAGENET(Image.open(path).convert("RGB")),
    "veri": pamtri,
    "faces": facenet,
    "cifar10": lambda pixels: _BIT(Image.fromarray(pixels)),
}


class Conversions(Dataset):
    def __init__(self, job, items):
        self.tensor_of, self.items = TENSOR_OF[job], items
        classes = sorted({path.split("/")[-2] for path, _ in items}) if job == "faces" else []
        self.labels = {name: label for label, name in enumerate(classes)}

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        image, target = self.items[index]
        self.tensor_of(image).contiguous().numpy().tofile(target)
        if self.labels:
            np.int64(self.labels[image.split("/")[-2]]).tofile(target.replace("xb_results", "yb_results"))
        return index


def cifar_items(source, output):
    with open(f"{source}/test_batch", "rb") as file:
        batch = pickle.load(file)
    with open(f"{output}/label.txt", "w") as file:
        file.writelines(f"{label}\n" for label in batch["labels"])
    pictures = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return [(pixels, f"{output}/{index}.bin") for index, pixels in enumerate(pictures)]


if __name__ == "__main__":
    job, source, output, workers = arguments()
    items = cifar_items(source, output) if job == "cifar10" else pairs(job, source, output)
    for _ in DataLoader(Conversions(job, items), 4 if job == "coco" else 64, num_workers=workers, collate_fn=len):
        pass
