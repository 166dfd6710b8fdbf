"""Datasets made from the user's photographs. None gives more than 6 GB of tensors, which rivals leave in memory."""

import functools
import itertools
import pickle
import shutil

import numpy as np
from PIL import Image

COUNTS = {"coco": 250, "imagenet": 3000, "veri": 4500, "faces": 9000, "cifar10": 10000}
_PEOPLE = 5749


class Datasets:
    def __init__(self, photographs, folder):
        self.photographs, self._folder = photographs, folder

    def get(self, job, count=None):
        count = count or COUNTS[job]
        path = self._folder / f"{job}-{count}"
        if not path.exists():
            path.mkdir()
            {"veri": self._veri, "faces": self._faces, "cifar10": self._cifar10}.get(job, self._repeated)(path, count)
        return path

    def _repeated(self, path, count):
        """Copies once round, then hard links to the copies."""
        copies = []
        for index, photograph in zip(range(count), itertools.cycle(self.photographs)):
            target = path / f"{index:012}{photograph.suffix}"
            if index < len(self.photographs):
                copies.append(shutil.copyfile(photograph, target))
            else:
                target.hardlink_to(copies[index % len(copies)])

    @functools.cached_property
    def _pictures(self):
        pictures = [Image.open(path).convert("RGB") for path in self.photographs[:100]]
        return [picture.resize((max(picture.width, 400), max(picture.height, 400))) for picture in pictures]

    def _crops(self, sizes):
        random = np.random.default_rng(0)
        for picture, (width, height) in zip(itertools.cycle(self._pictures), sizes):
            left, top = random.integers(picture.width - width), random.integers(picture.height - height)
            yield picture.crop((left, top, left + width, top + height))

    def _veri(self, path, count):
        rows = {"query": "", "test": ""}
        for part in rows:
            (path / f"veri/image_{part}").mkdir(parents=True)
        for index, crop in enumerate(self._crops(np.random.default_rng(1).integers(90, 360, (count, 2)))):
            part, name = "query" if index < count // 8 else "test", f"{index % 776:04}_c001_{index:08}_0.jpg"
            crop.save(path / f"veri/image_{part}/{name}", quality=90)
            rows[part] += f"{name},{index % 776},1,1{',123.456' * 108}\n"
        for part, text in rows.items():
            (path / f"veri/label_{part}.csv").write_text(text)

    def _faces(self, path, count):
        for index, crop in enumerate(self._crops([(160, 160)] * count)):
            (path / f"person_{index % _PEOPLE}").mkdir(exist_ok=True)
            crop.save(path / f"person_{index % _PEOPLE}/{index}.jpg")

    def _cifar10(self, path, count):
        pixels = np.stack([np.asarray(crop).transpose(2, 0, 1).ravel() for crop in self._crops([(32, 32)] * count)])
        (path / "test_batch").write_bytes(pickle.dumps({"data": pixels, "labels": [n % 10 for n in range(count)]}, 4))
