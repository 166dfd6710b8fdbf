"""Pairs images with the files of their truth, masks or clean images, in a folder of its own."""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._sources import Source, open_source
from fastbin._sources.places import has_image_suffix


class TruthKind(NamedTuple):
    noun: str
    flag: str
    suffixes: tuple[str, ...]
    #: A pattern in an image's stem and its replacement, for a dataset that names the truth differently.
    renaming: tuple[str, str]
    may_be_the_image: bool


# Cityscapes keeps several masks per image. Models are trained on this one.
MASKS = TruthKind(
    "mask",
    "--masks",
    (".png", ".tif", ".tiff", ".bmp", ".pgm", ".gif"),
    ("_leftImg8bit$", "_gtFine_labelTrainIds"),
    may_be_the_image=False,
)
# DIV2K's 0801x2.png is made from 0801.png. A recipe may also degrade the true image itself.
CLEAN_IMAGES = TruthKind("true image", "--truth", IMAGE_SUFFIXES, ("_?x[2-8]$", ""), may_be_the_image=True)

# Words that say what a folder's files are for, and not which scene or split they show.
_ROLES = re.compile(
    r"leftimg8bit|gtfine|gtcoarse|images?|imgs?|photos?|frames?|jpe?g|png|rgb|masks?|labels?|annotations?|annot|ann"
    r"|segmentations?|seg|semantic|class|ground|truth|gt|inputs?|targets?|noisy|clean|blur|sharp|bicubic|[lh][rq]"
    r"|x[2-8]\b|[\W_]"
)


@functools.lru_cache(maxsize=1 << 12)
def _scenes(folder: PurePath) -> dict[str, str]:
    """The folders' names by what is left without those words: `val_images` and `val_masks` are both `val`."""
    # 1_11 is not 11_1.
    spelt = {part: re.sub(r"(?<=[0-9])[\W_]+(?=[0-9])", "N", part.lower()) for part in folder.parts}
    return {scene: part for part, text in spelt.items() if (scene := _ROLES.sub("", text))}


class TruthFiles:
    """An image's file has its stem, at any depth, in folders that do not contradict the image's. It serves one image.

    `root` is the folder that the images' names start from, where that is known.
    """

    def __init__(self, kind: TruthKind, folder: Path, root: str = "") -> None:
        if not folder.is_dir():
            raise RefusedError(f"{folder} is not a folder", f"give {kind.flag} the folder of the {kind.noun}s")
        self.kind = kind
        self.folder = folder
        self._real = folder.resolve()
        self._root = Path(root).resolve() if root else None
        self._contradict = functools.cache(self._folders_contradict)
        # By stem, and also by stem and folder and by stem and scene, since every video may have its 0001.png.
        self._index: dict[object, list[PurePath]] = collections.defaultdict(list)
        self._stems: list[str] = []
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if name[0] != ".")
            home = PurePath(parent).relative_to(folder)
            for name in names:
                if name.lower().endswith(kind.suffixes) and name[0] != ".":
                    stem = name.rpartition(".")[0]
                    self._stems.append(stem)
                    for key in (stem, (stem, home), *((stem, scene) for scene in _scenes(home))):
                        self._index[key].append(home / name)

    def paired(self, images: Iterable[str], others: Iterable[str] = ()) -> dict[str, PurePath]:
        """The file below the folder of each image that has one. The dataset's other images keep theirs."""
        claims: dict[PurePath, list[tuple[tuple[bool, int], str]]] = collections.defaultdict(list)
        wanted = dict.fromkeys(images)
        for image in wanted:
            if found := self._closest(image):
                claims[found].append((_closeness(image, found), image))
        stems = set(map(_stem, wanted))
        for image in dict.fromkeys(others):
            with contextlib.suppress(RefusedError):
                if image not in wanted and _stem(image) in stems and (found := self._closest(image)) in claims:
                    claims[found].append((_closeness(image, found), image))
        for file, rivals in claims.items():
            rivals.sort(key=lambda rival: rival[0], reverse=True)
            if len(rivals) > 1 and rivals[0][0] == rivals[1][0]:
                raise RefusedError(
                    f"{self.folder / file} may be the {self.kind.noun} of {rivals[0][1]} or of {rivals[1][1]}",
                    f"give each image a {self.kind.noun} of its own, in folders named like the images' folders",
                )
        return {rivals[0][1]: file for file, rivals in claims.items() if rivals[0][1] in wanted}

    def count_like(self, file: PurePath) -> int:
        """How many images the folder serves, where each has files of several kinds."""
        ending = self.kind.renaming[1] if file.stem.endswith(self.kind.renaming[1]) else ""
        return sum(stem.endswith(ending) for stem in self._stems)

    def expected(self, image: str) -> PurePath:
        """Where the image's file should be."""
        path = PurePath(image)
        folders = [part for part in path.parent.parts if part not in ("/", "..")]
        return PurePath(*folders, f"{re.sub(*self.kind.renaming, _stem(image))}.png")

    def refusal(self, image: str, count: int = 0) -> RefusedError:
        return RefusedError(
            f"{self.folder} has {count or 'no'} {self.kind.noun}s for {image}",
            f"give it one, as {self.folder / self.expected(image)}, or give {self.kind.flag} the folder that holds it",
        )

    def _closest(self, image: str) -> PurePath | None:
        home = PurePath(image).parent
        for stem in dict.fromkeys((_stem(image), re.sub(*self.kind.renaming, _stem(image)))):
            by_scene = filter(None, (self._index.get((stem, scene)) for scene in _scenes(home)))
            choices = (self._index.get((stem, home), []), min(by_scene, key=len, default=[]), self._index.get(stem, []))
            for files in choices:
                if files := [file for file in files if not self._is_the_image(file, image)]:
                    return self._one_of(files, image)
        return None

    def _one_of(self, files: list[PurePath], image: str) -> PurePath | None:
        home = PurePath(image).parent
        ranks = {file: _closeness(image, file) for file in files if not self._contradict(home, file.parent)}
        best = max(ranks.values(), default=None)
        closest = [file for file, rank in ranks.items() if rank == best]
        if len(closest) > 1 or (not closest and len(files) > 1):
            raise self.refusal(image, len(closest))
        return closest[0] if closest else None

    def _is_the_image(self, file: PurePath, image: str) -> bool:
        if self.kind.may_be_the_image or not self._root or not image.endswith(file.name):
            return False
        return self._real / file == self._root / image

    def _folders_contradict(self, home: PurePath, other: PurePath) -> bool:
        """Whether `other`, below the truth's folder, is named for other images than those in `home`."""
        ours = _scenes(self._root / home if self._root else home)
        strange = [part for scene, part in _scenes(other).items() if scene not in ours]
        if not strange:
            return False
        if _scenes(home).keys() - _scenes(self._real / other).keys():
            return True
        # The source may be one scene or split, beside the one that this file is for.
        above = (self._root / home).parents[:2] if self._root else ()
        neighbours = (parent / part for parent in above for part in strange)
        return any(each.is_dir() and not (self._real / other).is_relative_to(each) for each in neighbours)


def all_images(source: Source) -> Sequence[str]:
    """Those that `--include` and `--sample` choose from. Empty if the source has gone."""
    options = {key: value for key, value in source.options.items() if key in ("image_column", "split", "paths")}
    with contextlib.suppress(FastbinError, OSError):
        return open_source(replace(source, options=options)).names
    return ()


def _stem(image: str) -> str:
    base = PurePath(image).name
    return base.rpartition(".")[0] if has_image_suffix(base) else base


def _closeness(image: str, file: PurePath) -> tuple[bool, int]:
    home = PurePath(image).parent
    return home == file.parent, len(_scenes(home).keys() & _scenes(file.parent).keys())
