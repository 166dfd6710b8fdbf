"""Finds out what a model is given beside its images, for the record that `score` reads."""

from collections.abc import Sequence
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._infer.feeds import Feeds
from fastbin._infer.folder_feed import FolderFeed
from fastbin._infer.geometry import kinds_held
from fastbin._infer.geometry_folders import read_geometry_record
from fastbin._infer.runners import Runner
from fastbin._options.geometry import GEOMETRY_KINDS
from fastbin._recipe.recipe import function_of
from fastbin._store.result_record import ResultRecord, finished_inputs
from fastbin._store.second_inputs import CONSTANT, read_second_inputs


def record_of(runner: Runner, feeds: Feeds) -> ResultRecord:
    identity = runner.identity | {"list of constants": dict(runner.options.constant or {})}
    if feeds.geometry:
        identity["list of geometry inputs"] = {feed.spec.name: feed.kind for feed in feeds.geometry}
    return ResultRecord(identity, runner.outputs, runtime={"name": str(runner), **runner.runtime})


def inputs_given(feeds: Feeds, pending: Sequence[int], results: Path | None) -> dict[str, list[str]]:
    """The kinds that each further input agrees with, in these files and in those that have `results` already."""
    given = {one.name: [CONSTANT] for one in feeds.constants} | {one.spec.name: [one.kind] for one in feeds.geometry}
    for feed in feeds.folders[1:]:
        earlier = read_second_inputs(results) if results and any(finished_inputs(results)) else None
        kinds = (earlier or {}).get(feed.spec.name)
        if kinds is None:
            given[feed.spec.name] = _kinds_in(feeds.first, feed, range(len(feeds.names)))
        else:
            given[feed.spec.name] = [kind for kind in _kinds_in(feeds.first, feed, pending) if kind in kinds]
    return given


def _kinds_in(images: FolderFeed, feed: FolderFeed, places: Sequence[int]) -> list[str]:
    """Whoever wrote a folder, its values show whether they are the images' geometry."""
    if not images.recipe or function_of(images.recipe):
        return []
    files = (images.folder.file(images.names[place]) for place in places)
    arrays = (array for array in feed.folder.read([feed.names[place] for place in places]) if array is not None)
    kinds = kinds_held(zip(files, arrays, strict=True), images.recipe, [*GEOMETRY_KINDS, CONSTANT])
    if (record := read_geometry_record(feed.folder.path)) and record.kind not in kinds:
        raise RefusedError(
            f"{feed.folder.path} does not hold the {record.kind} of each tensor in {images.folder.path}",
            f"convert again with --geometry-out {record.kind}:{record.dtype}={feed.folder.path}",
        )
    return kinds
