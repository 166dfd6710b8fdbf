"""Draws class masks and restored images beside their truth."""

from typing import Any

import numpy as np
from PIL import Image

from fastbin._picture import colour_of
from fastbin._score.joining import Canvas
from fastbin._sources.sample import Sample

_ERROR_GAIN = 4


def draw_classes(_: Sample, content: Any, photograph: Image.Image) -> Image.Image:
    """Side by side: the prediction, the truth, and the wrong pixels in red."""
    predicted, truth, counted, canvas = content
    pixels = _seen(photograph, canvas, True, truth.shape)
    palette = np.array([colour_of(label) for label in range(256)], np.uint8)
    layers = [(palette[predicted.astype(np.uint8)], counted), (palette[truth.astype(np.uint8)], counted)]
    layers.append((np.array([255, 0, 0], np.uint8), counted & (predicted != truth)))
    return Image.fromarray(
        np.hstack([np.where(where[..., None], pixels // 2 + colours // 2, pixels) for colours, where in layers])
    )


def draw_restored(_: Sample, content: Any, photograph: Image.Image) -> Image.Image:
    """Side by side: the input, the output, the truth, and their difference made brighter."""
    restored, truth, canvas, mirrored = content
    pixels = _seen(photograph, canvas, mirrored, truth.shape)
    panels = pixels, restored, truth, _ERROR_GAIN * np.abs(restored.astype(np.int16) - truth)
    wide = np.hstack([np.broadcast_to(panel, pixels.shape) for panel in panels])
    return Image.fromarray(wide.clip(0, 255).astype(np.uint8))


def _seen(photograph: Image.Image, canvas: Canvas | None, mirrored: bool, shape: tuple[int, ...]) -> np.ndarray:
    """The part of the photograph that is on the canvas, in this shape. A recipe's flip is kept if `mirrored`."""
    pixels = np.asarray(photograph.convert("RGB"))
    if canvas:
        pixels = pixels[canvas.windows(photograph.size)[1]]
        pixels = canvas.unflipped(pixels) if mirrored else pixels
    return np.asarray(Image.fromarray(pixels).resize((shape[1], shape[0])))
