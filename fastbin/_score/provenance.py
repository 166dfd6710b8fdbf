"""Where results come from, and whether they belong together: with their inputs, and with other results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._recipe import stored
from fastbin._score.metrics import MetricTable
from fastbin._score.predictions import Predictions
from fastbin._store.changes import Evidence, changed
from fastbin._store.history import History
from fastbin._store.manifest import HIDDEN
from fastbin._store.recorded import RecordedFolder
from fastbin._store.tensors import JobFolder

_SECOND = 10**9


def origin_of(results: Predictions) -> MetricTable:
    """The model and the recipe, as far as they are known."""
    record = results.folder.record
    model = {"path": str(results.options.onnx)} if results.options.onnx else None
    tensors = tensors_of(results)
    return {
        "model": record.model() if record else model,
        "recipe": stored.to_table(tensors.recipe) if tensors else None,
    }


def tensors_of(results: Predictions) -> JobFolder | None:
    """The record of what the model was given. Another folder's record says nothing about that."""
    record = results.inputs.record
    return results.folder.inputs or (record if record and not record.holds_results else None)


def recipe_differences(old: JobFolder, new: JobFolder) -> list[str]:
    return old.manifest.differences(replace(old.manifest, recipe=new.recipe))


def require_one_model(first: Predictions, second: Predictions) -> None:
    """Another tool's results have no record that could show a difference."""
    ours = first.folder.record
    theirs = second.folder.record
    if not ours or not theirs:
        return
    both = f"{first.folder.path} and {second.folder.path}"
    same = ours.same_model(theirs)
    keys = [key for key in ours.runner | theirs.runner if ours.runner.get(key) != theirs.runner.get(key)]
    if same is False:
        what = f"the {keys[0]}" if keys else "a file that their command names"
        raise RefusedError(
            f"{both} are not results of the same model: {what} differs", "run the same model on both, with --overwrite"
        )
    if same is None and keys and not getattr(first.options, "same_model", False):
        raise RefusedError(
            f"{both} may be results of two models: the {keys[0]} differs",
            "run the same model on both, with --overwrite, or add --same-model if it was the same",
        )


def require_current(results: Predictions, any_recipe: bool) -> None:
    """Refuses results that were made from other tensors than their inputs are now."""
    record = results.inputs.record
    own = results.folder.inputs
    if not isinstance(record, RecordedFolder) or record is own:
        return
    if not own:
        if not record.holds_results and not results.options.same_inputs:
            _require_newer(results, record)
        return
    again = f"run the model on {record.path} again, or leave out --inputs"
    differences = recipe_differences(own, record)
    if differences and not any_recipe:
        raise RefusedError(
            f"{own.path} was made with a different recipe from that of {record.path}: {'; '.join(differences)}", again
        )
    then = own.history.latest()
    now = record.history.latest()
    # ais_bench and `run` name results up to the first dot, so a suffix may differ.
    own_names = dict(zip(results.folder.stems_of(own.names), own.names, strict=True))
    names = [batch.name for batch in results.batches if results.stems[batch.name] in own_names]
    old = [then[own_names[results.stems[name]]] for name in names]
    odd = _differing(own.history, old, record.history, [now[name] for name in names], not differences)
    if odd.any():
        raise RefusedError(
            f"{own.path} and {record.path} do not come from the same images: {np.count_nonzero(odd):,} input file(s) "
            f"differ, such as {names[odd.argmax()]}",
            "run both models on the same inputs" if record.holds_results else again,
        )


def _differing(then: History, old: Sequence[int], now: History, new: Sequence[int], same_recipe: bool) -> np.ndarray:
    """For each pair of records, whether they stand for different tensors."""
    olds = np.array(old, np.int64)
    news = np.array(new, np.int64)
    counts = then.files["counts"][olds]
    odd = counts != now.files["counts"][news]
    places = np.flatnonzero(~odd)
    before = then.images_of(olds[places])
    after = now.images_of(news[places])
    images = changed(Evidence.recorded(then, before), Evidence.recorded(now, after))
    if same_recipe:  # Where both have the tensors' own digests, those decide.
        ours = then.images["digests"][before]
        theirs = now.images["digests"][after]
        renamed = then.images["sources"][before] != now.images["sources"][after]
        images = np.where((ours != 0) & (theirs != 0), (ours != theirs) | (renamed & images), images)
    odd[places.repeat(counts[places])[images]] = True
    return odd


def _require_newer(results: Predictions, record: RecordedFolder) -> None:
    """Another tool's results have only the files' times to show that they are of the present tensors."""
    folder = results.folder
    written = {batch.name: folder.written(results.stems[batch.name], folder.outputs[0]) for batch in results.batches}
    fix = "run the model again, or add --same-inputs if it ran on tensors with the same content"
    if stale := _converted_since(record, written):
        result = folder.file(results.stems[stale[0]], folder.outputs[0])
        raise RefusedError(
            f"{record.path / stale[0]} was converted again after {result} was written ({len(stale):,} such file(s))",
            fix,
        )


def _converted_since(record: RecordedFolder, written: dict[str, int]) -> list[str]:
    """The tensors that changed after those times. Results from before the folder count as of its first tensors."""
    history = record.history
    try:
        began = (record.path / HIDDEN / "lock").stat().st_mtime_ns
    except OSError:
        began = None
    now = history.latest()
    mtimes = history.files["mtimes"].tolist()
    # An archive or a card rounds times down.
    written = {name: time + 2 * _SECOND * (time % _SECOND == 0) for name, time in written.items()}
    older = {name: time for name, time in written.items() if time < mtimes[now[name]]}
    # A tensor that was only made again is still the one that the model saw.
    seen = {name: at for at, name in enumerate(history.names) if name in older and mtimes[at] <= older[name]}
    if not record.manifest.notes.get("overwritten"):
        early = {name for name, time in older.items() if began is None or time < began} - seen.keys()
        seen |= {name: at for at, name in reversed(list(enumerate(history.names))) if name in early}
    odd = _differing(history, list(seen.values()), history, [now[name] for name in seen], True)
    stale = [name for name, differs in zip(seen, odd, strict=True) if differs]
    # A mount has no digests, and its times are those of the mounting.
    return stale + [name for name in older if name not in seen and history.files["row_bytes"][now[name]]]
