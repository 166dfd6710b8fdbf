"""Decoded pixels to a tensor, on one thread: `FASTBIN_BENCH_IMAGES=FOLDER pytest bench`."""

import os
from pathlib import Path

import cv2
import numpy as np
import PIL
import pytest
from PIL import Image

import fastbin
from bench.rivals import BGR_MEAN, MEAN, STD, opencv

PRESETS = {"coco": "retinamask", "imagenet": "imagenet"}


def by_fastbin(job, _):
    recipe = fastbin.preset(PRESETS[job])
    return lambda pixels, out: recipe(pixels, out=out), np.asarray


def by_opencv(job, size_of):
    def convert(pixels, out):
        opencv.normalise(job, cv2.resize(pixels, size_of(*pixels.shape[1::-1])), False, out)

    return convert, np.asarray


def by_pillow(job, size_of):
    def convert(image, out):
        opencv.normalise(job, np.asarray(image.resize(size_of(*image.size), Image.BILINEAR)), False, out)

    return convert, Image.Image.copy


def by_pillow_resize_alone(_, size_of):
    return lambda image, _: image.resize(size_of(*image.size), Image.BILINEAR), Image.Image.copy


def by_torchvision(job, size_of):
    import torch
    from torchvision.transforms.v2 import functional

    torch.set_num_threads(1)
    mean, std = (255 * torch.tensor(values)[:, None, None] for values in (MEAN, STD))

    def convert(pixels, out):
        width, height = size_of(pixels.shape[2], pixels.shape[1])
        pixels, out = functional.resize(pixels, [height, width]), torch.from_numpy(out)
        if job == "imagenet":
            out.copy_(functional.center_crop(pixels, [224, 224])).sub_(mean).div_(std)
            return
        for channel in range(3):
            out[channel, :height, :width].copy_(pixels[2 - channel]).sub_(BGR_MEAN[channel])
        out[:, height:] = 0
        out[:, :height, width:] = 0

    return convert, functional.pil_to_tensor


WAYS = {"Pillow-SIMD and NumPy": by_pillow, "Pillow-SIMD, resize alone": by_pillow_resize_alone}
if "post" not in PIL.__version__:
    WAYS = {
        "fastbin": by_fastbin,
        "OpenCV and NumPy": by_opencv,
        "torchvision v2 on uint8": by_torchvision,
        "Pillow and NumPy": by_pillow,
    }


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("job", PRESETS)
def test_kernel(benchmark, job, way):
    cv2.setNumThreads(0)
    paths = sorted(Path(os.environ["FASTBIN_BENCH_IMAGES"]).iterdir())[:48]
    pictures = [Image.open(path).convert("RGB") for path in paths]
    convert, prepare = WAYS[way](job, lambda *size: opencv.resized_size(job, *size))
    inputs, out = [prepare(picture) for picture in pictures], np.zeros(opencv.SHAPES[job], np.float32)

    def convert_all():
        for item in inputs:
            convert(item, out)

    benchmark.group, benchmark.extra_info = job, {"way": way, "preset": PRESETS[job], "images": len(inputs)}
    benchmark.pedantic(convert_all, rounds=5, warmup_rounds=1)
    if "alone" not in way:
        # What is timed must be the job: the same picture, if not the same bytes.
        assert np.corrcoef(out.ravel(), fastbin.preset(PRESETS[job])(pictures[-1]).ravel())[0, 1] > 0.9
