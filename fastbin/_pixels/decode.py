"""Encoded bytes to uint8 pixels, as the reference would decode them."""

from __future__ import annotations

import functools
import io
import itertools
import os
import re
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, TypeVar, Union

import cv2
import numpy as np

from fastbin._base import checks
from fastbin._base.errors import ImageError
from fastbin._base.limits import MAX_FILE_BYTES, MAX_IMAGE_SIDE, MAX_PIXELS
from fastbin._kernels.files import probe
from fastbin._kernels.records import PLAIN_JPEG, PLAIN_PNG, UNUSUAL
from fastbin._pixels.orientation import is_upright, orientation, png_is_bare

if TYPE_CHECKING:
    from PIL import Image

ImageLike = Union[str, "os.PathLike[str]", bytes, bytearray, memoryview, np.ndarray, "Image.Image"]
Pixels = tuple[np.ndarray, bool]  # Height x width x 3, and whether the channels are BGR.
_T = TypeVar("_T")

_FLAGS = {"opencv": cv2.IMREAD_COLOR, "opencv-grey": cv2.IMREAD_GRAYSCALE}
_AS_STORED = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION  # For all other decoders.
_TRANSPOSING = ("pillow-exif", "pillow-exif-on-white")
_ON_WHITE = ("pillow-on-white", "pillow-exif-on-white")
_JPEG_START = b"\xff\xd8"
_PNG_START = b"\x89PNG"
_PNG_COLOUR_TYPE = 25  # Its offset. The types from 4 on have an alpha channel.
_LARGE_BYTES = 16 << 20
_ONE_CHANNEL = ("mask", "opencv-grey")
_HEAD_BYTES = 32
_NEED_PLUGINS = {
    "AVIF": (rb".{4}ftyp(.{4})*avi[fs]", "pillow-avif-plugin, before Pillow 11.3"),
    "HEIC": (rb".{4}ftyp(he[iv][cxms]|m[is]f1)", "pillow-heif"),
    "JPEG XL": (rb"\xff\x0a|\0\0\0\x0cJXL ", "pillow-jxl-plugin"),
}
_REPLACE = "replace the file or remove it"


@functools.cache
def pillow_has_turbo() -> bool:
    """With libjpeg 9, Pillow decodes subsampled JPEG differently from OpenCV."""
    # `PIL.features` reads the same flag, after imports that take ten times as long.
    from PIL import _imaging

    return bool(getattr(_imaging, "HAVE_LIBJPEGTURBO", False))


def plain_kinds(decoder: str) -> tuple[int, ...]:
    """The kinds of file for which OpenCV gives this decoder's pixels."""
    if decoder in _ONE_CHANNEL:
        return ()
    if decoder in _ON_WHITE:  # A plain PNG may be transparent.
        return (PLAIN_JPEG,) if pillow_has_turbo() else ()
    return (PLAIN_JPEG, PLAIN_PNG) if decoder.startswith("opencv") or pillow_has_turbo() else (PLAIN_PNG,)


def decode_plain(contents: list[np.ndarray], decoder: str) -> list[np.ndarray | None]:
    """BGR pixels by OpenCV; None for those that `decode` must take alone."""
    flags = _FLAGS.get(decoder, _AS_STORED)
    try:
        if decoder in _TRANSPOSING:
            return [cv2.imdecode(each, flags) if is_upright(each.data) else None for each in contents]
        return list(map(cv2.imdecode, contents, itertools.repeat(flags)))
    except cv2.error:
        return [None] * len(contents)


def decode(content: np.ndarray, kind: int, decoder: str) -> Pixels:
    """Decodes content whose size has been checked."""
    if decoder == "mask":
        return _with_pillow(content, mask_ids), False
    if decoder in _ON_WHITE and (kind == PLAIN_JPEG or (kind == PLAIN_PNG and _is_opaque_png(content))):
        decoder = decoder.removesuffix("-on-white")
    as_pillow = decoder.startswith("pillow")
    if not as_pillow or kind in plain_kinds(decoder):
        if kind == UNUSUAL and content[:2].tobytes() == _JPEG_START:
            _refuse_if_truncated(content)
        animated = kind == UNUSUAL and content[:4].tobytes() == _PNG_START and b"acTL" in content.tobytes()
        pixels = _imread(content, decoder) if animated else decode_plain([content], decoder)[0]
        if pixels is not None and decoder == "opencv-grey":
            return np.atleast_3d(pixels), False
        if pixels is not None:
            # OpenCV leaves a few grey formats grey, whatever it is asked.
            return pixels if pixels.ndim == 3 else _three_channels(pixels), True
    # Under the OpenCV decoder too, for the cause of the failure.
    pixels = _with_pillow(content, functools.partial(_pillow_pixels, decoder=decoder))
    if not as_pillow:
        raise ImageError("OpenCV, this recipe's decoder, cannot read it", "save it as a plain JPEG or PNG")
    return pixels, False


def _imread(content: np.ndarray, decoder: str) -> np.ndarray | None:
    """As users' scripts read it: from a buffer, OpenCV takes another frame of some animated PNGs."""
    import tempfile

    with tempfile.NamedTemporaryFile() as copy:
        copy.write(content.data)
        copy.flush()
        try:
            return cv2.imread(copy.name, _FLAGS.get(decoder, _AS_STORED))
        except cv2.error:
            return None


class _TruncatedError(ImageError):
    pass


def _refuse_if_truncated(content: np.ndarray) -> None:
    """OpenCV before 4.11 would fill the rest of a JPEG with grey."""
    try:
        _with_pillow(content, _rgb_pixels)
    except _TruncatedError:
        raise
    except ImageError:
        pass


def mask_ids(image: Image.Image) -> np.ndarray:
    """Height x width x 1 of int32: a palette's indices, or grey levels of any depth."""
    if len(image.getbands()) > 1 or image.mode == "F":
        raise ImageError(f"its mode is {image.mode}, which holds no ids", "save the mask as a palette or grey image")
    ids = np.asarray(image)
    return (ids.view(np.uint8) != 0 if image.mode == "1" else ids).astype(np.int32)[..., None]


def _rgb_pixels(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("RGB"))


def _is_opaque_png(content: np.ndarray) -> bool:
    return content[_PNG_COLOUR_TYPE] < 4 and b"tRNS" not in content.tobytes()


def _pillow_pixels(image: Image.Image, decoder: str) -> np.ndarray:
    from PIL import Image, ImageOps

    if decoder in _TRANSPOSING:
        image = ImageOps.exif_transpose(image)
    if decoder in _ON_WHITE and ("A" in image.getbands() or image.info.get("transparency") is not None):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _rgb_pixels(image)


def _with_pillow(content: np.ndarray, read: Callable[[Image.Image], _T]) -> _T:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content.data)) as image:
            return read(image)
    except (MemoryError, ImageError):
        raise
    except Exception as error:  # Pillow's plug-ins raise many kinds on damaged input.
        raise _explained(error, content[:_HEAD_BYTES].tobytes()) from None


def _explained(error: Exception, head: bytes) -> ImageError:
    from PIL import Image

    if not head:
        return ImageError("the file is empty", _REPLACE)
    if isinstance(error, Image.DecompressionBombError):
        return ImageError(f"the image has more pixels than the limit of {MAX_PIXELS:,}", "shrink it or remove it")
    if not isinstance(error, Image.UnidentifiedImageError):
        if "truncated" in str(error).lower():  # Pillow tells it only in words.
            return _TruncatedError(f"the image is truncated ({error})", _REPLACE)
        return ImageError(f"the image is damaged, or in a format that Pillow does not support ({error})", _REPLACE)
    if head.startswith((_JPEG_START, _PNG_START)):
        return ImageError(
            "the image's header is truncated, damaged, or in a format that Pillow does not support", _REPLACE
        )
    for name, (signature, plugin) in _NEED_PLUGINS.items():
        if re.match(signature, head, re.DOTALL):
            return ImageError(
                f"it is {name}, which Pillow reads only with a plugin ({plugin})", "convert it to JPEG or PNG"
            )
    return ImageError("not an image", _REPLACE)


def check_pixels(width: int, height: int) -> int:
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width}x{height} is above the limit of {MAX_PIXELS:,} pixels", "shrink it or remove it")
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ImageError(f"{width}x{height} has a side above the limit of {MAX_IMAGE_SIDE:,}", "cut it or remove it")
    return width * height


def header_size(file: IO[bytes], decoder: str) -> tuple[int, int]:
    """Width and height from the header alone; zeros for a format that only OpenCV may know."""
    from PIL import Image

    head = file.read(_HEAD_BYTES)
    try:
        with Image.open(file) as image:
            size = image.size
            if decoder in _TRANSPOSING and _is_on_its_side(image, file):
                size = size[1], size[0]
    except (MemoryError, ImageError):
        raise
    except Exception as error:
        if not decoder.startswith("opencv") or not head or isinstance(error, Image.DecompressionBombError):
            raise _explained(error, head) from None
        size = 0, 0
    check_pixels(*size)
    _check_bytes(file.seek(0, os.SEEK_END))
    file.seek(0)
    return size


def _is_on_its_side(image: Image.Image, file: IO[bytes]) -> bool:
    check_pixels(*image.size)
    if image.format == "PNG":
        _check_bytes(file.seek(0, os.SEEK_END))
        file.seek(0)
        if png_is_bare(memoryview(file.read())):
            return False
    return orientation(image) in (5, 6, 7, 8)


def may_be_turned(file: IO[bytes]) -> bool:
    """Whether an orientation in the file could make OpenCV swap the header's width and height."""
    from PIL import ExifTags, Image

    try:
        with Image.open(file) as image:
            return image.getexif().get(ExifTags.Base.Orientation, 1) not in (1, 2, 3, 4)
    except Exception:  # Pillow's plug-ins raise many kinds on damaged input.
        return True


def _check_bytes(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ImageError("the file is above the limit of 2 GiB", "compress the image or remove it")


def decode_bytes(data: bytes | bytearray | memoryview, decoder: str) -> Pixels:
    content = np.frombuffer(data, np.uint8)
    _check_bytes(len(content))
    kind, width, height = probe(content)
    check_pixels(*(header_size(io.BytesIO(data), decoder) if kind == UNUSUAL else (width, height)))
    return decode(content, kind, decoder)


def _from_file(path: str | os.PathLike[str], decoder: str, read: Callable[[bytes], _T]) -> _T:
    try:
        with open(checks.path("the image", path), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > _LARGE_BYTES:
                _check_bytes(size)
                header_size(file, decoder)  # Spares reading what is no image.
            return read(file.read())
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror}", "check the path and its permissions") from None
    except ImageError as error:
        raise ImageError(f"{path}: {error}") from None


def pillow_rgb(image: ImageLike) -> Image.Image:
    """`Image.open(path).convert("RGB")` itself, which keeps the file's metadata."""
    from PIL import Image

    if isinstance(image, str | os.PathLike):
        return _from_file(image, "pillow", pillow_rgb)
    if isinstance(image, bytes | bytearray | memoryview):
        return _with_pillow(np.frombuffer(image, np.uint8), lambda opened: opened.convert("RGB"))
    return image.convert("RGB") if isinstance(image, Image.Image) else Image.fromarray(pixels_of(image, "pillow")[0])


def pixels_of(image: ImageLike, decoder: str) -> Pixels:
    if isinstance(image, str | os.PathLike):
        return _from_file(image, decoder, lambda content: decode_bytes(content, decoder))
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_bytes(image, decoder)
    if not isinstance(image, np.ndarray):
        from PIL import Image

        if not isinstance(image, Image.Image):
            raise checks.WrongTypeError(
                f"expected a path, bytes, a NumPy array or a PIL image, not {type(image).__name__}"
            )
        if decoder == "mask":
            return mask_ids(image), False
        if decoder in (*_ON_WHITE, *_TRANSPOSING):
            return _pillow_pixels(image, decoder), False
        image = np.asarray(
            image if image.mode == ("L" if decoder == "opencv-grey" else "RGB") else image.convert("RGB")
        )
    if decoder in _ONE_CHANNEL:
        dtype = np.dtype(np.int32 if decoder == "mask" else np.uint8)
        fits = image.dtype.kind in "iub" and image.size and (image.astype(dtype) == image).all()
        if not fits or image.ndim < 2 or image.shape[2:] not in ((), (1,)):
            raise ImageError(
                f"expected whole numbers of shape (H, W) that fit {dtype}, not {image.dtype} {image.shape}"
            )
        return np.ascontiguousarray(np.atleast_3d(image), dtype), False
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise ImageError(f"expected uint8 pixels of shape (H, W, 3) or (H, W), not {image.dtype} {image.shape}")
    return np.ascontiguousarray(image) if image.shape[2:] == (3,) else _three_channels(image), False


def _three_channels(grey: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(grey.reshape(*grey.shape[:2], 1).repeat(3, axis=2))
