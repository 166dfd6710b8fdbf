"""Decoding gives the reference's pixels, on sound files and on damaged ones."""

import io
import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fastbin import ImageError, Recipe
from fastbin._kernels import records
from fastbin._kernels.files import probe
from fastbin._pixels import decode
from tests.support import encoded, smooth

AS_PILLOW = Recipe(layout="hwc", dtype="uint8")
AS_OPENCV = Recipe(layout="hwc", dtype="uint8", decoder="opencv", channels="bgr")
PICTURE = smooth(50, 37)
SOUND = [encoded(PICTURE), encoded(PICTURE, progressive=True), encoded(PICTURE[:, :, 0]), encoded(PICTURE, "PNG")]


def by_pillow(content):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Image.open(io.BytesIO(content)).convert("RGB").tobytes()


def test_ordinary_files_go_to_opencv():
    kinds = [probe(np.frombuffer(content, np.uint8)) for content in SOUND]
    assert kinds == [(records.PLAIN_JPEG, 50, 37)] * 3 + [(records.PLAIN_PNG, 50, 37)]


def test_an_unfinished_progressive_jpeg_goes_to_pillow():
    content = SOUND[1][: SOUND[1].rindex(b"\xff\xda")] + b"\xff\xd9"
    assert probe(np.frombuffer(content, np.uint8))[0] == records.UNUSUAL
    assert AS_PILLOW(content).tobytes() == by_pillow(content)


def test_format_samples_give_each_decoders_pixels(shared):
    compared = 0
    for path in (path for path in (shared / "data/formats").rglob("*") if path.is_file()):
        content = path.read_bytes()
        by_opencv = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
        if by_opencv is not None:
            assert AS_OPENCV(path).tobytes() == by_opencv.tobytes(), path
        try:
            wanted = by_pillow(content)
        except (OSError, SyntaxError):
            continue
        assert AS_PILLOW(path).tobytes() == wanted, path
        compared += 1
    assert compared > 400


def test_only_the_opencv_decoder_applies_exif_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(PICTURE, exif=exif)
    assert (AS_PILLOW(content).shape, AS_OPENCV(content).shape) == ((37, 50, 3), (50, 37, 3))


def test_pillow_decodes_jpeg_itself_if_its_library_differs(monkeypatch):
    monkeypatch.setattr(decode, "pillow_has_turbo", lambda: False)
    monkeypatch.setattr(cv2, "imdecode", lambda *_: pytest.fail("OpenCV was asked"))
    assert AS_PILLOW(SOUND[0]).tobytes() == by_pillow(SOUND[0])


@pytest.mark.parametrize("recipe", [AS_PILLOW, AS_OPENCV])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>" * 9, "not an image"),
        (SOUND[0][:-200], "truncated"),
        (SOUND[0][:100], "truncated"),
        (SOUND[3][:-900], "truncated"),
    ],
    ids=["empty", "text", "jpeg", "jpeg-header", "png"],
)
def test_a_bad_file_gives_its_cause(recipe, content, cause):
    with pytest.raises(ImageError, match=cause):
        recipe(content)


@pytest.mark.parametrize("recipe", [AS_PILLOW, AS_OPENCV])
@pytest.mark.parametrize("form", ["PNG", "JPEG", "BMP"])
def test_too_many_pixels_are_refused_from_the_header(recipe, form, monkeypatch):
    content = bytearray(encoded(PICTURE, form))
    if form == "PNG":
        content[16:24] = struct.pack(">II", 30000, 30000)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    elif form == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 30000, 30000)
    else:
        struct.pack_into("<II", content, 18, 30000, 30000)
    monkeypatch.setattr(decode, "decode", lambda *_: pytest.fail("decoding began"))
    with pytest.raises(ImageError, match="limit of 178,956,970"):
        recipe(content)


@st.composite
def damaged(draw):
    content = bytearray(draw(st.sampled_from(SOUND)))
    for _ in range(draw(st.integers(1, 3))):
        at, data = draw(st.integers(0, len(content))), draw(st.binary(max_size=3) | st.just(b"\xff\xd9"))
        content[at : at + draw(st.sampled_from([0, 1, len(data), 40, 5000]))] = data
    return bytes(content)


@pytest.mark.parametrize("round_", range(3))
@pytest.mark.filterwarnings("ignore")
@given(content=damaged())
def test_damage_that_the_reference_decodes_converts_as_it_does_there(round_, content):
    try:
        ours = AS_PILLOW(content).tobytes()
    except ImageError:
        ours = None
    try:
        wanted = by_pillow(content)
    except Exception:
        wanted = None
    assert ours == wanted
