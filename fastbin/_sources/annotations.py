"""The images of annotations in COCO's, YOLO's or VOC's form."""

import json
import os
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fastbin._base.errors import ImageError, RefusedError
from fastbin._base.limits import MAX_ANNOTATION_BYTES, MAX_TEXT_BYTES
from fastbin._base.text import decode_text, read_text, text_file
from fastbin._sources.finding import Finder, encodable
from fastbin._sources.folders import place_at
from fastbin._sources.listed import given_place, listed_reader, none_found
from fastbin._sources.places import Place
from fastbin._sources.reader import Reader
from fastbin._sources.source import Source, dataset_form

_BLOCK_BYTES = 4 << 20
_IMAGES_KEY = re.compile(rb'"images"\s{0,99}:\s{0,99}(?=\[)')
_KEY_BYTES = 256
_EXAMPLES = 64


class _Image(NamedTuple):
    entry: Any
    width: Any
    height: Any


class _Candidate(NamedTuple):
    finder: Finder
    files: dict[int, str]  # Of the examples that are there.
    whole: bool
    misfits: list[str]  # What is wrong with those of another size.


def annotations(source: Source) -> Reader:
    places = list(_nearby(source))
    form = dataset_form(source.path)
    split = source.options.get("split")
    if form == "yolo":
        from fastbin._sources.yolo import yolo_images

        place, names, _ = yolo_images(source.path, split, source.detail)
        return listed_reader(source, place, names, [])
    if form == "voc":
        from fastbin._sources.voc import voc_images

        home, found = voc_images(source.path, split, source.detail)
        images = [_Image(*each[:3]) for each in found]
        places = [home] if home else places
    else:
        images = _images(source.path)
    entries = [encodable(image.entry) for image in images]
    examples = list(range(0, len(images), -(-len(images) // _EXAMPLES)))
    fits = [fit for place in places if (fit := _fit(source, place, images, entries, examples)).files]
    for place in () if fits else places:  # Few of the images may be there.
        if rows := [row for row, entry in enumerate(entries) if place.is_file(entry)][:_EXAMPLES]:
            fits.append(_fit(source, place, images, entries, rows))
    if not fits:
        missing = none_found(source, [place.path for place in places])
        raise RefusedError(f"{source.path}: none of its entries, such as {entries[0]!r}, names an image {missing}")
    fit = fits[0] if source.detail else _chosen(source, fits)
    notes = [f"{source.path} may belong to other images: {cause}" for cause in fit.misfits[:1]]
    names = fit.finder.names(entries, [entries[row] for row in fit.files], notes)
    return listed_reader(source, fit.finder.place, names, notes)


def _nearby(source: Source) -> Iterator[Place]:
    """Where COCO and the labelling tools keep the images."""
    if source.detail:
        yield given_place(source)
        return
    split = os.path.splitext(os.path.basename(source.path))[0].rpartition("_")[2].replace("-dev", "")
    usual = [f"../{split}", f"../images/{split}", split, "images", "../images", ".", ".."]
    paths = [os.path.normpath(os.path.join(os.path.dirname(source.path), place)) for place in usual]
    paths += [f"{path}.zip" for path in paths[:3] if not os.path.exists(path) and os.path.isfile(f"{path}.zip")]
    distinct = {os.path.realpath(path): path for path in reversed(paths) if os.path.exists(path)}
    yield from map(place_at, reversed(distinct.values()))


def _fit(source: Source, place: Place, images: list[_Image], entries: list[str], rows: list[int]) -> _Candidate:
    finder = Finder(place)
    matches = {row: match for row in rows if (match := finder.match(entries[row])).names}
    files = {row: match.names[0] for row, match in matches.items()}
    misfits = []
    sized = [row for row in files if all(type(side) in (int, float) and side > 0 for side in images[row][1:])]
    reader = place.reader(source, [files[row] for row in sized])
    for index in reader.in_reading_order(list(range(len(sized)))):
        try:
            size = reader.image_size(index, "pillow")
            recorded = images[sized[index]][1:]
        except ImageError:  # The run reports it.
            continue
        if sorted(size) != sorted(recorded):  # Tools differ on whether they follow the EXIF orientation.
            shown = place.describe(reader.names[index])
            misfits.append(f"{shown} is {size[0]}x{size[1]}, not {recorded[0]}x{recorded[1]} as recorded")
    return _Candidate(finder, files, any(match.whole for match in matches.values()), misfits)


def _chosen(source: Source, fits: list[_Candidate]) -> _Candidate:
    right = [fit for fit in fits if 2 * len(fit.misfits) < len(fit.files)]
    if not right:
        raise RefusedError(
            f"{source.path} does not fit the images beside it: {fits[0].misfits[0]}",
            f"give their folder with --images, which may be {fits[0].finder.place.path} if they were resized",
        )
    best, *others = sorted(right, key=lambda fit: (len(fit.files) - len(fit.misfits), fit.whole), reverse=True)

    def real(fit: _Candidate, row: int) -> str:
        return os.path.realpath(fit.finder.place.describe(fit.files[row]))

    for other in others:
        differ = any(real(best, row) != real(other, row) for row in best.files.keys() & other.files.keys())
        if differ and other.whole >= best.whole and 2 * len(other.files) >= len(best.files):
            raise RefusedError(
                f"{source.path} fits the images in both {best.finder.place.path} and {other.finder.place.path}",
                "choose with --images",
            )
    return best


def _kept(table: dict[str, Any]) -> Any:
    """Dropping the rest while parsing keeps the polygons out of memory."""
    if "images" in table:
        return table
    entry = table.get("file_name")
    url = table.get("coco_url")
    if not entry and isinstance(url, str):  # As in LVIS, whose images lie in several of COCO's folders.
        entry = "/".join(url.split("/")[-2:])
    return _Image(entry, table.get("width"), table.get("height")) if entry else None


def _images(path: str) -> list[_Image]:
    with text_file(path, MAX_ANNOTATION_BYTES) as file:
        images = _cut_out(file) if os.fstat(file.fileno()).st_size > _BLOCK_BYTES else None
        pipe = not file.seekable()
    if pipe:
        raise RefusedError(f"{path} is a pipe", "save the annotations as a file")
    if images is None:
        text = read_text(path)
        try:
            table = json.loads(text, object_hook=_kept)
        except (ValueError, RecursionError) as error:
            raise RefusedError(f"{path}: not valid JSON ({error})", "download or save the file again") from None
        images = table.get("images") if isinstance(table, dict) else None
    if not isinstance(images, list) or not images:
        raise RefusedError(f'{path} has no "images"', "give a COCO annotation file")
    for number, image in enumerate(images, 1):
        if not isinstance(image, _Image) or not _is_file_name(image.entry):
            raise RefusedError(f'{path}: image {number} has no usable "file_name"', "give it one")
    return images


def _cut_out(file: IO[bytes]) -> list[Any] | None:
    """The "images" of a large file, without parsing the rest. None if it takes the whole file to tell."""
    file.seek(-_KEY_BYTES, os.SEEK_END)
    if not file.read().rstrip().endswith(b"}") or (start := _start_of_images(file)) is None:
        return None
    data = bytearray()
    file.seek(start)
    while len(data) < MAX_TEXT_BYTES // 2 and (more := file.read(max(len(data), _BLOCK_BYTES))):
        data += more
        try:
            text = decode_text(data[: max(data.rfind(b"]"), data.rfind(b"}")) + 1]) or ""
            return json.JSONDecoder(object_hook=_kept).raw_decode(text)[0]
        except (ValueError, RecursionError):
            continue
    return None


def _start_of_images(file: IO[bytes]) -> int | None:
    start = depth = 0
    while block := os.pread(file.fileno(), _BLOCK_BYTES + _KEY_BYTES, start):
        counted = 0
        for key in _IMAGES_KEY.finditer(block):
            if key.start() < _BLOCK_BYTES:
                depth += block.count(b"{", counted, key.start()) - block.count(b"}", counted, key.start())
                counted = key.start()
                if depth == 1:
                    return start + key.end()
        depth += block.count(b"{", counted, _BLOCK_BYTES) - block.count(b"}", counted, _BLOCK_BYTES)
        start += _BLOCK_BYTES
    return None


def _is_file_name(name: object) -> bool:
    try:
        return isinstance(name, str) and name.strip() != "" and b"\0" not in name.encode("utf-8", "surrogateescape")
    except UnicodeError:
        return False
