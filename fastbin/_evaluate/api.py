"""`fastbin.evaluate`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._convert.job import as_recipe
from fastbin._evaluate.measuring import Compared, Evaluation, Images, Measurements
from fastbin._evaluate.summary import drops_too_far
from fastbin._infer.run import recipe_of
from fastbin._options.evaluate import METRIC_KEYWORDS, EvaluateOptions
from fastbin._options.infer import MODEL, Model
from fastbin._options.values import items
from fastbin._recipe.recipe import Recipe
from fastbin._score.image_scores import ImageScores, drop_interval, shortfall
from fastbin._score.metrics import Metric, MetricTable, metric_named
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._system.files import check_writable
from fastbin._system.guard import OutputFile

_IMAGES_LISTED = 24


def evaluate(
    metric: str, source: Images | Sequence[Images], model: Model, recipe: Recipe | str | None = None, **keywords: Any
) -> MetricTable:
    """A model's accuracy on a source, as the table that `fastbin evaluate --json` prints. No tensor is stored.

    The keywords are the flags. `model` and `baseline` are model files, or functions from a batch to its outputs. For
    "reid", `source` is a pair: the query's images, then the gallery's. Neither a bad image nor a drop above
    `max_drop` raises: the table's "ok" is then false.
    """
    return evaluate_reading((), metric, source, model, recipe, keywords)


def evaluate_reading(
    files: Iterable[PathLike | None],
    name: str,
    source: Any,
    model: Model,
    recipe: Recipe | str | None,
    keywords: dict[str, Any],
) -> MetricTable:
    """`files` are those that the recipe came from."""
    metric, options = metric_and_options(name, keywords)
    model = MODEL.check("model", model)
    sources = [source] if metric.folders == 1 else items(source)
    if len(sources) != metric.folders:
        raise RefusedError(f"{name} takes two sources", "give the query's images and the gallery's")
    page = OutputFile(Path(options.report), "report") if options.report is not None else None
    if page and page.path.suffix.lower() not in (".html", ".htm"):
        raise RefusedError(f"{page.path}: the report is a web page", "give a name that ends in .html")
    read = [*files, *_paths((model, options.baseline, options.labels, options.classes)), *_metric_inputs(metric)]

    def check(tensors: OnDemandFolder) -> None:
        inputs = [*read, *tensors.manifest.source.inputs]
        if page:
            page.check(options.overwrite, inputs)
            check_writable(page.path.parent)
        for path in _paths([getattr(metric, "detections", None), *(each.path for each in tensors.job.sidecars)]):
            OutputFile(Path(path), "").check(overwrite=True, inputs=inputs)

    recipe = exported_recipe(model, options.baseline) if recipe is None else as_recipe(recipe)
    found = Evaluation(metric, sources, model, recipe, options, check).measure()
    table = {"metric": name, **found.model.table, **_against_baseline(metric, found)}
    table |= {"max_drop": options.max_drop, "failures": [failure._asdict() for failure in found.failures]}
    table = {"ok": not found.failures and not drops_too_far(table), **table}
    if page:
        from fastbin._evaluate.page import report_page

        page.write(report_page(metric, table, found))
    return table


def metric_and_options(name: str, keywords: dict[str, Any]) -> tuple[Metric, EvaluateOptions]:
    kind = metric_named(name)
    own = {key: each.name for each in fields(kind) if (key := METRIC_KEYWORDS.get(each.name, each.name))}
    others = {key: value for key, value in keywords.items() if key not in own}
    if others.get("results") is None and others.get("names") is None:
        others["names"] = "index"  # Nothing is stored, so two images may have one stem.
    options = EvaluateOptions.from_keywords(others)
    metric = kind(**{own[key]: value for key, value in keywords.items() if key in own})
    if options.baseline is not None and getattr(metric, "mirrored", None):
        raise RefusedError("--mirrored holds one model's results, and --baseline is a second", "leave out one of them")
    if metric.fractions and (options.max_drop or 0) > 1:
        raise RefusedError(f"--max-drop is {options.max_drop:g}, and {name} lies from 0 to 1", "write 1% as 0.01")
    return metric, options


def exported_recipe(model: Model, baseline: Model | None) -> Recipe:
    """The model's own, or else the baseline's."""
    try:
        return recipe_of(model)
    except RefusedError as error:
        if baseline is None or callable(baseline):
            raise
        try:
            return recipe_of(baseline)
        except RefusedError:
            raise error from None


def _paths(values: Iterable[Any]) -> list[PathLike]:
    return [value for value in values if isinstance(value, str | os.PathLike)]


def _metric_inputs(metric: Metric) -> list[PathLike]:
    return _paths(getattr(metric, each.name) for each in fields(metric) if each.name != "detections")


def _against_baseline(metric: Metric, found: Measurements) -> MetricTable:
    if not found.baseline:
        return {}
    key = metric.keys[0]
    drop = float(shortfall(*(items(side.table[key])[0] for side in (found.baseline, found.model))))
    theirs = found.baseline.results.image_scores
    ours = found.model.results.image_scores
    compared = found.compared.table if isinstance(found.compared, Compared) else {}
    differing = list(_differing(theirs, ours)) if theirs and ours else []
    return {
        "baseline": found.baseline.table,
        "drop": drop,
        "drop_interval": drop_interval(theirs, ours, drop) if theirs and ours else None,
        "differing": len(differing),
        "differing_images": [
            {"image": ours.samples[at].name, "model": ours.describe(at), "baseline": theirs.describe(at)}
            for at in differing[:_IMAGES_LISTED]
            if theirs and ours
        ],
        "outputs": [output | {"worst": _without_files(output["worst"])} for output in compared.get("outputs", ())],
        "first_jump": compared.get("first_jump"),
        "not_compared": found.compared if isinstance(found.compared, str) else None,
    }


def _differing(baseline: ImageScores, model: ImageScores) -> Iterator[int]:
    """Those that the model loses most on come first, then those that it gains on, then other changed answers."""
    lost = shortfall(baseline.values, model.values)
    for at in np.lexsort((-np.abs(lost), lost <= 0)).tolist():
        if baseline.describe(at) != model.describe(at):
            yield at


def _without_files(images: list[MetricTable]) -> list[MetricTable]:
    return [{key: value for key, value in image.items() if not key.startswith("file_")} for image in images]
