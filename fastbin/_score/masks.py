"""Each image's truth: its file, or for masks also the tensors that `convert --mask-out` wrote."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._picture import as_planes
from fastbin._score.inputs import stem_of
from fastbin._score.joining import Canvas, WholeImages
from fastbin._score.predictions import Predictions
from fastbin._sources import Source
from fastbin._sources.sample import Sample
from fastbin._sources.truth_files import MASKS, TruthFiles, TruthKind, all_images
from fastbin._store.recorded import RecordedFolder, find_record


def truth_paths(kind: TruthKind, folder: Path, results: Predictions, images: list[Sample]) -> dict[str, Path]:
    """By the images' names. Refuses an image that has no file of its own, and notes if the folder has more."""
    inputs = results.inputs
    files = TruthFiles(kind, folder, inputs.record.manifest.source.images if inputs.record else "")
    others = all_images(inputs.record.manifest.source) if inputs.record and inputs.part else ()
    found = files.paired((sample.image for sample in inputs.samples), others)
    if lacking := next((each.image for each in images if each.image not in found), None):
        raise files.refusal(lacking)
    if len(images) < (count := files.count_like(found[images[0].image])):
        results.parts.append(f"{len(images):,} of the {count:,} {kind.noun}s in {folder}")
    return {each.image: folder / found[each.image] for each in images}


class MaskFolder:
    """Masks as image files."""

    def __init__(self, folder: Path, results: Predictions, images: WholeImages) -> None:
        self._images = images
        self._paths = truth_paths(MASKS, folder, results, images.images)

    def path_of(self, image: Sample) -> Path:
        return self._paths[image.image]

    def ids(self, image: Sample) -> np.ndarray:
        return read_mask(self.path_of(image))

    def read(self, image: Sample) -> tuple[np.ndarray, Canvas | None]:
        """The ids, and the way from them to the tensors if that is known."""
        ids = self.ids(image)
        size = ids.shape[::-1]
        canvas = self._images.canvas(image)
        if not canvas or size == image.size:
            return ids, canvas
        if size == canvas.at.size:
            return ids, canvas._replace(at=Canvas.of_size(size).at)
        assert image.size
        raise FastbinError(
            f"{self.path_of(image)} is {size[0]}x{size[1]}, and its image is {image.size[0]}x{image.size[1]}",
            "give masks of the images' size, or of the tensors'",
        )


class MaskTensors(MaskFolder):
    """Masks that have their images' geometry already. Their padding never counts, whatever its id."""

    def __init__(self, record: RecordedFolder, results: Predictions, images: WholeImages) -> None:
        self._images = images
        self._record = record
        _check_origin(record, results)
        # Without a record of the inputs, an image is known only by its file's name.
        self._places: dict[str, list[tuple[str, int, Sample]]] = {}
        for name in record.checked_names(None, partial=True):
            for slot, sample in enumerate(record.samples(name)):
                key = sample.image if results.inputs.record else stem_of(name)
                self._places.setdefault(key, []).append((name, slot, sample))
        for image in images.images:
            self._check(image, results)
        if len(images.images) < len(self._places):
            results.parts.append(f"{len(images.images):,} of the {len(self._places):,} masks in {record.path}")

    def _of(self, image: Sample) -> list[tuple[str, int, Sample]]:
        places = self._places.get(image.image) or self._places.get(stem_of(image.image), [])
        return sorted(places, key=lambda place: place[2].tile or 0)

    def _check(self, image: Sample, results: Predictions) -> None:
        canvas = self._images.canvas(image)
        masks = [sample for _, _, sample in self._of(image)]
        again = "convert the images and their masks in one call, and give that call's folders as --inputs and --masks"
        if len(masks) != (len(canvas.corners) if canvas else 1) or (masks[0].tile is not None) != self._images.tiled:
            raise RefusedError(f"{self._record.path} has no mask that was converted with {image.image}", again)
        for mask in masks if canvas else ():
            if mask.geometry(self._record.recipe.steps) != results.inputs.geometry(image._replace(tile=mask.tile)):
                raise RefusedError(f"the mask of {image.image} in {self._record.path} has a different geometry", again)

    def path_of(self, image: Sample) -> Path:
        return self._record.path / self._of(image)[0][0]

    def ids(self, image: Sample) -> np.ndarray:
        return self.read(image)[0]

    def read(self, image: Sample) -> tuple[np.ndarray, Canvas]:
        record = self._record
        places = self._of(image)
        own = places[0][2]
        assert own.size
        at = own.geometry(record.recipe.steps)
        canvas = self._images.canvas(image) or Canvas(at, at.size)
        planes = []
        for name, slot, _ in places:
            (tensors,) = record.read([name])
            planes.append(as_planes(tensors[slot], record.recipe.layout)[0].astype(np.int32))
        rows, columns = canvas.windows(own.size)[0]
        at = Canvas.of_size(canvas.at.size).at
        at.offset_x = columns.start
        at.offset_y = rows.start
        return canvas.nearest(planes)[rows, columns], canvas._replace(at=at)


def _check_origin(masks: RecordedFolder, results: Predictions) -> None:
    """Two splits may name their images alike."""
    if "masks_of" not in masks.manifest.source.options:
        raise RefusedError(
            f"{masks.path} holds tensors that --mask-out did not write", "give that folder, or the masks' own files"
        )
    if record := results.inputs.record:
        theirs = Source(**masks.manifest.source.options["masks_of"]["images"])
        ours = record.manifest.source
        paths = theirs.images, ours.images
        moved = not all(map(os.path.exists, paths))
        if theirs.options.get("split") != ours.options.get("split") or not (moved or os.path.samefile(*paths)):
            raise RefusedError(
                f"{masks.path} holds the masks of {theirs.path}, and these are results for other images ({ours.path})",
                "give the folder that --mask-out wrote beside these tensors",
            )


def open_masks(folder: Path, results: Predictions, images: WholeImages) -> MaskFolder:
    record = find_record(folder)
    return MaskTensors(record, results, images) if record else MaskFolder(folder, results, images)


def read_mask(path: Path) -> np.ndarray:
    """A palette's indices, or grey values of 8 or 16 bits."""
    try:
        with Image.open(path) as image:
            ids = np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FastbinError(f"{path} cannot be read ({error})", "download it again") from None
    if ids.ndim == 3 and (ids.shape[2] == 2 or (ids[..., 1:3] == ids[..., :1]).all()):  # Grey, saved as colour.
        ids = ids[..., 0]
    if ids.ndim != 2 or ids.dtype.kind == "f":
        raise FastbinError(f"{path} holds colours, not class ids", "give palette, grey or 16-bit masks")
    return ids.astype(np.uint8) if ids.dtype == bool else ids
