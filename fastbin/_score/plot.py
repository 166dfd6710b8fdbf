"""How far two runs lie apart: the error along the layers, and histograms of the images for a few outputs."""

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fastbin._score.compare import notable_outputs
from fastbin._score.metrics import MetricTable

_WIDTH = 520
_HEIGHT = 260
_MARGIN = 44
_BARS_PER_DECADE = 4
_DECADES = 12
_MOST_ROWS = 4
_BLUE = "#3b73b9"
_RED = "#c8382d"


def plot(report: MetricTable, tables: list[np.ndarray]) -> bytes:
    outputs = report["outputs"]
    layers = len(outputs) > _MOST_ROWS or report["first_jump"] is not None
    shown = notable_outputs(report) if len(outputs) > _MOST_ROWS else range(len(outputs))
    picture = Image.new("RGB", (2 * _WIDTH, (layers + len(shown)) * _HEIGHT), "white")
    if layers:
        picture.paste(_along_layers(outputs, report["first_jump"]))
    for row, place in enumerate(shown, layers):
        panels = {"1 - cosine": 1 - tables[place]["cosine"], "largest difference": tables[place]["difference"]}
        for column, (title, values) in enumerate(panels.items()):
            histogram = _histogram(f"Output {outputs[place]['output']}: images by {title}", values)
            picture.paste(histogram, (column * _WIDTH, row * _HEIGHT))
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def _along_layers(outputs: list[MetricTable], jump: MetricTable | None) -> Image.Image:
    """On a logarithmic axis, at whose foot lie the outputs without error."""
    panel = Image.new("RGB", (2 * _WIDTH, _HEIGHT), "white")
    pen = ImageDraw.Draw(panel)
    font = ImageFont.load_default(14)
    small = ImageFont.load_default(10)
    errors = np.array([output["error"] for output in outputs])
    pen.text((_MARGIN, 10), "Relative error by output, in the graph's order", "black", font)
    if not errors.any():
        return panel
    high = math.floor(math.log10(errors.max())) + 1
    low = max(math.floor(math.log10(errors[errors > 0].min())), high - _DECADES) - 1
    floor = _HEIGHT - _MARGIN
    right = 2 * _WIDTH - _MARGIN
    per_decade = (floor - _MARGIN) / (high - low)
    for decade in range(low, high + 1):
        y = floor - (decade - low) * per_decade
        pen.line((_MARGIN, y, right, y), "black" if decade == low else "#dddddd")
        pen.text((_MARGIN - 4, y), "0" if decade == low else f"1e{decade}", "black", small, "rm")
    xs = np.linspace(_MARGIN + 8, right - 8, len(outputs)).tolist()
    ys = (floor - (np.log10(errors.clip(10.0**low)) - low) * per_decade).tolist()
    pen.line(list(zip(xs, ys, strict=True)), _BLUE, 2)
    for place, (output, x, y) in enumerate(zip(outputs, xs, ys, strict=True)):
        if place % math.ceil(len(outputs) / 25) == 0:
            pen.text((x, floor + 8), str(output["output"]), "black", small, "mt")
        if jump and output["output"] == jump["output"]:
            pen.ellipse((x - 5, y - 5, x + 5, y + 5), _RED)
            pen.text((right, 10), f"first jump: output {jump['output']}, {jump['name'][-60:]}", _RED, font, "ra")
    return panel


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
        pen.rectangle((left + 1, top, left + step - 1, floor), _BLUE)
        pen.text((left + step / 2, top - 2), str(counts[index]), "black", small, "mb")
    pen.line((_MARGIN, floor, _WIDTH - _MARGIN, floor), "black")
    for decade in range(low, high + 1):
        x = _MARGIN + (decade - low) * per_decade * step
        pen.line((x, floor, x, floor + 4), "black")
        pen.text((x, floor + 8), f"1e{decade}", "black", small, "mt")
    return panel
