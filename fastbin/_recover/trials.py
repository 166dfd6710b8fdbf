"""Tries a way from an image to levels on a small part of a tensor. If it is right, the values are linear in them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._recipe.recipe import PILLOW_ORDERS, Recipe, installed_pillow_order
from fastbin._recover.alignment import Alignment, Box
from fastbin._recover.geometries import Position, Resizing, Shaping, placement
from fastbin._steps.framing import Crop
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Cast
from fastbin._steps.resize import RESAMPLERS, Resize
from fastbin._steps.spec import Size
from fastbin._steps.stages import ends_in_floats
from fastbin._steps.step import Step

_GREY_WEIGHTS = (
    *((0.299, 0.587, 0.114), (0.2989, 0.587, 0.114)),  # BT.601, and as torchvision and MATLAB cut it.
    *((0.2126, 0.7152, 0.0722), (0.2125, 0.7154, 0.0721)),  # BT.709, and as scikit-image has it.
)


@dataclass(frozen=True)
class Trial:
    geometry: Shaping
    resampler: str = ""  # Empty without a resize.
    pillow_order: str = "installed"
    decoder: str = "pillow"
    channels: str = "rgb"
    early: Step | None = None  # A grey or a cast, before the geometry.
    late: Step | None = None  # A grey, after the resize.

    def steps(self) -> list[Step]:
        steps = [replace(s, resampler=self.resampler) if isinstance(s, Resize) else s for s in self.geometry]
        if self.late:
            steps.insert(next((n + 1 for n, s in enumerate(steps) if isinstance(s, Resize)), 0), self.late)
        return [self.early, *steps] if self.early else steps

    def recipe(self, steps: list[Step], layout: str, dtype: str) -> Recipe:
        options: dict[str, Any] = {key: getattr(self, key) for key in ("decoder", "channels", "pillow_order")}
        return Recipe(steps=steps, layout=layout, dtype=dtype, **options)

    @property
    def gives_floats(self) -> bool:
        return ends_in_floats([step for step in (self.early, self.late) if step])

    def effect(self, placed: Position | None) -> tuple[Any, ...]:
        """The same for trials that do the same to pixels so placed."""
        resampling = None
        if placed and placed.resizing:
            resampling = self.resampler, _is_vertical_first(self.pillow_order, placed.resizing)
        return placed, resampling, self.channels, self.early, self.late

    def effect_on(self, size: Size) -> tuple[Any, ...]:
        return self.effect(placement(self.geometry, size))


def _is_vertical_first(order: str, resizing: Resizing) -> bool:
    width, height = resizing.start[:2]
    new_width, new_height = resizing.size
    tall = {"12.2": height > 100 * width, "13.0": height - new_height > 2 * (width - new_width)}
    return tall.get(order, False) and new_height < height and new_width != width


def with_resamplers(geometry: Shaping) -> Iterator[Trial]:
    resize = next((step for step in geometry if isinstance(step, Resize)), None)
    for resampler in RESAMPLERS if resize else [""]:
        if not (resize and resize.factor) or resampler.startswith("opencv"):
            has_passes = resampler.startswith("pillow") and resampler != "pillow-nearest"
            yield Trial(geometry, resampler, installed_pillow_order() if has_passes else "installed")


def variants(trial: Trial, channels: int, grey: bool, floats: bool) -> Iterator[Trial]:
    """With each choice that moves the levels too little to show before the geometry is right."""
    colours: list[dict[str, Any]] = []
    if channels == 3:
        colours += [{"channels": order} for order in ("rgb", "bgr")]
    if grey:
        greys = [Grey(method=method, channels=channels) for method in ("pillow", "opencv", "opencv-swapped")]
        colours += [{place: step} for place in (("early", "late") if trial.resampler else ("early",)) for step in greys]
        colours += [{"decoder": "opencv-grey"}] * (channels == 1)
    if floats and trial.resampler.startswith("opencv"):
        colours += [{**colour, "early": Cast()} for colour in colours if not colour.keys() & {"early", "late"}]
    if floats and grey:
        weighted = [Grey(method="weighted", weights=weights, channels=channels) for weights in _GREY_WEIGHTS]
        places = ("late", "early") if trial.resampler.startswith("opencv") else ("late",)
        colours += [{place: step} for place in places for step in weighted]
    # A script that resizes with OpenCV has most likely read with it.
    decoders = ("opencv", "pillow") if trial.resampler.startswith("opencv") else ("pillow", "opencv")
    orders = [trial.pillow_order, *(PILLOW_ORDERS if trial.pillow_order != "installed" else ())]
    for colour in colours:
        for decoder in decoders[: 1 if "decoder" in colour else 2]:
            for order in dict.fromkeys(orders):
                choices: dict[str, Any] = {"decoder": decoder, "pillow_order": order, **colour}
                yield replace(trial, **choices)


def levels(trial: Trial, view: Alignment, box: Box) -> np.ndarray:
    """Height x width x channels of that part of the tensor. The kernel computes no more."""
    part = Crop(width=box.width, height=box.height, left=box.left, top=box.top)
    recipe = trial.recipe([*trial.steps(), part], "hwc", "float32" if trial.gives_floats else "uint8")
    return recipe(view.sample.pixels(trial.decoder))


class Judge:
    """Errors on one view's patch, in pixel values. Each is computed once for all trials with the same effect."""

    def __init__(self, view: Alignment) -> None:
        self.view = view
        patch = view.patch.of(view.tensor).reshape(-1, view.tensor.shape[2])
        with np.errstate(all="ignore"):
            values = np.nan_to_num(patch.T.astype(float, order="C")).clip(-1e6, 1e6)
        self._values = values - values.mean(axis=1, keepdims=True)
        self._rounding = float(np.spacing(np.abs(patch).max())) if patch.dtype.kind == "f" else 0.0
        self._placements: dict[tuple[int, Size], Any] = {}
        self._geometries: list[Shaping] = []  # Kept, so that their ids stay theirs.
        self._errors: dict[tuple[Any, ...], float] = {}
        spread = np.linalg.svd(self._values @ self._values.T, compute_uv=False)
        self.is_grey = len(spread) == 1 or spread[1] <= 1e-5 * spread[0]
        self.has_floats = len(np.unique(patch[:, 0])) > 256

    def rough(self, trial: Trial) -> float:
        """What no mix of red, green and blue explains of the middle channel."""
        return self._error(replace(trial, decoder=self.view.decoder), rough=True)

    def fine(self, trial: Trial) -> float:
        """0 if each channel is linear in its levels, to the rounding of the dtype."""
        return self._error(trial, rough=False)

    def _error(self, trial: Trial, rough: bool) -> float:
        try:
            pixels = self.view.sample.pixels(trial.decoder)
        except FastbinError:
            return math.inf
        size = pixels.shape[1], pixels.shape[0]
        if (place := (id(trial.geometry), size)) not in self._placements:
            self._geometries.append(trial.geometry)
            self._placements[place] = placement(trial.geometry, size)
        if (key := (rough, id(pixels), trial.effect(self._placements[place]))) not in self._errors:
            try:
                found = levels(trial, self.view, self.view.patch)
            except FastbinError:
                self._errors[key] = math.inf
            else:
                x = found.reshape(-1, found.shape[2]).T.astype(float, order="C")
                x -= x.mean(axis=1, keepdims=True)
                self._errors[key] = self._mixed(x) if rough else self._apart(x)
        return self._errors[key]

    def _mixed(self, x: np.ndarray) -> float:
        y = self._values[len(self._values) // 2]
        weights = np.linalg.solve(x @ x.T + np.eye(3), x @ y)
        return float((y - weights @ x).std() / weights.sum()) if weights.sum() > 0 else math.inf

    def _apart(self, x: np.ndarray) -> float:
        gains = (x * self._values).sum(axis=1) / ((x * x).sum(axis=1) + 1e-9)
        flat = ~(x.any(axis=1) | self._values.any(axis=1))
        if flat.all() or not (gains[~flat] > 0).all():
            return math.inf
        misses = self._values[~flat] / gains[~flat, None] - x[~flat]
        return 0.0 if np.abs(misses).max() <= 5e-4 + self._rounding / gains[~flat].min() else float(misses.std())
