"""Histograms of how far two runs lie apart: a row per output, for the cosine and for the largest difference."""

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_WIDTH = 520
_HEIGHT = 260
_MARGIN = 44
_BARS_PER_DECADE = 4
_DECADES = 12


def plot(tables: dict[int, np.ndarray]) -> bytes:
    picture = Image.new("RGB", (2 * _WIDTH, len(tables) * _HEIGHT), "white")
    for row, (number, table) in enumerate(tables.items()):
        panels = {"1 - cosine": 1 - table["cosine"], "largest difference": table["difference"]}
        for column, (title, values) in enumerate(panels.items()):
            picture.paste(
                _histogram(f"ModelOutput {number}: images by {title}", values), (column * _WIDTH, row * _HEIGHT)
            )
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def _histogram(title: str, values: np.ndarray) -> Image.Image:
    """On a logarithmic axis. Each bar bears its count, so that a lone outlier is seen beside thousands."""
    panel = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen = ImageDraw.Draw(panel)
    font = ImageFont.load_default(14)
    small = ImageFont.load_default(10)
    exponents = np.log10(values[values > 0])
    pen.text((_MARGIN, 10), f"{title} ({len(values) - len(exponents):,} more are at 0)", "black", font)
    if not len(exponents):
        return panel
    high = math.floor(exponents.max()) + 1
    low = max(math.floor(exponents.min()), high - _DECADES)
    per_decade = max(1, min(_BARS_PER_DECADE, 16 // (high - low)))
    counts, _ = np.histogram(exponents.clip(low, None), (high - low) * per_decade, (low, high))
    floor = _HEIGHT - _MARGIN
    step = (_WIDTH - 2 * _MARGIN) / len(counts)
    for index in np.flatnonzero(counts).tolist():
        left = _MARGIN + index * step
        top = floor - max(2, (floor - 60) * counts[index] / counts.max())
        pen.rectangle((left + 1, top, left + step - 1, floor), "#3b73b9")
        pen.text((left + step / 2, top - 2), str(counts[index]), "black", small, "mb")
    pen.line((_MARGIN, floor, _WIDTH - _MARGIN, floor), "black")
    for decade in range(low, high + 1):
        x = _MARGIN + (decade - low) * per_decade * step
        pen.line((x, floor, x, floor + 4), "black")
        pen.text((x, floor + 8), f"1e{decade}", "black", small, "mt")
    return panel
