"""The decoders that follow or ignore the EXIF orientation."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import fastbin
from fastbin._pixels.decode import header_size
from fastbin._recipe.recipe import following_exif
from tests.support import noise, tensors

XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="{}"/></x:xmpmeta>'


def save_all(folder):
    """Each orientation, in each place where Pillow looks for one."""
    Path(folder).mkdir()
    image = Image.fromarray(noise(12, 8))
    for number in range(10):
        exif = Image.Exif()
        exif[0x0112] = number
        for suffix in ("jpg", "png", "webp", "tiff")[: 4 if 0 < number < 9 else 3]:
            image.save(f"{folder}/{suffix}{number}.{suffix}", exif=exif.tobytes())
        clear = Image.fromarray(np.dstack([noise(12, 8), noise(12, 8, 1)[..., 0]]))
        clear.save(f"{folder}/clear{number}.png", exif=exif.tobytes())
        exif.endian = "<"
        image.save(f"{folder}/little{number}.jpg", exif=exif.tobytes())
        image.save(f"{folder}/xmp{number}.jpg", xmp=XMP.format(number).encode())
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", XMP.format(number))
        image.save(f"{folder}/text{number}.png", pnginfo=text)
    image.save(f"{folder}/bare.png")
    return sorted(Path(folder).iterdir())


@pytest.mark.parametrize("decoder", ["pillow", "pillow-on-white"])
def test_pixels_and_sizes_are_those_of_exif_transpose(here, decoder):
    plain = fastbin.Recipe(decoder=decoder, dtype="uint8", layout="hwc")
    recipe = following_exif(plain)
    paths = save_all("in")
    assert fastbin.convert("in", "out", recipe).ok
    written = tensors("out")
    shapes = set()
    for path in paths:
        wanted = plain(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))
        shapes.add(wanted.shape)
        assert written[f"{path.stem}.bin"] == wanted.tobytes() == recipe(path).tobytes(), path
        assert header_size(io.BytesIO(path.read_bytes()), recipe.decoder) == wanted.shape[1::-1], path
    assert shapes == {(8, 12, 3), (12, 8, 3)}


def test_opencv_can_ignore_the_orientation(here):
    save_all("in")
    recipe = fastbin.Recipe(decoder="opencv-no-exif", dtype="uint8", layout="hwc")
    assert recipe("in/png6.png").tolist() == noise(12, 8).tolist()
    assert recipe("in/jpg6.jpg").tolist() == recipe("in/jpg1.jpg").tolist()


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["pillow-exif", "pillow-exif-on-white", "opencv-no-exif"])
def test_the_reference_agrees_also_on_tiles(cli, decoder):
    save_all("in")
    assert fastbin.convert("in", "out", fastbin.Recipe(decoder=decoder, steps=[fastbin.Tiles(width=8, height=5)])).ok
    assert cli("verify out").code == 0
