"""`fastbin.score` and `fastbin.compare`."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import chain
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
from fastbin._score.opening import open_predictions
from fastbin._score.other_readings import require_one_reading
from fastbin._score.output_pairs import with_same_batches
from fastbin._score.provenance import origin_of, require_one_model
from fastbin._sources.membership import refuse_picture_in
from fastbin._store.results import ResultFolder
from fastbin._system.guard import OutputFile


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
    paths = zip(*(_paths(key, paths, kind.folders) for key, paths in given.items()), strict=True)
    opened = [open_predictions(path, inputs, labels, options, kind) for path, inputs, labels in paths]
    for other in opened[1:]:
        require_one_model(opened[0], other)
    table = chosen.measure(*opened)
    if kind.reads_vectors and "output" in table:
        require_one_reading(chosen, opened, table["output"], table[kind.keys[0]])
    return {"metric": metric, **table, **origin_of(opened[0])}


@KeywordsOf(CompareOptions)
def compare(a: PathLike, b: PathLike, options: CompareOptions) -> MetricTable:
    """How the results in `b` differ from those in `a`, as the table that `fastbin compare --json` prints."""
    if options.plot is not None and Path(options.plot).suffix.lower() != ".png":
        raise RefusedError(f"{options.plot}: the plot must be a PNG", "give a name that ends in .png")
    folders = [ResultFolder(Path(checks.path(key, path))) for key, path in (("a", a), ("b", b))]
    (inputs,) = _paths("inputs", options.inputs, 1)
    (labels,) = _paths("labels", options.labels, 1)
    ours, theirs = with_same_batches(folders, inputs_of(folders, inputs, labels, options), options)
    comparison = Comparison(ours, theirs, options)
    if options.plot is None:
        return comparison.measure()
    from fastbin._score.plot import plot

    picture = OutputFile(Path(options.plot), "plot")
    records = (each.inputs.record for each in (comparison.a, comparison.b))
    refuse_picture_in((record.manifest.source for record in records if record), picture.path)
    picture.check(options.overwrite, chain(comparison.a.input_files(), comparison.b.input_files()))
    report = comparison.measure()
    picture.write(plot(report, comparison.tables))
    return report


def _paths(key: str, given: Any, count: int) -> list[Any]:
    if given is None and key != "results":
        return [None] * count
    if len(paths := items(given)) != count:
        wanted = "one" if count == 1 else "two: the query's and the gallery's"
        raise RefusedError(f"{key} names {len(paths)} path(s)", f"give {wanted}")
    return [Path(checks.path(key, path)) for path in paths]
