"""`fastbin.score` and `fastbin.compare`."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastbin._base import checks
from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._options.record import KeywordsOf
from fastbin._options.score import CompareOptions, ScoreOptions
from fastbin._options.values import items
from fastbin._score.compare import Comparison
from fastbin._score.inputs import inputs_of
from fastbin._score.metrics import MetricTable, metric_named
from fastbin._score.predictions import Predictions
from fastbin._store.results import ResultFolder
from fastbin._system.files import write_atomically


def score(metric: str, results: PathLike | Sequence[PathLike], **keywords: Any) -> MetricTable:
    """A model's accuracy from its result files, as the table that `fastbin score --json` prints.

    `metric` is a name such as "top-k", and the keywords are its flags. For "reid", `results`, `inputs` and `labels`
    are pairs: the query's, then the gallery's. `progress` is called with the images done and to do.
    """
    kind = metric_named(metric)
    own = {each.name: keywords.pop(each.name) for each in fields(kind) if each.name in keywords}
    options = ScoreOptions.from_keywords(keywords)
    chosen = kind(**own)
    given = {"results": results, "inputs": options.inputs, "labels": options.labels}
    opened = []
    for path, inputs, labels in zip(*(_paths(key, paths, kind.folders) for key, paths in given.items()), strict=True):
        folder = ResultFolder(path)
        opened.append(Predictions(folder, inputs_of([folder], inputs, labels, options), options, options.dtype))
    return {"metric": metric, **chosen.measure(*opened)}


@KeywordsOf(CompareOptions)
def compare(a: PathLike, b: PathLike, options: CompareOptions) -> MetricTable:
    """How the results in `b` differ from those in `a`, as the table that `fastbin compare --json` prints."""
    if options.plot is not None and Path(options.plot).suffix.lower() != ".png":
        raise RefusedError(f"{options.plot}: the plot is a PNG", "give a name that ends in .png")
    folders = [ResultFolder(Path(checks.path(key, path))) for key, path in (("a", a), ("b", b))]
    (inputs,) = _paths("inputs", options.inputs, 1)
    (labels,) = _paths("labels", options.labels, 1)
    comparison = Comparison(folders, inputs_of(folders, inputs, labels, options), options)
    if options.plot is not None:
        from fastbin._score.plot import plot

        numbers = [ours.number for ours, _ in comparison.pairs]
        write_atomically(Path(options.plot), plot(dict(zip(numbers, comparison.tables, strict=True))))
    return comparison.report(options.worst, options.label_offset)


def _paths(key: str, given: Any, count: int) -> list[Any]:
    if given is None and key != "results":
        return [None] * count
    if len(paths := items(given)) != count:
        wanted = "one" if count == 1 else "two: the query's and the gallery's"
        raise RefusedError(f"{key} names {len(paths)} path(s)", f"give {wanted}")
    return [Path(checks.path(key, path)) for path in paths]
