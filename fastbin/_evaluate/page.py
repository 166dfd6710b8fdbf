"""The report: one web page that loads nothing else. It is built as a tree, so names and labels stay text."""

import base64
import contextlib
import datetime
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from fastbin._base.errors import FastbinError
from fastbin._base.text import printable
from fastbin._evaluate.measuring import Compared, Measurements, Scored
from fastbin._evaluate.summary import drop_lines, output_lines, problem_lines
from fastbin._recipe.stored import dump_recipe
from fastbin._score.drawing import Photographs
from fastbin._score.metrics import Metric, MetricTable
from fastbin._score.plot import plot
from fastbin._sources.sample import Sample

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 66em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccc }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25em 1.5em .25em 0; border-bottom: 1px solid #e4e4e4 }
td { min-width: 9em }
td, p, figcaption, h1 { overflow-wrap: anywhere }
pre { background: #f5f5f5; padding: .8em; overflow-x: auto }
img { max-width: 100% }
.problem { background: #fde8e6; border-left: 4px solid #c8382d; padding: .5em .8em }
.images { display: grid; grid-template-columns: repeat(auto-fill, minmax(14em, 1fr)); gap: 1.2em }
figure { margin: 0; font-size: 14px }
figure img { width: 100%; height: 10em; object-fit: contain; background: #f5f5f5 }
figcaption * { display: block }
"""
_SHOWN_AS_RUNTIME = ("runtime", "provider's version", "list of provider options")
_THUMBNAIL = (320, 320)
_WORST_IMAGES = 24


def report_page(metric: Metric, table: MetricTable, found: Measurements) -> bytes:
    sides = {"Model": found.model} | ({"Baseline": found.baseline} if found.baseline else {})
    title = f"{table['metric']} of {table['model']['runtime']['name']}"
    page = Element("html", lang="en")
    head = SubElement(page, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width")
    _add(head, "title", title)
    SubElement(head, "style").text = _STYLE
    body = SubElement(page, "body")
    _add(body, "h1", title)
    _add_metrics(body, metric, table, sides)
    if found.baseline:
        _add(body, "h2", "How far the outputs differ")
        for line in output_lines(table):
            _add(body, "p", line)
    if isinstance(found.compared, Compared):
        SubElement(body, "img", src=_embedded("png", plot(*found.compared)), alt="The images by their differences")
    _add_images(body, table, found.model)
    _add_origin(body, sides)
    return b"<!DOCTYPE html>\n" + tostring(page, "utf-8", method="html")


def _add(parent: Element, tag: str, text: object, **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    element.text = printable(str(text), "utf-8")
    return element


def _add_table(parent: Element, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = SubElement(parent, "table")
    for tag, cells in (*[("th", headings)] * bool(headings), *(("td", row) for row in rows)):
        line = SubElement(table, "tr")
        for cell in cells:
            _add(line, tag, cell)


def _embedded(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _add_metrics(body: Element, metric: Metric, table: MetricTable, sides: dict[str, Scored]) -> None:
    for line in problem_lines(metric, table):
        _add(body, "p", f"{line}.", **{"class": "problem"})
    keys = [key for key in metric.expectable() if all(key in side.table for side in sides.values())]
    rows = ([key, *(f"{np.ravel(side.table[key])[0]:.4f}" for side in sides.values())] for key in keys)
    _add_table(body, ["Metric", *sides], rows)
    if "baseline" in table:
        _add(body, "p", " ".join(drop_lines(metric, table)))
    if table["part"]:
        _add(body, "p", f"This is a subset of the dataset: {table['part']}.")
    for name, side in sides.items():
        details = SubElement(body, "details")
        _add(details, "summary", f"{name}: all numbers")
        _add(details, "pre", "\n".join(metric.lines(side.table)))
    if table["failures"]:
        _add(body, "h2", "Images that failed")
        _add_table(body, ["Image", "Cause"], (list(failure.values()) for failure in table["failures"]))


def _add_images(body: Element, table: MetricTable, model: Scored) -> None:
    scores = model.results.image_scores
    if not scores:
        return
    if "baseline" in table:
        listed = table["differing_images"]
        _add(body, "h2", "Images on which the two disagree")
        shown = f" These are the first {len(listed)}, with the largest losses first." * (
            table["differing"] > len(listed)
        )
        _add(body, "p", f"They disagree on {table['differing']:,} of {len(scores.samples):,}.{shown}")
        by_name = {sample.name: sample for sample in scores.samples}
        cards = [(by_name[one["image"]], [f"Model: {one['model']}", f"Baseline: {one['baseline']}"]) for one in listed]
    else:
        worst = np.argsort(scores.values, kind="stable")[:_WORST_IMAGES].tolist()
        cards = [(scores.samples[at], [scores.describe(at)]) for at in worst if scores.values[at] is not np.True_]
        _add(body, "h2", "The worst images" if cards else "The model is right on every image")
    pictures = dict(_thumbnails(Photographs(model.results, None), [sample for sample, _ in cards]))
    grid = SubElement(body, "div", {"class": "images"})
    for sample, lines in cards:
        figure = SubElement(grid, "figure")
        if sample.name in pictures:
            SubElement(figure, "img", src=pictures[sample.name], alt="")
        caption = SubElement(figure, "figcaption")
        _add(caption, "b", sample.name)
        for line in lines:
            _add(caption, "span", line)


def _thumbnails(photographs: Photographs, samples: list[Sample]) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(FastbinError):  # The metrics stand, even if the source has gone since.
        for sample in sorted(samples, key=photographs.distance):
            picture = photographs.read(sample)
            picture.thumbnail(_THUMBNAIL)
            encoded = io.BytesIO()
            picture.save(encoded, "JPEG", quality=85)
            yield sample.name, _embedded("jpeg", encoded.getvalue())


def _add_origin(body: Element, sides: dict[str, Scored]) -> None:
    _add(body, "h2", "Models")
    facts = [side.table["model"]["runtime"] | side.table["model"] for side in sides.values()]
    keys = dict.fromkeys(key for each in facts for key in each if key not in _SHOWN_AS_RUNTIME)
    _add_table(body, ["", *sides], ([key, *(_as_text(each.get(key, "")) for each in facts)] for key in keys))
    record = sides["Model"].results.inputs.record
    assert record
    _add(body, "h2", "Images and recipe")
    source = record.manifest.source
    _add_table(body, [], [("source", source.path), *((key, _as_text(each)) for key, each in source.options.items())])
    _add(body, "pre", dump_recipe(record.recipe))
    _add(body, "h2", "Versions")
    written = datetime.datetime.now().astimezone().isoformat(" ", "minutes")
    _add_table(body, [], [*record.manifest.libraries.items(), ("written", written)])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
