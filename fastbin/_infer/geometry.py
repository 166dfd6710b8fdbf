"""`--geometry-input`: an input that says where the image lies in its tensor, or how large it was."""

from collections.abc import Iterable, Sequence

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin._recipe.recipe import Recipe, function_of, spec_of
from fastbin._sources.sample import Sample
from fastbin._steps.spec import YUV_FORMATS
from fastbin._store.result_record import TensorSpec
from fastbin._store.second_inputs import CONSTANT, MASKS, unpadded_part
from fastbin._store.tensors import TensorFile, TensorFolder


def geometry_values(kind: str, sample: Sample, recipe: Recipe) -> np.ndarray:
    """One sample's: a mask of the tensor's height and width, or a row of numbers."""
    assert sample.size
    at = sample.geometry(recipe.steps)
    left, top, right, bottom = unpadded_part(sample, recipe.steps)
    if kind in MASKS:
        mask = np.full((at.height, at.width), kind != "mask")
        mask[top:bottom, left:right] = kind == "mask"
        return mask
    width, height = sample.region.size_in(sample.size)
    rows: dict[str, Sequence[float]] = {
        "image-size": (height, width),
        "image-size-wh": (width, height),
        "resized-size": (bottom - top, right - left),
        "scale": (at.scale_y, abs(at.scale_x)),
        "im-info": (bottom - top, right - left, at.scale_y),
    }
    return np.array(rows[kind])


def geometry_tensor(kind: str, dtype: str, recipe: Recipe, samples: dict[int, Sample], slots: int) -> np.ndarray:
    """`samples` are by their slot. Other slots repeat the first, as a mask or a size of zeros makes models fail."""
    rows = {slot: geometry_values(kind, sample, recipe) for slot, sample in samples.items()}
    first = next(iter(rows.values()))
    return np.array([rows.get(slot, first) for slot in range(slots)], dtype)


def check_geometry(flag: str, kind: str, dtype: str, recipe: Recipe | None) -> Recipe:
    if recipe is None:
        raise RefusedError(
            f"{flag}: the images' positions in these tensors are not recorded",
            "give tensors that fastbin wrote, or give this input a folder or --constant NAME=VALUE",
        )
    if function_of(recipe):
        raise RefusedError(f"{flag}: only the function knows where it puts the image", "use --constant NAME=VALUE")
    if kind not in MASKS:
        needed = np.dtype("float32" if kind in ("scale", "im-info") else "int32")
        if np.dtype(dtype).itemsize < needed.itemsize or np.dtype(dtype).kind not in needed.kind + "f":
            raise RefusedError(f"{flag}: {dtype} cannot hold these values", f"they need {needed} or wider")
    return recipe


class GeometryFeed:
    def __init__(self, spec: TensorSpec, kind: str, folder: TensorFolder) -> None:
        self.spec = spec
        self.kind = kind
        self._flag = f"--geometry-input {spec.name}={kind}"
        self._recipe = check_geometry(self._flag, kind, spec.dtype, folder.manifest.recipe if folder.manifest else None)

    def shape(self, slots: int, stored: Sequence[int]) -> tuple[int, ...]:
        """For a batch of samples that are stored in this shape. Refuses one that the model does not take."""
        wanted = self.spec.shape
        shape: tuple[int, ...]
        if self.kind in MASKS:
            layout = spec_of(self._recipe).layout
            yuv = layout in YUV_FORMATS
            sides = (stored[0] * 2 // 3, stored[1]) if yuv else (stored[layout.index("h")], stored[layout.index("w")])
            shape = (slots, 1, *sides) if len(wanted) == 4 else (slots, *sides)
        else:
            row = 3 if self.kind == "im-info" else 2
            shape = (row,) if len(wanted) == 1 and slots == 1 else (slots, row)
        if not fits(wanted, shape):
            raise RefusedError(
                f"{self._flag} gives {show_shape(shape)}, but the model takes {self.spec}",
                f"choose another kind, or fill it with --constant {self.spec.name}=VALUE",
            )
        return shape

    def tensor(self, samples: dict[int, Sample], slots: int) -> np.ndarray:
        tensor = geometry_tensor(self.kind, self.spec.dtype, self._recipe, samples, slots)
        if self.kind in MASKS:
            return tensor[:, None] if len(self.spec.shape) == 4 else tensor
        return tensor[0] if len(self.spec.shape) == 1 else tensor


def fits(axes: Sequence[int | str | None], sizes: Sequence[int]) -> bool:
    return len(axes) == len(sizes) and all(not isinstance(a, int) or a == n for a, n in zip(axes, sizes, strict=True))


def kinds_held(pairs: Iterable[tuple[TensorFile, np.ndarray]], recipe: Recipe, kinds: Sequence[str]) -> list[str]:
    """Those of the kinds that all of these arrays are, each for the samples of its file."""
    left = list(kinds)
    first = None
    for file, array in pairs:
        for sample, row in zip(file.samples, array, strict=False):
            first = row.flat[0] if first is None else first
            left = [kind for kind in left if _holds(row, kind, sample, recipe, first)]
        if not left:
            break
    return left


def _holds(row: np.ndarray, kind: str, sample: Sample, recipe: Recipe, first: np.generic) -> bool:
    if kind == CONSTANT:  # Only a mask: equal sizes or scales may still be meant as the images' own.
        return row.ndim > 1 and bool((row == first).all())
    if (kind in MASKS) != (row.ndim > 1):
        return False
    wanted = geometry_values(kind, sample, recipe)
    return np.array_equal(row.squeeze(), wanted.astype(row.dtype if row.dtype.kind == "f" else wanted.dtype).squeeze())
