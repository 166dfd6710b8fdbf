"""Tells from a file's content whether OpenCV decodes it as Pillow does, and how large the image is.

A plain JPEG has 8 bits, Huffman codes, one or three components, and complete segments and scans up to EOI. A plain PNG
has complete and valid common chunks, and no animation, 16-bit grey, colour profile, or compressed or international
text.
"""

from typing import Any

from fastbin._kernels.records import FILE, PLAIN_JPEG, PLAIN_PNG, UNUSUAL
from fastbin._kernels.source.jit import bytes_at, entry_point, inline, memchr, records_at

file_at = records_at(FILE)
_SOF0 = 0xC0
_SOF2 = 0xC2
_RST0 = 0xD0
_RST7 = 0xD7
_EOI = 0xD9
_SOS = 0xDA
# One bit per marker from SOF0 up: Huffman and quantisation tables, restart interval, scan, comment, APPn.
_HARMLESS = sum(1 << (marker - _SOF0) for marker in (0xC4, 0xDB, 0xDD, _SOS, 0xFE, *range(0xE0, 0xF0)))
_APP0 = 0xE0
_APP2 = 0xE2
_APP13 = 0xED
_APP15 = 0xEF
_MOST_CHUNK_BYTES = 16 << 10  # Of all but the pixels. Their checksums are computed bit by bit.
_CRC_POLYNOMIAL = 0xEDB88320


def _words(text: bytes) -> list[int]:
    return [int.from_bytes(word, "big") for word in text.split(b" ")]


_PNG_START, _PNG_REST, _IHDR, _IDAT, _IEND, _PLTE = _words(b"\x89PNG \r\n\x1a\n IHDR IDAT IEND PLTE")
_TRNS, _GAMA, _CHRM, _SRGB, _PHYS, _TEXT = _words(b"tRNS gAMA cHRM sRGB pHYs tEXt")
_BKGD, _SBIT, _TIME, _EXIF, _PHOTOSHOP_RESOURCE = _words(b"bKGD sBIT tIME eXIf 8BIM")
# Pillow keeps a text among its own notes, so one with such a keyword changes how it decodes.
_INTERLACE, _TRANSPARENCY, _BBOX = _words(b"inte tran bbox")


@inline
def _two(at: int) -> int:
    return int(bytes_at(at)[0]) * 256 + int(bytes_at(at)[1])


@inline
def _four(at: int) -> int:
    return _two(at) * 65536 + _two(at + 2)


@inline
def _end_of_scan(at: int, end: int) -> int:
    while at < end - 1:
        at = memchr(at, 0xFF, end - 1 - at)
        if at == 0:
            break
        following = bytes_at(at)[1]
        if following != 0 and not _RST0 <= following <= _RST7:
            return at
        at += 2
    return end


@inline
def _is_cut_short(marker: int, at: int) -> bool:
    """An APPn segment that libjpeg skips, while Pillow reads past its end and refuses the file."""
    length = _two(at + 2)
    if length < (16 if marker == _APP2 else 9):
        return True
    return marker == _APP13 and _four(at + length - 4) == _PHOTOSHOP_RESOURCE


@inline
def _is_plain_jpeg(file: Any, start: int, end: int) -> bool:
    """A clean chain of segments up to EOI: Huffman-coded DCT, 8 bits, one or three components."""
    at = start + 2
    scanned = False
    # Versions of libjpeg-turbo smooth an unfinished progressive image differently, so count what is missing.
    coefficients_missing = 0
    while at + 2 <= end and bytes_at(at)[0] == 0xFF:
        marker = bytes_at(at)[1]
        if marker == _EOI:
            return scanned and coefficients_missing <= 0
        if at + 4 > end or _two(at + 2) < 2 or at + 2 + _two(at + 2) > end:
            return False
        if _SOF0 <= marker <= _SOF2:
            if file.width or _two(at + 2) < 8:
                return False
            file.height = _two(at + 5)
            file.width = _two(at + 7)
            if bytes_at(at)[4] != 8 or (bytes_at(at)[9] != 1 and bytes_at(at)[9] != 3):
                return False
            coefficients_missing = 64 * int(bytes_at(at)[9]) if marker == _SOF2 else 0
        elif marker < _SOF0 or not _HARMLESS >> (marker - _SOF0) & 1:
            return False
        if _APP0 <= marker <= _APP15 and _is_cut_short(marker, at):
            return False
        segment = at
        at = at + 2 + _two(at + 2)
        if marker == _SOS:
            if at - segment < 10:
                return False
            band = bytes_at(at - 3)  # First and last coefficient, and the bits still to come.
            if band[2] & 15 == 0:
                coefficients_missing -= int(bytes_at(segment)[4]) * (int(band[1]) - int(band[0]) + 1)
            at = _end_of_scan(at, end)
            scanned = True
    return False


@inline
def _has_right_checksum(at: int) -> bool:
    checksum = 0xFFFFFFFF
    end = at + 8 + _four(at)
    for place in range(at + 4, end):
        checksum ^= int(bytes_at(place)[0])
        for _ in range(8):
            checksum = checksum >> 1 ^ -(checksum & 1) & _CRC_POLYNOMIAL
    return checksum ^ 0xFFFFFFFF == _four(end)


@inline
def _is_harmless_chunk(at: int, colour_type: int) -> bool:
    """libpng skips an ancillary chunk that is malformed or unpacks to megabytes; Pillow refuses the file."""
    length = _four(at)
    name = _four(at + 4)
    keyword = _four(at + 8)
    if name == _TRNS:
        return length <= 256 if colour_type == 3 else length == 2 + 2 * colour_type
    if name == _TEXT:
        return keyword != _INTERLACE and keyword != _TRANSPARENCY and keyword != _BBOX
    fixed = (name == _SRGB) + 4 * (name == _GAMA) + 9 * (name == _PHYS) + 32 * (name == _CHRM)
    return length == fixed if fixed else (name == _BKGD) | (name == _SBIT) | (name == _TIME) | (name == _EXIF)


@inline
def _is_plain_png(file: Any, start: int, end: int) -> bool:
    """A complete chain of sound and well-known chunks: not animated, and not 16-bit grey."""
    if _four(start + 8) != 13 or _four(start + 12) != _IHDR:
        return False
    file.width = _four(start + 16)
    file.height = _four(start + 20)
    colour_type = int(bytes_at(start)[25])
    if bytes_at(start)[24] == 16 and colour_type == 0:
        return False
    at = start + 33
    room = _MOST_CHUNK_BYTES
    palette_due = colour_type == 3
    while at + 12 <= end and at + 12 + _four(at) <= end:
        name = _four(at + 4)
        if name == _IEND:
            return True
        if name != _IDAT:
            room -= 12 + _four(at)
            if room < 0 or not _has_right_checksum(at):
                return False
            if name == _PLTE and palette_due:
                palette_due = False
            elif not _is_harmless_chunk(at, colour_type):
                return False
        at += 12 + _four(at)
    return False


@entry_point
def probe_file(address: int, start: int) -> int:
    """Sets the kind of the `file.size` bytes at `start`, and for a plain kind the width and height."""
    file = file_at(address)
    end = start + file.size
    file.kind = UNUSUAL
    file.width = 0
    file.height = 0
    if file.size < 32:
        return 0
    if _two(start) == 0xFFD8 and _is_plain_jpeg(file, start, end):
        file.kind = PLAIN_JPEG
    elif _four(start) == _PNG_START and _four(start + 4) == _PNG_REST and _is_plain_png(file, start, end):
        file.kind = PLAIN_PNG
    if file.kind == UNUSUAL or file.width == 0 or file.height == 0:
        file.kind = UNUSUAL
        file.width = 0
        file.height = 0
    return 0
