"""What lies around an image's pixels gets the verdict of the real decoder, in `convert` and in `verify`."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fastbin import ImageError, Recipe, dump_recipe
from fastbin._kernels import records
from fastbin._kernels.files import probe
from tests.support import encoded, save, smooth

AS_PILLOW = Recipe(layout="hwc", dtype="uint8")
AS_OPENCV = Recipe(layout="hwc", dtype="uint8", decoder="opencv", channels="bgr")
USUAL = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"pHYs": 9, b"tEXt": 20, b"tIME": 7, b"bKGD": 6, b"tRNS": 6}
NAMES = [*USUAL, *b"iCCP zTXt iTXt eXIf sBIT PLTE IHDR IDAT acTL fcTL fdAT prVt a-1!".split()]
STARTS = [b"", b"k\0", b"k\0\1", b"k\0\0" + zlib.compress(bytes(2 << 20)), b"interlace\0", b"transparency\0", b"bbox\0"]
SEGMENTS = [
    (0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0"),
    (0xE1, b"Exif\0\0II*\0\x08\0\0\0\1\0"),
    (0xE2, b"ICC_PROFILE\0\1\1abc"),
    (0xE2, b"MPF\0II*\0\x08\0\0\0\1\0\0\0"),
    (0xED, b"Photoshop 3.0\08BIM\3\xed\0\0\0\0\0\2ab"),
    (0xEE, b"Adobe\0d\0\0\0\0\1"),
]


def chunk(name, data, damage=0):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data) ^ damage)


def png(mode="RGB", before=b"", after=b""):
    """With these chunks before and after its pixels."""
    file = io.BytesIO()
    Image.fromarray(smooth(12, 9)).convert(mode).save(file, "PNG")
    content = file.getvalue()
    at = content.index(b"IDAT") - 4
    return content[:at] + before + content[at:-12] + after + content[-12:]


def assert_as_pillow(content):
    try:
        wanted = Image.open(io.BytesIO(content)).convert("RGB").tobytes()
    except Exception:
        with pytest.raises(ImageError):
            AS_PILLOW(content)
    else:
        assert AS_PILLOW(content).tobytes() == wanted


def test_the_usual_chunks_keep_a_png_on_the_fast_path():
    chunks = b"".join(chunk(name, b"\1" * length) for name, length in USUAL.items())
    for content in png(before=chunks), png("P"):
        assert probe(np.frombuffer(content, np.uint8)) == (records.PLAIN_PNG, 12, 9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=25)
@given(
    mode=st.sampled_from(["RGB", "RGBA", "L", "LA", "P", "1"]),
    start=st.sampled_from(STARTS),
    length=st.sampled_from([0, 1, 2, 3, 4, 6, 9, 13, 26, 32, 300]),
    damage=st.sampled_from([0, 0, 1]),
    place=st.sampled_from(["before", "after"]),
)
def test_any_chunk_gets_pillows_verdict(name, mode, start, length, damage, place):
    assert_as_pillow(png(mode, **{place: chunk(name, start + b"\1" * length, damage)}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("marker", "payload"), SEGMENTS)
def test_a_jpeg_segment_cut_anywhere_gets_pillows_verdict(marker, payload):
    sound = encoded(smooth(12, 9))
    for length in range(len(payload) + 1):
        assert_as_pillow(sound[:2] + struct.pack(">BBH", 0xFF, marker, length + 2) + payload[:length] + sound[2:])


@pytest.mark.parametrize("odd", [chunk(b"iCCP", STARTS[3]), chunk(b"gAMA", bytes(4), 1)], ids=["profile", "checksum"])
def test_a_png_that_pillow_refuses_fails_in_convert_unless_opencv_decodes(cli, odd):
    save("in/a.png")
    Path("in/b.png").write_bytes(png(before=odd))
    result = cli("convert in out --preset imagenet --size 8")
    assert result.code == 1 and "b.png: the image" in result.err and not Path("out/b.bin").exists()
    assert cli("verify out").out.endswith("1 file(s) equal to the reference; missing: 1\n")
    Path("raw.toml").write_text(dump_recipe(AS_OPENCV))
    assert cli("convert in raw --recipe raw.toml").code == cli("verify raw").code == 0


@pytest.mark.parametrize("default_image", [False, True])
def test_an_animated_png_gives_the_frame_that_imread_gives(cli, default_image):
    Path("in").mkdir()
    red, *others = (Image.new("RGBA", (64, 32), colour) for colour in ("red", "lime", "blue"))
    red.save("in/a.png", save_all=True, append_images=others, default_image=default_image)
    Path("raw.toml").write_text(dump_recipe(AS_OPENCV))
    assert cli("convert in out --recipe raw.toml").code == cli("verify out").code == 0
    assert Path("out/a.bin").read_bytes() == cv2.imread("in/a.png").tobytes()
