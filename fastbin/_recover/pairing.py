"""The ways in which a folder of old files may hold a source's images, likeliest first."""

import collections
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._recover.forms import Hints, image_shape
from fastbin._recover.names import Numbered, by_name, by_number, keys_of, old_names, orders
from fastbin._recover.samples import Example, Pair, UnreadableError, stored
from fastbin._sources import Reader
from fastbin._store.foreign import ArrayHeader
from fastbin._store.naming import Packing, file_names

_USUAL_BATCHES = (1, 2, 4, 8, 16, 32, 64)
_MOST_BATCH_SIZES = 12


@dataclass
class Pairing:
    way: str  # In words.
    pairs: list[Pair]
    strays: list[Path]  # Files with no image.
    packing: Packing | None  # What would name and fill the files so, if anything can.
    limit: int | None = None


def old_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise RefusedError(f"{folder} is not a folder", "give the one with your old tensors")
    for place in filter(Path.is_dir, (folder, folder / "xb_results")):
        if files := [place / name for name in old_names(place) if (place / name).is_file()]:
            return files
    raise RefusedError(f"{folder} holds no .bin, .npy or .raw file", "give the folder with your old tensors")


def pairings(reader: Reader, files: list[Path], hints: Hints) -> Iterator[Pairing]:
    folder = files[0].parent
    names = [file.name for file in files]
    named = by_name(keys_of(reader.names, reader.root), names)
    numbered = by_number(names)
    found = []
    if named.files:
        pairs = [Pair(image, folder / name) for image, name in sorted(named.files.items())]
        found.append(_pairing(reader, files, f"name, as {named.pattern}", pairs, named.pattern))
    # Numbered images and numbered files may share many names by chance.
    first = len(named.files) >= min(len(names), len(reader.names)) or not numbered or min(numbered.files) > 1
    if first:
        yield from found
    if numbered and min(numbered.files) <= 1:
        yield from _in_order(reader, files, numbered, hints)
    elif not found and len(files) == len(reader.names):
        yield _pairing(reader, files, "order", [Pair(*each) for each in enumerate(files)], "")
    if not first:
        yield from found


def _in_order(reader: Reader, files: list[Path], numbered: Numbered, hints: Hints) -> Iterator[Pairing]:
    folder = files[0].parent
    first = min(numbered.files)
    sizes: dict[int, ArrayHeader] = {}
    for number, name in numbered.files.items():
        with contextlib.suppress(UnreadableError):
            sizes[number] = stored(folder / name)
    if not sizes:
        stored(folder / numbered.files[first])  # Raises with the reason.
    usual = collections.Counter(sizes[n] for n in sorted(sizes)).most_common(1)[0][0]
    last = max(numbered.files)
    for batch in _batch_sizes(len(reader.names), last - first + 1, usual, hints):
        for order in orders(reader.names):
            for start in range(first, -1, -1):
                pairs = []
                each = max(usual.nbytes // batch, 1)
                for number, name in sorted(numbered.files.items()):
                    held, rest = divmod(sizes.get(number, usual).nbytes, each)
                    slots = held if number == last and 0 < held < batch and not rest else batch
                    images = order[(number - start) * batch :][:slots]
                    pairs += [Pair(image, folder / name, slot, slots) for slot, image in enumerate(images)]
                while batch > 1 and pairs and pairs[-1].slot and _is_blank(Example(reader, pairs[-1])):
                    pairs.pop()
                if pairs:
                    way = "order" + (f", in batches of {batch}" if batch > 1 else "")
                    yield _pairing(reader, files, way, pairs, numbered.template % ("index", "number")[start], batch)


def _is_blank(sample: Example) -> bool:
    with contextlib.suppress(UnreadableError):
        return not sample.content().any()
    return False


def _batch_sizes(images: int, files: int, usual: ArrayHeader, hints: Hints) -> list[int]:
    shape = usual.shape or hints.shape
    if shape and len(shape) == 4:
        return [shape[0]]
    if usual.shape:
        return [usual.shape[0] if len(usual.shape) == 3 and not image_shape(usual.shape) else 1]
    # Padded or short, and then dropped.
    counted = [
        *range(-(-images // files), images + 1 if files == 1 else -(-images // (files - 1))),
        *range(images // files, images // (files + 1), -1),
    ]
    values = math.prod(shape) if shape else 1
    fitting = [n for n in dict.fromkeys([*counted, *_USUAL_BATCHES]) if n and usual.nbytes % (n * values) == 0]
    return fitting[:_MOST_BATCH_SIZES] or counted[:1] or [1]


def _pairing(reader: Reader, files: list[Path], way: str, pairs: list[Pair], pattern: str, batch: int = 1) -> Pairing:
    paired = {pair.path for pair in pairs}
    last = pairs[-1]
    pairing = Pairing(way, pairs, [file for file in files if file not in paired], None)
    count = last.image + 1
    left_over = len(reader.names) - last.image - 1
    ending = "short" if last.slots < batch else "drop" if last.slot + 1 == batch and 0 < left_over < batch else "pad"
    with contextlib.suppress(RefusedError, UnreadableError):
        packing = Packing(
            batch_size=batch if batch > 1 else None,
            last_batch=ending,
            names={"{stem}": "stem", "{path}": "path", "{index}": "index"}.get(pattern, pattern),
            format=last.path.suffix[1:],
            batch_axis=batch == 1 and len(stored(last.path).shape or ()) == 4,
        )
        names = file_names(reader, packing)
        places = (divmod(pair.image, batch) for pair in pairs)
        if all(
            names[f : f + 1] == [p.path.name] and slot == p.slot for p, (f, slot) in zip(pairs, places, strict=True)
        ):
            pairing.packing = packing
            pairing.limit = count if left_over and ending != "drop" and count == len(pairs) else None
    return pairing
