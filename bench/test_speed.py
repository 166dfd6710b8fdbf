"""`pytest bench`: the kernels and the presets beside torchvision, for `--benchmark-compare`."""

import io

import numpy as np
import pytest
import torch

import fastbin
from fastbin._bench.rival import tensor_of
from fastbin._cli.demo import generated_picture
from fastbin._recipe.presets import PRESETS
from fastbin._verify.reference import reference

pytestmark = pytest.mark.benchmark(max_time=0.25, min_rounds=5)
torch.set_num_threads(1)
PICTURE = generated_picture(640, 480, np.random.default_rng(0))
KERNELS = {
    **{
        f"{resampler} to {width}": [fastbin.Resize(resampler=resampler, width=width, height=width * 3 // 4)]
        for resampler in ("pillow-bilinear", "pillow-bicubic", "torchvision-bilinear", "opencv-linear")
        for width in (256, 1344)
    },
    "normalize": [fastbin.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))],
    "pad": [fastbin.Pad(width=640, height=640, align="center", fill=114)],
}


@pytest.mark.parametrize("maker", ["fastbin", "torchvision"])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel(benchmark, name, maker):
    benchmark.group = f"kernel: {name}"
    recipe = fastbin.Recipe(steps=KERNELS[name])
    pixels = np.asarray(PICTURE)
    makers = {"fastbin": lambda: recipe(pixels), "torchvision": lambda: reference(recipe, PICTURE)}
    assert makers["fastbin"]().tobytes() == makers["torchvision"]().tobytes()
    benchmark(makers[maker])


@pytest.mark.parametrize("maker", ["fastbin", "torchvision"])
@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"hrnet"}))
def test_preset(benchmark, name, maker):
    """From the JPEG's bytes to the tensor. `hrnet` takes boxes, and has its section in `tools/bench`."""
    benchmark.group = f"preset: {name}"
    file = io.BytesIO()
    PICTURE.save(file, "JPEG", quality=93, subsampling=0)
    content = file.getvalue()
    recipe = PRESETS[name]
    makers = {"fastbin": lambda: recipe(content), "torchvision": lambda: tensor_of(recipe, io.BytesIO(content))}
    assert makers["fastbin"]().tobytes() == makers["torchvision"]().tobytes()
    benchmark(makers[maker])
