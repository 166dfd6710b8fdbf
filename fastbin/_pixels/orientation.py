"""Which files `ImageOps.exif_transpose` turns or mirrors. Most are ruled out without Pillow."""

from __future__ import annotations

import io
import struct
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL import Image

_TAG = 0x0112
_SHORT = 3
_APP1 = 0xE1
_SOS = 0xDA
_EXIF_START = b"Exif\0\0"
_PNG_METADATA = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")


def orientation(image: Image.Image) -> object:
    """EXIF's, or else XMP's. Pillow turns a TIFF by itself, and decodes a PNG to find out."""
    return 1 if image.format == "TIFF" else image.getexif().get(_TAG, 1)


def is_upright(content: memoryview) -> bool:
    """For a plain JPEG or PNG."""
    from PIL import Image

    if png_is_bare(content) if content[0] == 0x89 else _jpeg_is_upright(content):
        return True
    try:
        with Image.open(io.BytesIO(content)) as image:
            return orientation(image) not in range(2, 9)
    except Exception:  # Pillow raises many kinds on damaged metadata, and decoding will report it.
        return False


def png_is_bare(content: memoryview) -> bool:
    """Whether it has no chunk that could hold an orientation."""
    at = 8
    while at + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, at)
        if name in _PNG_METADATA:
            return False
        at += 12 + length
    return True


def _jpeg_is_upright(content: memoryview) -> bool:
    """False if it takes Pillow to tell."""
    at = 2
    tables = 0
    while (marker := content[at + 1]) != _SOS:
        end = at + 2 + (content[at + 2] << 8 | content[at + 3])
        if marker == _APP1:
            segment = content[at + 4 : end].tobytes()
            if segment.startswith(_EXIF_START):
                tables += 1
                if tables > 1 or not _exif_is_upright(segment[len(_EXIF_START) :]):
                    return False
            elif b"tiff:Orientation" in segment:
                return False
        at = end
    return True


def _exif_is_upright(exif: bytes) -> bool:
    order = {b"II*\0": "<", b"MM\0*": ">"}.get(exif[:4])
    if not order:
        return False
    try:
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, start)
        entries = struct.iter_unpack(f"{order}HHIH2x", exif[start + 2 : start + 2 + 12 * count])
        return all(entry == (_TAG, _SHORT, 1, 1) for entry in entries if entry[0] == _TAG)
    except struct.error:
        return False
