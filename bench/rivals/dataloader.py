"""torchvision in a DataLoader. The workers write the files themselves, so no tensor crosses processes."""

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms import functional

from bench.rivals import BGR_MEAN, MEAN, SIDE, STD, arguments, fitted, pairs

_IMAGENET = transforms.Compose(
    [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD, True)]
)


def retinamask(path):
    image = Image.open(path).convert("RGB")
    width, height = fitted(*image.size)
    pixels = functional.pil_to_tensor(functional.resize(image, [height, width]))
    tensor = torch.zeros(3, SIDE, SIDE)
    for channel, mean in enumerate(BGR_MEAN):
        tensor[channel, :height, :width] = pixels[2 - channel].double().sub_(mean)
    return tensor


TENSOR_OF = {"coco": retinamask, "imagenet": lambda path: _IMAGENET(Image.open(path).convert("RGB"))}


class Conversions(Dataset):
    def __init__(self, job, items):
        self.tensor_of, self.items = TENSOR_OF[job], items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        image, target = self.items[index]
        self.tensor_of(image).contiguous().numpy().tofile(target)
        return index


if __name__ == "__main__":
    job, source, output, workers = arguments()
    conversions = Conversions(job, pairs(job, source, output))
    for _ in DataLoader(conversions, 4 if job == "coco" else 64, num_workers=workers, collate_fn=len):
        pass
