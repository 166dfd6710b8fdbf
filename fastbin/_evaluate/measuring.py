"""Runs the model and its baseline, and has the metric and the comparison read what they give."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import FastbinError, RefusedError
from fastbin._convert.job import Failure
from fastbin._evaluate.live import BadImageError, FedModel, LiveOutputs, LivePredictions
from fastbin._evaluate.lockstep import Lockstep
from fastbin._infer.chunks import inputs_folder
from fastbin._infer.infer import result_folder
from fastbin._infer.loop import prepare
from fastbin._infer.run import feeds_from, feeds_on_demand
from fastbin._infer.runners import Runner, open_runner
from fastbin._infer.storing import run_model
from fastbin._options.evaluate import EvaluateOptions
from fastbin._options.infer import Model
from fastbin._options.runtime import RuntimeOptions
from fastbin._options.score import CompareOptions
from fastbin._recipe.recipe import Recipe
from fastbin._score.compare import Comparison
from fastbin._score.inputs import inputs_in
from fastbin._score.metrics import Metric, MetricTable
from fastbin._score.opening import open_predictions
from fastbin._score.predictions import Predictions
from fastbin._score.provenance import origin_of
from fastbin._serving.on_demand import OnDemandFolder
from fastbin._store.results import ResultFolder

Images = PathLike | Iterable[PathLike]
_FOLDERS = ("query", "gallery")
_SOURCE_LABELS = {"labels": None, "image_column": None, "label_column": None}


class Scored(NamedTuple):
    table: MetricTable
    results: Predictions  # Of the first source.


class Compared(NamedTuple):
    table: MetricTable
    measures: list[np.ndarray]  # For each output, a row per image.


class Measurements(NamedTuple):
    model: Scored
    baseline: Scored | None = None
    compared: Compared | str | None = None  # A text says why the outputs cannot be compared.
    failures: tuple[Failure, ...] = ()


@dataclass(frozen=True)
class Evaluation:
    metric: Metric
    sources: Sequence[Images]
    model: Model
    recipe: Recipe
    options: EvaluateOptions
    #: Is given each source's tensors before any model runs on them.
    check: Callable[[OnDemandFolder], None]

    def measure(self) -> Measurements:
        folders: list[OnDemandFolder] = []
        found = self._stored(folders) if self.options.results is not None else self._live(folders)
        for tensors in folders:
            tensors.write_side_files(tensors.names)
        return found._replace(failures=tuple(each for tensors in folders for each in tensors.catalog.failures()))

    @contextlib.contextmanager
    def _runners(self) -> Iterator[list[Runner]]:
        options = self.options
        with contextlib.ExitStack() as stack:
            runners = [stack.enter_context(contextlib.closing(open_runner(self.model, options)))]
            if options.baseline is not None:
                kept = ("batch_axis",) if callable(options.baseline) else ("batch_axis", "outputs")
                device: dict[str, Any] = {each.name: None for each in fields(RuntimeOptions) if each.name not in kept}
                on_cpu = replace(options, model_batch=None, **device)
                runners.append(stack.enter_context(contextlib.closing(open_runner(options.baseline, on_cpu))))
            yield runners

    def _fed(self, runners: list[Runner], source: Images, place: PathLike) -> tuple[OnDemandFolder, list[FedModel]]:
        options = self.options
        if not self.metric.numbers_labels or options.boxes:
            options = replace(options, classes=None)
        if self.metric.text_labels and options.labels:  # The source would read 007 as a number.
            options = replace(options, **_SOURCE_LABELS)  # type: ignore[arg-type]
        tensors, feeds = feeds_on_demand(runners[0], source, place, self.recipe, options)
        tensors.path = Path(source if isinstance(source, str | os.PathLike) else "the list of images")
        self.check(tensors)
        others = [FedModel(each, feeds_from(each, tensors, replace(options, model_batch=None))) for each in runners[1:]]
        return tensors, [FedModel(runners[0], feeds), *others]

    @functools.cached_property
    def _reading(self) -> CompareOptions:
        """The source has numbered its own labels. A file of labels is read again, for names that match nothing."""
        options = self.options
        labelled = {key: getattr(options, key) for key in _SOURCE_LABELS} if options.labels else {}
        classes = options.classes if options.labels or options.boxes or not self.metric.numbers_labels else None
        same = {key: getattr(options, key) for key in ("output", "partial", "workers", "overwrite")}
        return CompareOptions(classes=classes, **labelled, **same)

    def _readers(self, opened: Callable[[int], list[Predictions]]) -> list[Callable[[], Any]]:
        """`opened` gives each source's results anew: with 0 the model's, and with 1 the baseline's."""
        options = self.options
        if options.baseline is None:
            return [functools.partial(_score, self.metric, opened(0), options.report is not None)]
        unwritten = {key: None for key in ("draw", "detections") if hasattr(self.metric, key)}
        model, baseline = opened(0), opened(1)
        output = _counterpart(options.output, model[0].folder, baseline[0].folder)
        for each in baseline:
            each.options = replace(each.options, output=output)
        return [
            functools.partial(_score, self.metric, model, True),
            functools.partial(_score, replace(self.metric, **unwritten), baseline, True),
            functools.partial(_compare, opened(1)[0], opened(0)[0], replace(self._reading, output=output)),
        ]

    def _stored(self, folders: list[OnDemandFolder]) -> Measurements:
        root = result_folder(self.options.results or "")
        places = [root] if len(self.sources) == 1 else [root / name for name in _FOLDERS]
        for source, place in zip(self.sources, places, strict=True):
            with self._runners() as runners:
                tensors, models = self._fed(runners, source, inputs_folder(place))
                for model, folder in zip(models, (place, place / "baseline"), strict=False):
                    run_model(*model, folder, self.options, self.options.progress)
            folders.append(tensors)

        def opened(side: int) -> list[Predictions]:
            labels = Path(self.options.labels) if self.options.labels else None
            paths = (place / "baseline" if side else place for place in places)
            found = [open_predictions(path, None, labels, self._reading, type(self.metric)) for path in paths]
            for results, tensors in zip(found, folders, strict=True):
                results.keep(tensors.numbers)  # An earlier call may have had a higher limit.
            return found

        return Measurements(*(read() for read in self._readers(opened)))

    def _live(self, folders: list[OnDemandFolder]) -> Measurements:
        nowhere = Path(tempfile.gettempdir(), "fastbin-tensors")
        with self._runners() as runners:
            fed = [self._fed(runners, source, nowhere) for source in self.sources]
            folders += (tensors for tensors, _ in fed)
            for model in fed[0][1]:
                prepare(*model)
            if self.metric.handles_images or getattr(self.metric, "postprocess", None):
                for tensors in folders:  # For each sample's geometry.
                    tensors.catalog.measure(range(tensors.catalog.selection.samples))
            while True:
                with contextlib.suppress(BadImageError):
                    return self._one_pass(fed)

    def _one_pass(self, fed: list[tuple[OnDemandFolder, list[FedModel]]]) -> Measurements:
        options = self.options
        lockstep = Lockstep()
        shown: list[Predictions] = []
        done = 0

        def on_images(count: int) -> None:
            nonlocal done
            done += count
            if options.so_far and shown and shown[0].so_far is not None:
                options.so_far(self.metric.keys[0], shown[0].so_far)
            if options.progress:
                options.progress(done, total)

        sources = [LiveOutputs(*each, lockstep, number, on_images) for number, each in enumerate(fed)]
        labelling = self._reading if self.metric.numbers_labels else replace(self._reading, classes=None)
        inputs = [
            inputs_in(tensors, source.names, labelling, self.metric.text_labels)
            for (tensors, _), source in zip(fed, sources, strict=True)
        ]
        total = sum(len(file.samples) for each in inputs for file in each.files)

        def opened(side: int) -> list[Predictions]:
            pairs = zip(sources, inputs, strict=True)
            found: list[Predictions] = [LivePredictions(source, side, own, self._reading) for source, own in pairs]
            shown.extend(found)
            return found

        try:
            return Measurements(*lockstep.run(self._readers(opened)))
        except BadImageError:
            for source in sources:
                source.find_bad_images()
            raise
        finally:
            for source in sources:
                source.close()


def _counterpart(output: int | None, model: ResultFolder, baseline: ResultFolder) -> int | None:
    """The baseline's output of the same name, as a converter may add, drop or reorder outputs."""
    if output is None or output not in model.outputs or not (wanted := model.spec(output)):
        return output
    numbers = {spec.name: number for number in baseline.outputs if (spec := baseline.spec(number))}
    if wanted.name in numbers:
        return numbers[wanted.name]
    names = {spec.name for number in model.outputs if (spec := model.spec(number))}
    if names & numbers.keys() or len(model.outputs) != len(baseline.outputs):  # Else only the names have changed.
        raise RefusedError(
            f"the baseline has no output named {wanted.name!r}, so it is unclear which one --output {output} means",
            "evaluate each model alone, with its own --output",
        )
    return output


def _score(metric: Metric, results: list[Predictions], each_image: bool) -> Scored:
    results[0].wants_image_scores = each_image
    return Scored(metric.measure(*results) | origin_of(results[0]), results[0])


def _compare(baseline: Predictions, model: Predictions, options: CompareOptions) -> Compared | str:
    """Two sound models may give outputs that cannot be set side by side, such as different numbers of boxes."""
    try:
        comparison = Comparison(baseline, model, options)
        return Compared(comparison.measure(with_accuracy=False), comparison.tables)
    except FastbinError as error:
        return error.cause
